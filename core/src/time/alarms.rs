use alloc::collections::BTreeMap;
use alloc::vec::Vec;
use core::task::Waker;

use super::Instant;

/// Wakers in deadline order. Replaced and removed wakers are returned, to be dropped unlocked.
#[derive(Debug, Default)]
pub(crate) struct Alarms {
    set: BTreeMap<(Instant, u64), Waker>,
    issued: u64,
}

/// One sleep's entry in [`Alarms`].
#[derive(Debug)]
pub(crate) struct Alarm {
    pub(crate) deadline: Instant,
    id: Option<u64>,
}

impl Alarm {
    pub(crate) fn new(deadline: Instant) -> Self {
        Self { deadline, id: None }
    }

    pub(crate) fn was_set(&self) -> bool {
        self.id.is_some()
    }
}

impl Alarms {
    pub(crate) const fn new() -> Self {
        Self {
            set: BTreeMap::new(),
            issued: 0,
        }
    }

    pub(crate) fn set(&mut self, alarm: &mut Alarm, waker: &Waker) -> Option<Waker> {
        let id = *alarm.id.get_or_insert_with(|| {
            self.issued += 1;
            self.issued
        });
        self.set.insert((alarm.deadline, id), waker.clone())
    }

    pub(crate) fn clear(&mut self, alarm: &mut Alarm) -> Option<Waker> {
        self.set.remove(&(alarm.deadline, alarm.id.take()?))
    }

    pub(crate) fn next(&self) -> Option<Instant> {
        self.set
            .first_key_value()
            .map(|((deadline, _), _)| *deadline)
    }

    pub(crate) fn take_due(&mut self, now: Instant) -> Vec<Waker> {
        let mut due = Vec::new();
        while let Some(first) = self.set.first_entry().filter(|first| first.key().0 <= now) {
            due.push(first.remove());
        }
        due
    }
}
