//! The journal on disk.

#[cfg_attr(not(feature = "test-util"), allow(unreachable_pub))]
mod disk;
mod format;
mod log;
mod open;
mod os;
mod place;
mod store;

// For the simulation of a faulty disk.
#[cfg(feature = "test-util")]
#[doc(hidden)]
pub use disk::{Disk, DiskFile, OpenMode};
pub use store::FileStore;
