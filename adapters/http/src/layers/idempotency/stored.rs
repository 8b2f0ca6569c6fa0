//! A response as a receipt.
//!
//! Version 1 is text up to the body, so that an operator can read one and write one:
//!
//! ```text
//! tidegate-response/1 201\n
//! name: value\n              for each header
//! \n
//! name: value\n              for each trailer
//! \n
//! the body
//! ```
//!
//! A response that could not be kept is the one line `tidegate-response/1 201 not-stored\n`.

use bytes::Bytes;
use http::header::{CONNECTION, CONTENT_TYPE};
use http::{HeaderMap, HeaderName, HeaderValue, Response, StatusCode};
use tidegate_core::__private::log;
use tidegate_core::journal::MAX_RECEIPT_LEN;

use super::body::IdempotencyBody;
use crate::answer::Asked;
use crate::problem::Problem;

const MAGIC: &str = "tidegate-response/";

/// What belongs to one client's session, to one connection or to one sending.
const NOT_STORED: [&str; 15] = [
    "connection",
    "content-length",
    "idempotent-replayed",
    "keep-alive",
    "proxy-authenticate",
    "proxy-authentication-info",
    "proxy-authorization",
    "proxy-connection",
    "ratelimit",
    "ratelimit-policy",
    "set-cookie",
    "set-cookie2",
    "te",
    "transfer-encoding",
    "upgrade",
];

/// The receipt for a response whose body has been read whole, if it fits in one.
pub(super) fn encode(response: &Response<IdempotencyBody>) -> Option<Vec<u8>> {
    let (headers, body) = (response.headers(), response.body());
    let of_connection = |name: &HeaderName| {
        let values = headers.get_all(CONNECTION).iter();
        let mut named = values.flat_map(|value| value.as_bytes().split(|&byte| byte == b','));
        named.any(|it| it.trim_ascii().eq_ignore_ascii_case(name.as_ref()))
    };
    let mut receipt = format!("{MAGIC}1 {}\n", response.status().as_str()).into_bytes();
    for fields in [headers, &body.trailers] {
        for (name, value) in fields {
            if !NOT_STORED.contains(&name.as_str()) && !of_connection(name) {
                receipt.extend([name.as_ref(), &b": "[..], value.as_bytes(), b"\n"].concat());
            }
        }
        receipt.push(b'\n');
    }
    receipt.extend_from_slice(&body.data);
    (receipt.len() <= MAX_RECEIPT_LEN).then_some(receipt)
}

/// The receipt for a response that cannot be replayed.
pub(super) fn without_response(status: StatusCode) -> Vec<u8> {
    format!("{MAGIC}1 {} not-stored\n", status.as_str()).into_bytes()
}

/// What a repeat gets. A receipt in no version of the format is an operator's or a reconciler's
/// own text.
pub(super) fn replay(
    receipt: &[u8],
    is_applied: bool,
    asked: &Asked,
) -> Result<Response<IdempotencyBody>, Problem> {
    if let Some(rest) = receipt.strip_prefix(MAGIC.as_bytes()) {
        return decode(rest).unwrap_or_else(|| {
            log!(
                ERROR,
                "a stored response is malformed, or is in a later version of the format"
            );
            let why = "the request was handled before, and its stored response cannot be read";
            let status = StatusCode::INTERNAL_SERVER_ERROR;
            Err(Problem::new(status, "response_unreadable", why))
        });
    }
    // Text would be a corrupt message to a gRPC client.
    let status = match is_applied {
        true if asked.is_grpc() => return Err(not_stored("the request was applied")),
        true => StatusCode::OK,
        false if asked.is_grpc() || receipt.is_empty() => {
            let why = "the request was refused for good";
            return Err(Problem::new(
                StatusCode::UNPROCESSABLE_ENTITY,
                "rejected",
                why,
            ));
        }
        false => StatusCode::UNPROCESSABLE_ENTITY,
    };
    let kind = HeaderValue::from_static(match str::from_utf8(receipt) {
        Ok(_) => "text/plain; charset=utf-8",
        Err(_) => "application/octet-stream",
    });
    let mut response = respond(status, receipt);
    response.headers_mut().insert(CONTENT_TYPE, kind);
    Ok(response)
}

/// `what` says what became of the request.
pub(super) fn not_stored(what: &str) -> Problem {
    let why = format!("{what}, and its response was not stored (limit {MAX_RECEIPT_LEN} bytes)");
    let status = StatusCode::INTERNAL_SERVER_ERROR;
    Problem::new(status, "response_not_stored", why).count_limit(MAX_RECEIPT_LEN)
}

/// Reads on from the magic.
fn decode(mut rest: &[u8]) -> Option<Result<Response<IdempotencyBody>, Problem>> {
    let (status, after) = line(&mut rest)?.strip_prefix(b"1 ")?.split_at_checked(3)?;
    let status = StatusCode::from_bytes(status).ok()?;
    if after == b" not-stored" {
        let what = format!("the request was answered {} before", status.as_str());
        return Some(Err(not_stored(&what)));
    }
    if !after.is_empty() || status.is_informational() {
        return None;
    }
    let (headers, trailers) = (fields(&mut rest)?, fields(&mut rest)?);
    let mut response = respond(status, rest);
    *response.headers_mut() = headers;
    response.body_mut().trailers = trailers;
    Some(Ok(response))
}

fn fields(rest: &mut &[u8]) -> Option<HeaderMap> {
    let mut fields = HeaderMap::new();
    loop {
        let line = line(rest)?;
        if line.is_empty() {
            return Some(fields);
        }
        let (name, value) = line.split_at(line.iter().position(|&byte| byte == b':')?);
        let name = HeaderName::from_bytes(name).ok()?;
        let value = HeaderValue::from_bytes(value.strip_prefix(b": ")?).ok()?;
        if !NOT_STORED.contains(&name.as_str()) {
            fields.try_append(name, value).ok()?;
        }
    }
}

fn line<'a>(rest: &mut &'a [u8]) -> Option<&'a [u8]> {
    let (line, after) = rest.split_at(rest.iter().position(|&byte| byte == b'\n')?);
    *rest = &after[1..];
    Some(line)
}

fn respond(status: StatusCode, body: &[u8]) -> Response<IdempotencyBody> {
    let mut response = Response::new(IdempotencyBody::whole(Bytes::copy_from_slice(body)));
    *response.status_mut() = status;
    response
}
