use super::account::{Account, PEERS};
use super::mode::Mode;
use crate::storage::{List, Slot, Slots, Storage, Table};

/// Finds the longest queue in O(1), with a list of tenants for each length. A queue only ever
/// changes by one, so the last list is never empty.
pub(super) struct Longest<Q: Storage>(Q::Slots<List<PEERS>>);

impl<Q: Storage> Longest<Q> {
    pub(super) const fn new() -> Self {
        Self(Slots::EMPTY)
    }

    /// Of the tenants with the longest queue, the one that has had that length the longest.
    pub(super) fn tenant(&self) -> Option<Slot> {
        self.0.last()?.front()
    }

    /// Sets the tenant's queue length to one more or one less than it was.
    #[cfg_attr(feature = "std", inline(always))]
    #[cfg_attr(not(feature = "std"), inline)]
    pub(super) fn set<K, M: Mode, S: Storage>(
        &mut self,
        accounts: &mut Table<Account<K, M>, S>,
        tenant: Slot,
        length: u32,
    ) {
        let was = core::mem::replace(&mut accounts[tenant].queued, length) as usize;
        if was > 0 {
            self.0[was - 1].unlink(accounts, tenant);
        }
        let length = length as usize;
        if length > self.0.len() {
            let _as_much_room_as_waiters = self.0.try_push(List::EMPTY);
        }
        if length > 0 {
            self.0[length - 1].push_back(accounts, tenant);
        }
        if self.tenant().is_none() {
            self.0.shrink(length);
        }
    }
}
