//! The right to one entry of the table.

use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt::Display;

use super::table::{Flights, Seen, State, Table};
use crate::journal::backend::{Ending, Finish, Wait, answer};
use crate::journal::values::{ActionStatus, JournalError};
use crate::sync::Lock;
use crate::time::Instant;

/// An attempt in somebody's hands. However it is dropped, the journal hears of it.
pub(in crate::journal) struct Ticket {
    flights: Arc<Flights>,
    pub(in crate::journal) held: Arc<ActionStatus>,
    /// What to record if it is dropped while it runs. With nothing, it stays as the store has it.
    if_cut_off: Option<Ending>,
    /// When its first effect started.
    started_at: Option<Instant>,
    is_spent: bool,
}

impl Ticket {
    pub(super) fn new(flights: Arc<Flights>, held: Arc<ActionStatus>) -> Self {
        Self {
            flights,
            held,
            if_cut_off: None,
            started_at: None,
            is_spent: false,
        }
    }

    /// Must succeed before the effect runs. Either this lets it start, or the close records that it
    /// never did.
    pub(in crate::journal) fn start_effect(&mut self, now: Instant) -> Result<(), JournalError> {
        let was_unknown = self.start()?;
        self.started_at = (!was_unknown).then_some(now);
        Ok(())
    }

    /// Must succeed before the reconciler runs.
    pub(in crate::journal) fn start_look_up(&mut self) -> Result<(), JournalError> {
        self.if_cut_off = Some(Ending::Inconclusive);
        self.start().map(drop)
    }

    /// Notes that nothing is running, and what to record at a drop, the close or
    /// [`end_all`](Self::end_all).
    pub(in crate::journal) fn rest(&mut self, ending: Option<Ending>) {
        let finish = self.flights.stop(|table| {
            self.take_state(table, State::Held(ending.clone()))?;
            // The close has already ended those that were at rest.
            (!table.is_open()).then(|| table.end(self.held.key.action(), ending))?
        });
        self.flights
            .record(finish.into_iter().collect(), Wait::Async, None);
    }

    pub(in crate::journal) fn end(
        mut self,
        ending: Ending,
        wait: Wait,
    ) -> impl Future<Output = Result<(), JournalError>> {
        let finish = self.give_up(|_| Some(ending));
        answer(move |reply| match finish {
            Some(finish) => self.flights.record(alloc::vec![finish], wait, Some(reply)),
            None => reply(Err(JournalError::Closed)),
        })
    }

    /// Ends each as dropping it would, but together.
    pub(in crate::journal) fn end_all(
        flights: &Arc<Flights>,
        tickets: Vec<Self>,
        wait: Wait,
    ) -> impl Future<Output = Result<(), JournalError>> {
        let finishes = tickets
            .into_iter()
            .filter_map(|mut ticket| ticket.give_up_as_planned());
        let finishes = finishes.collect();
        answer(move |reply| flights.record(finishes, wait, Some(reply)))
    }

    /// Leaves the attempt unknown, because its effect could not tell.
    pub(in crate::journal) fn lose(mut self, cause: &dyn Display) {
        self.report_unknown(cause);
    }

    /// Returns whether the attempt was unknown before.
    fn start(&mut self) -> Result<bool, JournalError> {
        self.flights.table.with(|table| {
            let is_open = table.is_open();
            let flight = table
                .attempts
                .get_mut(&self.held.key.action())
                .filter(|_| is_open);
            let flight = flight.ok_or(JournalError::Closed)?;
            flight.state = State::Running;
            table.running += 1;
            Ok(flight.was_unknown)
        })
    }

    fn report_unknown(&mut self, cause: &dyn Display) {
        let Some(started_at) = self.started_at.take() else {
            return;
        };
        let seen = Seen {
            environment: self.held.key.environment(),
            at: started_at,
            was_reported: true,
        };
        let sequence = self.held.sequence;
        self.flights.table.with(|it| it.seen.insert(sequence, seen));
        self.held.warn_of("is unknown", cause);
    }

    fn give_up_as_planned(&mut self) -> Option<Finish> {
        let if_cut_off = self.if_cut_off.take();
        self.give_up(|state| match state {
            State::Held(ending) => ending,
            _ => if_cut_off,
        })
    }

    fn give_up(&mut self, ending: impl FnOnce(State) -> Option<Ending>) -> Option<Finish> {
        self.is_spent = true;
        self.flights.stop(|table| {
            let state = self.take_state(table, State::Recording)?;
            table.end(self.held.key.action(), ending(state))
        })
    }

    /// Gives the state that it had, unless the close has taken the attempt over.
    fn take_state(&self, table: &mut Table, next: State) -> Option<State> {
        let flight = table.attempts.get_mut(&self.held.key.action());
        let flight =
            flight.filter(|flight| matches!(flight.state, State::Held(_) | State::Running))?;
        let state = core::mem::replace(&mut flight.state, next);
        table.running -= usize::from(matches!(state, State::Running));
        Some(state)
    }
}

impl Drop for Ticket {
    fn drop(&mut self) {
        if !self.is_spent {
            self.report_unknown(&"its effect was dropped while it ran");
            let finish = self.give_up_as_planned();
            self.flights
                .record(finish.into_iter().collect(), Wait::Async, None);
        }
    }
}
