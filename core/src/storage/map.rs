//! A map in either storage.
//!
//! With an allocator it has a hash index. Without one it is scanned, which saves a firmware the
//! index's memory and code.

use core::hash::Hash;

#[cfg(feature = "alloc")]
use super::keyed::{Chain, Keyed, KeyedTable};
use super::{Linked, Links, Slot, Storage, Table, TableFull};

pub(crate) struct Map<K, V, S: Storage> {
    #[cfg(feature = "alloc")]
    indexed: KeyedTable<Entry<K, V>, S>,
    #[cfg(not(feature = "alloc"))]
    table: Table<Entry<K, V>, S>,
}

pub(crate) struct Entry<K, V> {
    key: K,
    value: V,
    #[cfg(feature = "alloc")]
    chain: Chain,
}

#[cfg(feature = "alloc")]
impl<K: Eq + Hash, V> Keyed for Entry<K, V> {
    type Key = K;

    fn key(&self) -> &K {
        &self.key
    }

    fn chain(&self) -> Chain {
        self.chain
    }

    fn chain_mut(&mut self) -> &mut Chain {
        &mut self.chain
    }
}

impl<K, V: Linked> Linked for Entry<K, V> {
    fn links(&mut self) -> &mut Links {
        self.value.links()
    }
}

impl<K: Copy + Eq + Hash, V, S: Storage> Map<K, V, S> {
    pub(crate) const CAPACITY: usize = Table::<Entry<K, V>, S>::CAPACITY;

    pub(crate) fn len(&self) -> usize {
        self.entries().len()
    }

    #[inline]
    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        self.find(key).map(|slot| &self.entries()[slot].value)
    }

    #[inline]
    pub(crate) fn value_mut(&mut self, slot: Slot) -> &mut V {
        &mut self.table()[slot].value
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        self.entries()
            .iter()
            .map(|(_, entry)| (&entry.key, &entry.value))
    }
}

#[cfg(feature = "alloc")]
impl<K: Copy + Eq + Hash, V, S: Storage> Map<K, V, S> {
    pub(crate) const fn new() -> Self {
        Self {
            indexed: KeyedTable::new(),
        }
    }

    #[inline]
    pub(crate) fn find(&self, key: &K) -> Option<Slot> {
        self.indexed.get(key)
    }

    /// Adds an entry, or replaces its value.
    #[inline]
    pub(crate) fn set(&mut self, key: K, value: V) -> Result<Slot, TableFull> {
        match self.indexed.find(&key) {
            Ok(slot) => {
                *self.value_mut(slot) = value;
                Ok(slot)
            }
            Err(vacant) => self
                .indexed
                .insert(vacant, |chain| Entry { key, value, chain }),
        }
    }

    #[inline]
    pub(crate) fn remove(&mut self, slot: Slot) {
        self.indexed.remove(slot);
    }

    /// The entries, for a [`List`](super::List) that links them.
    #[inline]
    pub(crate) fn table(&mut self) -> &mut Table<Entry<K, V>, S> {
        &mut self.indexed.table
    }

    #[inline]
    fn entries(&self) -> &Table<Entry<K, V>, S> {
        &self.indexed.table
    }
}

#[cfg(not(feature = "alloc"))]
impl<K: Copy + Eq + Hash, V, S: Storage> Map<K, V, S> {
    pub(crate) const fn new() -> Self {
        Self {
            table: Table::new(),
        }
    }

    #[inline]
    pub(crate) fn find(&self, key: &K) -> Option<Slot> {
        self.table
            .iter()
            .find_map(|(slot, entry)| (entry.key == *key).then_some(slot))
    }

    #[inline]
    pub(crate) fn set(&mut self, key: K, value: V) -> Result<Slot, TableFull> {
        match self.find(&key) {
            Some(slot) => {
                *self.value_mut(slot) = value;
                Ok(slot)
            }
            None => Ok(self.table.insert_with(|| Entry { key, value })?.slot()),
        }
    }

    #[inline]
    pub(crate) fn remove(&mut self, slot: Slot) {
        self.table.discard(slot);
    }

    #[inline]
    pub(crate) fn table(&mut self) -> &mut Table<Entry<K, V>, S> {
        &mut self.table
    }

    #[inline]
    fn entries(&self) -> &Table<Entry<K, V>, S> {
        &self.table
    }
}
