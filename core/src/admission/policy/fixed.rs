use core::hash::Hash;

use crate::SettingError;
use crate::admission::limits::Limits;
use crate::admission::scheduler::{Discipline, Plain, Sealed};
use crate::admission::{Charge, Rules};
use crate::setting::require;
use crate::time::Instant;

/// An admission policy that is built in a `const` and needs no allocator.
///
/// ```
/// # use tidegate_core::{admission::StaticPolicy, checked};
/// const BUS: StaticPolicy<u8> = checked!(StaticPolicy::builder(1).weights(&[(7, 3)]).build());
/// ```
#[derive(Debug)]
pub struct StaticPolicy<K: 'static> {
    limits: Limits,
    weights: &'static [(K, u32)],
    discipline: Discipline<'static, K, Plain>,
    pub(in crate::admission) now: fn() -> Instant,
}

/// Builds a [`StaticPolicy`].
#[derive(Debug)]
#[must_use]
pub struct StaticPolicyBuilder<K: 'static>(StaticPolicy<K>);

impl<K> StaticPolicy<K> {
    /// A pool of `permits`, at least 1, charged by count.
    pub const fn builder(permits: usize) -> StaticPolicyBuilder<K> {
        StaticPolicyBuilder(Self {
            limits: Limits::new(permits),
            weights: &[],
            discipline: Discipline::BY_COUNT,
            now: || Instant::ZERO,
        })
    }
}

impl<K> StaticPolicyBuilder<K> {
    limit_setters!();

    /// Gives tenants weights from 1 to 1,000. Any other tenant has 1.
    pub const fn weights(mut self, weights: &'static [(K, u32)]) -> Self {
        self.0.weights = weights;
        self
    }

    /// Charges tenants for the time they hold permits. A permit is released by a drop, which has
    /// no timer to hand, so the policy carries `now`.
    pub const fn charge_by_time(mut self, now: fn() -> Instant) -> Self {
        self.0.limits.charge = Charge::Time;
        self.0.discipline = Discipline::BY_TIME;
        self.0.now = now;
        self
    }

    /// Refuses any setting that is out of range.
    pub const fn build(self) -> Result<StaticPolicy<K>, SettingError> {
        require!(self.0.limits.check(self.0.weights.len()));
        let mut unchecked = self.0.weights;
        while let [(_, weight), rest @ ..] = unchecked {
            require!(Limits::check_weight(*weight));
            unchecked = rest;
        }
        Ok(self.0)
    }
}

impl<K> Clone for StaticPolicy<K> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K> Copy for StaticPolicy<K> {}

impl<K: Clone + Eq + Hash> Rules for StaticPolicy<K> {
    type Key = K;

    fn weight(&self, tenant: &K) -> u32 {
        self.weights
            .iter()
            .rfind(|(named, _)| named == tenant)
            .map_or(1, |(_, weight)| *weight)
    }
}

impl<K: Clone + Eq + Hash> Sealed<K> for StaticPolicy<K> {
    type Mode = Plain;

    #[inline]
    fn weight_given(&self, tenant: &K, _: u16) -> u32 {
        self.weight(tenant)
    }

    fn limits(&self) -> &Limits {
        &self.limits
    }

    fn discipline(&self) -> Discipline<'_, K, Plain> {
        self.discipline
    }
}
