use core::fmt;
use core::num::NonZeroU64;

/// A counter that names one instance of a service. Each restart takes the next one.
///
/// ```
/// # use tidegate_core::Generation;
/// let second = Generation::FIRST.next().unwrap();
/// assert_eq!(Generation::new(second.get()), Some(second));
/// ```
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord, Hash)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[cfg_attr(feature = "serde", derive(serde::Serialize, serde::Deserialize))]
pub struct Generation(NonZeroU64);

impl Generation {
    /// Generation 1.
    pub const FIRST: Self = Self(NonZeroU64::MIN);

    /// Restores a recorded generation. Zero is not one.
    pub const fn new(number: u64) -> Option<Self> {
        match NonZeroU64::new(number) {
            Some(number) => Some(Self(number)),
            None => None,
        }
    }

    /// The number to record.
    pub const fn get(self) -> u64 {
        self.0.get()
    }

    /// The successor, or `None` after `u64::MAX`: a generation never wraps or repeats.
    pub const fn next(self) -> Option<Self> {
        Self::new(self.get().wrapping_add(1))
    }

    /// The one wording for a lost instance, whichever storage holds its text.
    #[cfg(any(feature = "std", feature = "critical-section"))]
    pub(crate) fn describe_loss(
        self,
        f: &mut fmt::Formatter<'_>,
        service: &str,
        failure: Option<&str>,
    ) -> fmt::Result {
        write!(f, "{service:?} (generation {self}) ")?;
        match failure {
            Some(reason) => write!(f, "failed: {reason:?}"),
            None => f.write_str("shut down"),
        }
    }
}

impl fmt::Display for Generation {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        self.0.fmt(f)
    }
}
