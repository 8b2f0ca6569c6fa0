//! Stable reads and atomic writes of real files.

mod proofs;
mod read;
mod support;
#[cfg(target_os = "linux")]
mod syscalls;
mod write;
