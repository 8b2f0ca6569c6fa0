//! HTTP clients, which retry as real ones do.

use std::time::Duration;

use bytes::Bytes;
use futures_lite::FutureExt;
use http::Method;
use http_body_util::{BodyExt, Full};
use hyper_util::rt::TokioIo;
use tidegate_core::BoxError;
use tidegate_core::scope::Scope;
use tidegate_core::time::Timer;
use tokio::io::DuplexStream;

use crate::fault::{Fault, Place};
use crate::network::Network;
use crate::process::Process;
use crate::record::{Answer, Order};
use crate::timeline::{Kind, quoted};
use crate::world::World;

/// How long a client waits for a response, and the first and the longest pause before it tries
/// again.
const TIMEOUT: Duration = Duration::from_secs(20);
const PAUSES: [Duration; 2] = [Duration::from_millis(250), Duration::from_secs(8)];
const LATE_RETRY: Duration = Duration::from_secs(300);

const AT_ANSWER: &[Fault] = &[
    Fault::LostReply,
    Fault::LateRetry,
    Fault::Kill,
    Fault::PowerLoss,
    Fault::Signal,
    Fault::TwoSignals,
];

/// A request that a client of a [`CrashTest`](crate::CrashTest) sends until it has a final answer.
///
/// It is sent again, unchanged, after a broken connection, after 20 s of silence, and after 408,
/// 409, 425, 429 or any 5xx. A 2xx or a 3xx acknowledges it.
///
/// Its *mark* is the text by which its landings are known, in their bodies or keys. That is its
/// body, so give each request a different one.
#[derive(Clone, Debug)]
#[must_use]
pub struct Request {
    method: Method,
    target: String,
    headers: Vec<(String, String)>,
    body: Bytes,
    mark: Vec<u8>,
    /// Whether it may have an effect, and nothing says how to recognise that.
    pub(crate) lacks_mark: bool,
    port: Option<u16>,
    pub(crate) delay: Duration,
}

impl Request {
    /// A request for `target`, which is a path and perhaps a query.
    pub fn new(method: Method, target: &str, body: impl AsRef<[u8]>) -> Self {
        Self {
            lacks_mark: !method.is_safe() && body.as_ref().is_empty(),
            method,
            target: target.into(),
            headers: Vec::new(),
            body: Bytes::copy_from_slice(body.as_ref()),
            mark: body.as_ref().into(),
            port: None,
            delay: Duration::ZERO,
        }
    }

    /// A `POST`.
    pub fn post(target: &str, body: impl AsRef<[u8]>) -> Self {
        Self::new(Method::POST, target, body)
    }

    /// A `GET`, which has no mark.
    pub fn get(target: &str) -> Self {
        Self::new(Method::GET, target, "")
    }

    /// Adds a header.
    pub fn header(mut self, name: &str, value: &str) -> Self {
        self.headers.push((name.into(), value.into()));
        self
    }

    /// Sets its mark, for a service that does not pass the body on as it is. With an empty one,
    /// nothing is expected to land.
    pub fn mark(self, mark: impl AsRef<[u8]>) -> Self {
        Self {
            mark: mark.as_ref().into(),
            lacks_mark: false,
            ..self
        }
    }

    /// Sends it to this port, and not to the first that the service has bound.
    pub fn port(self, port: u16) -> Self {
        Self {
            port: Some(port),
            ..self
        }
    }

    /// Has its client wait this long before it.
    pub fn after(self, delay: Duration) -> Self {
        Self { delay, ..self }
    }

    pub(crate) fn order(&self) -> Order {
        let request = format!("{} {}", self.method, self.target);
        Order {
            request,
            mark: self.mark.clone(),
            answer: None,
        }
    }

    pub(crate) fn build(&self) -> http::Result<http::Request<Full<Bytes>>> {
        let mut request = http::Request::builder()
            .method(&self.method)
            .uri(&self.target);
        if !self
            .headers
            .iter()
            .any(|it| it.0.eq_ignore_ascii_case("host"))
        {
            request = request.header("host", "service");
        }
        let add = |request: http::request::Builder, (name, value): &(String, String)| {
            request.header(name, value)
        };
        self.headers
            .iter()
            .fold(request, add)
            .body(Full::new(self.body.clone()))
    }

    /// Sends it until it has a final answer, which it records as that of the order `number`.
    pub(crate) async fn send(&self, world: &World, network: &Network, client: &str, number: usize) {
        let Order { request, mark, .. } = self.order();
        let note = |text| world.note(client, Kind::Request(number), text);
        let (mut pause, mut backoff) = (self.delay, PAUSES[0]);
        loop {
            world.sleep(pause).await;
            (pause, backoff) = (world.about(backoff), (backoff * 2).min(PAUSES[1]));
            let Some((server, stream)) = network.connect(world, self.port) else {
                note(format!("cannot connect to send {request}"));
                continue;
            };
            note(format!("sends {request} to {}", server.name));
            let (status, body) = match self.attempt(&server, stream).await {
                Ok(Some(response)) => response,
                Ok(None) => {
                    note("hangs up".into());
                    pause = Duration::ZERO;
                    continue;
                }
                Err(error) => {
                    note(format!("gets no answer: {error}"));
                    continue;
                }
            };
            if matches!(status, 408 | 409 | 425 | 429 | 500..) {
                note(format!("gets {status} {}", quoted(&body)));
                continue;
            }
            match server.point(Place::Client, AT_ANSWER, || {
                format!("as it answers {request}")
            }) {
                Some(Fault::LostReply) => {}
                Some(Fault::LateRetry) => pause = LATE_RETRY,
                _ => {
                    note(format!("gets {status} {}", quoted(&body)));
                    let answer = Answer {
                        request,
                        mark,
                        status,
                        body: body.into(),
                    };
                    return world.state().orders[number].answer = Some(answer);
                }
            }
        }
    }

    /// Gives `None` if it is made to hang up.
    async fn attempt(
        &self,
        server: &Process,
        stream: DuplexStream,
    ) -> Result<Option<(u16, Bytes)>, BoxError> {
        let call = Scope::root(server.world.runtime.clock().clone());
        server.state().calls.push(call.clone());
        let exchange = async {
            let (mut sender, connection) =
                hyper::client::conn::http1::handshake(TokioIo::new(stream)).await?;
            let response = async {
                let response = sender.send_request(self.build()?).await?;
                Ok(Some((
                    response.status().as_u16(),
                    response.collect().await?.to_bytes(),
                )))
            };
            // When the connection ends, the response learns why.
            let drive = async {
                drop(connection.await);
                std::future::pending().await
            };
            response.or(drive).await
        };
        let hung_up = async {
            call.cancelled().await;
            Ok(None)
        };
        let answer = server.timeout(TIMEOUT, hung_up.or(exchange)).await;
        call.cancel();
        server.state().calls.retain(|call| !call.is_cancelled());
        match server.is_dead() && server.state().signalled_at.is_none() {
            true => Err("the connection was reset".into()),
            false => answer?,
        }
    }
}
