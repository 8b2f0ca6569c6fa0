use super::{Slot, Storage, Table};

/// An entry's neighbours in a [`List`].
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct Links {
    prev: Option<Slot>,
    next: Option<Slot>,
}

impl Links {
    pub(crate) const NONE: Self = Self {
        prev: None,
        next: None,
    };
}

/// An entry that can be on a list. `WHICH` tells its links apart if it is on several at once.
pub(crate) trait Linked<const WHICH: u8 = 0> {
    fn links(&mut self) -> &mut Links;
}

/// A doubly linked list threaded through a [`Table`]. Every operation is O(1).
#[derive(Clone, Copy, Debug, Default)]
pub(crate) struct List<const WHICH: u8 = 0> {
    front: Option<Slot>,
    back: Option<Slot>,
}

impl<const WHICH: u8> List<WHICH> {
    pub(crate) const EMPTY: Self = Self {
        front: None,
        back: None,
    };

    #[inline]
    pub(crate) fn front(&self) -> Option<Slot> {
        self.front
    }

    #[inline]
    pub(crate) fn back(&self) -> Option<Slot> {
        self.back
    }

    #[inline]
    pub(crate) fn push_back<T: Linked<WHICH>, S: Storage>(
        &mut self,
        table: &mut Table<T, S>,
        slot: Slot,
    ) {
        *table[slot].links() = Links {
            prev: self.back,
            next: None,
        };
        match self.back.replace(slot) {
            Some(back) => table[back].links().next = Some(slot),
            None => self.front = Some(slot),
        }
    }

    #[inline]
    pub(crate) fn push_front<T: Linked<WHICH>, S: Storage>(
        &mut self,
        table: &mut Table<T, S>,
        slot: Slot,
    ) {
        *table[slot].links() = Links {
            prev: None,
            next: self.front,
        };
        match self.front.replace(slot) {
            Some(front) => table[front].links().prev = Some(slot),
            None => self.back = Some(slot),
        }
    }

    /// The entry ahead of `slot`, which must be on this list.
    pub(crate) fn before<T: Linked<WHICH>, S: Storage>(
        &self,
        table: &mut Table<T, S>,
        slot: Slot,
    ) -> Option<Slot> {
        table[slot].links().prev
    }

    /// `slot` must be on this list.
    #[inline]
    pub(crate) fn unlink<T: Linked<WHICH>, S: Storage>(
        &mut self,
        table: &mut Table<T, S>,
        slot: Slot,
    ) {
        let Links { prev, next } = *table[slot].links();
        match prev {
            Some(prev) => table[prev].links().next = next,
            None => self.front = next,
        }
        match next {
            Some(next) => table[next].links().prev = prev,
            None => self.back = prev,
        }
    }

    #[inline]
    pub(crate) fn pop_front<T: Linked<WHICH>, S: Storage>(
        &mut self,
        table: &mut Table<T, S>,
    ) -> Option<Slot> {
        let front = self.front?;
        self.unlink(table, front);
        Some(front)
    }
}
