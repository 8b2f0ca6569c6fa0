use alloc::vec::Vec;
use core::cmp::Reverse;
use core::fmt;
use core::time::Duration;

use super::state::PoolState;
use crate::admission::waiting::Pool;
use crate::admission::{Key, Load, Tenant};
use crate::sync::Lock;
use crate::time::Clock;

/// A pool at one moment, for an operator. It prints as a table.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Snapshot<K = Tenant> {
    /// The size of the pool.
    pub permits: usize,
    /// The counts for the whole pool.
    pub load: Load,
    /// Every tenant that holds or waits, the busiest first.
    pub tenants: Vec<TenantSnapshot<K>>,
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
}

impl<K: Key> Snapshot<K> {
    pub(super) fn of(pool: &PoolState<K>) -> Self {
        let now = pool.timer.now();
        let mut snapshot = pool.lock().with(|scheduler| {
            let tenants = scheduler.active().map(|(tenant, weight, load, oldest)| {
                let longest_wait = oldest.map_or(Duration::ZERO, |waiter| now - waiter.note);
                TenantSnapshot {
                    tenant: tenant.clone(),
                    weight,
                    load,
                    longest_wait,
                }
            });
            Self {
                permits: scheduler.policy().permits(),
                load: scheduler.load(),
                tenants: tenants.collect(),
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
        writeln!(
            f,
            "{in_flight} of {} permits held, {queued} waiting",
            self.permits
        )?;
        writeln!(f, "  held  waiting  longest wait  weight  tenant")?;
        for TenantSnapshot {
            tenant,
            weight,
            load,
            longest_wait,
        } in &self.tenants
        {
            let Load { in_flight, queued } = load;
            writeln!(
                f,
                "{in_flight:6}  {queued:7}  {longest_wait:>12.1?}  {weight:6}  {tenant:?}"
            )?;
        }
        Ok(())
    }
}
