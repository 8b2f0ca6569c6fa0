//! Waiting for a permit, written once for both handles.

use core::task::{Context, Poll, Waker};

use super::refusal::Unnamed;
use super::{Arrival, Ending, Grant, Rules, Scheduler, Ticket, Work};
use crate::storage::Storage;
use crate::sync::{Lock, WakeBatch, keep_waker};
use crate::time::Clock;

/// What the scheduler keeps for a waiter: its waker, and a note of the handle's.
pub(super) struct WaiterData<N> {
    waker: Option<Waker>,
    #[cfg_attr(not(feature = "std"), expect(dead_code))]
    pub(super) note: N,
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

    /// Runs `change`, and then wakes the waiters it answered, after the lock is released.
    #[inline]
    fn update<R>(&self, change: impl FnOnce(&mut Locked<Self>) -> R) -> R {
        let (mut first, mut more) = (None, false);
        let result = self.lock().with(|scheduler| {
            let result = change(scheduler);
            if scheduler.has_answers() {
                (first, more) = (next_waker::<Self>(scheduler), scheduler.has_answers());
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
                .with(|scheduler| batch.fill(|| next_waker::<Self>(scheduler)));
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

    /// Arrives at the first poll, and looks for the answer at later ones. `note` and `queued` are
    /// called, under the lock, if the arrival queues.
    #[inline]
    fn poll_permit(
        &self,
        ticket: &mut Option<Ticket>,
        (tenant, work): (&KeyOf<Self>, &Work),
        cx: &Context<'_>,
        note: impl FnOnce(&Self::Clock<'_>) -> Self::Note,
        queued: impl FnOnce(&mut Locked<Self>, Ticket),
    ) -> Poll<Answer> {
        if let Some(waiter) = *ticket {
            let mut _stale_waker = None;
            return self
                .lock()
                .with(|scheduler| match scheduler.claim_as(waiter) {
                    Some((answer, data)) => {
                        (*ticket, _stale_waker) = (None, data.waker);
                        Poll::Ready(answer)
                    }
                    None => {
                        let data = scheduler.payload(waiter);
                        _stale_waker =
                            data.and_then(|data| keep_waker(&mut data.waker, cx.waker()));
                        Poll::Pending
                    }
                });
        }
        self.update(|scheduler| {
            let clock = self.clock(scheduler.policy());
            let data = || WaiterData {
                note: note(&clock),
                waker: Some(cx.waker().clone()),
            };
            match scheduler.enter(tenant, work, &clock, data)? {
                Arrival::Admitted(grant) => Poll::Ready(Ok(grant)),
                Arrival::Queued(waiter) => {
                    *ticket = Some(waiter);
                    queued(scheduler, waiter);
                    Poll::Pending
                }
            }
        })
    }

    #[inline]
    fn withdraw(&self, ticket: &mut Option<Ticket>) {
        if let Some(waiter) = ticket.take() {
            drop(
                self.update(|scheduler| scheduler.cancel(waiter, &self.clock(scheduler.policy()))),
            );
        }
    }

    #[inline]
    fn release(&self, grant: Grant, ending: Ending) {
        self.update(|scheduler| {
            scheduler.release_as(grant, ending, &self.clock(scheduler.policy()));
        });
    }
}

#[inline]
fn next_waker<P: Pool>(scheduler: &mut Locked<P>) -> Option<Waker> {
    scheduler.next_answered()?.1.waker.take()
}
