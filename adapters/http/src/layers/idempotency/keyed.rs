//! What the handler of a keyed request is told.

use std::time::Duration;

use tidegate_core::__private::limit_of;
use tidegate_core::fencing::Token;
use tidegate_core::journal::{Handoff, IdempotencyKey};
use tidegate_core::time::Instant;

/// In the extensions of a request that an [`IdempotencyLayer`](crate::IdempotencyLayer) is running
/// as an effect.
///
/// ```
/// # use axum::Extension;
/// # use tidegate_core::journal::IdempotencyKey;
/// # use tidegate_http::KeyedRequest;
/// # async fn charge(_: IdempotencyKey) -> String { String::new() }
/// async fn pay(Extension(request): Extension<KeyedRequest>) -> String {
///     charge(request.idempotency_key()).await
/// }
/// ```
#[derive(Clone, Debug)]
pub struct KeyedRequest {
    idempotency_key: IdempotencyKey,
    token: Token,
    /// How long a fair layer further in may keep it waiting. The rest of its time to land is the
    /// handler's.
    pub(crate) max_wait: Duration,
}

impl KeyedRequest {
    /// The key to send to the resource, which a reconciler is given too. Unlike the client's, it is
    /// safe in a URL, and differs between tenants and after the key has been forgotten.
    pub fn idempotency_key(&self) -> IdempotencyKey {
        self.idempotency_key
    }

    /// The fencing token to send with a write.
    pub fn token(&self) -> Token {
        self.token
    }

    pub(super) fn new(handoff: &Handoff, now: Instant) -> Self {
        Self {
            idempotency_key: handoff.idempotency_key(),
            token: handoff.token(),
            max_wait: limit_of(handoff).duration_since(now) / 2,
        }
    }
}
