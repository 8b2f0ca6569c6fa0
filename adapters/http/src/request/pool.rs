//! A pool of permits, with the bounds on its requests that hold none.

use std::sync::{Arc, OnceLock};
use std::time::Duration;

use tidegate_core::__private::{queue_time, with_default_wait};
use tidegate_core::admission::{AcquireOwned, Admission, Refusal};
use tidegate_core::scope::Tenant;

use super::allowance::{Allowance, Claim, Used};
use super::limits::FairLimits;
use crate::problem::Problem;
use crate::rate_limit;

pub(crate) struct Pool {
    pub(crate) admission: Admission,
    /// Set once a service's status knows of it.
    pub(super) shown: OnceLock<()>,
    limits: FairLimits,
    queued_bytes: Arc<Allowance>,
    streams: Arc<Allowance>,
    stalled: Arc<Allowance>,
}

impl Pool {
    /// How long a request queues under a policy that sets no limit.
    pub(crate) const DEFAULT_WAIT: Duration = Duration::from_secs(30);

    pub(crate) fn new(admission: Admission, limits: FairLimits) -> Arc<Self> {
        Arc::new(Self {
            admission,
            shown: OnceLock::new(),
            limits,
            queued_bytes: Arc::default(),
            streams: Arc::default(),
            stalled: Arc::default(),
        })
    }

    pub(crate) fn acquire(&self, tenant: Tenant) -> AcquireOwned {
        with_default_wait(self.admission.acquire_owned(tenant), Self::DEFAULT_WAIT)
    }

    /// The answer to a refusal, with the time to wait and what is left of the tenant's quota.
    pub(crate) fn explain(&self, tenant: &Tenant, refusal: &Refusal<Tenant>) -> Problem {
        let mut problem = Problem::of_refusal(refusal);
        let left = self.admission.quota_of(tenant);
        let mut more_in = left.map(|left| left.full_in);
        match *refusal {
            Refusal::Closed => return problem,
            Refusal::CostTooHigh { .. } => {}
            Refusal::OverQuota { retry_after } => {
                more_in = Some(retry_after);
                problem = left
                    .into_iter()
                    .fold(problem, |it, left| it.count_limit(left.quota.units()));
            }
            _ => {
                let wait = queue_time(&self.admission, tenant, Self::DEFAULT_WAIT);
                problem = wait.into_iter().fold(problem, Problem::with_retry_after);
            }
        }
        let fields = left
            .zip(more_in)
            .map(|(left, more_in)| rate_limit::fields(left, more_in));
        (fields.into_iter().flatten())
            .fold(problem, |it, (name, value)| it.with_header(name, value))
    }

    /// Refuses a new request from a tenant that has too many stalled.
    pub(crate) fn check_arrival(&self, tenant: &Tenant) -> Result<(), Problem> {
        let (used, limit) = (self.stalled.used(tenant), self.limits.stalled_per_tenant);
        if used.by_tenant >= limit {
            let why = format!(
                "tenant {tenant:?} has {} requests waiting on their clients (limit {limit})",
                used.by_tenant
            );
            return Err(Problem::too_many("too_many_stalled", why).count_limit(limit));
        }
        match used.by_tenant > 0 && used.total >= self.limits.stalled_total {
            true => Err(self.too_many_stalled()),
            false => Ok(()),
        }
    }

    pub(super) fn claim_stalled(&self, tenant: &Tenant) -> Result<Claim, Problem> {
        self.stalled.claim(tenant, 1, |used| {
            match used.total > self.limits.stalled_total {
                true => Err(self.too_many_stalled()),
                false => Ok(()),
            }
        })
    }

    fn too_many_stalled(&self) -> Problem {
        let limit = self.limits.stalled_total;
        let why = format!("too many requests are waiting on their clients (limit {limit})");
        Problem::unavailable("too_many_stalled", why).count_limit(limit)
    }

    pub(super) fn claim_stream(&self, tenant: &Tenant) -> Result<Claim, Problem> {
        let (own, all) = (self.limits.streams_per_tenant, self.limits.streams_total);
        self.streams.claim(tenant, 1, |used| {
            if used.by_tenant > own {
                let why = format!("tenant {tenant:?} already has {own} streams open (limit {own})");
                Err(Problem::too_many("too_many_streams", why).count_limit(own))
            } else if used.total > all {
                let why = format!("too many streams are open (limit {all})");
                Err(Problem::unavailable("too_many_streams", why).count_limit(all))
            } else {
                Ok(())
            }
        })
    }

    pub(super) fn claim_bytes(&self, tenant: &Tenant, bytes: usize) -> Result<Claim, Problem> {
        self.queued_bytes
            .claim(tenant, bytes, |used| self.check_bytes(used))
    }

    /// Refuses at once a body that would not fit as things stand.
    pub(super) fn check_room_for(&self, tenant: &Tenant, bytes: usize) -> Result<(), Problem> {
        let used = self.queued_bytes.used(tenant);
        self.check_bytes(Used {
            by_tenant: used.by_tenant.saturating_add(bytes),
            total: used.total.saturating_add(bytes),
        })
    }

    fn check_bytes(&self, used: Used) -> Result<(), Problem> {
        let limit = self.limits.queued_bytes;
        if used.fits_in(limit) {
            return Ok(());
        }
        let why = format!(
            "there is no room for the body of a request that must wait (limit {limit} bytes)"
        );
        Err(Problem::unavailable("queued_bodies_full", why).count_limit(limit))
    }
}
