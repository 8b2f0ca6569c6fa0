//! What the clones of one owner share.

use alloc::boxed::Box;
use alloc::sync::Arc;
use core::pin::Pin;
use core::time::Duration;

use crate::BoxError;
use crate::fencing::{Claim, Epoch, Token};
use crate::journal::backend::{Condition, Reply, Wait};
use crate::journal::flights::Flights;
use crate::journal::model::Lands;
use crate::journal::values::{Environment, JournalError};
use crate::sync::{Mutex, Watched};

/// Makes the resource refuse every token below this one.
pub(crate) type Raise =
    Arc<dyn Fn(Token) -> Pin<Box<dyn Future<Output = Result<(), BoxError>> + Send>> + Send + Sync>;

/// Lets the environment be claimed again once nobody can use its epoch.
pub(super) struct Hold {
    pub(super) environment: Environment,
    pub(super) terms: Watched<Terms>,
    /// The fence that came with the journal, if one did.
    pub(super) raise: Mutex<Option<Raise>>,
    /// Told of the token that the owner is about to move to, before it does.
    pub(super) announce: Mutex<Option<Raise>>,
    condition: Arc<Condition>,
}

#[derive(Clone, Copy)]
pub(super) struct Terms {
    pub(super) token: Token,
    /// The environment's declaration.
    pub(super) lands: Option<Lands>,
    /// The resource refuses every token below this epoch.
    pub(super) fence: Option<Epoch>,
    /// Somebody has tried to raise such a fence for it.
    pub(super) has_rising_fence: bool,
    /// It is one member of several.
    pub(super) is_member: bool,
    /// It is moving to the next epoch, and dispatches wait for that.
    pub(super) is_renewing: bool,
    /// It has made no claim yet, because the process's predecessor still has the environment.
    pub(super) is_waiting: bool,
    /// The age to store once it has.
    pub(super) forget_after: Option<Duration>,
    /// How many reconcilers are running on it.
    pub(super) reconcilers: usize,
}

impl Terms {
    /// The claim that gives a new token in place of this one.
    pub(super) fn succession(&self) -> Claim {
        match self.is_member {
            true => Claim::Rejoin(self.token.epoch()),
            false => Claim::Replace(self.token.epoch()),
        }
    }
}

impl Hold {
    pub(super) fn new(environment: Environment, token: Token, condition: Arc<Condition>) -> Self {
        let terms = Terms {
            token,
            lands: None,
            fence: None,
            has_rising_fence: false,
            is_member: false,
            is_renewing: false,
            is_waiting: false,
            forget_after: None,
            reconcilers: 0,
        };
        Self {
            environment,
            terms: Watched::new(terms),
            raise: Mutex::new(None),
            announce: Mutex::new(None),
            condition,
        }
    }

    pub(super) fn terms(&self) -> Terms {
        self.terms.read(|terms| *terms)
    }

    /// Moves the owner and its clones to a new token, so that a fence can shut out its own past.
    pub(super) async fn renew(
        self: &Arc<Self>,
        flights: &Arc<Flights>,
        claim: Claim,
    ) -> Result<(), JournalError> {
        let hold = self.clone();
        let renewed = flights.call(|backend, reply: Reply<()>| {
            hold.terms.update(|terms| terms.is_renewing = true);
            let environment = hold.environment.clone();
            // In the reply, so that it is done even if this future has been dropped.
            let claimed = move |claimed: Result<(Token, _), _>| {
                hold.terms.update(|terms| {
                    terms.token = claimed.as_ref().map_or(terms.token, |(token, _)| *token);
                    terms.is_renewing = false;
                });
                reply(claimed.map(drop));
            };
            backend.claim(claim, environment, Wait::Async, Box::new(claimed));
        });
        renewed.await
    }

    /// Lets the environment be claimed again here.
    pub(super) fn disown(&self) {
        let token = self.terms().token;
        self.condition.change_broker(|broker| {
            if broker.authorize(token).is_ok() {
                let _known = broker.close(token.environment());
            }
        });
    }

    /// Whether a refusal of `token` may be only because this same owner has a newer one.
    pub(super) fn has_moved_on(&self, token: Token) -> bool {
        self.terms
            .read(|terms| terms.is_renewing || terms.token != token)
    }
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.disown();
    }
}
