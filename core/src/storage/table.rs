use core::mem;
use core::num::{NonZeroU32, NonZeroU64};
use core::ops::{Index, IndexMut};

use super::{Slots, Storage, TableFull, WARM};

/// A place in a [`Table`], valid only while its entry lives.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Slot(NonZeroU32);

impl Slot {
    #[inline]
    pub(crate) fn new(index: usize) -> Self {
        Self(NonZeroU32::MIN.saturating_add(index as u32))
    }

    #[inline]
    pub(crate) fn index(self) -> usize {
        self.0.get() as usize - 1
    }
}

/// A [`Slot`] that may outlive its entry: a tag in the upper half tells a later occupant apart.
///
/// It is one word, since a processor stalls on loading as one what it has just stored as two.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub(crate) struct Tagged(NonZeroU64);

impl Tagged {
    #[inline]
    fn new(slot: Slot, tag: u32) -> Self {
        Self(NonZeroU64::from(slot.0) | u64::from(tag) << 32)
    }

    #[inline]
    pub(crate) fn slot(self) -> Slot {
        Slot(NonZeroU32::new(self.0.get() as u32).unwrap_or(NonZeroU32::MAX))
    }

    #[cfg(feature = "std")]
    #[inline]
    pub(crate) fn bits(self) -> u64 {
        self.0.get()
    }

    #[inline]
    fn tag(self) -> u32 {
        (self.0.get() >> 32) as u32
    }
}

/// Entries at stable places, with O(1) insertion and removal.
pub(crate) struct Table<T, S: Storage> {
    free: Option<Slot>,
    len: u32,
    /// Counts for the whole table, so that tags stay unique when it shrinks.
    next_tag: u32,
    entries: S::Slots<Entry<T>>,
}

enum Entry<T> {
    Free { next: Option<Slot> },
    Used { tag: u32, value: T },
}

impl<T, S: Storage> Table<T, S> {
    pub(crate) const CAPACITY: usize = <S::Slots<Entry<T>>>::CAPACITY;
    pub(crate) const FULL: TableFull = TableFull {
        capacity: Self::CAPACITY,
    };

    pub(crate) const fn new() -> Self {
        Self {
            entries: Slots::EMPTY,
            free: None,
            len: 0,
            next_tag: 0,
        }
    }

    #[inline]
    pub(crate) fn len(&self) -> usize {
        self.len as usize
    }

    #[inline]
    pub(crate) fn is_full(&self) -> bool {
        self.len() == Self::CAPACITY
    }

    /// Builds the value only if there is room for it.
    #[inline]
    pub(crate) fn insert_with(&mut self, value: impl FnOnce() -> T) -> Result<Tagged, TableFull> {
        let slot = match self.free {
            Some(slot) => slot,
            None => {
                let spare = Entry::Free { next: None };
                self.entries.try_push(spare).map_err(|_| Self::FULL)?;
                *self.free.insert(Slot::new(self.entries.len() - 1))
            }
        };
        let tag = self.next_tag;
        let Some(entry @ &mut Entry::Free { next }) = self.entries.get_mut(slot.index()) else {
            broken()
        };
        *entry = Entry::Used {
            tag,
            value: value(),
        };
        self.free = next;
        self.next_tag = tag.wrapping_add(1);
        self.len += 1;
        Ok(Tagged::new(slot, tag))
    }

    #[inline]
    pub(crate) fn remove(&mut self, slot: Slot) -> T {
        let free = Entry::Free { next: self.free };
        let Entry::Used { value, .. } = mem::replace(&mut self.entries[slot.index()], free) else {
            broken()
        };
        self.vacated(slot);
        value
    }

    /// [`Table::remove`], dropping the value where it lies.
    #[inline]
    pub(crate) fn discard(&mut self, slot: Slot) {
        let Some(entry @ Entry::Used { .. }) = self.entries.get_mut(slot.index()) else {
            broken()
        };
        *entry = Entry::Free { next: self.free };
        self.vacated(slot);
    }

    #[inline]
    fn vacated(&mut self, slot: Slot) {
        self.free = Some(slot);
        self.len -= 1;
        if self.len == 0 && Self::CAPACITY > WARM && self.entries.len() > WARM {
            self.forget_room();
        }
    }

    #[cold]
    fn forget_room(&mut self) {
        self.entries.shrink(0);
        self.free = None;
    }

    /// The entry, if it is still the one that `tagged` was issued for.
    #[inline]
    pub(crate) fn get_mut(&mut self, tagged: Tagged) -> Option<&mut T> {
        match self.entries.get_mut(tagged.slot().index()) {
            Some(Entry::Used { tag, value }) if *tag == tagged.tag() => Some(value),
            _ => None,
        }
    }

    #[inline]
    pub(crate) fn tagged(&self, slot: Slot) -> Tagged {
        match self.entries[slot.index()] {
            Entry::Used { tag, .. } => Tagged::new(slot, tag),
            Entry::Free { .. } => broken(),
        }
    }

    /// One more than the highest index in use. With [`Table::occupied`], it lets a loop change
    /// the table as it goes.
    pub(crate) fn span(&self) -> usize {
        self.entries.len()
    }

    pub(crate) fn occupied(&self, index: usize) -> Option<Slot> {
        matches!(self.entries.get(index), Some(Entry::Used { .. })).then(|| Slot::new(index))
    }

    pub(crate) fn iter(&self) -> impl Iterator<Item = (Slot, &T)> {
        self.entries
            .iter()
            .enumerate()
            .filter_map(|(index, entry)| match entry {
                Entry::Used { value, .. } => Some((Slot::new(index), value)),
                Entry::Free { .. } => None,
            })
    }
}

#[cfg(feature = "std")]
impl<T> Table<T, super::Growable> {
    pub(crate) fn into_values(self) -> impl Iterator<Item = T> {
        self.entries.into_iter().filter_map(|entry| match entry {
            Entry::Used { value, .. } => Some(value),
            Entry::Free { .. } => None,
        })
    }
}

impl<T, S: Storage> Default for Table<T, S> {
    fn default() -> Self {
        Self::new()
    }
}

impl<T, S: Storage> Index<Slot> for Table<T, S> {
    type Output = T;

    #[inline]
    fn index(&self, slot: Slot) -> &T {
        match self.entries.get(slot.index()) {
            Some(Entry::Used { value, .. }) => value,
            _ => broken(),
        }
    }
}

impl<T, S: Storage> IndexMut<Slot> for Table<T, S> {
    #[inline]
    fn index_mut(&mut self, slot: Slot) -> &mut T {
        match self.entries.get_mut(slot.index()) {
            Some(Entry::Used { value, .. }) => value,
            _ => broken(),
        }
    }
}

/// Callers' handles are checked by tag, so only a bug in this crate leads here.
#[cold]
#[inline(never)]
fn broken() -> ! {
    panic!("a table link outlived its entry")
}

#[cfg(test)]
mod tests {
    use super::*;
    use crate::storage::{Fixed, Growable};

    #[test]
    fn a_reused_slot_does_not_answer_to_the_old_tag() {
        let mut table = Table::<_, Growable>::new();
        let old = table.insert_with(|| 'a').unwrap();
        table.remove(old.slot());
        let new = table.insert_with(|| 'b').unwrap();
        assert_eq!(old.slot(), new.slot());
        assert_eq!(table.get_mut(old), None);
        assert_eq!(table.get_mut(new), Some(&mut 'b'));
    }

    #[test]
    fn a_full_table_refuses_until_an_entry_leaves() {
        let mut table = Table::<_, Fixed<2>>::new();
        let first = table.insert_with(|| 1).unwrap();
        table.insert_with(|| 2).unwrap();
        assert_eq!(table.insert_with(|| 3), Err(TableFull { capacity: 2 }));
        assert_eq!(table.remove(first.slot()), 1);
        assert_eq!(table.insert_with(|| 3).unwrap().slot(), first.slot());
    }

    #[test]
    fn an_emptied_table_gives_back_a_burst() {
        let mut table = Table::<_, Growable>::new();
        for value in 0..100_000 {
            table.insert_with(|| value).unwrap();
        }
        for index in 0..100_000 {
            assert_eq!(table.remove(Slot::new(index)), index);
        }
        assert!(table.entries.capacity() <= 16_384);
    }
}
