//! What a response says of its effect.

use http::header::CONTENT_LENGTH;
use http::{HeaderMap, Response, StatusCode};
use http_body::Body;
use tidegate_core::__private::log;
use tidegate_core::BoxError;
use tidegate_core::journal::{Finding, MAX_RECEIPT_LEN, Outcome};

use super::body::{IdempotencyBody, Read};
use super::stored;
use crate::answer::NotApplied;
use crate::problem::Problem;

/// Settles a keyed request's unknown attempt with the response that its repeats will get.
///
/// A response that the layer would not store, such as a 5xx or a 429, is an error, and so leaves
/// the attempt unknown. If the resource has no trace of the effect, give [`Finding::NotFound`].
///
/// ```
/// # use axum::{http::StatusCode, response::IntoResponse};
/// # use tidegate_core::{BoxError, journal::{Finding, IdempotencyKey, Unknown}};
/// # use tidegate_http::finding_of;
/// # async fn find_charge(_: IdempotencyKey) -> Result<Option<String>, BoxError> { Ok(None) }
/// async fn ask(unknown: Unknown) -> Result<Finding, BoxError> {
///     match find_charge(unknown.idempotency_key()).await? {
///         Some(receipt) => finding_of((StatusCode::CREATED, receipt).into_response()).await,
///         None => Ok(Finding::NotFound),
///     }
/// }
/// ```
///
/// # Cancel safety
///
/// Dropping the future drops the response.
pub fn finding_of<B>(
    response: Response<B>,
) -> impl Future<Output = Result<Finding, BoxError>> + Send + use<B>
where
    B: Body<Error: Into<BoxError>> + Send + 'static,
{
    let mut response = response.map(IdempotencyBody::unread);
    async move {
        let status = response.status();
        match judge(Verdict::of(&response), &mut response).await? {
            Judged::Settled(outcome) => Ok(Finding::Certain(outcome)),
            _ => Err(format!("a response that is not stored settles nothing: {status}").into()),
        }
    }
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Verdict {
    Applied,
    Rejected,
    NotApplied,
    Unknown,
}

pub(super) enum Judged {
    /// Applied or rejected, with the response as its receipt.
    Settled(Outcome),
    NotApplied,
    Unknown,
}

impl Verdict {
    /// What the head of a response says.
    pub(super) fn of<B>(response: &Response<B>) -> Self {
        if response.extensions().get::<NotApplied>().is_some() {
            return Self::NotApplied;
        }
        // A problem's response may be a gRPC one, or in the program's format with another status.
        let problem = response.extensions().get::<Problem>();
        let status = problem.map_or(response.status(), Problem::status);
        let is_unsettled = |problem: &Problem| matches!(problem.label(), "in_progress" | "unknown");
        match status.as_u16() {
            // Routers and extractors give 405, 413 and 415 in place of calling the handler.
            401 | 403 | 405 | 408 | 413 | 415 | 429 => Self::NotApplied,
            // An action that the handler dispatched itself may yet be applied.
            409 if problem.is_some_and(is_unsettled) => Self::Unknown,
            400..=499 => Self::Rejected,
            500.. => Self::Unknown,
            _ => Self::of_grpc(response.headers()).unwrap_or(Self::Applied),
        }
    }

    /// A gRPC call fails under HTTP 200.
    fn of_grpc(fields: &HeaderMap) -> Option<Self> {
        Some(match fields.get("grpc-status")?.as_bytes() {
            b"0" => Self::Applied,
            b"3" | b"5" | b"6" | b"9" | b"10" | b"11" => Self::Rejected,
            b"7" | b"8" | b"12" | b"16" => Self::NotApplied,
            _ => Self::Unknown,
        })
    }
}

/// Reads a response that its head says is to be stored, and leaves it fit to send. After an error
/// it is not.
///
/// # Cancel safety
///
/// Dropping the future loses what was read.
pub(super) async fn judge(
    mut verdict: Verdict,
    response: &mut Response<IdempotencyBody>,
) -> Result<Judged, BoxError> {
    let (status, mut receipt) = (response.status(), None);
    if matches!(verdict, Verdict::Applied | Verdict::Rejected)
        && !status.is_informational()
        && response
            .body_mut()
            .read(MAX_RECEIPT_LEN, |_| Ok(()))
            .await?
            == Read::Whole
    {
        check_length(response)?;
        let body = response.body();
        verdict = match Verdict::of_grpc(&body.trailers) {
            // A call that has sent a message has done something.
            Some(Verdict::NotApplied) if !body.data.is_empty() => Verdict::Unknown,
            late => late.unwrap_or(verdict),
        };
        receipt = stored::encode(response);
    }
    let receipt = || {
        receipt.unwrap_or_else(|| {
            log!(
                WARN,
                status = status.as_u16(),
                "a response cannot be stored (limit {MAX_RECEIPT_LEN} bytes), so repeats get 500"
            );
            stored::without_response(status)
        })
    };
    Ok(match verdict {
        Verdict::Applied => Judged::Settled(Outcome::applied(receipt())),
        Verdict::Rejected => Judged::Settled(Outcome::rejected(receipt())),
        Verdict::NotApplied => Judged::NotApplied,
        Verdict::Unknown => Judged::Unknown,
    })
}

/// The length is not stored, so a body that was cut short would be replayed as a whole one.
fn check_length(response: &Response<IdempotencyBody>) -> Result<(), BoxError> {
    let declared = response.headers().get(CONTENT_LENGTH);
    let declared = declared.and_then(|value| value.to_str().ok()?.parse::<usize>().ok());
    let len = response.body().data.len();
    match declared {
        Some(declared) if declared > len && response.status() != StatusCode::NOT_MODIFIED => {
            Err(format!("the response ended after {len} of {declared} bytes").into())
        }
        _ => Ok(()),
    }
}
