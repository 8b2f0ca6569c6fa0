//! The journal on disk.

#[cfg_attr(not(feature = "test-util"), allow(unreachable_pub))]
pub(crate) mod disk;
mod format;
mod index;
mod log;
mod open;
mod os;
mod place;
mod salvage;
mod store;

#[cfg(feature = "test-util")]
pub use disk::{Disk, DiskFile, OpenMode};
pub use store::FileStore;
