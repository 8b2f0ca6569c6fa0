use std::sync::Arc;

use http::request::Parts;
use tidegate_core::__private::log::Throttle;
use tidegate_core::scope::Scope;

use super::tenant::Identify;
use super::work::Describe;
use crate::answer::Format;
use crate::request::{Callback, Pool};

pub(super) type OnEnd = dyn Fn(&Parts) -> Callback + Send + Sync;

/// What the services of one fair layer share.
#[derive(Clone)]
pub(super) struct Settings {
    pub(super) pool: Arc<Pool>,
    pub(super) identify: Identify,
    pub(super) describe: Option<Describe>,
    pub(super) on_end: Option<Arc<OnEnd>>,
    pub(super) format: Option<Format>,
    /// The parent of the scopes of requests that arrive without one.
    pub(super) root: Scope,
    pub(super) warnings: Arc<Throttle>,
}
