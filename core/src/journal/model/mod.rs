//! What a journal records, and which event may follow which. None of it needs an allocator.

mod details;
mod event;
mod ladder;
mod rules;
mod violation;

pub use details::Lands;
pub(super) use details::{Audience, Declared, Details, Landing};
pub use event::{Event, MAX_RECEIPT_LEN, MAX_TEXT_LEN, Record, Seal, Verdict, Witness};
pub use ladder::Ladder;
pub use violation::{AttemptStage, TextField, Violation};
#[cfg(feature = "std")]
pub(super) use {
    ladder::UNLIMITED,
    rules::{Change, Source, Standing, View, check_len, check_lengths, judge},
    violation::STAGES,
};
