//! A random policy.

use std::time::Duration;

use fastrand::Rng;
use tidegate::admission::{Charge, Overflow, Policy};

use super::bucket::Rate;

/// A policy's numbers, in the open.
#[derive(Clone, Debug)]
pub(super) struct Terms {
    pub(super) permits: usize,
    pub(super) ceiling: usize,
    pub(super) reserve: usize,
    pub(super) queue_per_tenant: usize,
    pub(super) queue_total: usize,
    pub(super) overflow: Overflow,
    pub(super) charge: Charge,
    pub(super) max_debt: Duration,
    /// By tenant. Those past its end have weight 1.
    weights: Vec<u32>,
    /// For every tenant, and for tenant 1 in its place.
    rates: [Option<Rate>; 2],
}

pub(super) fn one_of<T: Copy>(rng: &mut Rng, choices: &[T]) -> T {
    choices[rng.usize(..choices.len())]
}

impl Terms {
    /// Only if `is_rich` can it have quotas, or charge by cost.
    pub(super) fn random(rng: &mut Rng, tenants: usize, is_rich: bool) -> Self {
        let rates = [(); 2].map(|()| {
            (is_rich && rng.bool()).then(|| Rate {
                per_second: one_of(rng, &[7, 600, 1_000_000]),
                burst: one_of(rng, &[50, 600, 100_000]),
            })
        });
        let charges = [Charge::Count, Charge::Time, Charge::Cost];
        let permits = one_of(rng, &[1, 2, 3, 8, 16, 64]);
        let weighted = one_of(rng, &[0, 3, tenants]).min(tenants);
        Self {
            permits,
            ceiling: one_of(
                rng,
                &[1, permits.div_ceil(2), permits, permits, permits + 1],
            ),
            reserve: one_of(rng, &[0, 0, 1, 1, permits / 2, permits]),
            queue_per_tenant: one_of(rng, &[0, 1, 4, 64, 1024, 65_536]),
            queue_total: one_of(rng, &[0, 1, 16, 16, 256, 4096, 65_536, 65_536]),
            overflow: one_of(
                rng,
                &[Overflow::Displace, Overflow::Displace, Overflow::Refuse],
            ),
            charge: one_of(rng, &charges[..2 + usize::from(is_rich)]),
            rates,
            max_debt: Duration::from_millis(one_of(rng, &[1, 100, 60_000, 86_400_000])),
            weights: (0..weighted)
                .map(|_| one_of(rng, &[1, 2, 3, 10, 1000]))
                .collect(),
        }
    }

    pub(super) fn policy(&self) -> Policy<usize> {
        Policy::builder(self.permits)
            .per_tenant_limit(self.ceiling)
            .reserve(self.reserve)
            .queue_per_tenant(self.queue_per_tenant)
            .queue_total(self.queue_total)
            .overflow(self.overflow)
            .charge(self.charge)
            .max_debt(self.max_debt)
            .weights(self.weights.iter().copied().enumerate())
            .quota(self.rates[0].map(Rate::quota))
            .quota_for(1, self.rates[1].map(Rate::quota))
            .build()
            .expect("every choice is in range")
    }

    pub(super) fn rate(&self, tenant: usize) -> Option<Rate> {
        self.rates[1].filter(|_| tenant == 1).or(self.rates[0])
    }

    pub(super) fn weight(&self, tenant: usize) -> usize {
        self.weights
            .get(tenant)
            .map_or(1, |&weight| weight as usize)
    }
}
