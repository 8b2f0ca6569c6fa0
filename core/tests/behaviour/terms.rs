//! One description of a policy, from which both kinds are built.

use tidegate_core::admission::{Charge, Overflow, Policy, StaticPolicy};
use tidegate_core::time::Clock;

use crate::support::clock;

#[derive(Clone, Copy, Debug)]
pub(crate) struct Terms {
    pub(crate) permits: usize,
    pub(crate) ceiling: usize,
    pub(crate) reserve: usize,
    pub(crate) queue_per_tenant: usize,
    pub(crate) queue_total: usize,
    pub(crate) overflow: Overflow,
    pub(crate) charge: Charge,
    pub(crate) weights: &'static [(char, u32)],
}

pub(crate) fn permits(permits: usize) -> Terms {
    Terms {
        permits,
        ceiling: permits,
        reserve: 0,
        queue_per_tenant: 100,
        queue_total: 100,
        overflow: Overflow::Displace,
        charge: Charge::Count,
        weights: &[],
    }
}

impl Terms {
    pub(crate) fn policy(self) -> Policy<char> {
        let policy = Policy::builder(self.permits)
            .per_tenant_limit(self.ceiling)
            .reserve(self.reserve)
            .queue_per_tenant(self.queue_per_tenant)
            .queue_total(self.queue_total)
            .overflow(self.overflow)
            .weights(self.weights.iter().copied());
        policy.charge(self.charge).build().unwrap()
    }

    pub(crate) fn static_policy(self) -> StaticPolicy<char> {
        let policy = StaticPolicy::builder(self.permits)
            .per_tenant_limit(self.ceiling)
            .reserve(self.reserve)
            .queue_per_tenant(self.queue_per_tenant)
            .queue_total(self.queue_total)
            .overflow(self.overflow)
            .weights(self.weights);
        match self.charge {
            Charge::Time => policy.charge_by_time(|| clock().now()).build().unwrap(),
            _ => policy.build().unwrap(),
        }
    }
}
