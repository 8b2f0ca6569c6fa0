use std::io;
use std::net::SocketAddr;
use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use std::thread::{self, JoinHandle};
use std::time::{Duration, Instant};

use super::{Client, Setup, until};

/// Clients of `/work` and `/charge` that never retry, so that every hiccup is seen. Half of them
/// keep their connections, and the others connect for each request.
#[derive(Debug)]
pub struct Traffic {
    progress: Arc<Progress>,
    clients: Vec<JoinHandle<Tally>>,
}

#[derive(Debug, Default)]
struct Progress {
    stop: AtomicBool,
    charges: AtomicU64,
}

/// What [`Traffic`] saw.
#[derive(Debug, Default)]
pub struct Tally {
    /// The id of each request that was answered 200.
    pub served: Vec<String>,
    /// The id of each charge that was applied, with when it was answered.
    pub charged: Vec<(String, Instant)>,
    /// Each request that was refused, reset or answered otherwise.
    pub failures: Vec<String>,
}

impl Traffic {
    /// How long each `/work` takes. No request is longer.
    pub const WORK: Duration = Duration::from_millis(20);

    /// Starts eight clients.
    pub fn start(address: SocketAddr) -> Self {
        let progress = Arc::<Progress>::default();
        let client = |number| {
            let progress = progress.clone();
            thread::spawn(move || progress.client(address, number))
        };
        let clients = (0..8).map(client).collect();
        Self { progress, clients }
    }

    /// Waits until `more` charges have been answered from now.
    pub fn until_charged(&self, more: u64) -> io::Result<Duration> {
        let count = || self.progress.charges.load(Ordering::Relaxed);
        let target = count() + more;
        until("charges go on", || Ok(count() >= target))
    }

    /// Waits for the outstanding requests.
    pub fn stop(mut self) -> Tally {
        self.progress.stop.store(true, Ordering::Relaxed);
        let mut all = Tally::default();
        for client in self.clients.drain(..) {
            let own = client.join().expect("a client does not panic");
            all.served.extend(own.served);
            all.charged.extend(own.charged);
            all.failures.extend(own.failures);
        }
        all
    }
}

impl Drop for Traffic {
    fn drop(&mut self) {
        self.progress.stop.store(true, Ordering::Relaxed);
    }
}

impl Tally {
    /// Checks that nothing failed, that `ledger` has the id of each charge once, and that each
    /// request has left one usage record.
    pub fn check(&self, setup: &Setup, ledger: Vec<String>) -> io::Result<()> {
        let differ = |what: &str, mut found: Vec<String>, mut expected: Vec<String>| {
            found.sort();
            expected.sort();
            let (has, wants) = (found.len(), expected.len());
            (found != expected).then(|| format!("{what} differs, with {has} lines for {wants}"))
        };
        let id = |line: String| line.split(' ').next().unwrap_or_default().into();
        let charged = self.charged.iter().map(|it| it.0.clone()).collect();
        let usage = setup
            .usage()?
            .into_iter()
            .filter(|it| it["tenant"] == TENANT);
        let usage = usage.map(|it| it["id"].as_str().unwrap_or_default().into());
        let failed = (self.failures.first())
            .map(|first| format!("{} requests failed, such as {first}", self.failures.len()));
        let fault = failed
            .or_else(|| differ("the ledger", ledger.into_iter().map(id).collect(), charged))
            .or_else(|| differ("the usage log", usage.collect(), self.served.clone()));
        fault.map_or(Ok(()), |fault| Err(io::Error::other(fault)))
    }
}

const TENANT: &str = "traffic";

impl Progress {
    fn client(&self, address: SocketAddr, number: u32) -> Tally {
        let (is_charging, keeps_alive) = (number.is_multiple_of(2), number < 4);
        let (mut tally, mut kept) = (Tally::default(), None);
        for turn in (0_u64..).take_while(|_| !self.stop.load(Ordering::Relaxed)) {
            let id = format!("r{number}-{turn}");
            let request = match is_charging {
                true => format!("POST /charge?id={id}&ms=5"),
                false => format!("GET /work?ms={}", Traffic::WORK.as_millis()),
            };
            let client = kept.take().map_or_else(|| Client::connect(address), Ok);
            let reply = client.and_then(|mut client| {
                let reply =
                    client.call(&request, &[("x-tenant", TENANT), ("x-request-id", &id)])?;
                let is_open = keeps_alive && reply.header("connection") != Some("close");
                kept = is_open.then_some(client);
                Ok(reply)
            });
            match reply {
                Ok(reply) if reply.status == 200 => {
                    if is_charging && reply.json()["status"] == "applied" {
                        tally.charged.push((id.clone(), Instant::now()));
                        self.charges.fetch_add(1, Ordering::Relaxed);
                    }
                    tally.served.push(id);
                }
                failure => {
                    let failure = failure.map(|reply| (reply.status, reply.json()));
                    tally.failures.push(format!("{request}: {failure:?}"));
                    thread::sleep(Traffic::WORK);
                }
            }
        }
        tally
    }
}
