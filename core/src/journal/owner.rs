//! Holding an environment: claim, replace, close.

use alloc::string::String;
use alloc::sync::Arc;
use core::fmt;

use super::draft::Draft;
use super::queue::{Shared, Wait, block_on};
use super::request::{Done, Request};
use super::rules::{TextField, View, check_len};
use super::{Event, Journal, JournalError};
use crate::fencing::{Authority, Claim, ClaimError, EnvironmentId, Epoch, Fenced, Tenure, Token};
use crate::sync::Lock;
use crate::sync::atomic::{AtomicBool, Ordering};

/// An environment to claim: a name of at most 1 KiB, or an [`EnvironmentId`].
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub struct Environment {
    id: EnvironmentId,
    name: String,
}

impl Environment {
    /// Its id, which is derived from the name if it has one.
    pub fn id(&self) -> EnvironmentId {
        self.id
    }
}

/// The name in quotes, or else the id.
impl fmt::Display for Environment {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.name.as_str() {
            "" => write!(f, "{}", self.id),
            name => write!(f, "{name:?}"),
        }
    }
}

impl From<String> for Environment {
    fn from(name: String) -> Self {
        Self {
            id: EnvironmentId::from_name(&name),
            name,
        }
    }
}

impl From<&str> for Environment {
    fn from(name: &str) -> Self {
        String::from(name).into()
    }
}

impl From<&String> for Environment {
    fn from(name: &String) -> Self {
        name.clone().into()
    }
}

impl From<EnvironmentId> for Environment {
    fn from(id: EnvironmentId) -> Self {
        Self {
            id,
            name: String::new(),
        }
    }
}

/// The holder of one environment at one epoch, through which effects are dispatched. Clones are the same owner.
///
/// A takeover goes: [`Journal::claim`], [`raise_fence`](Self::raise_fence) if the resource has one,
/// [`reconcile`](Self::reconcile), and then [`dispatch`](Self::dispatch).
///
/// ```
/// use tidegate_core::journal::Journal;
///
/// let old = Journal::memory().claim_blocking("payments")?;
/// let new = old.replace_blocking()?;
/// assert!(old.authorize().is_err());
/// assert_eq!(new.epoch().get(), 2);
/// # Ok::<(), tidegate_core::journal::JournalError>(())
/// ```
#[derive(Clone)]
pub struct Owner {
    hold: Arc<Hold>,
    journal: Journal,
}

/// Lets the environment be claimed again once nobody can use this epoch.
struct Hold {
    shared: Arc<Shared>,
    token: Token,
    fence_raised: AtomicBool,
}

impl Drop for Hold {
    fn drop(&mut self) {
        self.shared.broker.with(|broker| {
            if broker.authorize(self.token).is_ok() {
                let _known = broker.close(self.token.environment());
            }
        });
    }
}

impl Owner {
    /// The environment and the epoch.
    pub fn token(&self) -> Token {
        self.hold.token
    }

    /// The epoch.
    pub fn epoch(&self) -> Epoch {
        self.token().epoch()
    }

    /// The journal.
    pub fn journal(&self) -> &Journal {
        &self.journal
    }

    /// Mints an authority, unless this owner is known to be replaced or closed. It does no I/O: a claim by another
    /// process is noticed at the journal's next call.
    pub fn authorize(&self) -> Result<Authority, Fenced> {
        self.hold
            .shared
            .broker
            .with(|broker| broker.authorize(self.token()))
    }

    /// Runs `raise`, which must make the resource refuse older tokens and wait out their writes in progress. Once it
    /// has succeeded, [`Finding::NotFound`](super::Finding::NotFound) settles the attempts of earlier owners.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops that of `raise`, and the fence does not count as raised.
    pub async fn raise_fence<F, E>(&self, raise: impl FnOnce(Token) -> F) -> Result<(), E>
    where
        F: Future<Output = Result<(), E>>,
    {
        raise(self.token())
            .await
            .map(|()| self.hold.fence_raised.store(true, Ordering::Release))
    }

    /// [`raise_fence`](Self::raise_fence) for a plain thread.
    pub fn raise_fence_blocking<E>(
        &self,
        raise: impl FnOnce(Token) -> Result<(), E>,
    ) -> Result<(), E> {
        block_on(self.raise_fence(|token| core::future::ready(raise(token))))
    }

    /// Hands the environment to a new owner at the next epoch, durably. This one and its clones are fenced.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future may leave the environment with no owner. It can be claimed again.
    pub async fn replace(&self) -> Result<Self, JournalError> {
        self.succeed(Wait::Async).await
    }

    /// [`replace`](Self::replace) for a plain thread.
    pub fn replace_blocking(&self) -> Result<Self, JournalError> {
        block_on(self.succeed(Wait::Blocking))
    }

    /// Gives the environment up, durably. Outcomes of its running effects are still accepted, and a later owner can
    /// adopt it. Closing twice is harmless.
    ///
    /// # Errors
    ///
    /// [`ClaimError::NotHeld`] if a later owner has it, whose hold is left alone.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses only the answer.
    pub async fn close(&self) -> Result<(), JournalError> {
        self.hold
            .shared
            .call(GiveUp(self.token()), Wait::Async)
            .await
    }

    /// [`close`](Self::close) for a plain thread.
    pub fn close_blocking(&self) -> Result<(), JournalError> {
        block_on(self.hold.shared.call(GiveUp(self.token()), Wait::Blocking))
    }

    pub(super) fn fence_is_raised(&self) -> bool {
        self.hold.fence_raised.load(Ordering::Acquire)
    }

    pub(super) async fn take(
        journal: &Journal,
        claim: Claim,
        environment: Environment,
        wait: Wait,
    ) -> Result<Self, JournalError> {
        check_len(TextField::Name, environment.name.len())?;
        let shared = journal.shared();
        let hold = shared
            .call(
                Take {
                    claim,
                    environment,
                    shared: shared.clone(),
                },
                wait,
            )
            .await?;
        Ok(Self {
            hold: Arc::new(hold),
            journal: journal.clone(),
        })
    }

    async fn succeed(&self, wait: Wait) -> Result<Self, JournalError> {
        Self::take(
            &self.journal,
            Claim::Replace(self.epoch()),
            self.token().environment().into(),
            wait,
        )
        .await
    }
}

impl fmt::Debug for Owner {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Owner").field(&self.token()).finish()
    }
}

struct Take {
    claim: Claim,
    environment: Environment,
    shared: Arc<Shared>,
}

impl Request for Take {
    type Staged = Token;
    type Output = Hold;

    const ENDS_GROUP: bool = true;

    fn payload_len(&self) -> usize {
        super::MAX_TEXT_LEN
    }

    fn stage(&self, draft: &mut Draft<'_>) -> Result<Token, JournalError> {
        let (id, fold) = (self.environment.id, draft.fold);
        let token = self.shared.broker.with(|broker| {
            if let Some(tenure) = fold.ladder.tenure(id) {
                broker.observe(Token::new(id, tenure.epoch));
            }
            broker.plan(self.claim, id, draft.history(id))
        })?;
        if let Claim::Replace(epoch) = self.claim {
            Tenure::check(draft.tenure(id), Token::new(id, epoch)).map_err(ClaimError::NotHeld)?;
        }
        let name = match fold.claims.get(&id) {
            Some(marks) if self.environment.name.is_empty() => &marks.name,
            _ => &self.environment.name,
        };
        draft.write([Event::Claimed { token, name }])?;
        Ok(token)
    }

    fn finish(&self, token: Token, done: Done<'_>) -> Result<Hold, JournalError> {
        let Done { engine, shared, .. } = done;
        let barrier = engine.write(Event::Barrier);
        engine.tell_broker(shared);
        barrier.map_err(claim_in_doubt)?;
        // Another process may have claimed it in between, and then this owner is fenced from the start.
        let latest = engine
            .fold
            .ladder
            .tenure(token.environment())
            .map_or(token.epoch(), |tenure| tenure.epoch);
        let tenure = Tenure {
            epoch: latest,
            open: latest == token.epoch(),
        };
        shared
            .broker
            .with(|broker| broker.set(token.environment(), tenure))?;
        Ok(Hold {
            shared: shared.clone(),
            token,
            fence_raised: AtomicBool::new(false),
        })
    }
}

/// The claim is written, though its barrier is not.
fn claim_in_doubt(error: JournalError) -> JournalError {
    match error {
        JournalError::Store(error) => JournalError::InDoubt(error),
        error => error,
    }
}

struct GiveUp(Token);

impl Request for GiveUp {
    /// Whether it was open.
    type Staged = bool;
    type Output = ();

    const ENDS_GROUP: bool = true;

    fn stage(&self, draft: &mut Draft<'_>) -> Result<bool, JournalError> {
        match Tenure::check(draft.tenure(self.0.environment()), self.0) {
            Ok(()) => draft
                .write([Event::Closed { token: self.0 }])
                .map(|()| true),
            Err(Fenced::Closed { .. }) => Ok(false),
            Err(fenced) => Err(ClaimError::NotHeld(fenced).into()),
        }
    }

    fn finish(&self, was_open: bool, done: Done<'_>) -> Result<(), JournalError> {
        let barrier = if was_open {
            done.engine.write(Event::Barrier)
        } else {
            Ok(())
        };
        done.engine.tell_broker(done.shared);
        barrier.map_err(claim_in_doubt)
    }
}
