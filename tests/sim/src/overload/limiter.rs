//! What stands between the callers and the backend.

use std::time::Duration;

use tidegate::admission::{
    Arrival, Ending, Grant, Policy, PolicyBuilder, Priority, Scheduler, Ticket, Work,
};
use tidegate::storage::Growable;
use tidegate::time::Instant;

use super::peers::{Peer, PeerGate, PeerPermit};

/// A way to limit the requests in flight.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Limiter {
    /// `Policy::adaptive()`, as it comes.
    Adaptive,
    /// The same scheduler with this many permits, and a queue a quarter as long.
    Fixed(usize),
    /// Everything is admitted.
    Unlimited,
    /// Another crate's, which refuses what is over its limit.
    Peer(Peer),
}

pub(super) enum Gate {
    Ours(Box<Scheduler<Policy<usize>, Growable, Growable, u64>>),
    Peer(PeerGate),
    Open,
}

pub(super) enum Permit {
    Ours(Grant),
    Peer(PeerPermit),
    Unneeded,
}

pub(super) enum Answer {
    Admitted(Permit),
    Queued(Ticket),
    Refused,
}

impl Gate {
    pub(super) fn new(limiter: Limiter) -> Self {
        let ours = |policy: PolicyBuilder<usize>| {
            Self::Ours(Box::new(Scheduler::new(
                policy.build().expect("it is in range"),
            )))
        };
        match limiter {
            Limiter::Adaptive => ours(Policy::adaptive()),
            Limiter::Fixed(permits) => ours(
                Policy::builder(permits)
                    .charge_by_time()
                    .queue_total((permits / 4).max(4)),
            ),
            Limiter::Unlimited => Self::Open,
            Limiter::Peer(peer) => Self::Peer(PeerGate::new(peer)),
        }
    }

    /// Tenant 0 has the top priority.
    pub(super) fn arrive(
        &mut self,
        request: u64,
        tenant: usize,
        left: Duration,
        now: Instant,
    ) -> Answer {
        match self {
            Self::Ours(scheduler) => {
                let priority = if tenant == 0 {
                    Priority::High
                } else {
                    Priority::Normal
                };
                let work = Work::new().priority(priority).deadline(left);
                match scheduler.arrive_with(&tenant, work, &now, || request) {
                    Ok(Arrival::Admitted(grant)) => Answer::Admitted(Permit::Ours(grant)),
                    Ok(Arrival::Queued(ticket)) => Answer::Queued(ticket),
                    Err(_) => Answer::Refused,
                }
            }
            Self::Peer(peer) => (peer.try_acquire(now)).map_or(Answer::Refused, |permit| {
                Answer::Admitted(Permit::Peer(permit))
            }),
            Self::Open => Answer::Admitted(Permit::Unneeded),
        }
    }

    pub(super) fn release(&mut self, permit: Permit, ending: Ending, now: Instant) {
        match (self, permit) {
            (Self::Ours(scheduler), Permit::Ours(grant)) => {
                scheduler.release_as(grant, ending, &now);
            }
            (Self::Peer(peer), Permit::Peer(permit)) => peer.release(permit, ending, now),
            _ => {}
        }
    }

    /// A waiter that has been answered, and its permit if it has one.
    pub(super) fn next_answered(&mut self) -> Option<(u64, Option<Permit>)> {
        let Self::Ours(scheduler) = self else {
            return None;
        };
        let (ticket, _) = scheduler.next_answered()?;
        let (answer, request) = scheduler.claim(ticket)?;
        Some((request, answer.ok().map(Permit::Ours)))
    }

    /// Refuses the waiter if its time is up, or says when to look again.
    pub(super) fn look_at(&mut self, ticket: Ticket, now: Option<Instant>) -> Option<Instant> {
        let Self::Ours(scheduler) = self else {
            return None;
        };
        now.inspect(|now| scheduler.expire(ticket, now));
        scheduler.expiry(ticket)
    }

    pub(super) fn limit(&self) -> f64 {
        match self {
            Self::Ours(scheduler) => scheduler.policy().permits() as f64,
            Self::Peer(peer) => peer.limit() as f64,
            Self::Open => f64::INFINITY,
        }
    }
}
