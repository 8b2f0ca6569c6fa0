//! Stable reads and atomic writes of real files.

mod proofs;
mod read;
mod support;
mod write;
