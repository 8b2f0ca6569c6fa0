//! A journal on a log: the state that its batches add up to, and how it changes.
//!
//! The engine is a machine that a driver calls, one call at a time. It starts no thread, takes no
//! lock, and reads no clock and no randomness: the time and the writer's id are handed in. Its only
//! I/O is the [`Store`](super::Store) that it is given.
//!
//! A driver calls [`Engine::commit`] with a closure that writes to a [`Draft`]. If another writer
//! moves the tail first, the closure is run again on the newer state, so it must change nothing but
//! the draft. Between commits it calls [`Engine::compact_a_little`], and at the end
//! [`Engine::close`].
//!
//! Memory holds every environment, every unsettled attempt, and the actions settled since the last
//! compaction, each as the numbers of its records. Older actions are in the store's index, if it
//! has one. A look-up tries memory first, so an entry there hides one in the index.

mod commit;
mod compaction;
mod compactor;
mod draft;
mod fold;
mod index;
mod index_update;
mod lookup;
mod snapshot;

pub(super) use commit::{Engine, panicked};
pub(super) use draft::Draft;
pub(super) use fold::{Fold, damaged};
pub(super) use index::{check_index, id_in_index, scan_index};
pub(super) use lookup::Lookup;
