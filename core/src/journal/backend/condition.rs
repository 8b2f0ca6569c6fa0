//! What can be said of a journal with no I/O: who holds what, and whether it works.

use core::time::Duration;

use crate::error::Chain;
use crate::fencing::{Authority, Broker, ClaimError, EnvironmentId, Epoch, Fenced, Tenure, Token};
use crate::hash::HashMap;
use crate::journal::store::{StoreError, StoreErrorKind};
use crate::journal::values::JournalError;
use crate::storage::Growable;
use crate::sync::{Watched, first};
use crate::telemetry::log;
use crate::time::{Clock, Instant, Timer, TimerHandle};

/// A backend keeps it up to date, and the handles read it.
pub(in crate::journal) struct Condition(Watched<State>);

struct State {
    /// The environments that this process holds.
    broker: Broker<Growable>,
    /// The lease of each that it holds as a member.
    leases: HashMap<EnvironmentId, Lease>,
    /// Why the store is failing, while it is.
    trouble: Option<StoreError>,
    closing: bool,
    /// The process's predecessor still has the store.
    waiting: bool,
}

struct Lease {
    epoch: Epoch,
    timer: TimerHandle,
    /// How long a renewal is relied on.
    trusted_for: Duration,
    until: Instant,
}

impl State {
    fn check(&self, token: Token) -> Result<Authority, Fenced> {
        let (environment, presented) = (token.environment(), token.epoch());
        match (self.broker.authorize(token), self.leases.get(&environment)) {
            (Ok(_), Some(lease)) if lease.timer.now() >= lease.until => Err(Fenced::LeaseLost {
                environment,
                presented,
            }),
            (checked, _) => checked,
        }
    }

    fn authorize(&self, token: Token) -> Result<Authority, Fenced> {
        let authority = self.check(token)?;
        let stopped = self.trouble.as_ref().is_some_and(|it| !it.is_transient());
        match stopped || self.closing {
            true => Err(Fenced::JournalStopped {
                environment: token.environment(),
            }),
            false => Ok(authority),
        }
    }

    fn failure(&self) -> Option<JournalError> {
        let closed = self.closing.then_some(JournalError::Closed);
        closed.or_else(|| self.trouble.clone().map(JournalError::Store))
    }

    fn lease_of(&mut self, token: Token) -> Option<&mut Lease> {
        let lease = self.leases.get_mut(&token.environment());
        lease.filter(|lease| lease.epoch == token.epoch())
    }
}

impl Condition {
    pub(in crate::journal) fn new() -> Self {
        Self(Watched::new(State {
            broker: Broker::new(),
            leases: HashMap::default(),
            trouble: None,
            closing: false,
            waiting: false,
        }))
    }

    pub(in crate::journal) fn broker<R>(&self, read: impl FnOnce(&Broker<Growable>) -> R) -> R {
        self.0.read(|state| read(&state.broker))
    }

    pub(in crate::journal) fn change_broker<R>(
        &self,
        change: impl FnOnce(&mut Broker<Growable>) -> R,
    ) -> R {
        self.0.update(|state| change(&mut state.broker))
    }

    /// Whether the token is current, whatever state the store is in.
    pub(in crate::journal) fn check(&self, token: Token) -> Result<(), Fenced> {
        self.0.read(|state| state.check(token).map(drop))
    }

    pub(in crate::journal) fn authorize(&self, token: Token) -> Result<Authority, Fenced> {
        self.0.read(|state| state.authorize(token))
    }

    /// Waits until [`authorize`](Self::authorize) refuses the token.
    pub(in crate::journal) async fn refusal(&self, token: Token) -> Fenced {
        loop {
            let lease = self.0.read(|state| {
                let lease = state.leases.get(&token.environment())?;
                Some((lease.timer.clone(), lease.until))
            });
            let ran_out = async {
                match &lease {
                    Some((timer, until)) => timer.sleep_until(*until).await,
                    None => core::future::pending().await,
                }
                None
            };
            let refused = self.0.until(|state| state.authorize(token).err().map(Some));
            if let Some(refusal) = first(refused, ran_out).await {
                return refusal;
            }
        }
    }

    /// Makes `token` this process's. A member's comes with its timer, when it asked to join, and
    /// the length of its lease.
    pub(in crate::journal) fn hold(
        &self,
        token: Token,
        lease: Option<(TimerHandle, Instant, Duration)>,
    ) -> Result<(), ClaimError> {
        let (environment, epoch) = (token.environment(), token.epoch());
        let lease = lease.map(|(timer, asked_at, length)| {
            // The lease runs from when the table hears, which is after it was asked for. The last
            // quarter is left for what this member has begun.
            let trusted_for = length - length / 4;
            Lease {
                epoch,
                timer,
                trusted_for,
                until: asked_at + trusted_for,
            }
        });
        self.0.update(|state| {
            match lease {
                Some(lease) => state.leases.insert(environment, lease),
                None => state.leases.remove(&environment),
            };
            state.broker.set(environment, Tenure { epoch, open: true })
        })
    }

    /// Notes a renewal that was asked for at `asked_at`.
    pub(in crate::journal) fn extend_lease(&self, member: Token, asked_at: Instant) {
        self.0.update(|state| {
            if let Some(lease) = state.lease_of(member) {
                lease.until = asked_at + lease.trusted_for;
            }
        });
    }

    /// Notes that the table no longer has the member. No renewal undoes that.
    pub(in crate::journal) fn lose_lease(&self, member: Token) {
        self.0.update(|state| {
            if let Some(lease) = state.lease_of(member) {
                (lease.until, lease.trusted_for) = (Instant::ZERO, Duration::ZERO);
            }
        });
    }

    pub(in crate::journal) fn trouble(&self) -> Option<StoreError> {
        self.0.read(|state| state.trouble.clone())
    }

    /// Logs only a change, so that a long outage is two lines.
    pub(in crate::journal) fn set_trouble(&self, trouble: Option<&StoreError>) {
        let before = self
            .0
            .update(|state| core::mem::replace(&mut state.trouble, trouble.cloned()));
        match trouble {
            Some(error)
                if before
                    .as_ref()
                    .is_none_or(|before| before.kind() != error.kind()) =>
            {
                log!(WARN, error = Chain(error), "the journal's store is failing");
            }
            None if before.is_some() => log!(INFO, "the journal's store works again"),
            _ => {}
        }
    }

    pub(in crate::journal) fn is_waiting(&self) -> bool {
        self.0.read(|state| state.waiting)
    }

    pub(in crate::journal) fn set_waiting(&self, waiting: bool) {
        self.0.update(|state| state.waiting = waiting);
    }

    /// Waits until the store is this process's, or cannot be had.
    pub(in crate::journal) async fn arrival(&self) -> Result<(), JournalError> {
        let arrived = |state: &State| match state.waiting {
            true => state.failure().map(Err),
            false => Some(Ok(())),
        };
        self.0.until(arrived).await
    }

    /// Waits until the journal is closing, or its store is failing.
    pub(in crate::journal) async fn failure(&self) -> JournalError {
        self.0.until(State::failure).await
    }

    pub(in crate::journal) fn begin_close(&self) {
        self.0.update(|state| state.closing = true);
    }

    pub(in crate::journal) fn is_closing(&self) -> bool {
        self.0.read(|state| state.closing)
    }

    /// Waits until the journal begins to close, or has lost what it acknowledged.
    pub(in crate::journal) async fn ending(&self) {
        let is_lost = |error: &StoreError| error.kind() == StoreErrorKind::Lost;
        let has_ended = |state: &State| state.closing || state.trouble.iter().any(is_lost);
        self.0.until(|state| has_ended(state).then_some(())).await;
    }
}
