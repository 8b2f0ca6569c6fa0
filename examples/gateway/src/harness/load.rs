use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};
use std::{io, mem};

use super::Client;

/// Clients of one tenant that each keep one request outstanding, until stopped or cut off.
#[derive(Debug)]
pub struct Load {
    progress: Arc<Progress>,
    clients: Vec<JoinHandle<Vec<Duration>>>,
}

#[derive(Debug, Default)]
struct Progress {
    stop: AtomicBool,
    served: AtomicU64,
    refused: AtomicU64,
}

impl Load {
    /// Starts `clients` clients, whose requests each take `ms`.
    pub fn start(address: SocketAddr, tenant: &str, clients: usize, ms: u64) -> io::Result<Self> {
        Self::calling(address, tenant, clients, &format!("GET /work?ms={ms}"))
    }

    /// Starts `clients` clients, which send `request`.
    pub fn calling(
        address: SocketAddr,
        tenant: &str,
        clients: usize,
        request: &str,
    ) -> io::Result<Self> {
        let mut load = Self {
            progress: Arc::default(),
            clients: Vec::new(),
        };
        for _ in 0..clients {
            let (progress, tenant, client) = (
                load.progress.clone(),
                tenant.to_owned(),
                Client::connect(address)?,
            );
            let request = request.to_owned();
            let work = move || progress.work(address, client, &tenant, &request);
            load.clients
                .push(thread::Builder::new().stack_size(256 << 10).spawn(work)?);
        }
        Ok(load)
    }

    /// How many requests have been answered 200 so far.
    pub fn served(&self) -> u64 {
        self.progress.served.load(Ordering::Relaxed)
    }

    /// How many have been answered otherwise.
    pub fn refused(&self) -> u64 {
        self.progress.refused.load(Ordering::Relaxed)
    }

    /// Waits for the outstanding requests, and gives the latency of each that was answered 200.
    pub fn stop(mut self) -> Vec<Duration> {
        self.progress.stop.store(true, Ordering::Relaxed);
        mem::take(&mut self.clients)
            .into_iter()
            .filter_map(|client| client.join().ok())
            .flatten()
            .collect()
    }
}

impl Drop for Load {
    fn drop(&mut self) {
        self.progress.stop.store(true, Ordering::Relaxed);
    }
}

impl Progress {
    fn work(
        &self,
        address: SocketAddr,
        mut client: Client,
        tenant: &str,
        request: &str,
    ) -> Vec<Duration> {
        let mut latencies = Vec::new();
        while !self.stop.load(Ordering::Relaxed) {
            let sent = Instant::now();
            let Ok(reply) = client.call(request, &[("x-tenant", tenant)]) else {
                break;
            };
            if reply.status == 200 {
                latencies.push(sent.elapsed());
                self.served.fetch_add(1, Ordering::Relaxed);
            } else {
                self.refused.fetch_add(1, Ordering::Relaxed);
                thread::sleep(Duration::from_millis(100));
            }
            if reply.header("connection") == Some("close") {
                let Ok(fresh) = Client::connect(address) else {
                    break;
                };
                client = fresh;
            }
        }
        latencies
    }
}
