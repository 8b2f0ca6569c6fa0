//! Writes a [`Problem`] in the form that its client can read.

use std::fmt::Write;
use std::sync::Arc;

use bytes::Bytes;
use http::header::{ACCEPT, CACHE_CONTROL, CONNECTION, CONTENT_TYPE, RETRY_AFTER};
use http::request::Parts;
use http::uri::PathAndQuery;
use http::{HeaderValue, Method, Response, StatusCode, Version};
use tidegate_core::__private::log;
use tidegate_core::SettingValue;
use tidegate_core::runtime::Panic;

use crate::problem::Problem;

/// The program's own way of writing refusals.
pub(crate) type Format = Arc<dyn Fn(&Problem, &mut Response<Bytes>) + Send + Sync>;

pub(crate) const EVENT_STREAM: &str = "text/event-stream";

/// What a layer must remember of a request to answer it.
#[derive(Clone, Default)]
pub(crate) struct Asked {
    pub(crate) head: bool,
    pub(crate) http1: bool,
    /// The path and query before any router changed them, unless the method is safe.
    pub(crate) target: Option<PathAndQuery>,
    connect: bool,
    client: Client,
}

#[derive(Clone, Default)]
enum Client {
    #[default]
    Plain,
    /// gRPC or gRPC-Web, with the content type that it used.
    Grpc(HeaderValue),
    /// A browser's `EventSource`, or something that asks as one does.
    EventSource,
}

impl Asked {
    pub(crate) fn of(request: &Parts) -> Self {
        let client = match request.method {
            Method::POST => (request.headers.get(CONTENT_TYPE))
                .filter(|kind| is_type(kind, "application/grpc"))
                .map(|kind| Client::Grpc(kind.clone())),
            Method::GET => (request.headers.get(ACCEPT))
                .filter(|&wanted| wanted == EVENT_STREAM)
                .map(|_| Client::EventSource),
            _ => None,
        };
        Self {
            head: request.method == Method::HEAD,
            http1: request.version < Version::HTTP_2,
            target: (request.uri.path_and_query())
                .filter(|_| !request.method.is_safe())
                .cloned(),
            connect: request.method == Method::CONNECT,
            client: client.unwrap_or_default(),
        }
    }

    /// The same request, to be answered with a status and JSON whoever sent it.
    pub(crate) fn plainly(self) -> Self {
        let client = Client::Plain;
        Self { client, ..self }
    }

    pub(crate) fn is_plain(&self) -> bool {
        matches!(self.client, Client::Plain)
    }

    pub(crate) fn is_grpc(&self) -> bool {
        matches!(self.client, Client::Grpc(_))
    }

    /// Whether a response of `status` turns the connection over to another protocol.
    pub(crate) fn is_upgraded_by(&self, status: StatusCode) -> bool {
        status == StatusCode::SWITCHING_PROTOCOLS || (self.connect && status.is_success())
    }

    /// Tells an HTTP/1 client not to use this connection again.
    pub(crate) fn end_keep_alive<B>(&self, response: &mut Response<B>) {
        if self.http1 && !self.is_upgraded_by(response.status()) {
            let close = HeaderValue::from_static("close");
            response.headers_mut().insert(CONNECTION, close);
        }
    }

    pub(crate) fn answer(&self, problem: Problem, format: Option<&Format>) -> Response<Bytes> {
        let mut response = json(to_json(&problem));
        *response.status_mut() = problem.status();
        let headers = response.headers_mut();
        if let Some(pause) = problem.retry_after() {
            headers.insert(RETRY_AFTER, pause.as_secs().into());
        }
        headers.extend(problem.headers().clone());

        if let Some(format) = format.filter(|_| !self.is_grpc()) {
            let mut own = response.clone();
            match Panic::catch(|| format(&problem, &mut own)) {
                Ok(()) => response = own,
                Err(panic) => log!(ERROR, "the function that writes refusals {panic}"),
            }
        }
        match &self.client {
            Client::Plain => {}
            Client::Grpc(kind) => to_grpc(&problem, kind, &mut response),
            Client::EventSource => to_event(&problem, &mut response),
        }
        response.extensions_mut().insert(problem);
        self.without_needless_body(response)
    }

    /// An HTTP/2 server sends whatever body it is given, even in answer to a `HEAD`.
    pub(crate) fn without_needless_body(&self, response: Response<Bytes>) -> Response<Bytes> {
        response.map(|body| if self.head { Bytes::new() } else { body })
    }
}

/// Whether a `Content-Type` begins with `kind`.
pub(crate) fn is_type(value: &HeaderValue, kind: &str) -> bool {
    let start = value.as_bytes().get(..kind.len());
    start.is_some_and(|start| start.eq_ignore_ascii_case(kind.as_bytes()))
}

pub(crate) fn json(text: String) -> Response<Bytes> {
    let mut response = Response::new(text.into());
    let json = HeaderValue::from_static("application/json");
    response.headers_mut().insert(CONTENT_TYPE, json);
    response
}

fn to_json(problem: &Problem) -> String {
    let (label, message) = (quoted(problem.label()), quoted(problem.message()));
    let limit = match problem.limit() {
        Some(SettingValue::Count(count)) => format!(r#","limit":{count}"#),
        Some(SettingValue::Time(time)) => format!(r#","limit_ms":{}"#, time.as_millis()),
        _ => String::new(),
    };
    format!(r#"{{"error":{label},"message":{message}{limit}}}"#)
}

fn quoted(text: &str) -> String {
    let mut json = String::from('"');
    for c in text.chars() {
        match c {
            '"' | '\\' => json.extend(['\\', c]),
            '\0'..' ' => _ = write!(json, "\\u{:04x}", u32::from(c)),
            _ => json.push(c),
        }
    }
    json + "\""
}

/// A gRPC client reads `grpc-status` only under HTTP 200, and would take JSON for a corrupt
/// message.
fn to_grpc(problem: &Problem, kind: &HeaderValue, response: &mut Response<Bytes>) {
    let code: u16 = match problem.status().as_u16() {
        400 | 422 => 3,
        408 | 504 => 4,
        404 => 5,
        403 => 7,
        413 | 429 | 431 => 8,
        409 => 10,
        501 => 12,
        502 | 503 => 14,
        401 => 16,
        402..=499 => 9,
        _ => 13,
    };
    let mut message = String::new();
    for byte in problem.message().bytes() {
        match byte {
            b' '..=b'~' if byte != b'%' => message.push(byte.into()),
            _ => _ = write!(message, "%{byte:02X}"),
        }
    }
    *response.status_mut() = StatusCode::OK;
    *response.body_mut() = Bytes::new();
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, kind.clone());
    headers.insert("grpc-status", code.into());
    if let Ok(message) = HeaderValue::try_from(message) {
        headers.insert("grpc-message", message);
    }
}

/// An `EventSource` gives up for good at any status but 200, and reconnects after a stream that
/// ends.
fn to_event(problem: &Problem, response: &mut Response<Bytes>) {
    let Some(pause) = problem.retry_after() else {
        return;
    };
    let mut event = format!("retry: {}\nevent: refused\n", pause.as_millis());
    for line in String::from_utf8_lossy(response.body()).split(['\r', '\n']) {
        _ = writeln!(event, "data: {line}");
    }
    *response.status_mut() = StatusCode::OK;
    *response.body_mut() = (event + "\n").into();
    let headers = response.headers_mut();
    headers.insert(CONTENT_TYPE, HeaderValue::from_static(EVENT_STREAM));
    headers.insert(CACHE_CONTROL, HeaderValue::from_static("no-store"));
}

/// In a response's extensions, tells an [`IdempotencyLayer`](crate::IdempotencyLayer) that nothing
/// happened and nothing still can. The response is not stored, and a repeat runs the handler.
///
/// A timeout is no such case. The fair and drain layers mark their own refusals.
///
/// ```
/// # use axum::{Extension, http::StatusCode, response::IntoResponse};
/// # use tidegate_http::NotApplied;
/// fn could_not_connect() -> impl IntoResponse {
///     (StatusCode::SERVICE_UNAVAILABLE, Extension(NotApplied), "try again")
/// }
/// ```
#[derive(Clone, Copy, Debug)]
pub struct NotApplied;

/// Marks the refusal of a request that its handler never saw.
pub(crate) fn unhandled(mut refusal: Response<Bytes>) -> Response<Bytes> {
    refusal.extensions_mut().insert(NotApplied);
    refusal
}

/// Marks a response that was written with no knowledge of its request, to be written again by the
/// first layer that sees it.
#[derive(Clone)]
pub(crate) struct Provisional(pub(crate) Problem);
