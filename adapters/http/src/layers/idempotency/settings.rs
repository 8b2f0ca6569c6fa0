use std::sync::Arc;
use std::time::Duration;

use tidegate_core::__private::log::Throttle;
use tidegate_core::journal::{Lands, Owner};
use tidegate_core::runtime::Threads;
use tidegate_core::scope::{Scope, Tenant};

use crate::answer::Format;
use crate::problem::Problem;
use crate::request::{Allowance, Claim};

/// What the services of one idempotency layer share.
#[derive(Clone)]
pub(super) struct Settings {
    pub(super) owner: Owner,
    pub(super) keep: Duration,
    pub(super) is_shared: bool,
    pub(super) lands: Option<Lands>,
    pub(super) max_request_body: usize,
    pub(super) format: Option<Format>,
    /// The parent of the scopes of requests that arrive without one.
    pub(super) root: Scope,
    pub(super) warnings: Arc<Throttle>,
    buffered: Arc<Allowance>,
}

impl Settings {
    pub(super) fn new(owner: Owner, keep: Duration) -> Self {
        Self {
            owner,
            keep,
            is_shared: false,
            lands: None,
            max_request_body: 1 << 20,
            format: None,
            root: Scope::root(Threads),
            warnings: Arc::default(),
            buffered: Arc::default(),
        }
    }

    /// Takes room for more of a request's body. Permits do not bound that memory, since a request
    /// whose client is slow lends its own.
    pub(super) fn claim(&self, tenant: Option<&Tenant>, bytes: usize) -> Result<Claim, Problem> {
        let limit = self.max_request_body.saturating_mul(4).max(64 << 20);
        let tenant = tenant.cloned().map_or_else(|| Tenant::new("-"), Ok);
        let tenant = tenant.map_err(|error| Problem::of_error(&error))?;
        self.buffered.claim(&tenant, bytes, |used| {
            if used.fits_in(limit) {
                return Ok(());
            }
            let why = format!("there is no room for the request's body (limit {limit} bytes)");
            Err(Problem::unavailable("buffered_bodies_full", why).count_limit(limit))
        })
    }
}
