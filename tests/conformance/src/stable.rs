//! Stable reads and the watcher.
