//! What opening a store turns up.

use std::path::{Path, PathBuf};

/// What a store found when it was opened.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Recovery {
    format_version: u32,
    exclusive: bool,
    predecessor: bool,
    unclean: bool,
    torn_tail: Option<TornTail>,
}

impl Recovery {
    /// A store in this version of its format, with nothing amiss, which other writers may share.
    pub fn new(format_version: u32) -> Self {
        Self {
            format_version,
            exclusive: false,
            predecessor: false,
            unclean: false,
            torn_tail: None,
        }
    }

    /// States that the store holds a lock that keeps other writers out. The journal keeps it past
    /// the close, for as long as an effect is running.
    #[must_use]
    pub fn with_exclusive_lock(mut self) -> Self {
        self.exclusive = true;
        self
    }

    /// States that the process which this one is replacing still has the store, so that it has only
    /// been read. Only a blocking store may.
    #[must_use]
    pub fn with_predecessor(mut self) -> Self {
        self.predecessor = true;
        self
    }

    pub(in crate::journal) fn has_predecessor(&self) -> bool {
        self.predecessor
    }

    /// States that the last writer did not close the journal, and what it left half written.
    #[must_use]
    pub fn with_unclean_close(mut self, torn_tail: Option<TornTail>) -> Self {
        self.unclean = true;
        self.torn_tail = torn_tail;
        self
    }

    /// The version of the store's format.
    pub fn format_version(&self) -> u32 {
        self.format_version
    }

    /// Whether other writers are locked out.
    pub fn is_exclusive(&self) -> bool {
        self.exclusive
    }

    /// Whether the last writer did not close the journal. To a reader, that writer may still be
    /// running.
    pub fn is_unclean(&self) -> bool {
        self.unclean
    }

    /// The bytes after the last whole batch, if there were any.
    pub fn torn_tail(&self) -> Option<&TornTail> {
        self.torn_tail.as_ref()
    }
}

/// What a crash left of a batch that was being written.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct TornTail {
    offset: u64,
    bytes: u64,
    saved_to: Option<PathBuf>,
}

impl TornTail {
    /// So many `bytes` at `offset`, and the file that they were set aside in, if they were.
    pub fn new(offset: u64, bytes: u64, saved_to: Option<PathBuf>) -> Self {
        Self {
            offset,
            bytes,
            saved_to,
        }
    }

    /// Where the last whole batch ends.
    pub fn offset(&self) -> u64 {
        self.offset
    }

    /// How many bytes are torn.
    pub fn bytes(&self) -> u64 {
        self.bytes
    }

    /// The file that now holds them. A reader sets nothing aside.
    pub fn saved_to(&self) -> Option<&Path> {
        self.saved_to.as_deref()
    }
}
