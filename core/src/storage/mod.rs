//! Where a machine keeps its tables: on the heap, or inline with a fixed capacity.

mod keyed;
mod list;
mod map;
mod table;

pub(crate) use keyed::{Chain, Keyed, KeyedTable, Vacant};
pub(crate) use list::{Linked, Links, List};
pub(crate) use map::Map;
pub(crate) use table::{Slot, Table, Tagged};

use core::ops::DerefMut;

/// Entries that an emptied table keeps room for, so that ordinary bursts never allocate once warm.
const WARM: usize = 16_384;

/// Chooses between `Growable` and [`Fixed`] tables. This trait is sealed.
///
/// ```compile_fail,E0277
/// struct Mine;
/// impl tidegate_core::storage::Storage for Mine {}
/// ```
pub trait Storage: sealed::Sealed + 'static {}

/// Tables on the heap, which grow on demand and give the memory back when they empty.
#[cfg(feature = "alloc")]
#[derive(Clone, Copy, Debug)]
pub enum Growable {}

/// Inline tables of `N` entries, for programs with no allocator.
#[derive(Clone, Copy, Debug)]
pub enum Fixed<const N: usize> {}

/// A [`Fixed`] table has no free entry. Nothing was changed.
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[error("the table is full (capacity {capacity})")]
#[non_exhaustive]
pub struct TableFull {
    /// How many entries the table holds.
    pub capacity: usize,
}

pub(crate) use sealed::Slots;

#[allow(unreachable_pub, reason = "they are reached through `Storage`")]
mod sealed {
    /// What a storage supplies to the tables.
    pub trait Sealed {
        type Slots<T>: Slots<T>;
        type Hasher: core::hash::BuildHasher + Default;
    }

    /// The part of `Vec` that both storages offer.
    pub trait Slots<T>: super::DerefMut<Target = [T]> {
        const EMPTY: Self;
        const CAPACITY: usize;

        fn try_push(&mut self, value: T) -> Result<(), T>;

        /// Drops the entries from `len` on, and frees the room if a lot is left empty.
        fn shrink(&mut self, len: usize);
    }

    /// FNV-1a: a few bytes of flash, and enough for a table too small to attack.
    #[derive(Debug, Default)]
    pub struct Fnv(u32);

    impl core::hash::Hasher for Fnv {
        fn write(&mut self, bytes: &[u8]) {
            for &byte in bytes {
                self.0 = (self.0 ^ u32::from(byte)).wrapping_mul(0x0100_0193);
            }
        }

        fn finish(&self) -> u64 {
            self.0.into()
        }
    }
}

#[cfg(feature = "alloc")]
impl Storage for Growable {}

#[cfg(feature = "alloc")]
impl sealed::Sealed for Growable {
    type Slots<T> = alloc::vec::Vec<T>;
    type Hasher = hashbrown::DefaultHashBuilder;
}

#[cfg(feature = "alloc")]
impl<T> Slots<T> for alloc::vec::Vec<T> {
    const EMPTY: Self = Self::new();
    const CAPACITY: usize = i32::MAX as usize;

    #[inline]
    fn try_push(&mut self, value: T) -> Result<(), T> {
        if self.len() == Self::CAPACITY {
            return Err(value);
        }
        self.push(value);
        Ok(())
    }

    #[inline]
    fn shrink(&mut self, len: usize) {
        self.truncate(len);
        if len == 0 && self.capacity() > WARM {
            self.shrink_to(WARM);
        }
    }
}

impl<const N: usize> Storage for Fixed<N> {}

impl<const N: usize> sealed::Sealed for Fixed<N> {
    type Slots<T> = heapless::Vec<T, N>;
    type Hasher = core::hash::BuildHasherDefault<sealed::Fnv>;
}

impl<T, const N: usize> Slots<T> for heapless::Vec<T, N> {
    const EMPTY: Self = Self::new();
    const CAPACITY: usize = N;

    fn try_push(&mut self, value: T) -> Result<(), T> {
        self.push(value)
    }

    fn shrink(&mut self, len: usize) {
        self.truncate(len);
    }
}
