//! Stable reads: never act on half a file.
