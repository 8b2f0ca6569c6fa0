//! Quotas: the setting, and the `ledger` of what each tenant has spent.

mod ledger;
mod rate;

pub(super) use ledger::Ledger;
pub use rate::{Quota, QuotaLeft};
