//! The table itself, and the close that waits for it.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::sync::Arc;
use alloc::vec::Vec;

use crate::fencing::{ActionKey, EnvironmentId};
use crate::hash::HashMap;
use crate::journal::backend::{Backend, Condition, Ending, Finish};
use crate::journal::values::{ActionStatus, JournalError, Unknown};
use crate::storage::Growable;
use crate::sync::oneshot::Sender;
use crate::sync::{HasWaiters, Lock, Mutex, Waiters, until, wake_all};
use crate::time::Instant;

const CLOSED: u8 = 0;

pub(in crate::journal) struct Flights {
    pub(in crate::journal) backend: Arc<dyn Backend>,
    pub(in crate::journal) condition: Arc<Condition>,
    pub(super) table: Mutex<Table>,
    sharing: Sharing,
}

/// Who else can write to the journal.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(in crate::journal) enum Sharing {
    /// Nobody: the store's lock keeps them out.
    Exclusive,
    /// Whoever claims an environment next.
    Successors,
    /// Others at the same time, in the same environment.
    Members,
}

pub(super) struct Table {
    pub(super) attempts: HashMap<ActionKey, Flight>,
    /// The actions that a dispatch is asking the backend about, with the duplicates that wait to
    /// share its answer.
    pub(super) asking: HashMap<ActionKey, Vec<Sender<Heard>>>,
    /// The attempts that are `Owed`, oldest first.
    pub(super) owed: VecDeque<ActionKey>,
    /// The attempts that are unknown or running elsewhere, by the number of their intent.
    pub(super) seen: HashMap<u64, Seen>,
    /// What to record of an attempt that is left unknown, where other processes must hear of it.
    if_left: Option<Ending>,
    /// Replies that the close must wait for.
    pub(super) pending: usize,
    /// How many attempts are `Running`.
    pub(super) running: usize,
    pub(super) contradictions: u64,
    /// Why an ending was lost during the close.
    pub(super) unwritten: Option<JournalError>,
    phase: Phase,
    waiters: Waiters<Growable>,
}

pub(super) struct Flight {
    pub(super) held: Arc<ActionStatus>,
    pub(super) state: State,
    /// It was unknown before it was taken in hand, to be looked up or sent again.
    pub(super) was_unknown: bool,
}

pub(super) struct Seen {
    pub(super) environment: EnvironmentId,
    /// No earlier than its prepare.
    pub(super) at: Instant,
    pub(super) was_reported: bool,
}

pub(super) enum State {
    /// With what to record if it is dropped, or if the journal closes.
    Held(Option<Ending>),
    Running,
    Recording,
    Owed(Ending, JournalError),
}

/// What a dispatch has heard from the backend, for its duplicates.
#[derive(Clone)]
pub(super) enum Heard {
    InHand(Arc<ActionStatus>),
    Found(Arc<ActionStatus>),
    Failed(JournalError),
}

enum Phase {
    Open,
    /// Nothing new starts, and the pending replies are awaited.
    Draining,
    /// The backend has been told to close.
    Closing,
    Closed(Result<(), JournalError>),
}

impl HasWaiters for Table {
    type Storage = Growable;

    fn waiters(&mut self) -> &mut Waiters<Growable> {
        &mut self.waiters
    }
}

impl Table {
    pub(super) fn is_open(&self) -> bool {
        matches!(self.phase, Phase::Open)
    }

    /// Takes an attempt out of its holder's hands. If there is an `ending`, the caller must record
    /// it.
    pub(super) fn end(&mut self, action: ActionKey, ending: Option<Ending>) -> Option<Finish> {
        let Some(ending) = ending.or_else(|| self.if_left.clone()) else {
            self.attempts.remove(&action);
            return None;
        };
        let flight = self.attempts.get_mut(&action)?;
        flight.state = State::Recording;
        self.pending += 1;
        Some(Finish {
            held: flight.held.clone(),
            ending,
        })
    }

    /// Ends every attempt that is neither running nor being recorded, oldest first.
    fn end_those_at_rest(&mut self) -> Vec<Finish> {
        let at_rest = self.attempts.iter().filter_map(|(action, flight)| {
            let ending = match &flight.state {
                State::Held(ending) => ending.clone(),
                State::Owed(ending, _) => Some(ending.clone()),
                State::Running | State::Recording => return None,
            };
            Some((flight.held.sequence, *action, ending))
        });
        let mut at_rest: Vec<_> = at_rest.collect();
        at_rest.sort_unstable_by_key(|(sequence, ..)| *sequence);
        self.owed.clear();
        let ended = at_rest
            .into_iter()
            .filter_map(|(_, action, ending)| self.end(action, ending));
        ended.collect()
    }
}

impl Flights {
    pub(in crate::journal) fn new(
        backend: Arc<dyn Backend>,
        condition: Arc<Condition>,
        sharing: Sharing,
    ) -> Self {
        let table = Table {
            attempts: HashMap::default(),
            asking: HashMap::default(),
            owed: VecDeque::new(),
            seen: HashMap::default(),
            if_left: (sharing == Sharing::Members).then_some(Ending::LetGo),
            pending: 0,
            running: 0,
            contradictions: 0,
            unwritten: None,
            phase: Phase::Open,
            waiters: Waiters::new(),
        };
        Self {
            backend,
            condition,
            table: Mutex::new(table),
            sharing,
        }
    }

    /// How many outcomes have contradicted a settlement.
    pub(in crate::journal) fn contradictions(&self) -> u64 {
        self.table.with(|table| table.contradictions)
    }

    /// Whether nothing would be lost, and no lock left held, if the process ended now.
    pub(in crate::journal) fn can_be_left(&self) -> bool {
        self.sharing != Sharing::Exclusive
            && self
                .table
                .with(|table| table.pending == 0 && table.attempts.is_empty())
    }

    /// How many attempts have no outcome on record yet.
    pub(in crate::journal) fn len(&self) -> usize {
        self.table.with(|table| table.attempts.len())
    }

    pub(in crate::journal) fn running(&self) -> Vec<Unknown> {
        self.table.with(|table| {
            let flights = table.attempts.values();
            let running =
                flights.filter(|it| matches!(it.state, State::Running) && !it.was_unknown);
            running.map(|flight| Unknown(flight.held.clone())).collect()
        })
    }

    /// Whether an effect or a look-up is running in `environment`.
    pub(in crate::journal) fn is_running_in(&self, environment: EnvironmentId) -> bool {
        self.table.with(|table| {
            table.attempts.values().any(|flight| {
                matches!(flight.state, State::Running)
                    && flight.held.key.environment() == environment
            })
        })
    }

    pub(in crate::journal) async fn closed(&self) -> Result<(), JournalError> {
        let result = |table: &mut Table| match &table.phase {
            Phase::Closed(result) => Some(result.clone()),
            _ => None,
        };
        until(&self.table, CLOSED, result)
            .await
            .unwrap_or(Err(JournalError::Closed))
    }

    /// Refuses new attempts. Returns the endings for the caller to record, or `None` if the close
    /// had begun already.
    pub(super) fn begin_drain(&self) -> Option<Vec<Finish>> {
        self.condition.begin_close();
        self.table.with(|table| {
            table.is_open().then(|| {
                table.phase = Phase::Draining;
                // The caller's, so that the close cannot overtake it.
                table.pending += 1;
                table.end_those_at_rest()
            })
        })
    }

    /// Counts off replies that have been dealt with. The last one of a drain closes the backend.
    pub(super) fn replied(self: &Arc<Self>, replies: usize) {
        let drained = self.table.with(|table| {
            table.pending -= replies;
            let drained = table.pending == 0 && matches!(table.phase, Phase::Draining);
            if drained {
                table.phase = Phase::Closing;
            }
            drained
        });
        if drained {
            let flights = self.clone();
            self.backend
                .close(Box::new(move |result| flights.finish_close(result)));
        }
    }

    /// Changes the table in a way that may stop the last running attempt.
    pub(super) fn stop<R>(&self, change: impl FnOnce(&mut Table) -> R) -> R {
        let (result, was_last) = self.table.with(|table| {
            let (before, result) = (table.running, change(table));
            (result, before > 0 && table.running == 0 && !table.is_open())
        });
        if was_last {
            self.backend.unlock();
        }
        result
    }

    fn finish_close(&self, result: Result<(), JournalError>) {
        // While an effect runs, the lock keeps out a successor that would find it unknown. The last
        // effect to end unlocks the store too, so one of the two calls comes after the other's
        // cause.
        if self.sharing != Sharing::Exclusive || self.table.with(|table| table.running == 0) {
            self.backend.unlock();
        }
        self.table.with(|table| {
            table.phase = Phase::Closed(result.and(table.unwritten.take().map_or(Ok(()), Err)));
        });
        wake_all(&self.table, CLOSED);
    }
}
