use crate::journal::model::Violation;

/// What is wrong with stored bytes.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub enum Damage {
    /// Bytes are missing from the end.
    #[error("it is cut short")]
    CutShort,
    /// The bytes do not match their hash.
    #[error("the bytes do not match their hash")]
    Checksum,
    /// The bytes do not follow the format.
    #[error("the bytes do not follow the format")]
    Malformed,
    /// A batch is whole but does not follow the one before it.
    #[error("a batch does not follow the one before it")]
    BrokenChain,
    /// The events are whole but could not have happened.
    #[error("the history is impossible: {0}")]
    Impossible(Violation),
}
