//! What a service can tell of itself. `board` is where its parts leave word, `observer` gathers a
//! `value` from there, and `table`, `json` and `why` put that into words.

mod board;
#[cfg(all(feature = "admin", unix))]
mod json;
mod observer;
#[cfg(all(feature = "admin", unix))]
mod socket;
mod table;
mod value;
mod why;
mod words;

pub(super) use board::Board;
pub use observer::KEYED_ACTION;
pub use observer::Observer;
#[cfg(all(feature = "admin", unix))]
pub(super) use socket::{AdminSocket, CannotOpen};
pub use value::{EffectStatus, FileStatus, JournalStatus, PoolStatus, ShutdownStatus, Status};
