//! The calls to the backend that put attempts in the table, or must allow for those in it.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;

use hashbrown::hash_map::Entry;

use super::table::{Flight, Flights, Heard, Seen, State, Table};
use super::ticket::Ticket;
use crate::fencing::Token;
use crate::hash::HashSet;
use crate::journal::backend::{
    Backend, Begun, Correction, Ending, Examination, Finish, Intent, Reply, Unsettled, Wait, answer,
};
use crate::journal::values::{Ack, ActionStatus, DispatchError, Dispatched, JournalError, Unknown};
use crate::sync::Lock;
use crate::sync::oneshot::{Sender, channel};
use crate::time::{Clock, Instant, TimerHandle};

/// What a dispatch is to do.
pub(in crate::journal) enum Admission {
    Run(Ticket),
    /// Send an unknown attempt again.
    Resend(Ticket),
    Answer(Result<Dispatched, DispatchError>),
    /// It waited for a duplicate, whose answer does not apply to it.
    AskAgain,
}

/// An unknown attempt.
#[derive(Clone)]
pub(in crate::journal) struct Listed {
    pub(in crate::journal) unknown: Unknown,
    /// A time that is no earlier than its prepare.
    pub(in crate::journal) seen_at: Instant,
    /// This process had not heard of it before.
    pub(in crate::journal) is_new: bool,
    /// It is being looked up, or sent again.
    pub(in crate::journal) is_in_hand: bool,
    /// It was made by a member that has left.
    pub(in crate::journal) is_absent: bool,
}

impl Flights {
    /// Of the dispatches of one action, one asks the backend and the others wait to hear.
    pub(in crate::journal) async fn begin(
        self: &Arc<Self>,
        intent: &Arc<Intent>,
        wait: Wait,
    ) -> Admission {
        let mut has_debts = false;
        let duplicate = self.table.with(|table| {
            has_debts = !table.owed.is_empty();
            match table.attempts.get(&intent.key) {
                _ if !table.is_open() => return Err(JournalError::Closed.into()),
                Some(Flight {
                    held,
                    state: State::Held(_) | State::Running,
                    ..
                }) => {
                    return Err(intent.refusal_beside(held));
                }
                _ => {}
            }
            Ok(match table.asking.entry(intent.key) {
                Entry::Occupied(mut waiting) => {
                    let (waiting, (sender, receiver)) = (waiting.get_mut(), channel());
                    if waiting.len() == waiting.capacity() {
                        waiting.retain(Sender::is_wanted);
                    }
                    waiting.push(sender);
                    Some(receiver)
                }
                Entry::Vacant(entry) => {
                    entry.insert(Vec::new());
                    table.pending += 1;
                    None
                }
            })
        });
        let heard = match duplicate {
            Err(refusal) => return Admission::Answer(Err(refusal)),
            Ok(Some(heard)) => match heard.await {
                None | Some(Heard::Failed(JournalError::Refused(_))) => return Admission::AskAgain,
                Some(heard) => heard,
            },
            Ok(None) => {
                if has_debts {
                    self.pay_debts();
                }
                let (flights, key, (sender, receiver)) = (self.clone(), intent.clone(), channel());
                let reply = move |begun| {
                    sender.send(flights.begun(&key, begun));
                    flights.replied(1);
                };
                self.backend.begin(intent.clone(), wait, Box::new(reply));
                match receiver.await {
                    Some(Ok(admission)) => return admission,
                    Some(Err(heard)) => heard,
                    None => Heard::Failed(JournalError::Closed),
                }
            }
        };
        match heard {
            Heard::InHand(held) => Admission::Answer(Err(intent.refusal_beside(&held))),
            Heard::Found(status) => intent
                .answer(&status)
                .map_or(Admission::AskAgain, Admission::Answer),
            Heard::Failed(error) => Admission::Answer(Err(error.into())),
        }
    }

    /// The unknown attempts, oldest first. With a `watcher`, they are those of its environment,
    /// and each is noted as seen.
    pub(in crate::journal) fn unknowns(
        self: &Arc<Self>,
        watcher: Option<(Token, TimerHandle)>,
        wait: Wait,
    ) -> impl Future<Output = Result<Vec<Listed>, JournalError>> {
        let (flights, owner) = (self.clone(), watcher.as_ref().map(|(owner, _)| *owner));
        self.call(move |backend, reply: Reply<Vec<Listed>>| {
            let listed = move |prepared: Result<Vec<Unsettled>, _>| {
                let now = watcher.map(|(owner, timer)| (owner, timer.now()));
                reply(
                    prepared.map(|prepared| flights.table.with(|table| table.list(prepared, now))),
                );
            };
            backend.unknowns(owner, wait, Box::new(listed));
        })
    }

    /// Takes unknown attempts in hand for a reconciler. It gives an entry for each, in order.
    pub(in crate::journal) fn examine(
        self: &Arc<Self>,
        owner: Token,
        unknowns: Vec<Unknown>,
        park_after: u8,
        wait: Wait,
    ) -> impl Future<Output = Result<Vec<Result<Ticket, Examination>>, JournalError>> {
        let flights = self.clone();
        answer(move |reply: Reply<Vec<_>>| {
            let is_open = flights.table.with(|table| {
                table.pending += usize::from(table.is_open());
                table.is_open()
            });
            if !is_open {
                return reply(Err(JournalError::Closed));
            }
            let (backend, keys) = (
                flights.backend.clone(),
                unknowns.iter().map(|unknown| *unknown.key()).collect(),
            );
            let examined = move |examinations: Result<Vec<_>, _>| {
                let take = |(examination, Unknown(held))| match examination {
                    Examination::Open => flights
                        .hold(held, Some(Ending::Inconclusive), true)
                        .map_err(|_| Examination::Needless),
                    other => Err(other),
                };
                reply(examinations.map(|examinations| {
                    examinations.into_iter().zip(unknowns).map(take).collect()
                }));
                flights.replied(1);
            };
            backend.examine(owner, keys, park_after, wait, Box::new(examined));
        })
    }

    /// Passes on an operator's word, unless the action's effect is running here.
    pub(in crate::journal) async fn correct(
        self: &Arc<Self>,
        correction: Correction,
        wait: Wait,
    ) -> Result<Ack, JournalError> {
        let running = self.table.with(|table| {
            let flight = table
                .attempts
                .get(&correction.action())
                .filter(|flight| !flight.was_unknown)?;
            matches!(flight.state, State::Held(_) | State::Running)
                .then(|| flight.held.key.attempt())
        });
        match running {
            Some(attempt) => Err(JournalError::InProgress { attempt }),
            None => {
                self.call(|backend, reply| backend.correct(correction, wait, reply))
                    .await
            }
        }
    }

    /// Makes any other call, after the endings that are owed, unless the journal is closing.
    pub(in crate::journal) fn call<T: Send + 'static>(
        self: &Arc<Self>,
        call: impl FnOnce(&dyn Backend, Reply<T>),
    ) -> impl Future<Output = Result<T, JournalError>> {
        answer(move |reply| {
            match self
                .table
                .with(|table| (table.is_open(), table.owed.is_empty()))
            {
                (false, _) => reply(Err(JournalError::Closed)),
                (true, is_paid_up) => {
                    if !is_paid_up {
                        self.pay_debts();
                    }
                    call(&*self.backend, reply);
                }
            }
        })
    }

    fn begun(
        self: &Arc<Self>,
        intent: &Intent,
        begun: Result<Begun, JournalError>,
    ) -> Result<Admission, Heard> {
        let admission = match begun {
            Ok(Begun::Prepared(held)) => {
                let ticket = self.hold(held.clone(), Some(Ending::NeverStarted), false);
                ticket.map(Admission::Run).inspect_err(|_| {
                    // An earlier attempt's ending is still owed. If this fails too, it is left
                    // unknown.
                    let finish = Finish {
                        held,
                        ending: Ending::NeverStarted,
                    };
                    self.backend
                        .finish(alloc::vec![finish], Wait::Async, Box::new(drop));
                })
            }
            Ok(Begun::Resent(held)) => self.hold(held, None, true).map(Admission::Resend),
            Ok(Begun::Elsewhere(held)) => Err(Heard::InHand(held)),
            Ok(Begun::Found(status)) if status.stage.is_settled() => Err(Heard::Found(status)),
            Ok(Begun::Found(status)) => {
                let in_hand = self
                    .table
                    .with(|table| table.attempts.get(&intent.key).map(Flight::heard));
                Err(in_hand.unwrap_or(Heard::Found(status)))
            }
            Ok(Begun::InDoubt(held, ending, error)) => {
                let action = held.key.action();
                let owed = State::Owed(ending.clone(), error.clone());
                let finish = self.table.with(|table| {
                    table.insert(held, owed, false).ok()?;
                    table.owed.push_back(action);
                    (!table.is_open()).then(|| table.end(action, Some(ending)))?
                });
                self.record(finish.into_iter().collect(), Wait::Async, None);
                Err(Heard::Failed(error))
            }
            Err(error) => Err(Heard::Failed(error)),
        };
        for duplicate in self
            .table
            .with(|table| table.asking.remove(&intent.key))
            .into_iter()
            .flatten()
        {
            duplicate.send(match &admission {
                Ok(Admission::Run(ticket) | Admission::Resend(ticket)) => {
                    Heard::InHand(ticket.held.clone())
                }
                Ok(_) => continue,
                Err(heard) => heard.clone(),
            });
        }
        admission
    }

    /// Puts an attempt in the table, or says what is there instead.
    fn hold(
        self: &Arc<Self>,
        held: Arc<ActionStatus>,
        ending: Option<Ending>,
        was_unknown: bool,
    ) -> Result<Ticket, Heard> {
        let finish = self.table.with(|table| {
            table.insert(held.clone(), State::Held(ending.clone()), was_unknown)?;
            // The close has already ended those that were at rest.
            Ok((!table.is_open())
                .then(|| table.end(held.key.action(), ending))
                .flatten())
        })?;
        if let Some(finish) = finish {
            self.record(alloc::vec![finish], Wait::Async, None);
        }
        Ok(Ticket::new(self.clone(), held))
    }
}

impl Flight {
    fn heard(&self) -> Heard {
        match &self.state {
            State::Owed(_, error) => Heard::Failed(error.clone()),
            _ => Heard::InHand(self.held.clone()),
        }
    }
}

impl Table {
    fn insert(
        &mut self,
        held: Arc<ActionStatus>,
        state: State,
        was_unknown: bool,
    ) -> Result<(), Heard> {
        match self.attempts.entry(held.key.action()) {
            Entry::Occupied(other) => Err(other.get().heard()),
            Entry::Vacant(entry) => {
                entry.insert(Flight {
                    held,
                    state,
                    was_unknown,
                });
                Ok(())
            }
        }
    }

    fn list(&mut self, prepared: Vec<Unsettled>, watcher: Option<(Token, Instant)>) -> Vec<Listed> {
        let still: HashSet<_> = prepared.iter().map(|it| it.status.sequence).collect();
        let is_covered =
            |environment| watcher.is_none_or(|(owner, _)| owner.environment() == environment);
        self.seen
            .retain(|sequence, seen| !is_covered(seen.environment) || still.contains(sequence));
        let listed = prepared.into_iter().filter_map(|unsettled| {
            let status = unsettled.status;
            let flight = self.attempts.get(&status.key.action());
            if flight.is_some_and(|flight| !flight.was_unknown && flight.held.key == status.key) {
                return None;
            }
            // One that is running elsewhere is noted too. If its member dies, its time to land has
            // then been counted from about its prepare.
            let seen = watcher.map(|(owner, at)| {
                self.seen.entry(status.sequence).or_insert(Seen {
                    environment: owner.environment(),
                    at,
                    was_reported: false,
                })
            });
            if unsettled.is_elsewhere {
                return None;
            }
            let (seen_at, is_new) = seen.map_or((Instant::NEVER, false), |seen| {
                (seen.at, !core::mem::replace(&mut seen.was_reported, true))
            });
            Some(Listed {
                unknown: Unknown(Arc::new(status)),
                seen_at,
                is_new,
                is_in_hand: flight.is_some(),
                is_absent: unsettled.is_absent,
            })
        });
        listed.collect()
    }
}
