//! What the feature `axum` adds.

use axum::extract::FromRequestParts;
use axum::response::{IntoResponse, Response};
use http::request::Parts;
use tidegate_core::__private::log;

use crate::errors::error_response;
use crate::layers::KeyedRequest;
use crate::problem::Problem;
use crate::request::{InFlight, RequestPermit};

impl IntoResponse for Problem {
    fn into_response(self) -> Response {
        error_response(self).into_response()
    }
}

impl<S: Sync> FromRequestParts<S> for InFlight {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Problem> {
        extension(request, "InFlight outside Http and DrainLayer")
    }
}

impl<S: Sync> FromRequestParts<S> for RequestPermit {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Problem> {
        extension(request, "RequestPermit outside FairLayer")
    }
}

impl<S: Sync> FromRequestParts<S> for KeyedRequest {
    type Rejection = Problem;

    async fn from_request_parts(request: &mut Parts, _: &S) -> Result<Self, Problem> {
        extension(
            request,
            "KeyedRequest outside IdempotencyLayer, or for a safe method",
        )
    }
}

fn extension<T: Clone + Send + Sync + 'static>(request: &Parts, what: &str) -> Result<T, Problem> {
    request.extensions.get().cloned().ok_or_else(|| {
        log!(ERROR, path = request.uri.path(), "a handler takes {what}");
        Problem::internal()
    })
}
