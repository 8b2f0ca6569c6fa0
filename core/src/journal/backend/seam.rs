//! What an owner needs of the place where its actions are kept.

use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;

use super::begin::{Begun, Intent};
use super::clock::Now;
use super::correction::Correction;
use super::finish::{Finish, Recorded};
use crate::fencing::{ActionKey, Claim, EffectKey, Token};
use crate::journal::values::{Ack, ActionStatus, Environment, JournalError};
use crate::sync::oneshot::channel;

/// Takes a call's result. It is called exactly once.
pub(in crate::journal) type Reply<T> = Box<dyn FnOnce(Result<T, JournalError>) + Send>;

/// How the caller is going to wait.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::journal) enum Wait {
    Async,
    /// The backend may use the caller's thread.
    Blocking,
}

/// Keeps each action's status, and each environment's owner.
///
/// Calls about one action take effect in the order in which they are made. Replies come in the
/// order of the commits, one at a time and under no lock, so a reply may make further calls. Only a
/// refusal of a call that was never queued comes at once.
pub(in crate::journal) trait Backend: Send + Sync {
    /// The time of day by the journal's clock.
    fn now(&self) -> Now;

    /// Takes the step that [`Intent::plan`] decides, if the intent's owner is current.
    fn begin(&self, intent: Arc<Intent>, wait: Wait, reply: Reply<Begun>);

    /// Records endings together. One that is refused does not hold the others back. A full queue
    /// never refuses it.
    fn finish(&self, finishes: Vec<Finish>, wait: Wait, reply: Reply<Vec<Recorded>>);

    fn look_up(&self, action: ActionKey, wait: Wait, reply: Reply<Option<ActionStatus>>);

    /// Lists the prepared attempts that have no outcome, oldest first. For an `owner`, it lists
    /// those of its environment, and withdraws the intents that earlier owners left.
    fn unknowns(&self, owner: Option<Token>, wait: Wait, reply: Reply<Vec<Unsettled>>);

    /// Gives each attempt a strike, before a reconciler looks at it, or parks it if it has
    /// `park_after` of them.
    fn examine(
        &self,
        owner: Token,
        keys: Vec<EffectKey>,
        park_after: u8,
        wait: Wait,
        reply: Reply<Vec<Examination>>,
    );

    fn correct(&self, correction: Correction, wait: Wait, reply: Reply<Ack>);

    /// Takes an environment, and tells the broker. The reply has its name too.
    fn claim(
        &self,
        claim: Claim,
        environment: Environment,
        wait: Wait,
        reply: Reply<(Token, Environment)>,
    );

    fn release(&self, owner: Token, wait: Wait, reply: Reply<()>);

    fn forget_after(&self, owner: Token, age: Duration, reply: Reply<()>);

    /// Sets what to call from time to time while the store is failing, and once when it is well
    /// again.
    fn on_retry(&self, retry: Box<dyn Fn() + Send + Sync>);

    /// Carries out what is queued, refuses all else, and closes the store, which keeps its lock.
    fn close(&self, reply: Reply<()>);

    /// Drops the closed store.
    fn unlock(&self);
}

/// A prepared attempt with no outcome.
pub(in crate::journal) struct Unsettled {
    pub(in crate::journal) status: ActionStatus,
    /// Another member has it in hand.
    pub(in crate::journal) is_elsewhere: bool,
    /// It was made by a member that has left, so the journal's own fence refuses its token.
    pub(in crate::journal) is_absent: bool,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(in crate::journal) enum Examination {
    Open,
    /// It has been settled since it was listed.
    Needless,
    Parked,
}

/// Makes a call at once, and gives a future of its reply.
pub(in crate::journal) fn answer<T: Send + 'static, C: FnOnce(Reply<T>)>(
    call: C,
) -> impl Future<Output = Result<T, JournalError>> + use<T, C> {
    let (sender, receiver) = channel();
    call(Box::new(|result| sender.send(result)));
    async { receiver.await.unwrap_or(Err(JournalError::Closed)) }
}
