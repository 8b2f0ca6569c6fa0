//! Why a call on a journal failed.

use alloc::boxed::Box;
use alloc::string::String;
use core::error::Error;
use core::fmt;

use super::{MAX_TEXT_LEN, Position, StoreError, Verdict, Violation};
use crate::error::{Chain, debug_as_sentence, mark};
use crate::fencing::{ActionKey, AttemptKey, ClaimError, Fenced};
use crate::scope::StepError;
use crate::{BoxError, SettingError};

/// A journal could not do what was asked. Except after [`InDoubt`](Self::InDoubt), nothing was written.
#[derive(Clone)]
#[non_exhaustive]
pub enum JournalError {
    /// The history does not allow an event.
    Refused(Violation),
    /// A claim was refused.
    Claim(ClaimError),
    /// An append expected a different tail.
    #[non_exhaustive]
    TailMoved {
        /// The tail that the caller expected.
        expected: Position,
        /// The tail now.
        actual: Position,
    },
    /// The attempt is being run or examined in this process right now.
    #[non_exhaustive]
    InProgress {
        /// The attempt named.
        attempt: AttemptKey,
    },
    /// Too many calls are waiting for the store.
    #[non_exhaustive]
    QueueFull {
        /// The limit.
        limit: usize,
    },
    /// Other writers kept changing the store first. The call can be repeated.
    Contended,
    /// The store failed, before anything was written.
    Store(StoreError),
    /// The store failed during a write, which may or may not have been committed.
    InDoubt(StoreError),
    /// An earlier failure has stopped the journal. Close it and open it again.
    Poisoned(StoreError),
    /// The journal is closed.
    Closed,
    /// A setting or a size is out of range.
    Setting(SettingError),
}

impl fmt::Display for JournalError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Refused(violation) => write!(f, "{violation}"),
            Self::Claim(refusal) => write!(f, "{refusal}"),
            Self::TailMoved { expected, actual } => write!(
                f,
                "the journal's tail is at event {}, and is not the expected one at event {}",
                actual.sequence(),
                expected.sequence()
            ),
            Self::InProgress { attempt } => write!(f, "{attempt} is in progress"),
            Self::QueueFull { limit } => write!(
                f,
                "the journal already has {limit} requests waiting (limit {limit})"
            ),
            Self::Contended => f.write_str("other writers kept changing the journal first"),
            Self::Store(error) => write!(f, "{error}"),
            Self::InDoubt(error) => {
                write!(f, "the write may or may not have been committed: {error}")
            }
            Self::Poisoned(error) => write!(
                f,
                "the journal must be reopened after an earlier failure: {error}"
            ),
            Self::Closed => f.write_str("the journal is closed"),
            Self::Setting(error) => write!(f, "{error}"),
        }
    }
}

impl Error for JournalError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            Self::Refused(violation) => violation.source(),
            Self::Claim(refusal) => refusal.source(),
            Self::InProgress { .. } => mark!(InProgress),
            Self::QueueFull { .. } | Self::Contended | Self::Closed => mark!(Down),
            Self::Store(error) => error.source(),
            Self::InDoubt(error) | Self::Poisoned(error) => Some(error),
            Self::TailMoved { .. } | Self::Setting(_) => None,
        }
    }
}

debug_as_sentence!(chain: JournalError);

/// A dispatch did not end with a recorded outcome and receipt.
///
/// The effect has run only after [`Unknown`](Self::Unknown), [`Unrecorded`](Self::Unrecorded) and
/// [`ReceiptTooLong`](Self::ReceiptTooLong). After any other error, this call has applied nothing.
#[non_exhaustive]
pub enum DispatchError {
    /// This owner has been replaced, or has given the environment up.
    Fenced(Fenced),
    /// The scope was cancelled or ran out of time before the effect began.
    Stopped(StepError),
    /// Another dispatch of the action, or its reconciler, is running now.
    #[non_exhaustive]
    InProgress {
        /// The action's name, which is empty if it was made from ids.
        name: String,
        /// That other attempt.
        attempt: AttemptKey,
    },
    /// An attempt may have been applied. Nothing more is run until a reconciler or an operator settles it.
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
    #[non_exhaustive]
    Conflict {
        /// The action's name, which is empty if it was made from ids.
        name: String,
        /// The action.
        action: ActionKey,
    },
    /// The effect gave an outcome, which the journal refused or could not write.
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
    Journal(JournalError),
}

impl fmt::Display for DispatchError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::Fenced(fenced) => write!(f, "{fenced}"),
            Self::Stopped(stopped) => write!(f, "{stopped}"),
            Self::InProgress { name, attempt } => {
                write!(f, "{}{attempt} is in progress", Prefix(name))
            }
            Self::Unknown {
                name,
                attempt,
                cause,
            } => {
                let name = Prefix(name);
                write!(
                    f,
                    "{name}{attempt} may or may not have been applied, and must be settled first"
                )?;
                cause
                    .as_deref()
                    .map_or(Ok(()), |cause| write!(f, ": {}", Chain(cause)))
            }
            Self::Conflict { name, action } => write!(
                f,
                "{}{action} was dispatched before with a different payload",
                Prefix(name)
            ),
            Self::Unrecorded {
                name,
                attempt,
                verdict,
                cause,
            } => write!(
                f,
                "{}{attempt} ended as {verdict}, but that could not be recorded: {cause}",
                Prefix(name)
            ),
            Self::ReceiptTooLong {
                name,
                attempt,
                verdict,
                len,
            } => write!(
                f,
                "{}{attempt} is recorded as {verdict} without its receipt, which is {len} bytes long (limit {MAX_TEXT_LEN})",
                Prefix(name)
            ),
            Self::Journal(error) => write!(f, "{error}"),
        }
    }
}

impl Error for DispatchError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self {
            Self::Fenced(fenced) => fenced.source(),
            Self::Stopped(stopped) => stopped.source(),
            Self::InProgress { .. } => mark!(InProgress),
            // Not the effect's own error, which may say that another attempt is worth making.
            Self::Unknown { .. } => mark!(Unknown),
            Self::Conflict { .. } => mark!(Conflict),
            Self::Unrecorded { cause, .. } => Some(&**cause),
            Self::ReceiptTooLong { .. } => None,
            Self::Journal(error) => error.source(),
        }
    }
}

debug_as_sentence!(chain: DispatchError);

macro_rules! from {
    ($($from:ty => $to:ident::$variant:ident,)+) => {$(
        impl From<$from> for $to {
            fn from(error: $from) -> Self {
                Self::$variant(error)
            }
        }
    )+};
}

from! {
    Violation => JournalError::Refused,
    ClaimError => JournalError::Claim,
    StoreError => JournalError::Store,
    SettingError => JournalError::Setting,
    Fenced => DispatchError::Fenced,
    StepError => DispatchError::Stopped,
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

/// Reconciliation stopped early. What it had settled stays settled.
#[derive(thiserror::Error)]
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

debug_as_sentence!(chain: ReconcileError);
