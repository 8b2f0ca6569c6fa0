//! The server. `accept` takes connections, and each gets a task in `connection`, where hyper speaks
//! the protocol over a `link` that a `watchdog` holds to the limits.

mod accept;
mod connection;
mod exchange;
mod grpc_health;
mod limits;
mod link;
mod open;
mod settings;
mod streams;
mod timer;
mod watchdog;

pub use limits::{Limits, LimitsBuilder};

use std::fmt;
use std::sync::Arc;
use std::time::Duration;

use bytes::Bytes;
use futures_lite::FutureExt;
use http::{Request, Response};
use http_body::Body;
use tidegate_core::__private::{catch_panic, log};
use tidegate_core::BoxError;
use tidegate_core::lifecycle::Entrance;
use tidegate_core::runtime::Spawner;
use tidegate_core::scope::Scope;
use tidegate_core::time::Timer;
use tidegate_host::service::{Server, ServerContext};
use tower_service::Service;

use self::accept::Acceptor;
use self::open::OpenConnections;
use self::settings::Settings;
use crate::answer::Format;
use crate::layers::{Paths, ProbeLayer};
use crate::listener::Listener;
use crate::problem::Problem;
use crate::request::{Origin, RequestBody};

/// After the deadline: the time for the 503s to go out, and then for the connections to be dropped.
const LAST_WORDS: Duration = Duration::from_millis(150);

/// An HTTP/1.1 and HTTP/2 server for any tower service, which owns its connections and so always
/// stops on time. It puts the service behind a [`ProbeLayer`] and a
/// [`DrainLayer`](crate::DrainLayer).
///
/// From the drain on it tells clients to go elsewhere. At the close it closes the listener and idle
/// connections, and still serves what had reached it, in the accept backlog too. It ends once every
/// admitted response is written out, or within a few hundred milliseconds of abandonment, whatever
/// its clients do.
///
/// Give it an axum `Router` after `with_state`, with `()` if there is none: until then, axum
/// rebuilds a route's layers for every request.
///
/// If the listener fails for good, the server closes the lifecycle, finishes what it has admitted
/// and returns the error.
///
/// ```
/// # use std::io::{Read, Write};
/// # use axum::{Router, routing::get};
/// # use tidegate_core::{lifecycle::Lifecycle, runtime::Runtime};
/// # use tidegate_host::service::{Server, ServerContext};
/// # use tidegate_http::{Http, Listener};
/// # use tidegate_smol::Smol;
/// let (runtime, lifecycle) = (Smol::global(), Lifecycle::new());
/// let listener = Listener::bind(&runtime, "127.0.0.1:0")?;
/// let address = listener.local_addr().unwrap();
/// let http = Http::new(listener, Router::new().route("/", get(async || "hello")));
///
/// // A program passes it to `Service::serve`, which does this and drives the lifecycle.
/// let serving = runtime.spawn(http.serve(ServerContext::new(runtime.clone(), lifecycle.clone())));
///
/// let (mut client, mut reply) = (std::net::TcpStream::connect(address)?, String::new());
/// client.write_all(b"GET / HTTP/1.0\r\n\r\n")?;
/// client.read_to_string(&mut reply)?;
/// assert!(reply.ends_with("hello"));
///
/// lifecycle.close();
/// serving.join_blocking()??;
/// # Ok::<(), tidegate_core::BoxError>(())
/// ```
///
/// # Cancel safety
///
/// Dropping the future of [`Server::serve`] drops every connection.
pub struct Http<S> {
    listener: Listener,
    service: S,
    limits: Limits,
    probes: Option<Paths>,
    grpc_probes: bool,
    format: Option<Format>,
}

impl<S> Http<S> {
    /// Serves `service` on `listener`, with the default [`Limits`].
    pub fn new(listener: Listener, service: S) -> Self {
        Self {
            listener,
            service,
            limits: Limits::default(),
            probes: Some(Paths::default()),
            grpc_probes: false,
            format: None,
        }
    }

    /// Replaces the limits.
    #[must_use]
    pub fn limits(mut self, limits: Limits) -> Self {
        self.limits = limits;
        self
    }

    /// Writes refusals, and the answers of [`error_response`](crate::error_response), in the
    /// program's own format. `write` is given the response that would be sent, to change as it
    /// likes. gRPC keeps its own form.
    ///
    /// ```
    /// # use tidegate_http::Http;
    /// fn as_text<S>(http: Http<S>) -> Http<S> {
    ///     http.refusals(|problem, response| {
    ///         response.headers_mut().insert("content-type", "text/plain".try_into().unwrap());
    ///         *response.body_mut() = problem.message().to_owned().into();
    ///     })
    /// }
    /// ```
    #[must_use]
    pub fn refusals(
        mut self,
        write: impl Fn(&Problem, &mut Response<Bytes>) + Send + Sync + 'static,
    ) -> Self {
        self.format = Some(Arc::new(write));
        self
    }

    /// Answers the liveness probe on `path`, in place of `/healthz`.
    #[must_use]
    pub fn live_path(mut self, path: impl Into<String>) -> Self {
        self.probes.get_or_insert_default().live = path.into();
        self
    }

    /// Answers the readiness probe on `path`, in place of `/readyz`.
    #[must_use]
    pub fn ready_path(mut self, path: impl Into<String>) -> Self {
        self.probes.get_or_insert_default().ready = path.into();
        self
    }

    /// Also answers `Check` and `Watch` of `grpc.health.v1.Health`, in place of the service. The
    /// name `""` or `readiness` follows `/readyz`, and `liveness` is always serving. A watch ends
    /// at the drain.
    #[must_use]
    pub fn grpc_probes(mut self) -> Self {
        self.grpc_probes = true;
        self
    }

    /// Answers no probes, as on a public port when another server answers them on a private one.
    #[must_use]
    pub fn without_probes(mut self) -> Self {
        self.probes = None;
        self
    }
}

impl<S, B> Server for Http<S>
where
    S: Service<Request<RequestBody>, Response = Response<B>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxError> + Send,
    B: Body<Error: Into<BoxError>> + Send + 'static,
{
    fn serve(self, context: ServerContext) -> impl Future<Output = Result<(), BoxError>> + 'static {
        let entrance = context.lifecycle().entrance().ok();
        self.run(context, entrance)
    }
}

impl<S, B> Http<S>
where
    S: Service<Request<RequestBody>, Response = Response<B>> + Clone + Send + 'static,
    S::Future: Send,
    S::Error: Into<BoxError> + Send,
    B: Body<Error: Into<BoxError>> + Send + 'static,
{
    async fn run(self, context: ServerContext, entrance: Option<Entrance>) -> Result<(), BoxError> {
        let Self {
            mut listener,
            service,
            limits,
            probes,
            grpc_probes,
            format,
        } = self;
        let (runtime, lifecycle) = (context.runtime().clone(), context.lifecycle().clone());
        let stop = Scope::root(runtime.timer().clone());
        let mut stop_on_drop = StopOnDrop(Some(stop.clone()));
        let (open, most) = (Arc::<OpenConnections>::default(), limits.connections);
        let mut origin = Origin::new(
            lifecycle.clone(),
            runtime.clone(),
            context.scope().clone(),
            stop.clone(),
        );
        origin.context = Some(Arc::new(context.clone()));
        (origin.format, origin.read_stall_timeout) = (format, limits.read_stall_timeout);
        let settings = Arc::new(Settings {
            origin,
            entrance,
            open: open.clone(),
            context: context.clone(),
            limits,
            probes: probes.map(|paths| {
                ProbeLayer::new(context.health().clone())
                    .live_path(paths.live)
                    .ready_path(paths.ready)
            }),
            grpc_probes,
            offer: listener
                .offer
                .clone()
                .filter(|_| listener.handshake.is_none()),
            handshake: listener.handshake.take(),
        });

        let mut acceptor = Acceptor::new(listener, &runtime, &open, move |accepted, place| {
            let task = connection::serve(accepted, place, settings.clone(), service.clone());
            settings.origin.runtime.spawn_detached(Box::pin(async {
                if let Err(panic) = catch_panic(task).await {
                    log!(ERROR, "a connection's task {panic}");
                }
            }));
        });
        let mut ended = acceptor.run_until(lifecycle.draining(), most).await;
        if ended.is_none() && !acceptor.is_shared() {
            ended = acceptor.run_until(lifecycle.closed(), most).await;
        }
        if ended.is_some() {
            context.close();
        }

        let finish = async {
            if ended.is_none() {
                acceptor.empty_backlog().await;
            }
            drop(acceptor);
            lifecycle.closed().await;
            open.fewer_than(1).await;
            // WebSocket handlers may still be tidying up, each under its own guard.
            stop_on_drop.0 = None;
        };
        let give_up = async {
            lifecycle.abandoned().await;
            runtime.sleep(LAST_WORDS).await;
            stop.cancel();
        };
        finish.or(give_up).await;
        _ = runtime.timeout(LAST_WORDS, open.fewer_than(1)).await;
        ended.unwrap_or(Ok(()))
    }
}

impl<S> fmt::Debug for Http<S> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Http")
            .field("listener", &self.listener)
            .field("limits", &self.limits)
            .finish_non_exhaustive()
    }
}

struct StopOnDrop(Option<Scope>);

impl Drop for StopOnDrop {
    fn drop(&mut self) {
        self.0.iter().for_each(Scope::cancel);
    }
}
