//! The answers that the layers give in place of the inner service's.

use std::fmt::{Display, Write};
use std::time::Duration;

use http::header::{CONNECTION, CONTENT_TYPE, RETRY_AFTER};
use http::{HeaderValue, Method, Request, Response, StatusCode, Version};

use crate::ResponseBody;

/// What a layer must remember of a request to answer it.
#[derive(Clone, Copy, Default)]
pub(crate) struct Asked {
    pub(crate) head: bool,
    http1: bool,
    grpc: bool,
}

impl Asked {
    pub(crate) fn of<B>(request: &Request<B>) -> Self {
        let http1 = request.version() < Version::HTTP_2;
        let is_grpc = |kind: &HeaderValue| kind.as_bytes().starts_with(b"application/grpc");
        Self {
            head: request.method() == Method::HEAD,
            http1,
            grpc: !http1 && request.headers().get(CONTENT_TYPE).is_some_and(is_grpc),
        }
    }

    /// Tells an HTTP/1 client not to use this connection again.
    pub(crate) fn end_keep_alive<B>(self, response: &mut Response<B>) {
        if self.http1 && response.status() != StatusCode::SWITCHING_PROTOCOLS {
            let close = HeaderValue::from_static("close");
            response.headers_mut().insert(CONNECTION, close);
        }
    }
}

/// A refusal or failure, by its cause and the limit that was reached.
pub(crate) struct Problem {
    status: StatusCode,
    label: &'static str,
    message: String,
    limit: Option<(&'static str, u128)>,
}

impl Problem {
    pub(crate) fn new(status: StatusCode, label: &'static str, message: impl Display) -> Self {
        Self {
            status,
            label,
            message: message.to_string(),
            limit: None,
        }
    }

    pub(crate) fn unavailable(label: &'static str, message: impl Display) -> Self {
        Self::new(StatusCode::SERVICE_UNAVAILABLE, label, message)
    }

    pub(crate) fn closed() -> Self {
        Self::unavailable("closed", "the server is shutting down")
    }

    pub(crate) fn abandoned() -> Self {
        let why = "the request was abandoned at the shutdown deadline";
        Self::unavailable("abandoned", why)
    }

    /// The details belong in the log, not with the client.
    pub(crate) fn internal() -> Self {
        let status = StatusCode::INTERNAL_SERVER_ERROR;
        Self::new(status, "internal", "the request failed inside the server")
    }

    pub(crate) fn limit(mut self, count: usize) -> Self {
        self.limit = Some(("limit", count as u128));
        self
    }

    pub(crate) fn time_limit(mut self, time: Duration) -> Self {
        self.limit = Some(("limit_ms", time.as_millis()));
        self
    }

    pub(crate) fn answer<B>(self, asked: Asked) -> Response<ResponseBody<B>> {
        let mut response = if asked.grpc {
            self.to_grpc()
        } else {
            json(self.to_json(), asked)
        };
        *response.status_mut() = self.status;
        if let StatusCode::TOO_MANY_REQUESTS | StatusCode::SERVICE_UNAVAILABLE = self.status {
            let seconds = HeaderValue::from_static("1");
            response.headers_mut().insert(RETRY_AFTER, seconds);
        }
        response
    }

    fn to_json(&self) -> String {
        let mut json = format!(r#"{{"error":"{}","message":""#, self.label);
        for c in self.message.chars() {
            match c {
                '"' | '\\' => json.extend(['\\', c]),
                '\0'..' ' => _ = write!(json, "\\u{:04x}", u32::from(c)),
                _ => json.push(c),
            }
        }
        json.push('"');
        if let Some((key, limit)) = self.limit {
            _ = write!(json, r#","{key}":{limit}"#);
        }
        json + "}"
    }

    /// A gRPC client would take a JSON body for a corrupt message, and reads these headers instead.
    fn to_grpc<B>(&self) -> Response<ResponseBody<B>> {
        let code: u16 = match self.status {
            StatusCode::BAD_REQUEST => 3,
            StatusCode::TOO_MANY_REQUESTS => 8,
            StatusCode::SERVICE_UNAVAILABLE => 14,
            _ => 13,
        };
        let mut message = String::new();
        for byte in self.message.bytes() {
            match byte {
                b' '..=b'~' if byte != b'%' => message.push(byte.into()),
                _ => _ = write!(message, "%{byte:02X}"),
            }
        }
        let mut response = Response::<ResponseBody<B>>::default();
        let headers = response.headers_mut();
        headers.insert(CONTENT_TYPE, HeaderValue::from_static("application/grpc"));
        headers.insert("grpc-status", code.into());
        if let Ok(message) = HeaderValue::try_from(message) {
            headers.insert("grpc-message", message);
        }
        response
    }
}

pub(crate) fn json<B>(text: String, asked: Asked) -> Response<ResponseBody<B>> {
    // An HTTP/2 server sends whatever body it is given, even in answer to a `HEAD`.
    let body = if asked.head { String::new() } else { text };
    let mut response = Response::new(ResponseBody::own(body.into()));
    let json = HeaderValue::from_static("application/json");
    response.headers_mut().insert(CONTENT_TYPE, json);
    response
}
