//! Quotas: the setting, and the `ledger` of what each tenant has spent.

mod bucket;
mod ledger;
mod rate;

pub(super) use ledger::{Assigned, Ledger};
pub use rate::{Quota, QuotaLeft};
