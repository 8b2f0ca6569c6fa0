//! The machine that decides whether to take another reading.

use super::{Fingerprint, Unstable};
use crate::SettingError;
use crate::setting::require;

/// Compares each reading with the one before it, up to a limit.
///
/// It does no I/O and keeps one [`Fingerprint`]. Drive it with [`observe`](Self::observe), or let
/// [`read`](Self::read) and its siblings do so.
///
/// ```
/// use tidegate_core::stable::{Agreement, Comparison, Reading};
///
/// let mut comparison = Comparison::new();
/// assert_eq!(comparison.observe(Reading::new("ab").fingerprint()), Agreement::ReadAgain);
/// assert_eq!(comparison.observe(Reading::new("abc").fingerprint()), Agreement::ReadAgain);
/// assert_eq!(comparison.observe(Reading::new("abc").fingerprint()), Agreement::Agreed);
/// ```
#[derive(Clone, Debug)]
pub struct Comparison {
    max_reads: u32,
    reads: u32,
    previous: Option<Fingerprint>,
}

/// What to do after a reading.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
#[must_use]
pub enum Agreement {
    /// It agrees with the one before: use it.
    Agreed,
    /// Take another.
    ReadAgain,
    /// The limit is reached: give up.
    Unstable(Unstable),
}

impl Comparison {
    /// A comparison that gives up after 8 readings.
    pub const fn new() -> Self {
        Self {
            max_reads: 8,
            reads: 0,
            previous: None,
        }
    }

    /// A comparison that gives up after `max_reads` readings.
    ///
    /// # Errors
    ///
    /// If `max_reads` is less than 2.
    pub const fn with_max_reads(max_reads: u32) -> Result<Self, SettingError> {
        require!(SettingError::check(
            "max_reads",
            max_reads as u64,
            2,
            u32::MAX as u64
        ));
        Ok(Self {
            max_reads,
            ..Self::new()
        })
    }

    /// Takes the next reading into account.
    ///
    /// Any answer but [`Agreement::ReadAgain`] ends the comparison, and the next call begins a new
    /// one.
    pub fn observe(&mut self, reading: &Fingerprint) -> Agreement {
        self.reads += 1;
        let Some(previous) = self.previous.replace(*reading) else {
            return Agreement::ReadAgain;
        };
        let agreement = match previous.disagreement(reading) {
            None => Agreement::Agreed,
            Some(_) if self.reads < self.max_reads => return Agreement::ReadAgain,
            Some(axis) => Agreement::Unstable(Unstable {
                reads: self.reads,
                axis,
                earlier: previous.digest(),
                later: reading.digest(),
            }),
        };
        self.reads = 0;
        self.previous = None;
        agreement
    }
}

impl Default for Comparison {
    fn default() -> Self {
        Self::new()
    }
}
