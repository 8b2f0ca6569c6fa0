//! How tenants are charged for permits.
//!
//! The scheduler calls the hooks of [`Charging`] on its policy's [`Discipline`], and never asks
//! which one it has. A new discipline is a file that implements the hooks, a constant here, and an
//! arm of `Discipline::of`.

mod accrual;
mod charging;
mod cost;
mod count;
mod time;

use core::fmt;

pub(super) use accrual::Accrual;
pub(super) use charging::Charging;
pub(super) use cost::amount_of;
use count::ByCount;
use time::ByTime;

use super::account::Account;
use super::mode::Mode;
use crate::admission::limits::Limits;
use crate::storage::Slot;
use crate::time::Instant;

/// The way of charging that a policy has chosen.
///
/// `None` is by count, whose hooks are inlined. Firmware reaches any other only through this
/// reference, and so links it only if a policy names it. The reference is doubled to keep it to one
/// word. A policy that is chosen at run time links all of them anyway, and inlines time as well.
pub struct Discipline<'a, K, M: Mode> {
    chosen: Option<&'a &'a dyn Charging<K, M>>,
    is_by_time: M::Flag,
}

impl<K, M: Mode> Discipline<'_, K, M> {
    pub(in crate::admission) const BY_COUNT: Self = Self {
        chosen: None,
        is_by_time: M::UNSET,
    };
    pub(in crate::admission) const BY_TIME: Self = Self {
        chosen: Some(&(&ByTime as &dyn Charging<K, M>)),
        is_by_time: M::SET,
    };

    /// Links every discipline, so it is for policies that are chosen at run time.
    #[cfg(feature = "alloc")]
    #[inline]
    pub(in crate::admission) fn of(charge: crate::admission::Charge) -> Self {
        use crate::admission::Charge;
        match charge {
            Charge::Count => Self::BY_COUNT,
            Charge::Time => Self::BY_TIME,
            Charge::Cost => Self {
                chosen: Some(&(&cost::ByCost as &dyn Charging<K, M>)),
                is_by_time: M::UNSET,
            },
        }
    }
}

/// Passes each hook on to the chosen discipline.
macro_rules! forward {
    ($(fn $hook:ident($($argument:ident: $type:ty),*) $(-> $output:ty)?;)*) => {$(
        #[inline(always)]
        fn $hook(&self, $($argument: $type),*) $(-> $output)? {
            match self.chosen {
                _ if M::is_set(self.is_by_time) => Charging::<K, M>::$hook(&ByTime, $($argument),*),
                None => Charging::<K, M>::$hook(&ByCount, $($argument),*),
                Some(chosen) => chosen.$hook($($argument),*),
            }
        }
    )*};
}

#[deny(clippy::missing_trait_methods)]
impl<K, M: Mode> Charging<K, M> for Discipline<'_, K, M> {
    forward! {
        fn reads_clock() -> bool;
        fn tick(accrual: &mut Accrual, now: Instant, uncontended: bool, limits: &Limits);
        fn settle(accrual: &Accrual, account: &mut Account<K, M>, limits: &Limits);
        fn has_credit(accrual: &Accrual, account: &Account<K, M>) -> bool;
        fn start_round(accrual: &mut Accrual, shortfall: u64);
        fn visit(
            accrual: &mut Accrual,
            account: &mut Account<K, M>,
            tenant: Slot,
            active_weight: u32,
            limits: &Limits
        ) -> Option<u64>;
        fn job_start(accrual: &Accrual) -> Instant;
        fn charge_grant(account: &mut Account<K, M>) -> bool;
        fn left_round(account: &mut Account<K, M>);
        fn job_ended(accrual: &mut Accrual, account: &mut Account<K, M>, since: Instant, limits: &Limits);
        fn reweighed(account: &mut Account<K, M>);
    }
}

impl<K, M: Mode> Clone for Discipline<'_, K, M> {
    fn clone(&self) -> Self {
        *self
    }
}

impl<K, M: Mode> Copy for Discipline<'_, K, M> {}

impl<K, M: Mode> fmt::Debug for Discipline<'_, K, M> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Discipline").finish_non_exhaustive()
    }
}
