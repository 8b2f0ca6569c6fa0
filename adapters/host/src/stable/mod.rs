//! Stable reads of files.
