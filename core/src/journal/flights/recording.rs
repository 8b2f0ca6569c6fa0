//! Getting each attempt's ending into the store, now or once the store is back.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use super::table::{Flights, State};
use crate::error::Chain;
use crate::journal::backend::{Finish, Impact, Recorded, Reply, Wait};
use crate::journal::model::Violation;
use crate::journal::values::JournalError;
use crate::sync::Lock;
use crate::telemetry::{log, metrics};

/// The receipts in one call to the backend stop at about this size.
const CALL_BYTES: usize = 1 << 20;

impl Flights {
    /// Records endings that [`Table::end`](super::table::Table::end) gave, and replies with the
    /// first failure.
    pub(super) fn record(
        self: &Arc<Self>,
        mut finishes: Vec<Finish>,
        wait: Wait,
        reply: Option<Reply<()>>,
    ) {
        let mut bytes = 0;
        let fits = finishes.iter().take_while(|finish| {
            let has_room = bytes < CALL_BYTES;
            bytes += 64 + finish.payload_len();
            has_room
        });
        let rest = finishes.split_off(fits.count());
        if finishes.is_empty() {
            return reply.into_iter().for_each(|reply| reply(Ok(())));
        }
        let (flights, sent) = (self.clone(), finishes.clone());
        let recorded = move |results: Result<Vec<Recorded>, JournalError>| {
            let count = sent.len();
            let results = results.unwrap_or_else(|error| alloc::vec![Err(error); count]);
            let mut first = Ok(());
            for (finish, result) in sent.into_iter().zip(results) {
                flights.recorded(finish, &result);
                first = first.and(result.map(drop));
            }
            match reply {
                Some(reply) if rest.is_empty() => reply(first),
                Some(reply) => flights.record(
                    rest,
                    Wait::Async,
                    Some(Box::new(|later| reply(first.and(later)))),
                ),
                None => flights.record(rest, Wait::Async, None),
            }
            flights.replied(count);
        };
        self.backend.finish(finishes, wait, Box::new(recorded));
    }

    /// Queues every ending that the store could not take before.
    pub(in crate::journal) fn pay_debts(self: &Arc<Self>) {
        let finishes = self.table.with(|table| {
            let mut finishes = Vec::new();
            while let Some(action) = table.owed.pop_front() {
                if let Some(State::Owed(ending, _)) =
                    table.attempts.get(&action).map(|flight| &flight.state)
                {
                    finishes.extend(table.end(action, Some(ending.clone())));
                }
            }
            finishes
        });
        if !finishes.is_empty() {
            self.record(finishes, Wait::Async, None);
        }
    }

    /// Ends what has not started, and closes the backend once all that is queued has been answered.
    /// Returns whether this call began the close.
    pub(in crate::journal) fn begin_close(self: &Arc<Self>) -> bool {
        let Some(finishes) = self.begin_drain() else {
            return false;
        };
        self.record(finishes, Wait::Async, None);
        self.replied(1);
        true
    }

    fn recorded(&self, Finish { held, ending }: Finish, result: &Recorded) {
        let (action, name) = (held.key.action(), held.name());
        let contradicts = match result {
            Ok(Impact::Overruled) => {
                log!(
                    WARN,
                    action = name,
                    "{action} was applied after all, and its settlement is replaced"
                );
                true
            }
            Ok(Impact::RanTwice) => {
                log!(
                    ERROR,
                    action = name,
                    "{action} was wrongly settled, and has run twice"
                );
                metrics::RAN_TWICE.update(&[], 1.0);
                true
            }
            Err(JournalError::Refused(refusal @ Violation::Contradiction { .. })) => {
                log!(
                    ERROR,
                    action = name,
                    refusal = Chain(refusal),
                    "an outcome contradicts the journal"
                );
                true
            }
            _ => false,
        };
        self.table.with(|table| {
            table.contradictions += u64::from(contradicts);
            let is_open = table.is_open();
            match (result, table.attempts.get_mut(&action)) {
                // An effect that ends after the store has closed is one that the close did not wait
                // for.
                (Ok(_) | Err(JournalError::Refused(_) | JournalError::Closed), _) => {}
                (Err(error), Some(flight)) if is_open => {
                    flight.state = State::Owed(ending, error.clone());
                    return table.owed.push_back(action);
                }
                (Err(error), _) => table.unwritten = Some(error.clone()),
            }
            table.attempts.remove(&action);
        });
    }
}
