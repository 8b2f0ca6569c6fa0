//! The journal on a disk that fails.
