//! The servers of a [`Service`](super::Service), declared and running.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use futures_lite::FutureExt;
use futures_lite::future::Boxed;
use std::time::Duration;
use tidegate_core::__private::{Chain, unreported_lifecycle};
use tidegate_core::BoxError;
use tidegate_core::lifecycle::Lifecycle;
use tidegate_core::runtime::{Panic, Runtime, Spawner, Task};
use tidegate_core::time::Timer;

use super::outside::turn_to_serve;
use super::status::Board;
use super::{Health, Need, Probe, Server, ServerContext};

/// A server that has been given to a [`Service`](super::Service).
pub struct Serving {
    name: String,
    serve: Box<dyn FnOnce(ServerContext) -> Boxed<Result<(), BoxError>> + Send>,
    health: Health,
    is_kept: bool,
    pub(super) needs: Vec<String>,
    pub(super) ready: Vec<Boxed<bool>>,
}

impl Serving {
    pub(super) fn new(server: impl Server, health: Health) -> Self {
        let serve = Box::new(|context: ServerContext| -> Boxed<_> {
            let (runtime, mut begun) = (context.runtime().clone(), None);
            runtime.in_context(Box::new(|| {
                begun = Some(Panic::catch(|| server.serve(context)));
            }));
            Box::pin(async { begun.ok_or("the runtime did not start it")??.await })
        });
        Self {
            name: "server".into(),
            serve,
            health,
            is_kept: false,
            needs: Vec::new(),
            ready: Vec::new(),
        }
    }

    /// Makes the server ready only while `service` is. A supervised service then outlives the
    /// server's requests.
    pub fn needs(&mut self, service: &impl Need) -> &mut Self {
        self.health = self.health.clone().needs(service);
        self.needs.push(service.name().into());
        self.ready.push(Box::pin(service.clone().becomes_ready()));
        self
    }

    /// Makes the server ready only while `probe` is. Unlike a need, it does not delay
    /// [`Service::on_ready`](super::Service::on_ready), and has no part in the shutdown.
    pub fn probe(&mut self, probe: impl Probe) -> &mut Self {
        self.health = self.health.clone().probe(probe);
        self
    }

    /// Keeps the server until the exit, as for probes and metrics on a port of their own. The
    /// shutdown does not wait for its requests, and its readiness covers every server's needs.
    pub fn until_exit(&mut self) -> &mut Self {
        self.is_kept = true;
        self
    }

    /// What to call the server in the report. The default is `server`.
    pub fn name(&mut self, name: &str) -> &mut Self {
        self.name = name.into();
        self
    }
}

impl fmt::Debug for Serving {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Serving")
            .field("name", &self.name)
            .field("needs", &self.needs)
            .finish_non_exhaustive()
    }
}

/// How long the servers that were kept get to finish their responses.
const LAST_RESPONSES: Duration = Duration::from_millis(50);

/// The servers that have not yet ended.
pub(super) struct Servers {
    running: Vec<Started>,
    /// The lifecycle of those that are kept until the exit.
    pub(super) kept: Lifecycle,
    board: Arc<Board>,
    /// The first error that any of them gave.
    pub(super) failure: Option<String>,
}

struct Started {
    name: String,
    is_kept: bool,
    task: Task<Result<(), BoxError>>,
}

impl Servers {
    pub(super) fn start(
        servers: Vec<Serving>,
        probes: &[Arc<dyn Probe>],
        board: Arc<Board>,
    ) -> Self {
        let (context, kept) = (&board.context, unreported_lifecycle());
        let all = servers
            .iter()
            .map(|server| &*server.health.needs)
            .chain([probes]);
        let all = all.fold(context.health().clone(), Health::with_probes);
        let start = |server: Serving| {
            let mut own = match server.is_kept {
                true => ServerContext::new(context.runtime().clone(), kept.clone())
                    .with_health(all.clone()),
                false => (context.clone()).with_health(server.health.with_probes(probes)),
            };
            own.name = server.name.as_str().into();
            let may_begin = turn_to_serve().or(own.lifecycle().closed());
            let serving = (server.serve)(own);
            Started {
                name: server.name,
                is_kept: server.is_kept,
                task: context.runtime().spawn(async {
                    may_begin.await;
                    serving.await
                }),
            }
        };
        let running = servers.into_iter().map(start).collect();
        board.notes().health = Some(all);
        let servers = Self {
            running,
            kept,
            board,
            failure: None,
        };
        servers.note();
        servers
    }

    /// Whether none is left but those that are kept.
    pub(super) fn is_empty(&self) -> bool {
        self.running.iter().all(|server| server.is_kept)
    }

    /// The name of the next server to end. With none running, it never completes.
    pub(super) async fn next_ended(&mut self) -> String {
        let (index, ended) = poll_fn(|cx| {
            let mut polls = self
                .running
                .iter_mut()
                .map(|server| Pin::new(&mut server.task).poll(cx))
                .enumerate();
            let ended = polls.find_map(|(index, poll)| match poll {
                Poll::Ready(ended) => Some((index, ended)),
                Poll::Pending => None,
            });
            ended.map_or(Poll::Pending, Poll::Ready)
        })
        .await;
        let name = self.running.remove(index).name;
        self.note();
        if let Err(error) = ended.unwrap_or_else(|error| Err(error.into())) {
            self.failure
                .get_or_insert(format!("{name:?} failed: {}", Chain(&*error)));
        }
        name
    }

    pub(super) async fn all_ended(&mut self) {
        while !self.is_empty() {
            self.next_ended().await;
        }
    }

    /// Drops the servers that are still running and not kept, and gives their names.
    pub(super) fn abort(&mut self) -> Vec<String> {
        let aborted = self.running.extract_if(.., |server| !server.is_kept);
        let names = aborted
            .inspect(|it| it.task.abort())
            .map(|it| it.name)
            .collect();
        self.note();
        names
    }

    pub(super) async fn end_those_kept(&mut self, timer: &impl Timer) {
        self.kept.close();
        let ended = async {
            while !self.running.is_empty() {
                self.next_ended().await;
            }
        };
        let _dropped_otherwise = timer.timeout(LAST_RESPONSES, ended).await;
    }

    fn note(&self) {
        let names = self
            .running
            .iter()
            .filter(|it| !it.is_kept)
            .map(|it| it.name.clone());
        self.board.notes().servers = names.collect();
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        self.kept.abandon();
        self.running.iter().for_each(|server| server.task.abort());
    }
}
