//! The pure scheduler: what a caller can ask of it. `arrival` and `accounting` hold what it does in
//! return, and `discipline` what it charges.

mod account;
mod accounting;
mod arrival;
mod discipline;
mod longest;
mod queue;
mod round;
mod rules;
#[cfg(all(test, feature = "alloc"))]
mod scaling_tests;

use core::fmt;
use core::time::Duration;

use account::{Account, Place};
pub(super) use discipline::Discipline;
use discipline::{Accrual, Charging};
use queue::{Queue, State};
use round::{End, Round};
pub(super) use rules::Sealed;
pub use rules::{Key, Rules};

use super::Refusal;
use crate::storage::{KeyedTable, Storage, Tagged};
use crate::time::{Clock, Instant};

/// Deficit round robin over tenants: deterministic, with no lock, waker or timer, and amortised
/// O(1) in the number of tenants.
///
/// `S` stores tenants and `Q` waiters, each of which carries a `W`. A call that frees a permit
/// assigns it before returning; [`Scheduler::next_answered`] then tells whom to wake. Time is an
/// argument, and an [`Instant`] will do for it. It is not read when charging by count.
///
/// ```
/// # use tidegate_core::admission::{Arrival, Policy, Scheduler};
/// # use tidegate_core::{storage::Growable, time::Instant};
/// let mut scheduler = Scheduler::<_, Growable>::new(Policy::builder(1).build()?);
/// let now = Instant::ZERO;
/// let first = scheduler.try_arrive(&"a", &now)?;
/// let Arrival::Queued(ticket) = scheduler.arrive(&"b", &now, || ())? else { unreachable!() };
/// scheduler.release(first, &now);
/// assert_eq!(scheduler.next_answered().map(|(ticket, _)| ticket), Some(ticket));
/// assert!(matches!(scheduler.claim(ticket), Some((Ok(_), ()))));
/// # Ok::<(), tidegate_core::BoxError>(())
/// ```
// The tables come last, so that the other fields are in reach of short instructions.
#[repr(C)]
pub struct Scheduler<P: Rules, S: Storage, Q: Storage = S, W = ()> {
    in_flight: usize,
    debtors: usize,
    closed: bool,
    policy: P,
    round: Round,
    accrual: Accrual,
    accounts: KeyedTable<Account<P::Key>, S>,
    queue: Queue<Q, W>,
}

/// What became of an arrival that was not refused.
#[derive(Debug)]
#[must_use]
pub enum Arrival {
    /// It has a permit.
    Admitted(Grant),
    /// It waits for one.
    Queued(Ticket),
}

/// One permit, to give back to the [`Scheduler`] that it came from.
#[derive(Debug)]
#[must_use = "the permit is held until it is released"]
pub struct Grant {
    tenant: Tagged,
    /// `NEVER` if it was granted by count.
    since: Instant,
}

/// Names a waiter until it is claimed or cancelled. After that it names nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket(Tagged);

/// What one tenant, or the whole pool, holds and waits for.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[cfg_attr(feature = "defmt", derive(defmt::Format))]
#[non_exhaustive]
pub struct Load {
    /// Permits that are held, or assigned to a waiter.
    pub in_flight: usize,
    /// Waiters with no answer yet.
    pub queued: usize,
}

type Answer<K> = Result<Grant, Refusal<K>>;

impl<P: Rules, S: Storage, Q: Storage, W> Scheduler<P, S, Q, W> {
    /// An empty scheduler.
    pub const fn new(policy: P) -> Self {
        Self {
            policy,
            accounts: KeyedTable::new(),
            queue: Queue::new(),
            round: Round::new(),
            accrual: Accrual::new(),
            in_flight: 0,
            debtors: 0,
            closed: false,
        }
    }

    /// Admits, queues or refuses one request. `payload` is called only if it queues.
    #[inline]
    pub fn arrive(
        &mut self,
        tenant: &P::Key,
        clock: &impl Clock,
        payload: impl FnOnce() -> W,
    ) -> Result<Arrival, Refusal<P::Key>> {
        self.enter(tenant, clock, payload)
            .map_err(|refusal| refusal.naming(tenant))
    }

    /// Succeeds exactly when [`Scheduler::arrive`] would admit at once, and never queues.
    #[inline]
    pub fn try_arrive(&mut self, tenant: &P::Key, clock: &impl Clock) -> Answer<P::Key> {
        self.try_enter(tenant, clock)
            .map_err(|refusal| refusal.naming(tenant))
    }

    /// Takes a permit back, and assigns it to the next waiter.
    #[inline]
    pub fn release(&mut self, grant: Grant, clock: &impl Clock) {
        if self
            .accounts
            .table
            .get_mut(grant.tenant)
            .is_some_and(|account| account.held > 0)
        {
            self.tick(clock);
            self.take_back(grant.tenant.slot(), grant.since);
            self.dispatch();
        }
    }

    /// A waiter that has been granted or refused since it queued. Each is given once.
    #[inline]
    pub fn next_answered(&mut self) -> Option<(Ticket, &mut W)> {
        let waiter = self.queue.next_answered()?;
        Some((
            Ticket(self.queue.waiters.tagged(waiter)),
            &mut self.queue.waiters[waiter].payload,
        ))
    }

    /// Collects a waiter's answer and its payload, or gives `None` if it has none yet.
    #[inline]
    pub fn claim(&mut self, ticket: Ticket) -> Option<(Answer<P::Key>, W)> {
        self.claim_as(ticket)
    }

    /// [`Scheduler::claim`] with any type of key, since no refusal of a waiter names its tenant.
    #[inline]
    pub(super) fn claim_as<K>(&mut self, ticket: Ticket) -> Option<(Answer<K>, W)> {
        let answer = match self.queue.waiters.get_mut(ticket.0)?.state {
            State::Queued { .. } => return None,
            State::Granted { tenant, since } => Ok(Grant {
                tenant: self.accounts.table.tagged(tenant),
                since,
            }),
            State::Displaced { limit } => Err(Refusal::Displaced {
                limit: limit as usize,
            }),
            State::Closed => Err(Refusal::Closed),
        };
        Some((answer, self.queue.collect(ticket.0.slot())))
    }

    /// Withdraws a waiter in O(1). A permit already assigned to it is passed on.
    pub fn cancel(&mut self, ticket: Ticket, clock: &impl Clock) -> Option<W> {
        let (waiter, state) = (ticket.0.slot(), self.queue.waiters.get_mut(ticket.0)?.state);
        self.tick(clock);
        match state {
            State::Queued { tenant } => self.refuse(tenant, waiter, State::Closed),
            State::Granted { tenant, .. } => self.take_back(tenant, Instant::NEVER),
            State::Displaced { .. } | State::Closed => {}
        }
        let payload = self.queue.collect(waiter);
        self.dispatch();
        Some(payload)
    }

    /// A waiter's payload, until it is claimed or cancelled.
    #[inline]
    pub fn payload(&mut self, ticket: Ticket) -> Option<&mut W> {
        self.queue
            .waiters
            .get_mut(ticket.0)
            .map(|waiter| &mut waiter.payload)
    }

    /// Refuses every waiter and all later arrivals. Permits in flight stay valid.
    pub fn close(&mut self) {
        self.closed = true;
        while let Some(tenant) = self.queue.longest.tenant() {
            self.refuse_newest(tenant, State::Closed);
        }
    }

    /// Replaces the policy, and returns the old one. No permit is revoked and no waiter is lost,
    /// even if there are more than the new limits allow.
    pub fn set_policy(&mut self, policy: P, clock: &impl Clock) -> P {
        let old = core::mem::replace(&mut self.policy, policy);
        let recharged = old.limits().charge != self.policy.limits().charge;
        self.tick(clock);
        while let Some(debtor) = self.round.debtors.front().filter(|_| recharged) {
            self.forgive(debtor);
        }
        for index in 0..self.accounts.table.span() {
            let Some(tenant) = self.accounts.table.occupied(index) else {
                continue;
            };
            if recharged {
                self.accounts.table[tenant].reset_charges(self.accrual.open_meter());
            }
            self.reweigh(tenant);
        }
        for index in 0..self.accounts.table.span() {
            let Some(tenant) = self.accounts.table.occupied(index) else {
                continue;
            };
            self.round
                .reconsider(&mut self.accounts.table, tenant, self.policy.limits());
        }
        self.dispatch();
        old
    }

    /// The policy in force.
    pub fn policy(&self) -> &P {
        &self.policy
    }

    /// Whether [`Scheduler::close`] has been called.
    pub fn is_closed(&self) -> bool {
        self.closed
    }

    /// The counts for the whole pool.
    pub fn load(&self) -> Load {
        Load {
            in_flight: self.in_flight,
            queued: self.queue.len,
        }
    }

    /// The counts for one tenant.
    pub fn load_of(&mut self, tenant: &P::Key) -> Load {
        self.accounts
            .find(tenant)
            .map_or(Load::default(), |slot| load(&self.accounts.table[slot]))
    }

    /// How many tenants take up memory: those that hold or wait, and up to 4,096 that owe.
    pub fn tenant_count(&self) -> usize {
        self.accounts.table.len()
    }

    /// The permit-time that `tenant` owed when it was last charged.
    pub fn debt_of(&mut self, tenant: &P::Key) -> Duration {
        let balance = self
            .accounts
            .find(tenant)
            .map_or(0, |slot| self.accounts.table[slot].meter.balance);
        Duration::from_nanos(balance.min(0).unsigned_abs())
    }

    /// Each tenant that holds or waits, with its weight and its oldest waiter.
    #[cfg(feature = "std")]
    pub(super) fn active(&self) -> impl Iterator<Item = (&P::Key, u32, Load, Option<&W>)> {
        let active = self
            .accounts
            .table
            .iter()
            .filter(|(_, account)| !account.is_idle());
        active.map(|(_, account)| {
            let oldest = account
                .queue
                .front()
                .map(|waiter| &self.queue.waiters[waiter].payload);
            (&account.key, account.weight(), load(account), oldest)
        })
    }

    #[cfg(any(feature = "std", feature = "critical-section"))]
    #[inline]
    pub(super) fn has_answers(&self) -> bool {
        self.queue.has_answers()
    }
}

fn load<K>(account: &Account<K>) -> Load {
    Load {
        in_flight: account.held as usize,
        queued: account.queued as usize,
    }
}

impl<P: Rules, S: Storage, Q: Storage, W> fmt::Debug for Scheduler<P, S, Q, W> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Scheduler")
            .field("load", &self.load())
            .field("tenants", &self.tenant_count())
            .field("closed", &self.closed)
            .finish_non_exhaustive()
    }
}
