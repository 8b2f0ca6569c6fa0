//! What a client is told of a handler's error.

use http::Response;
use tidegate_core::BoxError;

use crate::answer::{Asked, Provisional};
use crate::problem::Problem;
use crate::request::ResponseBody;

/// Answers a handler's error as the layers answer their refusals.
///
/// | Error | Status | `error` |
/// |---|---|---|
/// | A [`Problem`] | Its own | Its own |
/// | An admission refusal | 429 or 503 | As from [`FairLayer`](crate::FairLayer) |
/// | A closed lifecycle | 503 | `closed` |
/// | A step that was cancelled, timed out or may succeed later | 503 | `cancelled`, `timed_out`, `unavailable` |
/// | A dispatch by a replaced owner | 503 | `fenced` |
/// | A service that is lost or has halted, or a journal that is busy, closed, full or out of reach | 503 | `unavailable` |
/// | An action that is running, unknown, or had another payload or tenant | 409 | `in_progress`, `unknown`, `conflict` |
/// | An action whose name or note is too long | 400 | `too_long` |
/// | An action that was rejected | 422 | `rejected` |
/// | An action that was not applied | 503 | `not_applied` |
/// | Anything else | 500 | `internal` |
///
/// These are recognised inside other crates' wrappers, such as anyhow's. The error's own text may
/// tell of what is behind the server, so it goes only to the log.
///
/// ```
/// # use std::time::Duration;
/// # use axum::Extension;
/// # use tidegate_core::{scope::Scope, supervisor::Supervised};
/// # use tidegate_http::error_response;
/// async fn report(
///     Extension(db): Extension<Supervised<String>>,
///     Extension(scope): Extension<Scope>,
/// ) -> axum::response::Result<String> {
///     let db = db.wait(&scope, Duration::from_secs(1)).await.map_err(error_response)?;
///     Ok(db.to_string())
/// }
/// # let _: axum::Router = axum::Router::new().route("/", axum::routing::get(report));
/// ```
pub fn error_response(error: impl Into<BoxError>) -> Response<ResponseBody> {
    let problem = Problem::of_error(&*error.into());
    let mut response = Asked::default().answer(problem.clone(), None);
    response.extensions_mut().insert(Provisional(problem));
    response.map(ResponseBody::own)
}
