//! Values found by key, over either storage.

use core::hash::Hash;

use super::keyed::{Chain, Keyed, KeyedTable};
use super::{Linked, Links, Slot, Storage, Table, TableFull};

/// A [`KeyedTable`] for values that do not hold their own key.
pub(crate) struct Map<K, V, S: Storage>(KeyedTable<Entry<K, V>, S>);

pub(crate) struct Entry<K, V> {
    key: K,
    value: V,
    chain: Chain,
}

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

    pub(crate) const fn new() -> Self {
        Self(KeyedTable::new())
    }

    pub(crate) fn len(&self) -> usize {
        self.0.table.len()
    }

    #[inline]
    pub(crate) fn find(&self, key: &K) -> Option<Slot> {
        self.0.get(key)
    }

    #[inline]
    pub(crate) fn get(&self, key: &K) -> Option<&V> {
        self.find(key).map(|slot| &self.0.table[slot].value)
    }

    #[inline]
    pub(crate) fn value_mut(&mut self, slot: Slot) -> &mut V {
        &mut self.0.table[slot].value
    }

    /// Adds an entry, or replaces its value.
    #[inline]
    pub(crate) fn set(&mut self, key: K, value: V) -> Result<Slot, TableFull> {
        match self.0.find(&key) {
            Ok(slot) => {
                *self.value_mut(slot) = value;
                Ok(slot)
            }
            Err(vacant) => self.0.insert(vacant, |chain| Entry { key, value, chain }),
        }
    }

    #[inline]
    pub(crate) fn remove(&mut self, slot: Slot) {
        self.0.remove(slot);
    }

    /// The entries, for a [`List`](super::List) that links them.
    pub(crate) fn table(&mut self) -> &mut Table<Entry<K, V>, S> {
        &mut self.0.table
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (&K, &V)> {
        let entries = self.0.table.iter();
        entries.map(|(_, entry)| (&entry.key, &entry.value))
    }
}
