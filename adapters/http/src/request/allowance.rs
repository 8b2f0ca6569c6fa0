//! Counts something by tenant and in total.

use std::collections::HashMap;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};

use tidegate_core::scope::Tenant;

use crate::lock;

#[derive(Default)]
pub(crate) struct Allowance {
    /// A tenant that uses none has no entry.
    by_tenant: Mutex<HashMap<Tenant, usize>>,
    /// Written under that lock.
    total: AtomicUsize,
}

#[derive(Clone, Copy, Default)]
pub(crate) struct Used {
    pub(super) by_tenant: usize,
    pub(super) total: usize,
}

/// A tenant's part of an [`Allowance`], which is given back when it is dropped.
pub(crate) struct Claim {
    allowance: Arc<Allowance>,
    tenant: Tenant,
    amount: usize,
}

impl Used {
    /// Whether this many bytes fit in `limit`, whose last eighth is for tenants that hold little.
    pub(crate) fn fits_in(self, limit: usize) -> bool {
        let holds_little = self.by_tenant <= limit / 32;
        self.total <= limit - if holds_little { 0 } else { limit / 8 }
    }
}

impl Allowance {
    pub(super) fn used(&self, tenant: &Tenant) -> Used {
        match self.total.load(Ordering::Relaxed) {
            0 => Used::default(),
            total => Used {
                by_tenant: lock(&self.by_tenant).get(tenant).copied().unwrap_or(0),
                total,
            },
        }
    }

    /// Takes `amount` if `check` accepts what would then be used.
    pub(crate) fn claim<E>(
        self: &Arc<Self>,
        tenant: &Tenant,
        amount: usize,
        check: impl FnOnce(Used) -> Result<(), E>,
    ) -> Result<Claim, E> {
        let mut counts = lock(&self.by_tenant);
        let by_tenant = counts
            .get(tenant)
            .copied()
            .unwrap_or(0)
            .saturating_add(amount);
        let total = self.total.load(Ordering::Relaxed).saturating_add(amount);
        check(Used { by_tenant, total })?;
        counts.insert(tenant.clone(), by_tenant);
        self.total.store(total, Ordering::Relaxed);
        Ok(Claim {
            allowance: self.clone(),
            tenant: tenant.clone(),
            amount,
        })
    }
}

impl Drop for Claim {
    fn drop(&mut self) {
        let mut counts = lock(&self.allowance.by_tenant);
        self.allowance
            .total
            .fetch_sub(self.amount, Ordering::Relaxed);
        if let Some(count) = counts.get_mut(&self.tenant) {
            *count -= self.amount;
            if *count == 0 {
                counts.remove(&self.tenant);
            }
        }
    }
}
