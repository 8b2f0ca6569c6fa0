//! Why a call on a journal failed.

use alloc::boxed::Box;
use alloc::string::String;
use core::fmt;

use super::{MAX_TEXT_LEN, Position, StoreError, Verdict, Violation};
use crate::fencing::{ActionKey, AttemptKey, ClaimError, Fenced};
use crate::scope::StepError;
use crate::{BoxError, SettingError};

/// A journal could not do what was asked. Except after [`InDoubt`](Self::InDoubt), nothing was written.
#[derive(Clone, Debug, thiserror::Error)]
#[non_exhaustive]
pub enum JournalError {
    /// The history does not allow an event.
    #[error(transparent)]
    Refused(#[from] Violation),
    /// A claim was refused.
    #[error(transparent)]
    Claim(#[from] ClaimError),
    /// An append expected a different tail.
    #[error("the journal's tail is at event {}, and is not the expected one at event {}", actual.sequence(), expected.sequence())]
    #[non_exhaustive]
    TailMoved {
        /// The tail that the caller expected.
        expected: Position,
        /// The tail now.
        actual: Position,
    },
    /// The attempt is being run or examined in this process right now.
    #[error("{attempt} is in progress")]
    #[non_exhaustive]
    InProgress {
        /// The attempt named.
        attempt: AttemptKey,
    },
    /// Too many calls are waiting for the store.
    #[error("the journal already has {limit} requests waiting (limit {limit})")]
    #[non_exhaustive]
    QueueFull {
        /// The limit.
        limit: usize,
    },
    /// Other writers kept changing the store first. The call can be repeated.
    #[error("other writers kept changing the journal first")]
    Contended,
    /// The store failed, before anything was written.
    #[error(transparent)]
    Store(#[from] StoreError),
    /// The store failed during a write, which may or may not have been committed.
    #[error("the write may or may not have been committed: {0}")]
    InDoubt(StoreError),
    /// An earlier failure has stopped the journal. Close it and open it again.
    #[error("the journal must be reopened after an earlier failure: {0}")]
    Poisoned(StoreError),
    /// The journal is closed.
    #[error("the journal is closed")]
    Closed,
    /// A setting or a size is out of range.
    #[error(transparent)]
    Setting(#[from] SettingError),
}

/// A dispatch did not end with a recorded outcome and receipt.
///
/// The effect has run only after [`Unknown`](Self::Unknown), [`Unrecorded`](Self::Unrecorded) and
/// [`ReceiptTooLong`](Self::ReceiptTooLong). After any other error, this call has applied nothing.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum DispatchError {
    /// This owner has been replaced, or has given the environment up.
    #[error(transparent)]
    Fenced(#[from] Fenced),
    /// The scope was cancelled or ran out of time before the effect began.
    #[error(transparent)]
    Stopped(#[from] StepError),
    /// Another dispatch of the action, or its reconciler, is running now.
    #[error("{}{attempt} is in progress", Prefix(name))]
    #[non_exhaustive]
    InProgress {
        /// The action's name, which is empty if it was made from ids.
        name: String,
        /// That other attempt.
        attempt: AttemptKey,
    },
    /// An attempt may have been applied. Nothing more is run until a reconciler or an operator settles it.
    #[error(
        "{}{attempt} may or may not have been applied, and must be settled first{}",
        Prefix(name),
        because(cause)
    )]
    #[non_exhaustive]
    Unknown {
        /// The action's name, which is empty if it was made from ids.
        name: String,
        /// The attempt in question.
        attempt: AttemptKey,
        /// The error or panic of this call's effect, or `None` if the attempt was an earlier call's.
        cause: Option<BoxError>,
    },
    /// The action was dispatched before with another payload.
    #[error(
        "{}{action} was dispatched before with a different payload",
        Prefix(name)
    )]
    #[non_exhaustive]
    Conflict {
        /// The action's name, which is empty if it was made from ids.
        name: String,
        /// The action.
        action: ActionKey,
    },
    /// The effect gave an outcome, which the journal refused or could not write.
    #[error(
        "{}{attempt} ended as {verdict}, but that could not be recorded: {cause}",
        Prefix(name)
    )]
    #[non_exhaustive]
    Unrecorded {
        /// The action's name, which is empty if it was made from ids.
        name: String,
        /// The attempt.
        attempt: AttemptKey,
        /// What the effect said.
        verdict: Verdict,
        /// Why it is not recorded. [`Violation::Contradiction`] means that a settlement was wrong.
        cause: Box<JournalError>,
    },
    /// The outcome is recorded, but with an empty receipt.
    #[error(
        "{}{attempt} is recorded as {verdict} without its receipt, which is {len} bytes long (limit {MAX_TEXT_LEN})",
        Prefix(name)
    )]
    #[non_exhaustive]
    ReceiptTooLong {
        /// The action's name, which is empty if it was made from ids.
        name: String,
        /// The attempt.
        attempt: AttemptKey,
        /// What is recorded.
        verdict: Verdict,
        /// The length of the receipt.
        len: usize,
    },
    /// The journal could not prepare the attempt.
    #[error(transparent)]
    Journal(JournalError),
}

impl From<JournalError> for DispatchError {
    fn from(error: JournalError) -> Self {
        let name = String::new();
        match error {
            JournalError::Refused(Violation::Fenced(fenced)) => Self::Fenced(fenced),
            JournalError::Refused(Violation::Conflict { action }) => {
                Self::Conflict { name, action }
            }
            JournalError::Refused(Violation::OutOfOrder { attempt, stage })
                if stage.is_unknown() =>
            {
                Self::Unknown {
                    name,
                    attempt,
                    cause: None,
                }
            }
            JournalError::InProgress { attempt } => Self::InProgress { name, attempt },
            error => Self::Journal(error),
        }
    }
}

/// A stop keeps its kind. Anything else is a failure, so that [`retry`](crate::scope::Scope::retry)
/// does not repeat it.
impl From<DispatchError> for StepError {
    fn from(error: DispatchError) -> Self {
        match error {
            DispatchError::Stopped(stopped) => stopped,
            error => Self::failed(error),
        }
    }
}

impl DispatchError {
    pub(super) fn of_action(mut self, action: String) -> Self {
        if let Self::InProgress { name, .. }
        | Self::Unknown { name, .. }
        | Self::Conflict { name, .. }
        | Self::Unrecorded { name, .. }
        | Self::ReceiptTooLong { name, .. } = &mut self
        {
            *name = action;
        }
        self
    }
}

/// An action's name, if it has one, at the start of a message.
struct Prefix<'a>(&'a str);

impl fmt::Display for Prefix<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0 {
            "" => Ok(()),
            name => write!(f, "{name:?}: "),
        }
    }
}

fn because(cause: &Option<BoxError>) -> String {
    cause
        .as_ref()
        .map(|cause| alloc::format!(": {cause}"))
        .unwrap_or_default()
}

/// Reconciliation stopped early. What it had settled stays settled.
#[derive(Debug, thiserror::Error)]
#[non_exhaustive]
pub enum ReconcileError {
    /// This owner has been replaced, or has given the environment up.
    #[error(transparent)]
    Fenced(#[from] Fenced),
    /// The scope was cancelled or ran out of time.
    #[error(transparent)]
    Stopped(#[from] StepError),
    /// The journal failed.
    #[error(transparent)]
    Journal(JournalError),
}

impl From<JournalError> for ReconcileError {
    fn from(error: JournalError) -> Self {
        match error {
            JournalError::Refused(Violation::Fenced(fenced)) => Self::Fenced(fenced),
            error => Self::Journal(error),
        }
    }
}
