use alloc::borrow::Cow;
use alloc::boxed::Box;
use alloc::vec::Vec;
use core::error::Error;
use core::fmt;

use super::{Cause, Scope};
use crate::BoxError;
use crate::time::Elapsed;

/// How a step ended without a result, and where.
///
/// Code inside a step returns [`StepError::transient`] or [`StepError::failed`]; the step adds its
/// path on the way out. It reads like `checkout/charge: timed out`.
#[derive(Debug)]
pub struct StepError(Box<Details>);

#[derive(Debug)]
struct Details {
    kind: StepErrorKind,
    path: Option<StepPath>,
    error: Option<BoxError>,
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

    pub(crate) fn timed_out() -> Self {
        Self::new(StepErrorKind::TimedOut, None)
    }

    fn new(kind: StepErrorKind, error: Option<BoxError>) -> Self {
        Self(Box::new(Details {
            kind,
            path: None,
            error,
        }))
    }

    /// Places the error at `scope`, unless a deeper step already has.
    pub(crate) fn at(mut self, scope: &Scope) -> Self {
        self.0.path.get_or_insert_with(|| scope.path());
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
        self.downcast_ref()
    }

    /// The error inside, if it is an `E`.
    pub fn downcast_ref<E: Error + 'static>(&self) -> Option<&E> {
        self.0.error.as_ref()?.downcast_ref()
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
        if self.path().depth() > 0 {
            write!(f, "{}: ", self.path())?;
        }
        match (self.0.kind, &self.0.error) {
            (StepErrorKind::Cancelled, Some(cause)) => write!(f, "cancelled: {cause}"),
            (_, Some(error)) => error.fmt(f),
            (_, None) => f.write_str("timed out"),
        }
    }
}

impl Error for StepError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        self.0.error.as_ref()?.source()
    }
}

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

/// A scope is already [`Scope::MAX_DEPTH`] steps deep. It is found inside a [`StepError`].
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("steps are nested too deeply (limit {})", Scope::MAX_DEPTH)]
#[non_exhaustive]
pub struct TooDeep;
