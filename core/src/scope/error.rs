use alloc::borrow::Cow;
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::error::Error;
use core::fmt;
use core::time::Duration;

use super::Cause;
use crate::BoxError;
use crate::error::{Class, Mark, debug_as_sentence, sources};
use crate::time::Elapsed;

/// How a step ended without a result, and where.
///
/// Code inside a step returns [`StepError::transient`] or [`StepError::failed`]; the step adds its
/// path on the way out. It reads like `checkout/charge: timed out`.
pub struct StepError(Box<Details>);

struct Details {
    kind: StepErrorKind,
    path: Option<StepPath>,
    /// Stands for the kind among the sources. Its cause is the error inside or, if a retry was cut
    /// short, the last attempt's.
    mark: Mark,
    /// What cut a retry short.
    interruption: Option<StepError>,
    least_pause: Option<Duration>,
}

/// The four ways a step can end without a result.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub enum StepErrorKind {
    /// Its scope was cancelled. [`StepError::cause`] tells why.
    Cancelled,
    /// It ran out of time.
    TimedOut,
    /// It failed, and may succeed if tried again.
    Transient,
    /// It failed, and trying again will not help.
    Failed,
}

impl StepError {
    /// A failure that is worth another attempt.
    pub fn transient(error: impl Into<BoxError>) -> Self {
        Self::new(StepErrorKind::Transient, Some(error.into()))
    }

    /// A failure that is not.
    pub fn failed(error: impl Into<BoxError>) -> Self {
        Self::new(StepErrorKind::Failed, Some(error.into()))
    }

    /// Names the least time before the next attempt, as a `Retry-After` header does.
    #[must_use]
    pub fn retry_after(mut self, pause: Duration) -> Self {
        self.0.least_pause = Some(pause);
        self
    }

    /// What was given to [`StepError::retry_after`], on this error or on one inside it.
    pub fn least_pause(&self) -> Option<Duration> {
        (self.0.least_pause).or_else(|| self.downcast_ref::<Self>()?.least_pause())
    }

    pub(crate) fn timed_out() -> Self {
        Self::new(StepErrorKind::TimedOut, None)
    }

    /// A timeout, with what was being waited for.
    pub(crate) fn timed_out_on(what: impl Into<BoxError>) -> Self {
        Self::new(StepErrorKind::TimedOut, Some(what.into()))
    }

    fn new(kind: StepErrorKind, cause: Option<BoxError>) -> Self {
        let class = match kind {
            StepErrorKind::Cancelled => Class::Cancelled,
            StepErrorKind::TimedOut => Class::TimedOut,
            StepErrorKind::Transient => Class::Transient,
            StepErrorKind::Failed => Class::Failed,
        };
        Self(Box::new(Details {
            kind,
            path: None,
            mark: Mark { class, cause },
            interruption: None,
            least_pause: None,
        }))
    }

    /// This timeout or cancellation, keeping `last`, the failure of an earlier attempt.
    pub(super) fn after(self, last: Option<Self>) -> Self {
        let Some(last) = last else { return self };
        let mut both = Self::new(self.kind(), Some(Box::new(last)));
        both.0.path = self.0.path.clone();
        both.0.interruption = Some(self);
        both
    }

    /// Gives the error a path, unless a deeper step already has.
    pub(super) fn or_path(mut self, path: impl FnOnce() -> StepPath) -> Self {
        self.0.path.get_or_insert_with(path);
        self
    }

    /// Which of the four it is.
    pub fn kind(&self) -> StepErrorKind {
        self.0.kind
    }

    /// The step where it happened. It is empty until the error has left a step.
    pub fn path(&self) -> &StepPath {
        static ROOT: StepPath = StepPath(Vec::new());
        self.0.path.as_ref().unwrap_or(&ROOT)
    }

    /// Why the step was cancelled, if it was.
    pub fn cause(&self) -> Option<&Cause> {
        let own = self.0.interruption.as_ref().unwrap_or(self);
        own.downcast_ref()
            .filter(|_| self.kind() == StepErrorKind::Cancelled)
    }

    /// The error inside or the first of its sources that is an `E`. A retry that was cut short
    /// holds the last failure of its attempts.
    pub fn downcast_ref<E: Error + 'static>(&self) -> Option<&E> {
        sources(self.0.mark.source()?).find_map(|error| error.downcast_ref())
    }
}

impl StepErrorKind {
    fn of(error: &(dyn Error + 'static)) -> Self {
        match Class::of(error) {
            Some(Class::Cancelled) => Self::Cancelled,
            Some(Class::TimedOut) => Self::TimedOut,
            Some(Class::Transient | Class::TenantAtCapacity | Class::Refused(_)) => Self::Transient,
            _ => Self::Failed,
        }
    }
}

/// An error of tidegate's keeps its kind, inside another crate's wrapper too. Anything else is a
/// failure.
impl From<BoxError> for StepError {
    fn from(error: BoxError) -> Self {
        match error.downcast::<Self>() {
            Ok(error) => *error,
            Err(error) => Self::new(StepErrorKind::of(&*error), Some(error)),
        }
    }
}

impl From<Cause> for StepError {
    fn from(cause: Cause) -> Self {
        Self::new(StepErrorKind::Cancelled, Some(Box::new(cause)))
    }
}

/// An I/O error is [`StepErrorKind::Failed`], since only the caller knows what is safe to repeat.
impl From<std::io::Error> for StepError {
    fn from(error: std::io::Error) -> Self {
        Self::failed(error)
    }
}

impl From<Elapsed> for StepError {
    fn from(elapsed: Elapsed) -> Self {
        Self::new(StepErrorKind::TimedOut, Some(Box::new(elapsed)))
    }
}

impl fmt::Display for StepError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let inside = self.0.mark.source();
        if let (Some(interruption), Some(last)) = (&self.0.interruption, inside) {
            return write!(f, "{interruption}, after {last}");
        }
        if self.path().depth() > 0 {
            write!(f, "{}: ", self.path())?;
        }
        match inside {
            Some(cause) if cause.is::<Cause>() => write!(f, "cancelled: {cause}"),
            Some(error) => write!(f, "{error}"),
            None => f.write_str("timed out"),
        }
    }
}

impl Error for StepError {
    /// The error inside, behind a mark only if it would otherwise pass for another kind.
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        match self.0.mark.source() {
            Some(inside) if StepErrorKind::of(inside) == self.kind() => Some(inside),
            _ => Some(&self.0.mark),
        }
    }
}

debug_as_sentence!(chain: StepError);

/// The names of the steps from the root down to a scope. As text they are joined by `/`, with
/// control characters escaped.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
pub struct StepPath(pub(super) Vec<Cow<'static, str>>);

impl StepPath {
    /// The names, outermost first.
    pub fn steps(&self) -> impl Iterator<Item = &str> {
        self.0.iter().map(|step| &**step)
    }

    /// How many names there are.
    pub fn depth(&self) -> usize {
        self.0.len()
    }
}

impl fmt::Display for StepPath {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        for (index, step) in self.steps().enumerate() {
            let separator = if index == 0 { "" } else { "/" };
            write!(f, "{separator}{}", step.escape_debug())?;
        }
        Ok(())
    }
}

pub(super) const MAX_DEPTH: usize = 64;

/// A scope is already [`Scope::MAX_DEPTH`](super::Scope::MAX_DEPTH) steps deep. It is found inside
/// a [`StepError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("steps are nested too deeply (limit {MAX_DEPTH})")]
#[non_exhaustive]
pub struct TooDeep;
