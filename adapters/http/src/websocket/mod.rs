//! WebSockets that the drain waits for and tells at the close, on any runtime.
//!
//! ```
//! # use axum::{extract::Request, response::IntoResponse};
//! # use tidegate_http::websocket::Upgrade;
//! async fn echo(request: Request) -> impl IntoResponse {
//!     Upgrade::new(request).accept(async |socket| {
//!         while let Some(message) = socket.recv().await? {
//!             socket.send(message).await?;
//!         }
//!         Ok(())
//!     })
//! }
//! ```

mod code;
mod codec;
mod message;
mod session;
mod socket;
mod transport;

pub use code::CloseCode;
pub use message::{Message, WebSocketError};
pub use socket::WebSocket;

use std::fmt;
use std::time::Duration;

use http::header::{
    AUTHORIZATION, CONNECTION, COOKIE, HOST, ORIGIN, SEC_WEBSOCKET_ACCEPT, SEC_WEBSOCKET_KEY,
    SEC_WEBSOCKET_PROTOCOL, SEC_WEBSOCKET_VERSION, UPGRADE,
};
use http::request::Parts;
use http::{HeaderMap, HeaderName, HeaderValue, Method, Request, Response, StatusCode, Version};
use hyper::upgrade::OnUpgrade;
use tidegate_core::BoxError;
use tidegate_core::runtime::Spawner;
use tidegate_core::scope::Scope;

use self::session::{Options, Session};
use crate::errors::error_response;
use crate::problem::Problem;
use crate::request::{InFlight, ResponseBody};

/// A request to open a WebSocket, over HTTP/1.1. It must have come through the drain layer.
#[must_use]
pub struct Upgrade {
    head: Parts,
    protocol: Option<HeaderValue>,
    is_origin_listed: bool,
    options: Options,
}

impl Upgrade {
    /// Takes `request`. If it is no WebSocket handshake, [`Upgrade::accept`] answers so.
    pub fn new<B>(request: Request<B>) -> Self {
        Self {
            head: request.into_parts().0,
            protocol: None,
            is_origin_listed: false,
            options: Options {
                max_message_size: 1 << 20,
                keep_alive: Duration::from_secs(20),
                ping_timeout: Duration::from_secs(40),
                notice: None,
            },
        }
    }

    /// The largest message to receive, in bytes. A larger one closes the socket with code 1009.
    /// The default is 1 MiB.
    pub fn max_message_size(mut self, bytes: usize) -> Self {
        self.options.max_message_size = bytes;
        self
    }

    /// Sends a ping every `interval`, so that proxies keep the connection and a frozen client is
    /// noticed. The default is 20 s. Zero and `Duration::MAX` mean never.
    pub fn keep_alive(mut self, interval: Duration) -> Self {
        self.options.keep_alive = interval;
        self
    }

    /// How long the client has to answer a ping before its connection is dropped. Once the client
    /// has gone, a handler that owes it no reply is dropped after this long too. The default is
    /// 40 s.
    pub fn ping_timeout(mut self, limit: Duration) -> Self {
        self.options.ping_timeout = limit;
        self
    }

    /// How long the handler has, from the close, to return or come back to [`WebSocket::recv`]
    /// before it is dropped. By default one that has received a message may be answering it, so it
    /// has until the deadline and its socket stays open; any other has 1 s. Set this for a handler
    /// that receives a subscription and then only sends.
    pub fn notice(mut self, limit: Duration) -> Self {
        self.options.notice = Some(limit);
        self
    }

    /// Chooses the first of these subprotocols that the client offers, if any.
    /// [`WebSocket::protocol`] tells which.
    pub fn protocols(mut self, supported: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let offered = |name: &str| {
            tokens(&self.head.headers, &SEC_WEBSOCKET_PROTOCOL).any(|token| token == name)
        };
        let chosen = supported.into_iter().find(|name| offered(name.as_ref()));
        self.protocol = chosen.and_then(|name| name.as_ref().parse().ok());
        self
    }

    /// Lets pages of these origins, such as `https://app.example.com`, connect with their visitor's
    /// credentials.
    ///
    /// A browser adds its cookies to a handshake whichever page asks for it. So one that has a
    /// `Cookie` or `Authorization`, and an `Origin` that is neither its `Host` nor listed here, is
    /// answered 403.
    pub fn origins(mut self, allowed: impl IntoIterator<Item: AsRef<str>>) -> Self {
        let origin = text_of(&self.head.headers, &ORIGIN);
        self.is_origin_listed =
            (allowed.into_iter()).any(|listed| listed.as_ref().eq_ignore_ascii_case(origin));
        self
    }

    /// Answers the handshake, and runs `handler` in a task of its own once that answer is sent.
    /// A request that is no valid handshake is answered 400 or 426 instead, and one from
    /// [another site](Upgrade::origins) 403.
    ///
    /// The socket holds a guard until the handler ends, but no permit. It closes with code 1000
    /// when the handler returns, or 1011 if that fails or panics.
    ///
    /// At the close [`WebSocket::recv`] gives the messages that had come, and then `None`. The
    /// client is sent code 1001 when the handler returns, or after its [`Upgrade::notice`].
    pub fn accept<F>(
        mut self,
        handler: impl FnOnce(WebSocket) -> F + Send + 'static,
    ) -> Response<ResponseBody>
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let key = match self.check() {
            Ok(key) => key,
            Err(problem) => return error_response(problem),
        };
        let session = match self.session() {
            Ok(session) => session,
            Err(why) => {
                let status = StatusCode::INTERNAL_SERVER_ERROR;
                return error_response(Problem::new(status, "internal", why));
            }
        };
        let runtime = session.origin.runtime.clone();
        runtime.spawn_detached(Box::pin(session.run(handler)));

        let mut response = Response::<ResponseBody<_>>::default();
        *response.status_mut() = StatusCode::SWITCHING_PROTOCOLS;
        let headers = response.headers_mut();
        headers.insert(CONNECTION, HeaderValue::from_static("upgrade"));
        headers.insert(UPGRADE, HeaderValue::from_static("websocket"));
        headers.insert(SEC_WEBSOCKET_ACCEPT, key);
        headers.extend(self.protocol.map(|name| (SEC_WEBSOCKET_PROTOCOL, name)));
        response
    }

    /// The value for `Sec-WebSocket-Accept`, if this is a valid handshake.
    fn check(&self) -> Result<HeaderValue, Problem> {
        let headers = &self.head.headers;
        let has = |name, token| tokens(headers, &name).any(|t| t.eq_ignore_ascii_case(token));
        let required = |why| {
            Problem::new(StatusCode::UPGRADE_REQUIRED, "bad_handshake", why)
                .with_header(UPGRADE, HeaderValue::from_static("websocket"))
                .with_header(SEC_WEBSOCKET_VERSION, HeaderValue::from_static("13"))
        };
        let bad = |why| Problem::new(StatusCode::BAD_REQUEST, "bad_handshake", why);
        if self.head.method != Method::GET || self.head.version != Version::HTTP_11 {
            return Err(bad("a WebSocket is opened with a GET over HTTP/1.1"));
        } else if !has(CONNECTION, "upgrade") || !has(UPGRADE, "websocket") {
            return Err(required("the request does not ask for a WebSocket"));
        } else if !has(SEC_WEBSOCKET_VERSION, "13") {
            return Err(required("the sec-websocket-version header must be 13"));
        } else if self.borrows_credentials() {
            let why = "a page of another origin may not connect with its visitor's credentials";
            return Err(Problem::new(StatusCode::FORBIDDEN, "bad_origin", why));
        }
        (headers.get(SEC_WEBSOCKET_KEY))
            .filter(|key| key.len() == 24)
            .map(|key| tungstenite::handshake::derive_accept_key(key.as_bytes()))
            .and_then(|accept| accept.parse().ok())
            .ok_or_else(|| bad("the sec-websocket-key header must be 16 bytes in base64"))
    }

    fn borrows_credentials(&self) -> bool {
        let headers = &self.head.headers;
        let origin = text_of(headers, &ORIGIN).split_once("://");
        let is_own = origin.is_some_and(|(_, it)| it.eq_ignore_ascii_case(text_of(headers, &HOST)));
        headers.contains_key(ORIGIN)
            && !(is_own || self.is_origin_listed)
            && (headers.contains_key(COOKIE) || headers.contains_key(AUTHORIZATION))
    }

    fn session(&mut self) -> Result<Session, &'static str> {
        const NO_LAYER: &str = "a WebSocket needs a request that is in flight under a drain layer";
        let extensions = &mut self.head.extensions;
        let request = extensions.remove::<InFlight>().ok_or(NO_LAYER)?;
        Ok(Session {
            in_flight: request.state.upgrade().ok_or(NO_LAYER)?.session(),
            scope: extensions.remove::<Scope>().ok_or(NO_LAYER)?,
            upgrade: (extensions.remove::<OnUpgrade>()).ok_or("the server allows no upgrades")?,
            origin: request.origin,
            protocol: self.protocol.clone(),
            options: self.options,
        })
    }
}

impl fmt::Debug for Upgrade {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Upgrade").finish_non_exhaustive()
    }
}

fn text_of<'a>(headers: &'a HeaderMap, name: &HeaderName) -> &'a str {
    let text = headers.get(name).and_then(|value| value.to_str().ok());
    text.unwrap_or_default()
}

fn tokens<'a>(
    headers: &'a HeaderMap,
    name: &HeaderName,
) -> impl Iterator<Item = &'a str> + use<'a> {
    let values = headers.get_all(name).into_iter();
    values
        .filter_map(|value| value.to_str().ok())
        .flat_map(|list| list.split(',').map(str::trim))
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn only_its_own_and_listed_origins_may_use_a_visitors_credentials() {
        let refusal = |headers: &[(&str, &str)]| {
            let handshake = [
                ("host", "shop.example:8080"),
                ("connection", "upgrade"),
                ("upgrade", "websocket"),
                ("sec-websocket-version", "13"),
                ("sec-websocket-key", "dGhlIHNhbXBsZSBub25jZQ=="),
            ];
            let request = (handshake.iter().chain(headers))
                .fold(Request::builder(), |it, &(name, value)| {
                    it.header(name, value)
                });
            let upgrade = Upgrade::new(request.body(()).unwrap()).origins(["https://app.example"]);
            upgrade.check().err().map(|it| it.status().as_u16())
        };
        for credentials in [("cookie", "session=1"), ("authorization", "Basic YTpi")] {
            assert_eq!(refusal(&[credentials]), None);
            for (origin, expected) in [
                ("https://Shop.example:8080", None),
                ("https://app.example", None),
                ("http://app.example", Some(403)),
                ("https://shop.example", Some(403)),
                ("https://shop.example:8080.other.example", Some(403)),
                ("null", Some(403)),
            ] {
                assert_eq!(
                    refusal(&[credentials, ("origin", origin)]),
                    expected,
                    "{origin}"
                );
                assert_eq!(refusal(&[("origin", origin)]), None, "{origin}");
            }
        }
    }
}
