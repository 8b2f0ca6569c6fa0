//! A server on a manual clock, over pipes in memory.

use std::io;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, Mutex};
use std::task::Poll;
use std::time::Duration;

use axum::Router;
use axum::body::Body;
use futures_lite::stream;
use http::{Request, Response};
use http_body_util::BodyExt;
use hyper::body::Incoming;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::TokioIo;
use tidegate_core::BoxError;
use tidegate_core::admission::{Admission, Policy, PolicyBuilder};
use tidegate_core::runtime::{ManualRuntime, Runtime, RuntimeHandle, Task};
use tidegate_core::time::{Clock, Instant, ManualClock, ManualSleep, Timer};
use tidegate_host::service::{Server, ServerContext};
use tidegate_http::{Http, Limits, LimitsBuilder, Listener};
use tokio::io::{AsyncReadExt, AsyncWriteExt, DuplexStream, duplex};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::app::App;

/// What the README recommends.
pub(crate) fn readme_policy() -> PolicyBuilder {
    Policy::builder(16).reserve(1).charge_by_time()
}

pub(crate) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) struct Rig {
    pub(crate) runtime: ManualRuntime,
    pub(crate) app: App,
    pub(crate) incoming: UnboundedSender<io::Result<DuplexStream>>,
    pub(crate) accept_times: Arc<Mutex<Vec<Duration>>>,
    pub(crate) timers_set: Arc<AtomicUsize>,
    pub(crate) serving: Task<Result<(), BoxError>>,
}

struct Counting(ManualClock, Arc<AtomicUsize>);

impl Clock for Counting {
    fn now(&self) -> Instant {
        self.0.now()
    }
}

impl Timer for Counting {
    type Sleep = ManualSleep;

    fn sleep_until(&self, deadline: Instant) -> ManualSleep {
        self.1.fetch_add(1, Ordering::Relaxed);
        self.0.sleep_until(deadline)
    }
}

impl Rig {
    pub(crate) fn new() -> Self {
        Self::with(Limits::builder())
    }

    pub(crate) fn with(limits: LimitsBuilder) -> Self {
        Self::build(Policy::builder(16), limits, App::router)
    }

    /// Serves `routes` with the default limits.
    pub(crate) fn serving(policy: PolicyBuilder, routes: impl FnOnce(&App) -> Router) -> Self {
        Self::build(policy, Limits::builder(), routes)
    }

    pub(crate) fn build(
        policy: PolicyBuilder,
        limits: LimitsBuilder,
        routes: impl FnOnce(&App) -> Router,
    ) -> Self {
        let runtime = ManualRuntime::new();
        let app = App::with(Admission::with_timer(
            policy.build().unwrap(),
            runtime.clone(),
        ));
        let (incoming, mut arrivals) = unbounded_channel();
        let accept_times = Arc::<Mutex<Vec<_>>>::default();
        let (clock, times) = (runtime.clone(), accept_times.clone());
        let listener = Listener::from_stream(stream::poll_fn(move |cx| {
            let arrival = std::task::ready!(arrivals.poll_recv(cx));
            times.lock().unwrap().push(clock.now() - Instant::ZERO);
            Poll::Ready(arrival)
        }));
        let timers_set = Arc::<AtomicUsize>::default();
        let timer = Counting(runtime.clock().clone(), timers_set.clone());
        let handle = RuntimeHandle::new(runtime.clone()).with_timer(timer);
        let http = Http::new(listener, routes(&app)).limits(limits.build().unwrap());
        let serving = runtime.spawn(http.serve(ServerContext::new(handle, app.lifecycle.clone())));
        Self {
            runtime,
            app,
            incoming,
            accept_times,
            timers_set,
            serving,
        }
    }

    pub(crate) fn connect(&self, bytes: impl AsRef<[u8]>) -> DuplexStream {
        let (mut client, server) = duplex(128 * 1024);
        self.incoming.send(Ok(server)).unwrap();
        self.send(&mut client, bytes);
        client
    }

    pub(crate) fn send(&self, client: &mut DuplexStream, bytes: impl AsRef<[u8]>) {
        self.runtime
            .block_on(client.write_all(bytes.as_ref()))
            .unwrap();
        self.runtime.run_until_stalled();
    }

    pub(crate) fn read(&self, client: &mut DuplexStream) -> String {
        let mut bytes = Vec::with_capacity(128 * 1024);
        self.within(client.read_buf(&mut bytes)).unwrap();
        self.runtime.run_until_stalled();
        String::from_utf8_lossy(&bytes).into()
    }

    pub(crate) fn pass(&self, time: Duration) {
        self.runtime.block_on(self.runtime.sleep(time));
        self.runtime.run_until_stalled();
    }

    pub(crate) fn within<F: Future>(&self, future: F) -> F::Output {
        self.runtime
            .block_on(self.runtime.timeout(secs(10_000), future))
            .unwrap()
    }

    pub(crate) fn now(&self) -> Duration {
        self.runtime.now() - Instant::ZERO
    }

    pub(crate) fn closed_at(&self, mut client: DuplexStream) -> Duration {
        self.within(client.read_to_end(&mut Vec::new())).unwrap();
        self.now()
    }

    pub(crate) fn ended_at(&mut self) -> (Duration, Result<(), String>) {
        let ended = self.runtime.timeout(secs(10_000), &mut self.serving);
        let ended = self.runtime.block_on(ended).unwrap().unwrap();
        (self.now(), ended.map_err(|error| error.to_string()))
    }

    /// Reads until `end` has come.
    #[track_caller]
    pub(crate) fn read_until(&self, client: &mut DuplexStream, end: &str) -> String {
        let mut text = String::new();
        while !text.contains(end) {
            let more = self.read(client);
            assert!(!more.is_empty(), "it closed before {end:?}: {text:.500}");
            text += &more;
        }
        text
    }

    /// hyper's own HTTP/2 client, which answers pings.
    pub(crate) fn http2(&self) -> Http2 {
        let handshake = http2::Builder::new(Executor(self.runtime.clone()))
            .initial_stream_window_size(65_535)
            .handshake(TokioIo::new(self.connect("")));
        let (sender, connection) = self.within(handshake).unwrap();
        self.runtime.spawn(connection);
        self.runtime.run_until_stalled();
        Http2(sender, self.runtime.clone())
    }

    /// The status and the text of a response.
    pub(crate) fn finish(&self, started: Started) -> (u16, String) {
        let response = self.within(started).unwrap().unwrap();
        let status = response.status().as_u16();
        let body = self.within(response.collect()).unwrap().to_bytes();
        (status, String::from_utf8_lossy(&body).into())
    }
}

pub(crate) struct Http2(SendRequest<Body>, ManualRuntime);

pub(crate) type Started = Task<hyper::Result<Response<Incoming>>>;

impl Http2 {
    pub(crate) fn start(&mut self, request: Request<Body>) -> Started {
        let started = self.1.spawn(self.0.send_request(request));
        self.1.run_until_stalled();
        started
    }
}

pub(crate) fn post(tenant: &str, path: &str, body: impl Into<Body>) -> Request<Body> {
    let request = Request::post(format!("http://test{path}")).header("x-tenant", tenant);
    request.body(body.into()).unwrap()
}

pub(crate) fn get(tenant: &str, path: &str) -> Request<Body> {
    let mut request = post(tenant, path, ());
    *request.method_mut() = http::Method::GET;
    request
}

/// A body that goes on for as long as the sender is kept.
pub(crate) fn open_body() -> (UnboundedSender<&'static str>, Body) {
    let (sender, mut pieces) = unbounded_channel();
    let pieces = stream::poll_fn(move |cx| {
        pieces
            .poll_recv(cx)
            .map(|piece| piece.map(Ok::<_, io::Error>))
    });
    (sender, Body::from_stream(pieces))
}

#[derive(Clone)]
struct Executor(ManualRuntime);

impl<F: Future<Output: Send + 'static> + Send + 'static> hyper::rt::Executor<F> for Executor {
    fn execute(&self, task: F) {
        self.0.spawn(task);
    }
}
