//! Logs and metrics, for every tidegate crate.

mod field;
pub(crate) mod log;
pub mod metrics;

pub(crate) use crate::__log as log;
