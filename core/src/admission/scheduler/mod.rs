//! The pure scheduler: what a caller can ask of it. `arrival` and `accounting` hold what it does in
//! return, `discipline` what it charges, and `overload` all that firmware does without.

mod account;
mod accounting;
mod arrival;
mod discipline;
mod habits;
mod history;
mod lane;
mod longest;
mod mode;
mod overload;
mod queue;
mod round;
mod rules;
#[cfg(all(test, feature = "alloc"))]
mod scaling_tests;

use core::fmt;
use core::time::Duration;

use account::{Account, Place};
use discipline::Charging;
pub(super) use discipline::Discipline;
use history::{Request, Terms};
use lane::Lane;
#[cfg(feature = "alloc")]
pub(super) use mode::Full;
pub(super) use mode::Plain;
use mode::{Empty, General, Mode, Path};
use overload::Overload;
use queue::{Queue, State};
use round::End;
pub(super) use rules::Sealed;
pub use rules::{Key, Rules};

use super::{Ending, Priority, QuotaLeft, Refusal, Work};
use crate::storage::{Slot, Storage, Tagged};
use crate::time::{Clock, Instant};

/// Deficit round robin over tenants: deterministic, with no lock, waker or timer, and amortised
/// O(1) in the number of tenants.
///
/// `S` stores tenants and `Q` waiters, each of which carries a `W`. A call that frees a permit
/// assigns it before returning; [`Scheduler::next_answered`] then tells whom to wake. Time is an
/// argument, and an [`Instant`] will do for it. It is not read for plain requests by count.
///
/// Priorities, costs, quotas and deadlines need a `Policy`. Under a [`StaticPolicy`], a [`Work`]
/// has no effect. A driver that gives deadlines, or whose policy is adaptive, should call
/// [`Scheduler::expire`] at each waiter's [`Scheduler::expiry`].
///
/// [`StaticPolicy`]: super::StaticPolicy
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
    closed: bool,
    policy: P,
    lanes: Lanes<P::Key, P::Mode, S, Q>,
    queue: Queue<P::Mode, Q, W>,
    overload: <P::Mode as Mode>::Only<Overload<P::Key, S>>,
}

type Lanes<K, M, S, Q> = <M as Mode>::Lanes<Lane<K, M, S, Q>>;
type Short<P> = <<P as Sealed<<P as Rules>::Key>>::Mode as Mode>::Short;
type LaneOf<P> = <<P as Sealed<<P as Rules>::Key>>::Mode as Mode>::Lane;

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
    /// `NEVER` if it was granted with no clock.
    since: Instant,
    #[cfg(feature = "alloc")]
    terms: history::PackedTerms,
}

impl Grant {
    #[inline(always)]
    fn new(tenant: Tagged, since: Instant, _terms: Terms) -> Self {
        Self {
            tenant,
            since,
            #[cfg(feature = "alloc")]
            terms: history::PackedTerms::new(_terms),
        }
    }

    #[inline(always)]
    fn terms(&self) -> Terms {
        #[cfg(feature = "alloc")]
        return self.terms.unpack();
        #[cfg(not(feature = "alloc"))]
        return Terms::PLAIN;
    }
}

/// Names a waiter until it is claimed or cancelled. After that it names nothing.
#[derive(Clone, Copy, Debug, PartialEq, Eq, Hash)]
pub struct Ticket(Tagged);

#[cfg(feature = "std")]
impl Ticket {
    /// Never 0. Waiters that are present together differ in the lower half.
    #[inline]
    pub(super) fn bits(self) -> u64 {
        self.0.bits()
    }
}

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
    #[cfg(any(feature = "std", feature = "critical-section"))]
    pub(super) const HAS_OVERLOAD_CONTROL: bool = P::Mode::FULL;

    /// An empty scheduler.
    pub const fn new(policy: P) -> Self {
        Self {
            policy,
            lanes: Empty::EMPTY,
            queue: Queue::new(),
            overload: Empty::EMPTY,
            in_flight: 0,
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
        self.arrive_with(tenant, Work::new(), clock, payload)
    }

    /// [`Scheduler::arrive`] for a request with a cost, a priority or a deadline.
    #[inline]
    pub fn arrive_with(
        &mut self,
        tenant: &P::Key,
        work: Work,
        clock: &impl Clock,
        payload: impl FnOnce() -> W,
    ) -> Result<Arrival, Refusal<P::Key>> {
        self.enter(tenant, &self.weighed(tenant, work), clock, payload)
            .map_err(|refusal| refusal.naming(tenant))
    }

    /// Succeeds exactly when [`Scheduler::arrive`] would admit at once, and never queues.
    #[inline]
    pub fn try_arrive(&mut self, tenant: &P::Key, clock: &impl Clock) -> Answer<P::Key> {
        self.try_arrive_with(tenant, Work::new(), clock)
    }

    /// [`Scheduler::try_arrive`] for a request with a cost, a priority or a deadline.
    #[inline]
    pub fn try_arrive_with(
        &mut self,
        tenant: &P::Key,
        work: Work,
        clock: &impl Clock,
    ) -> Answer<P::Key> {
        self.try_enter(tenant, &self.weighed(tenant, work), clock)
            .map_err(|refusal| refusal.naming(tenant))
    }

    /// Takes a permit back, and assigns it to the next waiter.
    #[inline]
    pub fn release(&mut self, grant: Grant, clock: &impl Clock) {
        self.release_as(grant, Ending::Completed, clock);
    }

    /// [`Scheduler::release`], saying how the job ended.
    #[inline]
    pub fn release_as(&mut self, grant: Grant, ending: Ending, clock: &impl Clock) {
        if self.is_engaged() {
            let (tenant, terms) = (grant.tenant, grant.terms());
            if self.holder_of(tenant, terms.priority).is_some() {
                self.take_back_engaged(tenant.slot(), (grant.since, terms), ending, clock);
            }
            return;
        }
        if self.holder_of(grant.tenant, Priority::Normal).is_some() {
            if !P::Mode::FULL {
                self.tick(clock);
            }
            self.take_back::<Short<P>>(grant.tenant.slot(), grant.since, Terms::PLAIN, ending);
            self.dispatch();
        }
    }

    /// [`Scheduler::claim`] and [`Scheduler::release_as`] in one step, for a waiter that was granted.
    #[cfg(feature = "std")]
    #[inline]
    pub(super) fn release_uncollected(
        &mut self,
        ticket: Ticket,
        ending: Ending,
        clock: &impl Clock,
    ) {
        let waiter = &self.queue.waiters[ticket.0.slot()];
        let (State::Granted { tenant, since }, terms) = (waiter.state, waiter.request().terms)
        else {
            return;
        };
        self.queue.discard_told(ticket.0.slot());
        if self.is_engaged() {
            return self.take_back_engaged(tenant, (since, terms), ending, clock);
        }
        self.take_back::<Short<P>>(tenant, since, Terms::PLAIN, ending);
        self.dispatch();
    }

    /// Replaces the cost of a running job, in its tenant's balance and quota.
    #[cfg(feature = "alloc")]
    pub fn set_cost(&mut self, grant: &mut Grant, cost: u32, clock: &impl Clock) {
        if let Some(tenant) = self
            .holder_of(grant.tenant, grant.terms().priority)
            .cloned()
        {
            let (terms, now) = (grant.terms(), clock.now());
            let charged_at = grant.since + grant.terms.raised_after();
            self.correct_cost(
                (&tenant, terms.priority),
                (terms.cost, cost),
                (charged_at, now),
            );
            let last_charged = if cost > terms.cost { now } else { charged_at };
            grant.terms = history::PackedTerms::new(Terms { cost, ..terms })
                .raised(last_charged - grant.since);
        }
    }

    /// When to call [`Scheduler::expire`], if the waiter can come to be refused as time passes.
    #[inline]
    pub fn expiry(&mut self, ticket: Ticket) -> Option<Instant> {
        self.is_engaged().then(|| self.expiry_of(ticket))?
    }

    /// Refuses a waiter if it can no longer finish by its deadline, or has queued for as long as an
    /// overload allows. Otherwise it goes on waiting, and may have a new [`Scheduler::expiry`].
    pub fn expire(&mut self, ticket: Ticket, clock: &impl Clock) {
        self.tick(clock);
        self.refuse_if_expired(ticket);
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
        let is_engaged = self.is_engaged();
        let waiter = self.queue.waiters.get_mut(ticket.0)?;
        let answer = match waiter.state {
            State::Queued { .. } => return None,
            State::Granted { tenant, since } => {
                let terms = if is_engaged {
                    waiter.request().terms
                } else {
                    Terms::PLAIN
                };
                let accounts = &self.lanes[P::Mode::lane(terms.priority)].accounts;
                Ok(Grant::new(accounts.table.tagged(tenant), since, terms))
            }
            State::Displaced { limit } => Err(Refusal::Displaced {
                limit: limit as usize,
            }),
            State::Shed { limit } if P::Mode::FULL => Err(Refusal::Overloaded {
                limit: limit as usize,
            }),
            State::TooLate { limit } if P::Mode::FULL => Err(Refusal::TooLate {
                limit: Duration::from_nanos(limit),
            }),
            State::OverQuota { retry_after } if P::Mode::FULL => Err(Refusal::OverQuota {
                retry_after: Duration::from_nanos(retry_after),
            }),
            _ => Err(Refusal::Closed),
        };
        Some((answer, self.queue.collect(ticket.0.slot())))
    }

    /// Withdraws a waiter in O(1). A permit already assigned to it is passed on.
    pub fn cancel(&mut self, ticket: Ticket, clock: &impl Clock) -> Option<W> {
        let (waiter, entry) = (ticket.0.slot(), self.queue.waiters.get_mut(ticket.0)?);
        let (state, request) = (entry.state, entry.request());
        let lane = P::Mode::lane(request.terms.priority);
        self.tick(clock);
        match state {
            State::Queued { tenant } => self.refuse(lane, tenant, waiter, State::Closed),
            State::Granted { tenant, .. } => {
                if self.is_engaged() {
                    self.refund_grant(tenant, request);
                }
                self.take_back::<General>(tenant, Instant::NEVER, request.terms, Ending::Cancelled);
            }
            _ => {}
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
        for &lane in P::Mode::LANES {
            while let Some(tenant) = self.lanes[lane].longest.tenant() {
                self.refuse_newest(lane, tenant, State::Closed);
            }
        }
    }

    /// Replaces the policy, and returns the old one. No permit is revoked and no waiter is lost,
    /// even if there are more than the new limits allow.
    pub fn set_policy(&mut self, policy: P, clock: &impl Clock) -> P {
        let old = core::mem::replace(&mut self.policy, policy);
        let recharged = old.limits().charge != self.policy.limits().charge;
        if P::Mode::FULL {
            self.note_policy(clock);
        }
        self.tick(clock);
        for &lane in P::Mode::LANES {
            self.reweigh_all(lane, recharged);
        }
        if self.is_mixed() {
            self.share_weights();
        }
        for &lane in P::Mode::LANES {
            let Lane {
                round, accounts, ..
            } = &mut self.lanes[lane];
            for index in 0..accounts.table.span() {
                if let Some(tenant) = accounts.table.occupied(index) {
                    round.reconsider(&mut accounts.table, tenant, self.policy.limits());
                }
            }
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
        let sum = |all: Load, account: &Account<_, _>| Load {
            in_flight: all.in_flight + account.held as usize,
            queued: all.queued + account.queued as usize,
        };
        self.accounts_of(tenant).fold(Load::default(), sum)
    }

    /// How many entries tenants take up. At each priority, those are the ones that hold or wait,
    /// and up to 4,096 idle ones. Up to 262,144 more owe something of a quota.
    pub fn tenant_count(&self) -> usize {
        let accounts = |&lane| self.lanes[lane].accounts.table.len();
        P::Mode::LANES.iter().map(accounts).sum::<usize>() + self.quota_entries()
    }

    /// The permit-time that `tenant` owed when it was last charged, at the priority at which it
    /// owed most.
    pub fn debt_of(&mut self, tenant: &P::Key) -> Duration {
        let by_time = self.policy.limits().charge == super::Charge::Time;
        let balances = self
            .accounts_of(tenant)
            .map(|account| account.meter.balance);
        let balance = balances.min().filter(|_| by_time).unwrap_or(0);
        Duration::from_nanos(balance.min(0).unsigned_abs())
    }

    /// What is left of the tenant's quota, if it has one.
    pub fn quota_of(&mut self, tenant: &P::Key, clock: &impl Clock) -> Option<QuotaLeft> {
        self.quota_at(tenant, clock.now())
    }

    /// Each account that holds or waits, with its weight, its priority and its oldest waiter.
    #[cfg(feature = "std")]
    pub(super) fn active(
        &self,
    ) -> impl Iterator<Item = (&P::Key, u32, Priority, Load, Option<&W>)> {
        P::Mode::LANES.iter().flat_map(move |&lane| {
            let accounts = self.lanes[lane].accounts.table.iter();
            accounts
                .filter(|(_, account)| !account.is_idle())
                .map(move |(_, account)| {
                    let oldest = account.queue.front();
                    let oldest = oldest.map(|waiter| &self.queue.waiters[waiter].payload);
                    let (in_flight, queued) = (account.held as usize, account.queued as usize);
                    let load = Load { in_flight, queued };
                    (
                        &account.key,
                        account.weight(),
                        P::Mode::priority(lane),
                        load,
                        oldest,
                    )
                })
        })
    }

    #[cfg(any(feature = "std", feature = "critical-section"))]
    #[inline]
    pub(super) fn has_answers(&self) -> bool {
        self.queue.has_answers()
    }

    #[cfg(feature = "std")]
    #[inline]
    pub(super) fn is_granted(&self, ticket: Ticket) -> bool {
        let state = self.queue.waiters[ticket.0.slot()].state;
        matches!(state, State::Granted { .. })
    }

    #[inline]
    fn weighed(&self, tenant: &P::Key, mut work: Work) -> Work {
        if self.policy.has_weight_function() {
            work.weight = self.policy.weight(tenant) as u16;
        }
        work
    }

    #[inline(never)]
    fn take_back_engaged(
        &mut self,
        tenant: Slot,
        (since, terms): (Instant, Terms),
        ending: Ending,
        clock: &impl Clock,
    ) {
        self.tick(clock);
        self.take_back::<General>(tenant, since, terms, ending);
        self.dispatch();
    }

    #[inline(always)]
    fn holder_of(&mut self, tenant: Tagged, priority: Priority) -> Option<&P::Key> {
        let account = self.lanes[P::Mode::lane(priority)]
            .accounts
            .table
            .get_mut(tenant)?;
        (account.held > 0).then_some(&account.key)
    }

    fn accounts_of(&self, tenant: &P::Key) -> impl Iterator<Item = &Account<P::Key, P::Mode>> {
        self.lanes_in_use().iter().filter_map(move |&lane| {
            let accounts = &self.lanes[lane].accounts;
            Some(&accounts.table[accounts.get(tenant)?])
        })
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
