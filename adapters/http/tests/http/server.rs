//! A server on a loopback port, on one of the runtimes.

use std::net::SocketAddr;
use std::ops::Deref;
use std::time::{Duration, Instant};

use tidegate_async_std::AsyncStd;
use tidegate_core::__private::block_on_timeout;
use tidegate_core::BoxError;
use tidegate_core::runtime::{Runtime, RuntimeHandle, Task};
use tidegate_host::service::{Server as _, ServerContext};
use tidegate_http::{Http, Limits, LimitsBuilder, Listener};
use tidegate_smol::Smol;
use tidegate_tokio::Tokio;
use tokio::sync::oneshot;

use crate::app::App;
use crate::client::Client;

/// Far longer than anything here needs, and far shorter than the limits of [`patient`].
pub(crate) const GENEROUS: Duration = Duration::from_secs(20);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum On {
    TokioCurrentThread,
    TokioMultiThread,
    Smol,
    AsyncStd,
}

pub(crate) enum Executor {
    Tokio {
        runtime: Tokio,
        _stop: oneshot::Sender<()>,
    },
    Smol(Smol),
    AsyncStd(AsyncStd),
}

/// Evaluates `$body` with `$runtime` bound to the executor's own type.
macro_rules! with_runtime {
    ($executor:expr, |$runtime:ident| $body:expr) => {
        match $executor {
            $crate::server::Executor::Tokio {
                runtime: $runtime, ..
            } => $body,
            $crate::server::Executor::Smol($runtime) => $body,
            $crate::server::Executor::AsyncStd($runtime) => $body,
        }
    };
}
pub(crate) use with_runtime;

impl Executor {
    pub(crate) fn new(on: On) -> Self {
        #[cfg(unix)]
        allow_many_descriptors();
        let mut builder = match on {
            On::Smol => return Self::Smol(Smol::global()),
            On::AsyncStd => return Self::AsyncStd(AsyncStd::global()),
            On::TokioCurrentThread => tokio::runtime::Builder::new_current_thread(),
            On::TokioMultiThread => tokio::runtime::Builder::new_multi_thread(),
        };
        let tokio = builder.worker_threads(2).enable_all().build().unwrap();
        let runtime = tokio.handle().clone().into();
        let (_stop, stopped) = oneshot::channel();
        std::thread::spawn(move || tokio.block_on(stopped));
        Self::Tokio { runtime, _stop }
    }

    pub(crate) fn handle(&self) -> RuntimeHandle {
        with_runtime!(self, |runtime| RuntimeHandle::new(runtime.clone()))
    }

    pub(crate) fn bind(&self) -> Listener {
        with_runtime!(self, |runtime| Listener::bind(runtime, "127.0.0.1:0")).unwrap()
    }
}

#[cfg(unix)]
fn allow_many_descriptors() {
    use rustix::process::{Resource, getrlimit, setrlimit};
    let mut limit = getrlimit(Resource::Nofile);
    let wanted = limit.maximum.unwrap_or(u64::MAX).min(10_000);
    limit.current = limit.current.map(|current| current.max(wanted));
    setrlimit(Resource::Nofile, limit).unwrap();
}

/// Limits that never come into play, so that a test cannot pass by waiting one out.
pub(crate) fn patient() -> LimitsBuilder {
    Limits::builder()
        .header_timeout(Duration::MAX)
        .idle_timeout(Duration::MAX)
        .write_stall_timeout(Duration::MAX)
        .read_stall_timeout(Duration::MAX)
        .ping_timeout(Duration::MAX)
        .linger(Duration::MAX)
}

pub(crate) struct Server {
    app: App,
    address: Option<SocketAddr>,
    pub(crate) task: Task<Result<(), BoxError>>,
    _executor: Executor,
}

impl Server {
    pub(crate) fn start(on: On) -> Self {
        Self::with(on, App::new(16), patient())
    }

    pub(crate) fn with(on: On, app: App, limits: LimitsBuilder) -> Self {
        let executor = Executor::new(on);
        let listener = executor.bind();
        Self::on(executor, listener, app, limits)
    }

    pub(crate) fn on(
        executor: Executor,
        listener: Listener,
        app: App,
        limits: LimitsBuilder,
    ) -> Self {
        let (runtime, address) = (executor.handle(), listener.local_addr());
        let http = Http::new(listener, app.router()).limits(limits.build().unwrap());
        let context = ServerContext::new(runtime.clone(), app.lifecycle.clone());
        Self {
            app,
            address,
            task: runtime.spawn(http.serve(context)),
            _executor: executor,
        }
    }

    pub(crate) fn address(&self) -> SocketAddr {
        self.address.unwrap()
    }

    /// Waits for `serve` to return, and checks that it left no guard or permit behind.
    #[track_caller]
    pub(crate) fn join(&mut self) {
        let ended = block_on_timeout(GENEROUS, &mut self.task).expect("the server did not end");
        ended.unwrap().unwrap();
        assert_eq!(self.lifecycle.idle_blocking(GENEROUS), 0);
        assert_eq!(self.permits(), (0, 0));
    }

    /// Closes the lifecycle, and returns once the server has acted on that by closing an idle
    /// connection.
    #[track_caller]
    pub(crate) fn close(&self) {
        let mut idle = Client::connect(self.address());
        idle.get("/healthz");
        self.lifecycle.close();
        idle.assert_closed_cleanly();
    }

    /// Checks that `serve` has not returned. `timeouts.rs` shows that time does not change that.
    #[track_caller]
    pub(crate) fn assert_waiting(&self) {
        assert!(!self.task.is_finished());
    }
}

impl App {
    /// Requests running and queued.
    pub(crate) fn permits(&self) -> (usize, usize) {
        let load = self.fair.load();
        (load.in_flight, load.queued)
    }
}

impl Deref for Server {
    type Target = App;

    fn deref(&self) -> &App {
        &self.app
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.task.abort();
    }
}

#[track_caller]
pub(crate) fn eventually(mut condition: impl FnMut() -> bool) {
    let start = Instant::now();
    while !condition() {
        assert!(start.elapsed() < GENEROUS, "the condition never held");
        std::thread::sleep(Duration::from_millis(2));
    }
}
