//! Listeners and connections in memory, behind a load balancer.

use std::io;
use std::sync::{Arc, Mutex};

use futures_lite::stream;
use tidegate_http::__private::SimulatedNetwork;
use tidegate_http::Listener;
use tokio::io::{DuplexStream, duplex};
use tokio::sync::mpsc::{UnboundedSender, unbounded_channel};

use crate::lock;
use crate::process::Process;
use crate::world::World;

#[derive(Clone, Default)]
pub(crate) struct Network(Arc<Mutex<Vec<Port>>>);

struct Port {
    process: Process,
    number: u16,
    /// Whether it is the first that its process has bound.
    is_first: bool,
    backlog: UnboundedSender<DuplexStream>,
}

impl Network {
    /// What `Listener::bind` does in `process`.
    pub(crate) fn seen_by(&self, process: &Process) -> SimulatedNetwork {
        let (network, process) = (self.clone(), process.clone());
        SimulatedNetwork(Arc::new(move |number| {
            let ((backlog, mut arrivals), mut ports) = (unbounded_channel(), lock(&network.0));
            let is_first = !ports.iter().any(|it| it.process.name == process.name);
            ports.push(Port {
                process: process.clone(),
                number,
                is_first,
                backlog,
            });
            Listener::from_stream(stream::poll_fn(move |cx| {
                arrivals.poll_recv(cx).map(|it| it.map(io::Result::Ok))
            }))
        }))
    }

    /// Connects to any process that listens, on its first port if none is given.
    pub(crate) fn connect(
        &self,
        world: &World,
        port: Option<u16>,
    ) -> Option<(Process, DuplexStream)> {
        let ports = lock(&self.0);
        let open = ports
            .iter()
            .filter(|it| !it.backlog.is_closed() && !it.process.is_dead());
        let open = open.filter(|it| port.map_or(it.is_first, |port| port == it.number));
        let open: Vec<_> = open.collect();
        let chosen = open.get(world.state().rng.u32(..open.len().max(1) as u32) as usize)?;
        let (near, far) = duplex(64 << 10);
        chosen.backlog.send(far).ok()?;
        Some((chosen.process.clone(), near))
    }
}
