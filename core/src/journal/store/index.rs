//! The part of a store that holds settled actions.

use alloc::vec::Vec;
use core::ops::ControlFlow;

use super::error::StoreError;

/// Receives an [`Index`]'s keys and values in order, until it breaks.
pub type IndexVisitor<'a> = dyn FnMut(&[u8], &[u8]) -> ControlFlow<()> + 'a;

/// An ordered map of opaque bytes, which changes all at once.
///
/// A compaction stages changes, commits them, and only then installs the snapshot that leaves those
/// actions out. So a store must refuse to open if its index is older than its snapshot.
pub trait Index {
    /// The committed value of `key`.
    ///
    /// # Errors
    ///
    /// An index that is damaged must fail, and never appear to lack the key.
    fn get(&mut self, key: &[u8]) -> Result<Option<Vec<u8>>, StoreError>;

    /// Shows `visit` the committed keys from `from` on, in the order of their bytes.
    fn scan(&mut self, from: &[u8], visit: &mut IndexVisitor<'_>) -> Result<(), StoreError>;

    /// Sets `key`, or removes it, at the next commit.
    fn stage(&mut self, key: &[u8], value: Option<&[u8]>) -> Result<(), StoreError>;

    /// Makes the staged changes visible and durable, as one step. After an error, either all of
    /// them are there or none is.
    fn commit(&mut self) -> Result<(), StoreError>;

    /// Forgets the staged changes, if there are any.
    fn discard(&mut self);
}
