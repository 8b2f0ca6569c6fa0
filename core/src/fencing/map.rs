//! A keyed table over either storage.

use core::hash::Hash;

use crate::storage::{Linked, Links, Slot, Storage, Table, TableFull};

/// A [`Table`] whose entries are found by key: through a hash index when it can grow, and by a scan when it cannot.
pub(crate) struct Map<K, V, S: Storage> {
    pub(crate) table: Table<(K, V), S>,
    #[cfg(feature = "alloc")]
    index: index::Index,
}

impl<K, V: Linked> Linked for (K, V) {
    fn links(&mut self) -> &mut Links {
        self.1.links()
    }
}

impl<K: Copy + Eq + Hash, V, S: Storage> Map<K, V, S> {
    pub(crate) const CAPACITY: usize = Table::<(K, V), S>::CAPACITY;
    #[cfg(feature = "alloc")]
    const INDEXED: bool = Self::CAPACITY == Table::<(K, V), crate::storage::Growable>::CAPACITY;

    pub(crate) const fn new() -> Self {
        Self {
            table: Table::new(),
            #[cfg(feature = "alloc")]
            index: index::Index::new(),
        }
    }

    pub(crate) fn len(&self) -> usize {
        self.table.len()
    }

    #[inline]
    pub(crate) fn find(&self, key: &K) -> Option<Slot> {
        #[cfg(feature = "alloc")]
        if Self::INDEXED {
            return self.index.find(&self.table, key);
        }
        self.table
            .iter()
            .find_map(|(slot, entry)| (entry.0 == *key).then_some(slot))
    }

    #[inline]
    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        self.find(key).map(|slot| &self.table[slot].1)
    }

    /// Adds an entry whose key is not in the map.
    #[inline]
    pub(crate) fn add(&mut self, key: K, value: V) -> Result<Slot, TableFull> {
        let slot = self.table.insert_with(|| (key, value))?.slot();
        #[cfg(feature = "alloc")]
        if Self::INDEXED {
            self.index.add(&self.table, slot);
        }
        Ok(slot)
    }

    /// Adds an entry, or replaces its value.
    #[inline]
    pub(crate) fn set(&mut self, key: K, value: V) -> Result<(), TableFull> {
        match self.find(&key) {
            Some(slot) => self.table[slot].1 = value,
            None => _ = self.add(key, value)?,
        }
        Ok(())
    }

    #[inline]
    pub(crate) fn remove(&mut self, slot: Slot) -> V {
        let (_key, value) = self.table.remove(slot);
        #[cfg(feature = "alloc")]
        if Self::INDEXED {
            self.index.remove(&_key, slot);
        }
        value
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = &(K, V)> {
        self.table.iter().map(|(_, entry)| entry)
    }
}

#[cfg(feature = "alloc")]
mod index {
    use core::hash::{BuildHasher, Hash};

    use hashbrown::{DefaultHashBuilder, HashTable};

    use crate::storage::{Slot, Storage, Table};

    /// Room that an emptied index keeps.
    const WARM: usize = 16_384;

    /// Five bytes a bucket, with the keys left in the table.
    pub(super) struct Index {
        slots: HashTable<Slot>,
        /// Seeded at first use, so that the constructor is `const`.
        hasher: Option<DefaultHashBuilder>,
    }

    impl Index {
        pub(super) const fn new() -> Self {
            Self {
                slots: HashTable::new(),
                hasher: None,
            }
        }

        #[inline]
        pub(super) fn find<K: Eq + Hash, V, S: Storage>(
            &self,
            table: &Table<(K, V), S>,
            key: &K,
        ) -> Option<Slot> {
            let hash = self.hasher.as_ref()?.hash_one(key);
            self.slots
                .find(hash, |slot| table[*slot].0 == *key)
                .copied()
        }

        #[inline]
        pub(super) fn add<K: Hash, V, S: Storage>(&mut self, table: &Table<(K, V), S>, slot: Slot) {
            let hasher = self.hasher.get_or_insert_default();
            let hash = |slot: &Slot| hasher.hash_one(&table[*slot].0);
            if self.slots.len() < self.slots.capacity() {
                self.slots.insert_unique(hash(&slot), slot, hash);
                return;
            }
            // Rebuilding walks the table in order, and sizes the index by what is live, not by its tombstones.
            self.slots = HashTable::new();
            self.slots.reserve(table.len() + table.len() / 2, hash);
            for (slot, _) in table.iter() {
                self.slots.insert_unique(hash(&slot), slot, hash);
            }
        }

        #[inline]
        pub(super) fn remove<K: Hash>(&mut self, key: &K, slot: Slot) {
            let Some(hasher) = &self.hasher else { return };
            if let Ok(entry) = self
                .slots
                .find_entry(hasher.hash_one(key), |other| *other == slot)
            {
                entry.remove();
            }
            if self.slots.is_empty() && self.slots.capacity() > WARM {
                self.slots = HashTable::new();
            }
        }
    }

    #[cfg(test)]
    mod tests {
        use super::WARM;
        use crate::fencing::Map;
        use crate::storage::Growable;

        #[test]
        fn the_index_follows_what_is_live() {
            let mut map = Map::<usize, (), Growable>::new();
            let remove = |map: &mut Map<_, _, _>, key| map.remove(map.find(&key).unwrap());
            for key in 0..4 * WARM {
                map.add(key, ()).unwrap();
                assert!(map.index.slots.capacity() <= 4 * map.len().max(2));
            }
            (1..4 * WARM).for_each(|key| remove(&mut map, key));
            assert_eq!(
                (map.len(), map.index.slots.len(), map.get(&1)),
                (1, 1, None)
            );
            assert!(map.iter().eq(&[(0, ())]));
            remove(&mut map, 0);
            assert_eq!((map.len(), map.index.slots.capacity()), (0, 0));

            map.add(7, ()).unwrap();
            remove(&mut map, 7);
            assert!(map.index.slots.capacity() > 0, "a small index is kept");
        }
    }
}
