//! The servers of a [`Service`](super::Service), declared and running.

use std::fmt;
use std::future::poll_fn;
use std::pin::Pin;
use std::sync::Arc;
use std::task::Poll;

use futures_lite::future::Boxed;
use tidegate_core::__private::Chain;
use tidegate_core::BoxError;
use tidegate_core::runtime::{Panic, Runtime, Spawner, Task};

use super::{Health, Need, Probe, Server, ServerContext};

/// A server that has been given to a [`Service`](super::Service).
pub struct Serving {
    name: String,
    serve: Box<dyn FnOnce(ServerContext) -> Boxed<Result<(), BoxError>> + Send>,
    health: Health,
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

/// The servers that have not yet ended.
pub(super) struct Servers {
    running: Vec<(String, Task<Result<(), BoxError>>)>,
    /// The first error that any of them gave.
    pub(super) failure: Option<String>,
}

impl Servers {
    pub(super) fn start(
        servers: Vec<Serving>,
        probes: &[Arc<dyn Probe>],
        context: &ServerContext,
    ) -> Self {
        let start = |server: Serving| {
            let mut context = context
                .clone()
                .with_health(server.health.with_probes(probes));
            context.name = server.name.as_str().into();
            (
                server.name,
                context.runtime().clone().spawn((server.serve)(context)),
            )
        };
        Self {
            running: servers.into_iter().map(start).collect(),
            failure: None,
        }
    }

    pub(super) fn is_empty(&self) -> bool {
        self.running.is_empty()
    }

    /// The name of the next server to end. With none running, it never completes.
    pub(super) async fn next_ended(&mut self) -> String {
        let (index, ended) = poll_fn(|cx| {
            let mut polls = self
                .running
                .iter_mut()
                .map(|(_, task)| Pin::new(task).poll(cx))
                .enumerate();
            let ended = polls.find_map(|(index, poll)| match poll {
                Poll::Ready(ended) => Some((index, ended)),
                Poll::Pending => None,
            });
            ended.map_or(Poll::Pending, Poll::Ready)
        })
        .await;
        let (name, _) = self.running.remove(index);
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

    /// Drops the servers that are still running, and gives their names.
    pub(super) fn abort(&mut self) -> Vec<String> {
        self.running.iter().for_each(|(_, task)| task.abort());
        self.running.drain(..).map(|(name, _)| name).collect()
    }
}

impl Drop for Servers {
    fn drop(&mut self) {
        self.abort();
    }
}
