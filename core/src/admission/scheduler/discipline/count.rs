//! Charging by count: deficit round robin in which every job costs 1.
//!
//! A turn is as many grants as the tenant's weight. It ends exactly when the deficit is spent, so
//! the tenant at the front can always be served, nobody ever owes, and no clock is read.

use super::charging::Charging;
use crate::admission::scheduler::account::Account;
use crate::admission::scheduler::mode::Mode;

pub(super) struct ByCount;

impl<K, M: Mode> Charging<K, M> for ByCount {
    #[inline]
    fn charge_grant(&self, account: &mut Account<K, M>) -> bool {
        if account.deficit == 0 {
            account.deficit = quantum(account);
        }
        account.deficit -= 1;
        account.deficit == 0
    }

    /// An emptied queue forfeits the rest of its turn.
    #[inline]
    fn left_round(&self, account: &mut Account<K, M>) {
        account.deficit = 0;
    }

    #[inline]
    fn reweighed(&self, account: &mut Account<K, M>) {
        account.deficit = account.deficit.min(quantum(account));
    }
}

/// The grants in a whole turn. It fits, as a weight is at most 1,000.
#[inline]
fn quantum<K, M: Mode>(account: &Account<K, M>) -> u16 {
    account.weight() as u16
}
