//! Waiting for a permit, written once for both handles.

use core::task::{Context, Poll, Waker};

use super::refusal::Unnamed;
use super::{Grant, Rules, Scheduler, Ticket, Work};
use crate::storage::Storage;
use crate::sync::{Lock, WakeBatch, keep_waker};
use crate::time::Clock;

/// What the scheduler keeps for a waiter: its waker, and a note of the handle's.
pub(super) struct WaiterData<N> {
    waker: Option<Waker>,
    #[cfg_attr(not(feature = "std"), expect(dead_code))]
    pub(super) note: N,
}

impl<N> WaiterData<N> {
    #[inline]
    pub(super) fn new(waker: Waker, note: N) -> Self {
        let waker = Some(waker);
        Self { waker, note }
    }
}

pub(super) type Locked<P> = Scheduler<
    <P as Pool>::Policy,
    <P as Pool>::Tenants,
    <P as Pool>::Waiters,
    WaiterData<<P as Pool>::Note>,
>;

pub(super) type KeyOf<P> = <<P as Pool>::Policy as Rules>::Key;

pub(super) type Answer = Result<Grant, Unnamed>;

/// A scheduler behind a lock.
pub(super) trait Pool: Sized {
    type Policy: Rules;
    type Tenants: Storage;
    type Waiters: Storage;
    type Note;
    type Clock<'a>: Clock
    where
        Self: 'a;

    fn lock(&self) -> &impl Lock<Data = Locked<Self>>;

    fn clock(&self, policy: &Self::Policy) -> Self::Clock<'_>;

    /// Called under the lock for each waiter that has been answered, before it is woken.
    #[inline]
    fn answered(&self, _: &Locked<Self>, _: Ticket) {}

    /// Runs `change`, and then wakes the waiters it answered, after the lock is released.
    #[inline]
    fn update<R>(&self, change: impl FnOnce(&mut Locked<Self>) -> R) -> R {
        let (mut first, mut more) = (None, false);
        let result = self.lock().with(|scheduler| {
            let result = change(scheduler);
            if scheduler.has_answers() {
                (first, more) = (next_waker(self, scheduler), scheduler.has_answers());
            }
            result
        });
        if let Some(first) = first {
            first.wake();
        }
        if more {
            self.wake_the_rest();
        }
        result
    }

    #[cold]
    fn wake_the_rest(&self) {
        let mut batch = WakeBatch::new();
        loop {
            self.lock()
                .with(|scheduler| batch.fill(|| next_waker(self, scheduler)));
            if !batch.wake() {
                return;
            }
        }
    }

    #[inline]
    fn try_arrive(&self, tenant: &KeyOf<Self>, work: &Work) -> Answer {
        let enter = |scheduler: &mut Locked<Self>| {
            scheduler.try_enter(tenant, work, &self.clock(scheduler.policy()))
        };
        // Under overload control, even this can shed a waiter.
        match Locked::<Self>::HAS_OVERLOAD_CONTROL {
            true => self.update(enter),
            false => self.lock().with(enter),
        }
    }

    /// Collects the answer of a waiter, or leaves its waker.
    #[inline]
    fn poll_answer(&self, waiter: Ticket, cx: &Context<'_>) -> Poll<Answer> {
        let mut _stale_waker = None;
        self.lock()
            .with(|scheduler| match scheduler.claim_as(waiter) {
                Some((answer, data)) => {
                    _stale_waker = data.waker;
                    Poll::Ready(answer)
                }
                None => {
                    let data = scheduler.payload(waiter);
                    _stale_waker = data.and_then(|data| keep_waker(&mut data.waker, cx.waker()));
                    Poll::Pending
                }
            })
    }

    #[inline]
    fn withdraw(&self, ticket: Option<Ticket>) {
        if let Some(waiter) = ticket {
            drop(
                self.update(|scheduler| scheduler.cancel(waiter, &self.clock(scheduler.policy()))),
            );
        }
    }
}

#[inline]
fn next_waker<P: Pool>(pool: &P, scheduler: &mut Locked<P>) -> Option<Waker> {
    let (ticket, data) = scheduler.next_answered()?;
    let waker = data.waker.take();
    pool.answered(scheduler, ticket);
    waker
}
