//! What the clones of an `Admission`, its waits and its permits share.

use alloc::vec::Vec;
use core::cell::OnceCell;

use super::notices::Notices;
use super::observe::{Observer, Trace};
use crate::admission::policy::Weigher;
use crate::admission::refusal::Unnamed;
use crate::admission::scheduler::Sealed;
use crate::admission::waiting::{Locked, Pool, WaiterData};
use crate::admission::{Key, Policy, Refusal, Scheduler, Ticket, Work};
use crate::runtime::default_timer::DefaultTimer;
use crate::storage::Growable;
use crate::sync::atomic::{AtomicBool, Ordering};
use crate::sync::{Lock, Mutex, Watched};
use crate::time::{Clock, Instant, TimerHandle};

pub(in crate::admission) struct PoolState<K: Key> {
    pub(super) scheduler: Mutex<Scheduler<Policy<K>, Growable, Growable, WaiterData<Instant>>>,
    pub(super) notices: Notices,
    pub(super) timer: TimerHandle,
    /// The same, if the pool was given none.
    pub(super) default_timer: Option<DefaultTimer>,
    pub(super) observer: Observer<K>,
    pub(in crate::admission) revision: Watched<Revision>,
    /// A copy of the policy's function, so that it is called outside the scheduler's lock. The
    /// flags are hints of what the policy has, which spare a lock when it has not.
    weigher: Mutex<Option<Weigher<K>>>,
    has_weigher: AtomicBool,
    has_quotas: AtomicBool,
    /// Set by whoever waits for a queue to form, and cleared by the arrival that tells them.
    queue_watched: AtomicBool,
    queue_formed: Watched<u64>,
    /// The last few tenants that were refused for their quota, each with when its wait ends.
    pub(super) over_quota: Mutex<Vec<(K, Instant)>>,
}

/// Changes after each new policy, and after the close.
#[derive(Clone, Copy, Default, PartialEq, Eq)]
pub(in crate::admission) struct Revision {
    pub(in crate::admission) policies: u64,
    pub(in crate::admission) closed: bool,
}

impl<K: Key> PoolState<K> {
    pub(super) fn new(policy: Policy<K>, timer: TimerHandle) -> Self {
        Self {
            has_weigher: AtomicBool::new(policy.weigher.is_some()),
            has_quotas: AtomicBool::new(policy.has_quotas()),
            weigher: Mutex::new(policy.weigher.clone()),
            scheduler: Mutex::new(Scheduler::new(policy)),
            notices: Notices::new(),
            timer,
            default_timer: None,
            observer: Observer::new(),
            revision: Watched::new(Revision::default()),
            queue_watched: AtomicBool::new(false),
            queue_formed: Watched::new(0),
            over_quota: Mutex::default(),
        }
    }

    /// Of two that race, the same one wins in the scheduler and in the copies.
    pub(super) fn replace_policy(&self, policy: Policy<K>) {
        let _dropped_with_no_lock_held = self.update(|scheduler| {
            self.has_quotas
                .store(policy.has_quotas(), Ordering::Relaxed);
            self.has_weigher
                .store(policy.weigher.is_some(), Ordering::Relaxed);
            let weigher =
                (self.weigher).with(|old| core::mem::replace(old, policy.weigher.clone()));
            (weigher, scheduler.set_policy(policy, &self.timer))
        });
        self.report_size();
    }

    #[inline]
    pub(super) fn now(&self) -> Instant {
        (self.default_timer.as_ref()).map_or_else(|| self.timer.now(), Clock::now)
    }

    /// The time, or on the system's clock a few milliseconds less, which is quicker to read.
    #[inline]
    pub(super) fn coarse_now(&self) -> Instant {
        (self.default_timer.as_ref()).map_or_else(|| self.timer.now(), DefaultTimer::coarse_now)
    }

    #[inline]
    pub(super) fn has_quotas(&self) -> bool {
        self.has_quotas.load(Ordering::Relaxed)
    }

    /// Calls the policy's function, if it has one.
    #[inline]
    pub(super) fn weigh(&self, tenant: &K, work: &mut Work) {
        if self.has_weigher.load(Ordering::Relaxed) {
            let weigher = self.weigher.with(|weigher| weigher.clone());
            work.weight = weigher.map_or(0, |weigher| weigher.weight(tenant));
        }
    }

    /// A tenant that is refused for its quota has no account, so it is noted here for a snapshot.
    #[cold]
    pub(super) fn refuse(&self, refusal: Unnamed, tenant: &K) -> Refusal<K> {
        if let Refusal::OverQuota { retry_after } = refusal {
            let noted = (tenant.clone(), self.timer.now() + retry_after);
            let _dropped_with_no_lock_held = self.over_quota.with(|last| {
                let known = last.iter().position(|(known, _)| known == tenant);
                let gone = known
                    .or((last.len() == 16).then_some(0))
                    .map(|at| last.remove(at));
                last.push(noted);
                gone
            });
        }
        refusal.naming(tenant)
    }

    #[inline]
    pub(super) fn report_size(&self) {
        self.observer.report_size(|| {
            (self.scheduler).with(|scheduler| {
                (
                    scheduler.policy().permits(),
                    scheduler.is_shedding() && scheduler.load().in_flight > 0,
                )
            })
        });
    }

    /// Starts to follow one request, for the metrics.
    #[inline]
    pub(super) fn trace(&self, tenant: &K, work: &Work) -> Trace {
        let has_weight = || {
            self.scheduler
                .with(|scheduler| scheduler.policy().weights.contains_key(tenant))
        };
        Trace::begin(&self.observer, tenant, work, has_weight)
    }

    /// Waits until somebody is queued.
    pub(super) async fn contended(&self) {
        loop {
            let seen = self.queue_formed.read(|&times| times);
            // The scheduler's lock orders this against an arrival: either the look below finds it
            // queued, or it finds the flag. Whoever clears the flag then moves the count on.
            self.queue_watched.swap(true, Ordering::AcqRel);
            if self.scheduler.with(|scheduler| scheduler.load()).queued > 0 {
                return;
            }
            let moved = |&times: &u64| (times != seen).then_some(());
            self.queue_formed.until(moved).await;
        }
    }

    /// Call it once an arrival has queued, and the lock is released.
    #[inline]
    pub(super) fn announce_queue(&self) {
        let watched = &self.queue_watched;
        if watched.load(Ordering::Relaxed) && watched.swap(false, Ordering::AcqRel) {
            self.queue_formed.update(|times| *times += 1);
        }
    }
}

impl<K: Key> Pool for PoolState<K> {
    type Policy = Policy<K>;
    type Tenants = Growable;
    type Waiters = Growable;
    /// When the waiter arrived.
    type Note = Instant;
    type Clock<'a> = ReadOnce<'a, K>;

    #[inline]
    fn lock(&self) -> &impl Lock<Data = Locked<Self>> {
        &self.scheduler
    }

    #[inline]
    fn clock(&self, _: &Policy<K>) -> ReadOnce<'_, K> {
        ReadOnce(self, OnceCell::new())
    }

    #[inline]
    fn answered(&self, scheduler: &Locked<Self>, ticket: Ticket) {
        if scheduler.is_granted(ticket) {
            self.notices.post(ticket);
        }
    }
}

/// A clock for one call of the scheduler, which may ask more than once.
pub(in crate::admission) struct ReadOnce<'a, K: Key>(&'a PoolState<K>, OnceCell<Instant>);

impl<K: Key> ReadOnce<'_, K> {
    /// Settles for [`PoolState::coarse_now`], unless the time has been read already.
    #[inline]
    pub(super) fn coarse_now(&self) -> Instant {
        *self.1.get_or_init(|| self.0.coarse_now())
    }
}

impl<K: Key> Clock for ReadOnce<'_, K> {
    #[inline]
    fn now(&self) -> Instant {
        *self.1.get_or_init(|| self.0.now())
    }
}
