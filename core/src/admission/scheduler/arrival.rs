//! What becomes of an arrival: it is admitted, queued or refused.

use super::{Account, Arrival, End, Grant, Place, Rules, Scheduler, State, Ticket};
use crate::admission::Overflow;
use crate::admission::refusal::Unnamed;
use crate::storage::{Slot, Storage, Table, Vacant};
use crate::time::Clock;

/// A tenant's account, or what it takes to open one.
type Found = Result<Slot, Vacant>;

impl<P: Rules, S: Storage, Q: Storage, W> Scheduler<P, S, Q, W> {
    const TENANTS_FULL: Unnamed = Unnamed::TableFull(Table::<(), S>::FULL);

    #[inline]
    pub(in crate::admission) fn enter(
        &mut self,
        tenant: &P::Key,
        clock: &impl Clock,
        payload: impl FnOnce() -> W,
    ) -> Result<Arrival, Unnamed> {
        let found = self.look_up(tenant, clock)?;
        if self.may_start(found) {
            self.start(tenant, found).map(Arrival::Admitted)
        } else {
            self.enqueue(tenant, found, payload).map(Arrival::Queued)
        }
    }

    #[inline]
    pub(in crate::admission) fn try_enter(
        &mut self,
        tenant: &P::Key,
        clock: &impl Clock,
    ) -> Result<Grant, Unnamed> {
        let found = self.look_up(tenant, clock)?;
        if self.may_start(found) {
            return self.start(tenant, found);
        }
        let limits = self.policy.limits();
        let held = found.map_or(0, |slot| self.accounts.table[slot].held as usize);
        let at_ceiling = held >= limits.per_tenant_limit;
        let limit = if at_ceiling {
            limits.per_tenant_limit
        } else {
            limits.permits
        };
        Err(Unnamed::WouldWait { limit })
    }

    #[inline]
    fn look_up(&mut self, tenant: &P::Key, clock: &impl Clock) -> Result<Found, Unnamed> {
        if self.closed {
            return Err(Unnamed::Closed);
        }
        self.tick(clock);
        Ok(self.accounts.find(tenant))
    }

    /// Every call assigns what it frees, so a permit that is still free has no servable waiter
    /// ahead of this arrival.
    #[inline]
    fn may_start(&self, found: Found) -> bool {
        let (free, limits) = (self.free(), self.policy.limits());
        free > 0
            && found.ok().is_none_or(|slot| {
                let account = &self.accounts.table[slot];
                (account.held as usize) < limits.per_tenant_limit
                    && (free > limits.reserve || self.round.is_below_share(account, limits))
            })
    }

    #[inline]
    fn start(&mut self, tenant: &P::Key, found: Found) -> Result<Grant, Unnamed> {
        let slot = self.activate(tenant, found).ok_or(Self::TENANTS_FULL)?;
        Ok(Grant {
            since: self.hand_out(slot),
            tenant: self.accounts.table.tagged(slot),
        })
    }

    #[inline]
    fn enqueue(
        &mut self,
        tenant: &P::Key,
        found: Found,
        payload: impl FnOnce() -> W,
    ) -> Result<Ticket, Unnamed> {
        let limits = self.policy.limits();
        let queued = found.map_or(0, |slot| self.accounts.table[slot].queued);
        if queued as usize >= limits.queue_per_tenant {
            return Err(Unnamed::TenantAtCapacity {
                tenant: (),
                limit: limits.queue_per_tenant,
            });
        }
        let (limit, mut displaced) = (limits.queue_total, None);
        if self.queue.len >= limit {
            let longer = |&longest: &_| self.accounts.table[longest].queued > queued;
            displaced = self.queue.longest.tenant().filter(longer);
            if displaced.is_none() || limits.overflow == Overflow::Refuse || limit == 0 {
                return Err(Unnamed::QueueFull { limit });
            }
        }
        if self.queue.waiters.is_full() {
            return Err(Unnamed::TableFull(Table::<(), Q>::FULL));
        }
        if found.is_err() && self.accounts.table.is_full() && self.debtors == 0 {
            return Err(Self::TENANTS_FULL);
        }

        // Made once nothing can refuse it, so that it is never dropped here.
        let payload = payload();
        let slot = self.activate(tenant, found).ok_or(Self::TENANTS_FULL)?;
        let waiter = self
            .queue
            .push(&mut self.accounts.table, slot, payload)
            .map_err(Unnamed::TableFull)?;
        if queued == 0 {
            self.enter_round(slot);
        }
        if let Some(longest) = displaced {
            self.refuse_newest(
                longest,
                State::Displaced {
                    limit: limit as u32,
                },
            );
            self.dispatch();
        }
        Ok(Ticket(waiter))
    }

    /// Gives the tenant a settled, active account, which the caller must then put to use.
    #[inline]
    fn activate(&mut self, tenant: &P::Key, found: Found) -> Option<Slot> {
        let slot = match found {
            Ok(slot) => slot,
            Err(vacant) => return self.open_account(tenant, vacant),
        };
        self.settle(slot);
        if self.accounts.table[slot].place == Place::Debtor {
            self.round
                .put(&mut self.accounts.table, slot, Place::Resting, End::Back);
            self.round.active_weight += self.accounts.table[slot].weight();
            self.debtors -= 1;
        }
        Some(slot)
    }

    /// A full table forgives its oldest debtor to make room, and gives `None` if it has none.
    #[inline]
    fn open_account(&mut self, tenant: &P::Key, vacant: Vacant) -> Option<Slot> {
        if self.accounts.table.is_full() {
            self.forgive(self.round.debtors.front()?);
        }
        let (weight, meter) = (self.policy.weight(tenant), self.accrual.open_meter());
        let account = |chain| Account::new(tenant.clone(), chain, weight, meter);
        let slot = self.accounts.insert(vacant, account).ok()?;
        self.round.active_weight += weight;
        Some(slot)
    }
}
