//! A client of the payment provider, on any of the three runtimes.
//!
//! Each request has a connection of its own. A failure to connect proves that nothing was sent,
//! which a failure on a reused connection would not.

use std::fmt::Display;
use std::future::pending;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, Ordering};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::http::header::{CONNECTION, CONTENT_LENGTH, CONTENT_TYPE, HOST};
use axum::http::request::Builder;
use axum::http::{HeaderValue, Method, Request, StatusCode};
use axum::response::Response;
use futures_lite::FutureExt;
use http_body_util::{BodyExt, Limited};
use hyper_util::rt::TokioIo;
use tidegate::BoxError;
use tidegate::journal::IdempotencyKey;
use tidegate::runtime::RuntimeHandle;
use tidegate::time::Timer;
use tokio::io::{AsyncRead, AsyncWrite};
use tokio_util::compat::FuturesAsyncReadCompatExt;

use crate::args::{Args, Executor};
use crate::url::Url;

const MAX_RECEIPT_LEN: usize = 512 << 10;

#[derive(Clone)]
pub(crate) struct Provider(Arc<Settings>);

struct Settings {
    url: Url,
    executor: Executor,
    runtime: RuntimeHandle,
    /// For a charge. A look-up has only the reconciler's limit.
    connect_limit: Duration,
    /// So that an outage is logged once.
    is_down: AtomicBool,
}

pub(crate) enum Failure {
    NotSent,
    /// The provider may have acted on the request, or may yet.
    Uncertain(BoxError),
}

trait Socket: AsyncRead + AsyncWrite + Send + Unpin {}

impl<T: AsyncRead + AsyncWrite + Send + Unpin> Socket for T {}

impl Provider {
    /// Gives `None` if the arguments name no provider.
    pub(crate) fn new(args: &Args, runtime: &RuntimeHandle) -> Option<Self> {
        Some(Self(Arc::new(Settings {
            url: args.pay.provider.clone()?,
            executor: args.runtime,
            runtime: runtime.clone(),
            // A charge starts with half of its flight left or more, which this must not use up.
            connect_limit: args.pay.flight() / 4,
            is_down: AtomicBool::new(false),
        })))
    }

    /// Gives the provider's 200 or 402, with its receipt. The caller limits the time.
    pub(crate) async fn charge(
        &self,
        key: IdempotencyKey,
        kind: Option<&HeaderValue>,
        body: Bytes,
    ) -> Result<Response, Failure> {
        let mut request = self
            .request(Method::POST, format_args!("charges/{key}"))
            .header(CONTENT_LENGTH, body.len());
        if let Some(kind) = kind {
            request = request.header(CONTENT_TYPE, kind);
        }
        let socket = self.connect(self.0.connect_limit).await;
        let socket = socket.map_err(|_| Failure::NotSent)?;
        let reply = exchange(socket, request, body.into()).await;
        reply.and_then(certain).map_err(Failure::Uncertain)
    }

    /// Gives the same, if the charge is complete.
    pub(crate) async fn find(&self, key: IdempotencyKey) -> Result<Option<Response>, BoxError> {
        let request = self.request(Method::GET, format_args!("charges/{key}"));
        let socket = self.connect(Duration::MAX).await?;
        let reply = exchange(socket, request, Body::empty()).await?;
        match reply.status() {
            StatusCode::NOT_FOUND => Ok(None),
            _ => certain(reply).map(Some),
        }
    }

    /// Gives the provider's 200 to `GET /work`. The caller limits the time.
    pub(crate) async fn work(&self) -> Result<Response, BoxError> {
        let request = self.request(Method::GET, "work");
        let reply = exchange(self.connect(Duration::MAX).await?, request, Body::empty()).await?;
        match reply.status() {
            StatusCode::OK => Ok(reply),
            status => Err(format!("the provider answered {status}").into()),
        }
    }

    fn request(&self, method: Method, path: impl Display) -> Builder {
        let Url { address, prefix } = &self.0.url;
        let request = Request::builder()
            .method(method)
            .uri(format!("{prefix}/{path}"));
        request.header(HOST, address).header(CONNECTION, "close")
    }

    async fn connect(&self, limit: Duration) -> Result<Box<dyn Socket>, BoxError> {
        let (settings, address) = (&self.0, self.0.url.address.as_str());
        let connect = async {
            Ok::<Box<dyn Socket>, BoxError>(match settings.executor {
                Executor::Tokio => Box::new(tokio::net::TcpStream::connect(address).await?),
                Executor::Smol => Box::new(smol::net::TcpStream::connect(address).await?.compat()),
                Executor::AsyncStd => {
                    Box::new(async_std::net::TcpStream::connect(address).await?.compat())
                }
            })
        };
        let limited = settings.runtime.timeout(limit, connect);
        let connected = limited.await.unwrap_or_else(|late| Err(late.into()));
        let was_down = settings.is_down.swap(connected.is_err(), Ordering::Relaxed);
        if let (Err(error), false) = (&connected, was_down) {
            tracing::warn!("cannot connect to the provider at {address}: {error}");
        }
        connected
    }
}

/// Keeps the reply's status, body and type of content.
async fn exchange(
    socket: Box<dyn Socket>,
    request: Builder,
    body: Body,
) -> Result<Response, BoxError> {
    let request = request.body(body)?;
    let (mut sender, connection) =
        hyper::client::conn::http1::handshake(TokioIo::new(socket)).await?;
    let reply = async {
        let (head, body) = sender.send_request(request).await?.into_parts();
        let body = Limited::new(body, MAX_RECEIPT_LEN).collect().await?;
        let mut reply = Response::builder().status(head.status);
        if let Some(kind) = head.headers.get(CONTENT_TYPE) {
            reply = reply.header(CONTENT_TYPE, kind);
        }
        Ok(reply.body(body.to_bytes().into())?)
    };
    let drive = async {
        let _the_reply_fails_too = connection.await;
        pending().await
    };
    reply.or(drive).await
}

fn certain(reply: Response) -> Result<Response, BoxError> {
    match reply.status() {
        StatusCode::OK | StatusCode::PAYMENT_REQUIRED => Ok(reply),
        status => Err(format!("the provider answered {status}").into()),
    }
}
