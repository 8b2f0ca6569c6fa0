use alloc::vec::Vec;
use core::cmp::Reverse;
use core::fmt;
use core::time::Duration;

use hashbrown::HashMap;

use super::state::PoolState;
use crate::admission::waiting::Pool;
use crate::admission::{Key, Load, Priority, QuotaLeft, Tenant};
use crate::sync::Lock;
use crate::time::Clock;

/// A pool at one moment, for an operator. It prints as a table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Snapshot<K = Tenant> {
    /// The size of the pool.
    pub permits: usize,
    /// The most that one tenant may hold.
    pub per_tenant_limit: usize,
    /// How many of the last free permits are kept for tenants below their share.
    pub reserve: usize,
    /// Whether it found that size for itself.
    pub adaptive: bool,
    /// Whether it is in a lasting overload, and refuses tenants that are over their share.
    pub shedding: bool,
    /// The counts for the whole pool.
    pub load: Load,
    /// Every tenant that holds or waits, the busiest first.
    pub tenants: Vec<TenantSnapshot<K>>,
    /// Up to 16 tenants that have just been refused for their quota, the latest first, each with
    /// how long it has still to wait. One is listed until 5 s after that.
    pub over_quota: Vec<(K, Duration)>,
}

/// One tenant in a [`Snapshot`].
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct TenantSnapshot<K = Tenant> {
    /// Who it is.
    pub tenant: K,
    /// Its weight.
    pub weight: u32,
    /// What it holds and waits for.
    pub load: Load,
    /// How long its oldest waiter has waited, or zero if it has none.
    pub longest_wait: Duration,
    /// What is left of its quota, if it has one.
    pub quota: Option<QuotaLeft>,
    by_priority: [Load; 3],
}

impl<K> TenantSnapshot<K> {
    /// What it holds and waits for at one priority.
    pub fn load_at(&self, priority: Priority) -> Load {
        self.by_priority[priority as usize]
    }
}

impl<K: Key> Snapshot<K> {
    pub(super) fn of(pool: &PoolState<K>) -> Self {
        let now = pool.timer.now();
        let over_quota = pool.over_quota.with(|last| {
            let recent = last
                .iter()
                .rev()
                .filter(|it| now < it.1 + Duration::from_secs(5));
            recent
                .map(|(tenant, until)| (tenant.clone(), *until - now))
                .collect()
        });
        let mut snapshot = pool.lock().with(|scheduler| {
            let (mut tenants, mut places) = (Vec::new(), HashMap::new());
            for (tenant, weight, priority, load, oldest) in scheduler.active() {
                let place = *places.entry(tenant).or_insert_with(|| {
                    tenants.push(TenantSnapshot {
                        tenant: tenant.clone(),
                        weight,
                        load: Load::default(),
                        longest_wait: Duration::ZERO,
                        quota: None,
                        by_priority: Default::default(),
                    });
                    tenants.len() - 1
                });
                let row = &mut tenants[place];
                row.by_priority[priority as usize] = load;
                row.load.in_flight += load.in_flight;
                row.load.queued += load.queued;
                let waited = oldest.map_or(Duration::ZERO, |waiter| now - waiter.note);
                row.longest_wait = row.longest_wait.max(waited);
            }
            drop(places);
            for row in &mut tenants {
                row.quota = scheduler.quota_at(&row.tenant, now);
            }
            Self {
                permits: scheduler.policy().permits(),
                per_tenant_limit: scheduler.policy().per_tenant_limit(),
                reserve: scheduler.policy().reserve(),
                over_quota,
                adaptive: scheduler.policy().is_adaptive(),
                shedding: scheduler.is_shedding() && scheduler.load().in_flight > 0,
                load: scheduler.load(),
                tenants,
            }
        });
        snapshot
            .tenants
            .sort_by_key(|tenant| Reverse((tenant.load.in_flight, tenant.load.queued)));
        snapshot
    }
}

impl<K: fmt::Debug> fmt::Display for Snapshot<K> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let Load { in_flight, queued } = self.load;
        let note = match (self.adaptive, self.shedding) {
            (_, true) => "; it sizes itself, and is shedding",
            (true, _) => "; it sizes itself",
            _ => "",
        };
        writeln!(
            f,
            "{in_flight} of {} permits held, {queued} waiting{note}",
            self.permits
        )?;
        writeln!(f, "  held  waiting  longest wait  weight  tenant")?;
        for row in &self.tenants {
            let (Load { in_flight, queued }, wait, weight) =
                (row.load, row.longest_wait, row.weight);
            write!(
                f,
                "{in_flight:6}  {queued:7}  {wait:>12.1?}  {weight:6}  {:?}",
                row.tenant
            )?;
            for priority in [Priority::High, Priority::Low] {
                let Load { in_flight, queued } = row.load_at(priority);
                if in_flight + queued > 0 {
                    write!(f, ", {priority}: {in_flight} held and {queued} waiting")?;
                }
            }
            if let Some(left) = row.quota {
                write!(f, ", quota: {} left", left.remaining)?;
            }
            writeln!(f)?;
        }
        Ok(())
    }
}
