use core::panic::RefUnwindSafe;

use super::accrual::Accrual;
use crate::admission::limits::Limits;
use crate::admission::scheduler::account::Account;
use crate::admission::scheduler::mode::Mode;
use crate::storage::Slot;
use crate::time::Instant;

/// What the scheduler asks of a discipline, in the order that a request meets the hooks.
///
/// A discipline holds no state: the pool's is in the [`Accrual`], and a tenant's in its
/// [`Account`]. The defaults are those of a discipline under which nothing accrues.
pub(in crate::admission::scheduler) trait Charging<K, M: Mode>:
    Sync + RefUnwindSafe
{
    /// Whether to read the clock and call [`Charging::tick`].
    #[inline]
    fn reads_clock(&self) -> bool {
        false
    }

    /// Moves the time on, before any other hook of a call. The pool was `uncontended` if nobody
    /// was waiting for the capacity in use.
    #[inline]
    fn tick(&self, _: &mut Accrual, _now: Instant, _uncontended: bool, _: &Limits) {}

    /// Brings the account up to date, before its weight or its permits change.
    #[inline]
    fn settle(&self, _: &Accrual, _: &mut Account<K, M>, _: &Limits) {}

    /// Whether a tenant that begins to queue may join this round, rather than the next.
    #[inline]
    fn has_credit(&self, _: &Accrual, _: &Account<K, M>) -> bool {
        false
    }

    /// A round begins. If the whole of the last one served nobody, `shortfall` is the least that a
    /// tenant lacked in it, and otherwise 0.
    #[inline]
    fn start_round(&self, _: &mut Accrual, _shortfall: u64) {}

    /// Gives `None` if the tenant at the front may start a job. Otherwise it gives what the tenant
    /// lacks for each unit of weight, and the tenant waits for the next round.
    #[inline]
    fn visit(
        &self,
        _: &mut Accrual,
        _: &mut Account<K, M>,
        _tenant: Slot,
        _active_weight: u32,
        _: &Limits,
    ) -> Option<u64> {
        None
    }

    /// The time to note in a grant, which comes back to [`Charging::job_ended`].
    #[inline]
    fn job_start(&self, _: &Accrual) -> Instant {
        Instant::NEVER
    }

    /// Charges for a grant to a waiter, and returns whether that ends the tenant's turn.
    fn charge_grant(&self, account: &mut Account<K, M>) -> bool;

    /// The tenant's queue has emptied.
    #[inline]
    fn left_round(&self, _: &mut Account<K, M>) {}

    /// A permit has come back, and is no longer counted as held. `since` is `NEVER` if it was not
    /// used, or was granted with no clock.
    #[inline]
    fn job_ended(&self, _: &mut Accrual, _: &mut Account<K, M>, _since: Instant, _: &Limits) {}

    /// A new policy has set the tenant's weight.
    #[inline]
    fn reweighed(&self, _: &mut Account<K, M>) {}
}
