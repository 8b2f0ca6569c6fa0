//! The key by which a resource recognises an action.

use core::fmt;

use crate::fencing::ActionKey;

/// Names an action to the resource that it acts on. As text it is 32 lower-case hex digits.
///
/// It is the same for every attempt at the action, by any owner and after the journal is copied. It
/// differs for every other action, in any run, and for an action that was forgotten and is done
/// again.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord, Hash)]
pub struct IdempotencyKey([u8; 16]);

impl IdempotencyKey {
    pub(in crate::journal) fn of(action: ActionKey, incarnation: u64) -> Self {
        let mut key = [0; 16];
        blake3::Hasher::new()
            .update(b"tidegate idempotency key\0")
            .update(&action.run().get().to_be_bytes())
            .update(&action.id().get().to_be_bytes())
            .update(&incarnation.to_be_bytes())
            .finalize_xof()
            .fill(&mut key);
        Self(key)
    }

    /// The key as bytes.
    pub const fn as_bytes(&self) -> &[u8; 16] {
        &self.0
    }
}

impl fmt::Display for IdempotencyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{:032x}", u128::from_be_bytes(self.0))
    }
}

impl fmt::Debug for IdempotencyKey {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "IdempotencyKey({self})")
    }
}
