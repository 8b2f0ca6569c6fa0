//! A run that broke a promise.

use std::fmt;

use crate::fault::Seed;

/// What a [`CrashTest`](crate::CrashTest) has found. It prints with its timeline and its seed.
#[derive(Clone)]
#[non_exhaustive]
pub struct Failure {
    /// The promise that was broken.
    pub breach: Breach,
    /// How, in a sentence.
    pub message: String,
    /// The events that bear on it, a line each.
    pub timeline: String,
    /// What replays it.
    pub seed: Seed,
}

/// The kinds of [`Failure`].
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub enum Breach {
    /// An effect landed twice.
    LandedTwice,
    /// A request was acknowledged, and its effect never landed.
    Lost,
    /// A client was refused for good, and its effect landed.
    RefusedButLanded,
    /// An attempt was still unknown long after the faults had stopped.
    StaysUnknown,
    /// A client got no final answer, or the service failed or spun.
    NoProgress,
    /// A shutdown took longer than its plan allows.
    SlowShutdown,
    /// The same seed gave two different runs.
    NotDeterministic,
    /// One of your own checks failed.
    Check,
    /// The scenario could prove nothing as it is written.
    Scenario,
}

impl fmt::Display for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Self {
            message,
            timeline,
            seed,
            ..
        } = self;
        write!(
            f,
            "{message}\n\n{timeline}\nTo replay it, set TIDEGATE_SEED={seed}"
        )
    }
}

impl fmt::Debug for Failure {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        fmt::Display::fmt(self, f)
    }
}

impl std::error::Error for Failure {}
