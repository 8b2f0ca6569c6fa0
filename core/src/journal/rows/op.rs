//! One call about one action, on its way through the driver.

use alloc::boxed::Box;
use core::time::Duration;

use crate::fencing::{ActionKey, EnvironmentId, Epoch, Token};
use crate::hash::HashMap;
use crate::journal::backend::{Now, Reply};
use crate::journal::values::{Ack, ActionStatus, JournalError};

/// What this process knows of an environment that it has claimed or joined.
#[derive(Clone, Copy, Debug)]
pub(super) struct Tenancy {
    pub(super) token: Token,
    pub(super) is_member: bool,
    /// Its acknowledged transactions.
    pub(super) commits: u64,
    /// Whether the environment or the journal has ever been told to forget.
    pub(super) forgets: bool,
}

/// What a step may go by, beside the row.
pub(super) struct Context<'a> {
    pub(super) now: Now,
    /// A number that is never given again. It is the version of what the step writes.
    pub(super) unique: u64,
    pub(super) tenancies: &'a HashMap<EnvironmentId, Tenancy>,
    /// The last try found another transaction writing to the action.
    pub(super) was_busy: bool,
}

/// A row as it was read.
pub(super) struct Stored {
    pub(super) status: ActionStatus,
    /// The member that has it in hand, if that is not this process.
    pub(super) other_holder: Option<Epoch>,
    pub(super) is_held_here: bool,
    /// The age at which its environment forgets.
    pub(super) age: Option<Duration>,
}

/// A status to store. Its version is that of the row that it replaces, or 0 for none. Its sequence
/// is 0 if it needs a new one.
pub(super) struct Change {
    pub(super) status: ActionStatus,
    pub(super) holder: Option<Epoch>,
    /// The owner that must be current.
    pub(super) guard: Option<Token>,
}

pub(super) enum Decision<T> {
    Done(T),
    /// With what makes the answer of the status that was stored.
    Write(Box<Change>, fn(ActionStatus, Ack) -> T),
}

/// Decides what a call does to a row. It is asked again whenever the row has changed.
pub(super) trait Step: Send + 'static {
    type Output: Send + 'static;

    fn action(&self) -> ActionKey;

    /// A write that is likely enough to succeed to be tried without reading.
    fn guess(&self, _: &Context<'_>) -> Option<Decision<Self::Output>> {
        None
    }

    fn decide(
        &self,
        stored: Option<Stored>,
        cx: &Context<'_>,
    ) -> Result<Decision<Self::Output>, JournalError>;

    /// The answer if `status` may or may not have been stored.
    fn in_doubt(
        &self,
        _status: ActionStatus,
        error: JournalError,
    ) -> Result<Self::Output, JournalError> {
        Err(error)
    }
}

/// A step and its reply. Once it has replied, it is dropped.
pub(super) trait Op: Send {
    fn action(&self) -> ActionKey;

    fn guess(&mut self, cx: &Context<'_>) -> Option<Box<Change>>;

    /// Gives what to write, or else replies.
    fn decide(&mut self, stored: Option<Stored>, cx: &Context<'_>) -> Option<Box<Change>>;

    fn written(&mut self, status: ActionStatus, ack: Ack);

    fn in_doubt(&mut self, status: ActionStatus, error: JournalError);

    fn fail(&mut self, error: JournalError);
}

pub(super) fn op<S: Step>(step: S, reply: Reply<S::Output>) -> Box<dyn Op> {
    Box::new(Call {
        step,
        reply: Some(reply),
        then: None,
    })
}

struct Call<S: Step> {
    step: S,
    reply: Option<Reply<S::Output>>,
    then: Option<fn(ActionStatus, Ack) -> S::Output>,
}

impl<S: Step> Call<S> {
    fn take(&mut self, decision: Result<Decision<S::Output>, JournalError>) -> Option<Box<Change>> {
        match decision {
            Ok(Decision::Write(change, then)) => {
                self.then = Some(then);
                return Some(change);
            }
            Ok(Decision::Done(output)) => self.answer(Ok(output)),
            Err(error) => self.answer(Err(error)),
        }
        None
    }

    fn answer(&mut self, result: Result<S::Output, JournalError>) {
        if let Some(reply) = self.reply.take() {
            deliver(reply, result);
        }
    }
}

impl<S: Step> Op for Call<S> {
    fn action(&self) -> ActionKey {
        self.step.action()
    }

    fn guess(&mut self, cx: &Context<'_>) -> Option<Box<Change>> {
        let write = self.step.guess(cx);
        self.take(Ok(write.filter(|it| matches!(it, Decision::Write(..)))?))
    }

    fn decide(&mut self, stored: Option<Stored>, cx: &Context<'_>) -> Option<Box<Change>> {
        self.take(self.step.decide(stored, cx))
    }

    fn written(&mut self, status: ActionStatus, ack: Ack) {
        let output = self.then.map(|then| then(status, ack));
        self.answer(output.ok_or(JournalError::Contended));
    }

    fn in_doubt(&mut self, status: ActionStatus, error: JournalError) {
        self.answer(self.step.in_doubt(status, error));
    }

    fn fail(&mut self, error: JournalError) {
        self.answer(Err(error));
    }
}

/// A waker that panics must not cost the other callers their answers.
pub(super) fn deliver<T>(reply: Reply<T>, result: Result<T, JournalError>) {
    drop(crate::runtime::Panic::catch(|| reply(result)));
}

impl Context<'_> {
    /// What to store as the holder of `status`, when `token` takes it in hand.
    pub(super) fn holder(&self, token: Token, status: &ActionStatus) -> Option<Epoch> {
        let tenancy = self.tenancies.get(&status.key.environment())?;
        (tenancy.is_member && tenancy.token == token).then_some(token.epoch())
    }
}
