//! What a client is told of a handler's error.

use http::{Response, StatusCode};
use tidegate_core::BoxError;
use tidegate_core::admission::PoolError;
use tidegate_core::journal::{DispatchError, JournalError, StoreErrorKind};
use tidegate_core::lifecycle::Closed;
use tidegate_core::scope::{Lost, StepError, StepErrorKind};
use tidegate_core::supervisor::Halt;

use crate::ResponseBody;
use crate::fair::explain;
use crate::problem::{Asked, Problem};

const NEED_IS_DOWN: &str = "something that the request needs is down";

/// Answers a handler's error with JSON, as the layers answer their refusals.
///
/// | Error | Status | `error` |
/// |---|---|---|
/// | An admission refusal | 429 or 503 | As from [`FairLayer`](crate::FairLayer) |
/// | A closed lifecycle | 503 | `closed` |
/// | A step that was cancelled, timed out or may succeed later | 503 | `cancelled`, `timed_out`, `unavailable` |
/// | A dispatch by a replaced owner | 503 | `fenced` |
/// | A service that is lost or has halted, or a journal that is busy, closed or out of reach | 503 | `unavailable` |
/// | An action that is running, unknown, or had another payload | 409 | `in_progress`, `unknown`, `conflict` |
/// | Anything else | 500 | `internal` |
///
/// An error wrapped in another crate's type, such as anyhow's, is not recognised, nor is a refusal
/// whose key is not a `Tenant`.
///
/// The error's own text may tell of what is behind the server, so it goes only to the log. A gRPC
/// service should return a status of its own instead.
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
    let error = StepError::from(error.into());
    let problem = match of_step(&error) {
        Some(problem) => {
            log!(debug, "a request was not served: {:?}", error.to_string());
            problem
        }
        None => {
            log!(error, "a request failed: {:?}", error.to_string());
            Problem::internal()
        }
    };
    problem.answer(Asked::default())
}

fn of_step(error: &StepError) -> Option<Problem> {
    let inner = (error.downcast_ref().and_then(of_dispatch))
        .or_else(|| error.downcast_ref().and_then(of_pool))
        .or_else(|| error.downcast_ref().and_then(of_journal))
        .or_else(|| error.downcast_ref().map(of_lost))
        .or_else(|| error.downcast_ref().map(of_halt))
        .or_else(|| error.downcast_ref().map(explain))
        .or_else(|| error.downcast_ref().map(of_closed));
    inner.or_else(|| {
        let (label, why) = match error.kind() {
            StepErrorKind::Cancelled => {
                ("cancelled", "the request was cancelled inside the server")
            }
            StepErrorKind::TimedOut => ("timed_out", "the request ran out of time"),
            StepErrorKind::Transient => ("unavailable", NEED_IS_DOWN),
            StepErrorKind::Failed => return None,
        };
        Some(Problem::unavailable(label, why))
    })
}

fn of_dispatch(error: &DispatchError) -> Option<Problem> {
    let conflict = |label, why| Problem::new(StatusCode::CONFLICT, label, why);
    Some(match error {
        DispatchError::Stopped(stopped) => return of_step(stopped),
        DispatchError::Fenced(_) => Problem::unavailable("fenced", "this server has been replaced"),
        DispatchError::InProgress { .. } => conflict("in_progress", "the action is in progress"),
        DispatchError::Unknown { .. } => {
            conflict("unknown", "the action may or may not have been applied")
        }
        DispatchError::Conflict { .. } => conflict(
            "conflict",
            "the action was dispatched before with a different payload",
        ),
        DispatchError::Journal(error) => return of_journal(error),
        _ => return None,
    })
}

fn of_journal(error: &JournalError) -> Option<Problem> {
    let may_pass = match error {
        JournalError::Store(store) => store.kind() == StoreErrorKind::Unavailable,
        JournalError::QueueFull { .. } | JournalError::Contended | JournalError::Closed => true,
        _ => false,
    };
    may_pass.then(|| Problem::unavailable("unavailable", "the journal cannot take the request now"))
}

fn of_lost(_: &Lost) -> Problem {
    Problem::unavailable("unavailable", NEED_IS_DOWN)
}

fn of_halt(_: &Halt) -> Problem {
    Problem::unavailable("unavailable", NEED_IS_DOWN)
}

fn of_pool(error: &PoolError) -> Option<Problem> {
    match error {
        PoolError::Refused(refusal) => Some(explain(refusal)),
        PoolError::Closed(closed) => Some(of_closed(closed)),
        PoolError::Stopped(stopped) => of_step(stopped),
        _ => None,
    }
}

fn of_closed(_: &Closed) -> Problem {
    Problem::closed()
}
