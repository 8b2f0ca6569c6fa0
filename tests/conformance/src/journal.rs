//! Fencing and the journal.
