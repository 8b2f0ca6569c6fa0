//! What can be said of a journal with no I/O: who holds what, and whether it works.

use crate::error::Chain;
use crate::fencing::{Authority, Broker, Fenced, Token};
use crate::journal::store::StoreError;
use crate::storage::Growable;
use crate::sync::{Lock, Mutex};
use crate::telemetry::log;

/// A backend keeps it up to date, and the handles read it.
pub(in crate::journal) struct Condition(Mutex<State>);

struct State {
    /// The environments that this process holds.
    broker: Broker<Growable>,
    /// Why the store is failing, while it is.
    trouble: Option<StoreError>,
    closing: bool,
}

impl Condition {
    pub(in crate::journal) fn new() -> Self {
        Self(Mutex::new(State {
            broker: Broker::new(),
            trouble: None,
            closing: false,
        }))
    }

    pub(in crate::journal) fn broker<R>(&self, with: impl FnOnce(&mut Broker<Growable>) -> R) -> R {
        self.0.with(|state| with(&mut state.broker))
    }

    pub(in crate::journal) fn authorize(&self, token: Token) -> Result<Authority, Fenced> {
        self.0.with(|state| {
            let authority = state.broker.authorize(token)?;
            let stopped = state
                .trouble
                .as_ref()
                .is_some_and(|error| !error.is_transient());
            match stopped || state.closing {
                true => Err(Fenced::JournalStopped {
                    environment: token.environment(),
                }),
                false => Ok(authority),
            }
        })
    }

    pub(in crate::journal) fn trouble(&self) -> Option<StoreError> {
        self.0.with(|state| state.trouble.clone())
    }

    /// Logs only a change, so that a long outage is two lines.
    pub(in crate::journal) fn set_trouble(&self, trouble: Option<&StoreError>) {
        let before = self
            .0
            .with(|state| core::mem::replace(&mut state.trouble, trouble.cloned()));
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

    pub(in crate::journal) fn begin_close(&self) {
        self.0.with(|state| state.closing = true);
    }

    pub(in crate::journal) fn is_closing(&self) -> bool {
        self.0.with(|state| state.closing)
    }
}
