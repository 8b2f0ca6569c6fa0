use core::hash::{BuildHasher, Hash};

use super::{Slot, Slots, Storage, Table, TableFull};

/// An entry's place in a [`KeyedTable`]'s index.
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Chain {
    hash: u32,
    next: Option<Slot>,
}

/// What [`KeyedTable::find`] learned of a key that has no entry.
#[derive(Clone, Copy, Debug)]
pub(crate) struct Vacant {
    hash: u32,
}

impl Chain {
    pub(crate) fn hash(self) -> u32 {
        self.hash
    }
}

impl Vacant {
    /// What [`Chain::hash`] will be for the key's entry.
    pub(crate) fn hash(self) -> u32 {
        self.hash
    }
}

/// An entry that can be found by its key.
pub(crate) trait Keyed {
    type Key: Hash + Eq;

    fn key(&self) -> &Self::Key;
    fn chain(&self) -> Chain;
    fn chain_mut(&mut self) -> &mut Chain;
}

/// A [`Table`] with a chained hash index, so that both storages find a key in O(1).
pub(crate) struct KeyedTable<T, S: Storage> {
    /// Entries may be changed through this, but only added and removed through the index.
    pub(crate) table: Table<T, S>,
    buckets: S::Slots<Option<Slot>>,
    /// Seeded on first use, since the constructor is `const`.
    hasher: Option<S::Hasher>,
}

impl<T, S: Storage> KeyedTable<T, S> {
    pub(crate) const fn new() -> Self {
        Self {
            table: Table::new(),
            buckets: Slots::EMPTY,
            hasher: None,
        }
    }
}

impl<T: Keyed, S: Storage> KeyedTable<T, S> {
    /// A small fixed table is scanned instead, which takes less flash.
    const SCANNED: bool = Table::<T, S>::CAPACITY <= 8;
    /// The fewest buckets for each entry, where there is room. Most chains are then empty, which a
    /// processor predicts well.
    const SPARSENESS: usize = 4;

    /// The entry for `key`, or what [`KeyedTable::insert`] needs to make one.
    #[inline]
    pub(crate) fn find(&mut self, key: &T::Key) -> Result<Slot, Vacant> {
        if Self::SCANNED {
            return self.get(key).ok_or(Vacant { hash: 0 });
        }
        let hasher = self.hasher.get_or_insert_with(Default::default);
        let hash = hasher.hash_one(key) as u32;
        self.follow(hash, key).ok_or(Vacant { hash })
    }

    #[inline]
    pub(crate) fn get(&self, key: &T::Key) -> Option<Slot> {
        if Self::SCANNED {
            let found = self.table.iter().find(|(_, entry)| entry.key() == key);
            return found.map(|(slot, _)| slot);
        }
        self.follow(self.hasher.as_ref()?.hash_one(key) as u32, key)
    }

    #[inline]
    fn follow(&self, hash: u32, key: &T::Key) -> Option<Slot> {
        let mut next = self.buckets.get(self.bucket(hash)).copied().flatten();
        while let Some(slot) = next {
            let entry = &self.table[slot];
            if entry.chain().hash == hash && entry.key() == key {
                return Some(slot);
            }
            next = entry.chain().next;
        }
        None
    }

    #[inline]
    pub(crate) fn insert(
        &mut self,
        Vacant { hash }: Vacant,
        entry: impl FnOnce(Chain) -> T,
    ) -> Result<Slot, TableFull> {
        if Self::SCANNED {
            return Ok(self
                .table
                .insert_with(|| entry(Chain { hash, next: None }))?
                .slot());
        }
        if self.table.len() * Self::SPARSENESS >= self.buckets.len()
            && self.buckets.len() < Table::<T, S>::CAPACITY
        {
            self.grow();
        }
        let bucket = self.bucket(hash);
        let next = self.buckets[bucket];
        let slot = self
            .table
            .insert_with(|| entry(Chain { hash, next }))?
            .slot();
        self.buckets[bucket] = Some(slot);
        Ok(slot)
    }

    #[inline]
    pub(crate) fn remove(&mut self, slot: Slot) {
        if Self::SCANNED {
            return self.table.discard(slot);
        }
        let Chain { hash, next } = self.table[slot].chain();
        let bucket = self.bucket(hash);
        let mut link = &mut self.buckets[bucket];
        while let Some(earlier) = link.filter(|&found| found != slot) {
            link = &mut self.table[earlier].chain_mut().next;
        }
        *link = next;
        if self.table.len() == 1 && self.buckets.len() > 2 * Self::SPARSENESS * super::WARM {
            self.buckets.shrink(0);
        }
        self.table.discard(slot);
    }

    #[inline]
    fn bucket(&self, hash: u32) -> usize {
        ((u64::from(hash) * self.buckets.len() as u64) >> 32) as usize
    }

    fn link(&mut self, slot: Slot) {
        let hash = self.table[slot].chain().hash;
        let bucket = self.bucket(hash);
        self.table[slot].chain_mut().next = self.buckets[bucket].replace(slot);
    }

    #[cold]
    fn grow(&mut self) {
        self.buckets.fill(None);
        let wanted = (self.table.len() * 2 * Self::SPARSENESS).max(16);
        while self.buckets.len() < wanted && self.buckets.try_push(None).is_ok() {}
        for index in 0..self.table.span() {
            if let Some(slot) = self.table.occupied(index) {
                self.link(slot);
            }
        }
    }
}
