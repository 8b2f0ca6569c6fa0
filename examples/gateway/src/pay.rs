//! `POST /pay`: a charge at a provider that has no fence, and charges again for every request.

use std::time::Duration;

use axum::Extension;
use axum::body::Bytes;
use axum::extract::State;
use axum::http::header::CONTENT_TYPE;
use axum::http::{HeaderMap, StatusCode};
use axum::response::{IntoResponse, Response};
use axum::routing::{MethodRouter, post};
use tidegate::BoxError;
use tidegate::http::{IdempotencyLayer, KeyedRequest, NotApplied, Problem, finding_of};
use tidegate::journal::{Finding, IntoOwner, Lands, Unknown};
use tidegate::service::Service;

use crate::args::Args;
use crate::provider::{Failure, Provider};

const DAY: Duration = Duration::from_secs(24 * 3600);

/// Gives the route, if there is a provider. Payments have an environment of their own, so that the
/// ledger's reconciler is never asked about one.
pub(crate) async fn open(
    service: &mut Service,
    journal: impl IntoOwner,
    provider: Option<Provider>,
    args: &Args,
) -> Result<Option<MethodRouter>, BoxError> {
    let Some(provider) = provider else {
        return Ok(None);
    };
    let payments = service
        .effects(journal, "payments", Lands::within(args.pay.flight()))
        .await?;
    let asked = provider.clone();
    service.reconcile(&payments, async move |unknown: Unknown| {
        match asked.find(unknown.idempotency_key()).await? {
            Some(receipt) => finding_of(receipt).await,
            None => Ok(Finding::NotFound),
        }
    });
    let keys = IdempotencyLayer::new(payments, DAY);
    Ok(Some(post(pay).route_layer(keys).with_state(provider)))
}

async fn pay(
    State(provider): State<Provider>,
    Extension(request): Extension<KeyedRequest>,
    headers: HeaderMap,
    body: Bytes,
) -> Response {
    let key = request.idempotency_key();
    match provider.charge(key, headers.get(CONTENT_TYPE), body).await {
        Ok(receipt) => receipt,
        Err(Failure::NotSent) => {
            let why = "the provider is out of reach, and nothing was charged";
            let refusal = Problem::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", why);
            (Extension(NotApplied), refusal).into_response()
        }
        Err(Failure::Uncertain(error)) => {
            tracing::warn!(%key, "a charge got no certain answer: {error}");
            let why = "the charge may or may not have been made: repeat it with the same key";
            Problem::new(StatusCode::BAD_GATEWAY, "unknown", why).into_response()
        }
    }
}
