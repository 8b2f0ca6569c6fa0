use core::error::Error;
use core::fmt;

use crate::Generation;
use crate::error::mark;

/// The rules of a readiness, with no lock and no waiting.
///
/// ```
/// # use tidegate_core::{Generation, readiness::{Machine, Signal, SignalError, Status}};
/// let mut machine = Machine::new(Generation::FIRST);
/// machine.signal(Generation::FIRST, Signal::Fail)?;
/// assert_eq!(machine.signal(Generation::FIRST, Signal::Ready), Err(SignalError::AlreadyFailed));
/// assert_eq!(machine.status(), Status::Failed);
/// # Ok::<(), SignalError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Machine {
    generation: Generation,
    status: Status,
    was_ready: bool,
}

/// Where one instance stands. The last two are final.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
pub enum Status {
    /// Not up yet.
    Pending,
    /// Up.
    Ready,
    /// Failed, before or after it was ready.
    Failed,
    /// Stopped on purpose.
    ShutDown,
}

/// What an instance can say about itself.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Signal {
    /// It is up.
    Ready,
    /// It has failed.
    Fail,
    /// It has stopped on purpose.
    Shutdown,
}

/// Why a signal was refused. It changed nothing, and repeating it will not help.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum SignalError {
    /// It came from an instance that has been replaced.
    StaleGeneration {
        /// The readiness's generation.
        expected: Generation,
        /// The signal's.
        got: Generation,
    },
    /// It came from a later instance than this one.
    UnknownGeneration {
        /// The readiness's generation.
        expected: Generation,
        /// The signal's.
        got: Generation,
    },
    /// The instance was already ready.
    AlreadyReady,
    /// The instance had already failed.
    AlreadyFailed,
    /// The instance had already shut down.
    Closed,
}

impl fmt::Display for SignalError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self {
            Self::StaleGeneration { expected, got } => write!(
                f,
                "stale signal from generation {got}: this is generation {expected}"
            ),
            Self::UnknownGeneration { expected, got } => write!(
                f,
                "signal from unknown generation {got}: this is generation {expected}"
            ),
            Self::AlreadyReady => f.write_str("the instance is already ready"),
            Self::AlreadyFailed => f.write_str("the instance has already failed"),
            Self::Closed => f.write_str("the instance has already shut down"),
        }
    }
}

impl Error for SignalError {
    fn source(&self) -> Option<&(dyn Error + 'static)> {
        mark!(SignalRefused)
    }
}

impl fmt::Display for Status {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(self.label())
    }
}

impl Status {
    /// A stable lower-case name.
    pub const fn label(self) -> &'static str {
        match self {
            Self::Pending => "pending",
            Self::Ready => "ready",
            Self::Failed => "failed",
            Self::ShutDown => "shut-down",
        }
    }

    /// Whether nothing can change it any more.
    pub const fn is_final(self) -> bool {
        matches!(self, Self::Failed | Self::ShutDown)
    }
}

impl Machine {
    /// A pending instance.
    pub const fn new(generation: Generation) -> Self {
        Self {
            generation,
            status: Status::Pending,
            was_ready: false,
        }
    }

    /// Applies `signal`. A final state is reported first, then a wrong generation, then a
    /// duplicate.
    pub fn signal(&mut self, got: Generation, signal: Signal) -> Result<(), SignalError> {
        let expected = self.generation;
        self.status = match (self.status, signal) {
            (Status::Failed, _) => return Err(SignalError::AlreadyFailed),
            (Status::ShutDown, _) => return Err(SignalError::Closed),
            _ if got < expected => return Err(SignalError::StaleGeneration { expected, got }),
            _ if got > expected => return Err(SignalError::UnknownGeneration { expected, got }),
            (Status::Ready, Signal::Ready) => return Err(SignalError::AlreadyReady),
            (_, Signal::Ready) => Status::Ready,
            (_, Signal::Fail) => Status::Failed,
            (_, Signal::Shutdown) => Status::ShutDown,
        };
        self.was_ready |= self.status == Status::Ready;
        Ok(())
    }

    /// The instance that this is about.
    pub const fn generation(&self) -> Generation {
        self.generation
    }

    /// Where it stands.
    pub const fn status(&self) -> Status {
        self.status
    }

    /// Whether it failed after it had been ready.
    pub const fn failed_after_ready(&self) -> bool {
        self.was_ready && matches!(self.status, Status::Failed)
    }
}
