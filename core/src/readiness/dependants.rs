use hashbrown::HashMap;

use crate::scope::{Scope, WeakScope};

/// How many scopes hold a slot on a readiness.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Dependants {
    /// Those still waiting.
    pub waiting: usize,
    /// Those that were released, and will be cancelled if the instance is lost.
    pub released: usize,
}

/// A readiness has as many dependants as it allows. It is found inside a
/// [`StepError`](crate::scope::StepError).
#[derive(Clone, Copy, Debug, PartialEq, Eq, thiserror::Error)]
#[error("it already has {limit} dependants (limit {limit})")]
#[non_exhaustive]
pub struct DependantsFull {
    /// The cap.
    pub limit: usize,
}

/// Whether a wait can be turned away.
#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Cap {
    Applies,
    /// For a supervised service, which a flood of requests must not keep from restarting.
    Waived,
}

/// One slot for each dependant scope, however many waits it has.
pub(super) struct Slots {
    by_scope: HashMap<usize, Slot>,
    /// How many waits there have been.
    made: u64,
    released: usize,
    limit: usize,
}

struct Slot {
    scope: WeakScope,
    number: u64,
    waits: usize,
    released: bool,
}

impl Slots {
    pub(super) fn new(limit: usize) -> Self {
        Self {
            by_scope: HashMap::new(),
            made: 0,
            released: 0,
            limit,
        }
    }

    pub(super) fn counts(&self) -> Dependants {
        Dependants {
            waiting: self.by_scope.len() - self.released,
            released: self.released,
        }
    }

    pub(super) fn begin_wait(&mut self, scope: &Scope, cap: Cap) -> Result<(), DependantsFull> {
        if cap == Cap::Applies
            && self.by_scope.len() >= self.limit
            && !self.by_scope.contains_key(&scope.id())
        {
            return Err(DependantsFull { limit: self.limit });
        }
        self.made += 1;
        let slot = || Slot {
            number: self.made,
            scope: scope.downgrade(),
            waits: 0,
            released: false,
        };
        self.by_scope.entry(scope.id()).or_insert_with(slot).waits += 1;
        Ok(())
    }

    pub(super) fn end_wait(&mut self, scope: usize) {
        self.update(scope, |slot| slot.waits -= 1);
    }

    pub(super) fn release(&mut self, scope: usize) {
        self.update(scope, |slot| slot.released = true);
    }

    pub(super) fn detach(&mut self, scope: usize) {
        self.update(scope, |slot| slot.released = false);
    }

    /// Frees every slot, and gives the scopes that had been released, oldest first.
    pub(super) fn take_released(&mut self) -> impl Iterator<Item = WeakScope> + use<> {
        self.released = 0;
        let slots = core::mem::take(&mut self.by_scope).into_values();
        let mut slots = alloc::vec::Vec::from_iter(slots.filter(|slot| slot.released));
        // The table is in the order of addresses, which differs from run to run.
        slots.sort_unstable_by_key(|slot| slot.number);
        slots.into_iter().map(|slot| slot.scope)
    }

    fn update(&mut self, scope: usize, change: impl FnOnce(&mut Slot)) {
        let Some(slot) = self.by_scope.get_mut(&scope) else {
            return;
        };
        self.released -= usize::from(slot.released);
        change(slot);
        self.released += usize::from(slot.released);
        if slot.waits == 0 && !slot.released {
            self.by_scope.remove(&scope);
            if self.by_scope.is_empty() {
                self.by_scope.shrink_to(1024);
            }
        }
    }
}
