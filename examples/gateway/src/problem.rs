//! How the handlers answer when they fail.

use axum::Json;
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use serde_json::json;

/// An error in the shape that the layers use for theirs.
pub(crate) fn problem(status: StatusCode, cause: &str, message: impl ToString) -> Response {
    let body = Json(json!({ "error": cause, "message": message.to_string() }));
    match status {
        StatusCode::SERVICE_UNAVAILABLE => (status, [("retry-after", "1")], body).into_response(),
        _ => (status, body).into_response(),
    }
}
