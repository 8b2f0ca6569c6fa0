//! Three joined gateways under load, through deploys, kills, freezes and crashes of the database.
//!
//! `TIDEGATE_TEST_KEYS` and `TIDEGATE_TEST_FAULTS` set the size of each run.

use std::collections::{HashMap, VecDeque};
use std::net::SocketAddr;
use std::sync::Mutex;
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::time::{Duration, Instant};
use std::{env, io, thread};

use gateway::{Client, Conduct, Gateway, Provider, Reply, Setup, Signal};

use crate::pooler::Pooler;
use crate::server::{Server, eventually};
use crate::{RUNTIMES, freeze, setup};

const CLIENTS: usize = 24;
const LEASE_MS: u64 = 1000;

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Route {
    /// At a provider with no fence, which a frozen sender could outwait.
    Pay,
    /// Behind the fence.
    Charge,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Path {
    Direct,
    Pooled,
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn payments_are_made_once() {
    run(Route::Pay, Path::Direct);
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn payments_are_made_once_through_a_pooler() {
    run(Route::Pay, Path::Pooled);
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn fenced_charges_are_made_once() {
    run(Route::Charge, Path::Direct);
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn fenced_charges_are_made_once_through_a_pooler() {
    run(Route::Charge, Path::Pooled);
}

fn run(route: Route, path: Path) {
    let size = |name, default| env::var(name).map_or(default, |size| size.parse().unwrap());
    let (keys, faults) = (
        size("TIDEGATE_TEST_KEYS", 1500),
        size("TIDEGATE_TEST_FAULTS", 8),
    );
    let mut server = Server::start_with(|server| {
        server.configure("shared_buffers = 128MB\nmax_wal_size = 256MB");
    });
    let pooler = (path == Path::Pooled).then(|| Pooler::start(&server, 12));
    let url = pooler.as_ref().map_or(server.url(), Pooler::url);
    let provider = Provider::start().unwrap();
    provider.set_script(|_| {
        let conduct = match fastrand::u32(..200) {
            0 => Conduct::LoseReply,
            1 => Conduct::Fail(500),
            2..=5 => Conduct::Decline,
            _ => Conduct::Answer,
        };
        (conduct, Duration::from_millis(fastrand::u64(..20)))
    });
    let args = format!(
        "--postgres {url} --join --lease-ms {LEASE_MS} --provider {} --flight-ms 4000",
        provider.url()
    );
    let mut fleet = RUNTIMES.map(|runtime| Replica::start(runtime, &args));
    let load = Load {
        route,
        addresses: Mutex::new(fleet.each_ref().map(|replica| replica.gateway.address)),
        allowed: AtomicUsize::new(0),
        begun: AtomicUsize::new(0),
        retries: Mutex::default(),
        answers: Mutex::default(),
        refusals: AtomicUsize::new(0),
        is_over: AtomicBool::new(false),
    };
    thread::scope(|threads| {
        (0..CLIENTS).for_each(|_| drop(threads.spawn(|| load.client())));
        let storm = threads.spawn(|| {
            for fault in 0..faults {
                // Each fault strikes in the middle of its share of the keys.
                let (from, to) = (keys * fault / faults, keys * (fault + 1) / faults);
                load.allowed.store(to, SeqCst);
                eventually("the load goes on", || {
                    load.begun.load(SeqCst) >= (2 * from + to) / 3
                });
                inflict(fault, &mut fleet, &mut server, &load, &args);
            }
            load.await_answers(keys);
        });
        let survived = storm.join();
        load.is_over.store(true, SeqCst);
        survived.unwrap();
    });

    let answers = load.answers.into_inner().unwrap();
    match route {
        Route::Pay => {
            assert_eq!(provider.repeats(), []);
            let charges = provider.charges();
            assert_eq!(charges.len(), keys);
            for charge in charges {
                let key = String::from_utf8(charge.body).unwrap().parse().unwrap();
                assert_eq!(answers[&key], (charge.status, charge.receipt));
            }
        }
        Route::Charge => assert_eq!(
            server.sql("SELECT count(*), count(DISTINCT id) FROM ledger"),
            format!("{keys}|{keys}")
        ),
    }
    let unsettled =
        "SELECT count(*) FROM tidegate.actions WHERE stage IN ('prepared', 'parked') OR ran_twice";
    assert_eq!(server.sql(unsettled), "0");
    let rows =
        "SELECT (SELECT count(*) FROM tidegate.members), (SELECT count(*) FROM tidegate.leases)";
    eventually("only the living are members", || server.sql(rows) == "6|6");
    if pooler.is_some() {
        let changed = "SELECT count(*) FROM pg_settings WHERE source = 'session' AND name <> 'application_name'";
        for _ in 0..24 {
            assert_eq!(server.sql_at(&url, changed), "0");
        }
    }
    let refusals = load.refusals.into_inner();
    println!(
        "{route:?}, {path:?}: {keys} keys, {faults} faults, {refusals} retries, each key once"
    );
}

fn inflict(fault: usize, fleet: &mut [Replica; 3], server: &mut Server, load: &Load, args: &str) {
    let victim = fastrand::usize(..3);
    let mut replace = || {
        let next = Replica::start(RUNTIMES[victim], args);
        load.addresses.lock().unwrap()[victim] = next.gateway.address;
        std::mem::replace(&mut fleet[victim], next)
    };
    match (fault % 4, load.route) {
        (0, _) => drop(replace().gateway.terminate().unwrap()),
        (1, _) => server.restart(),
        (2, Route::Charge) => {
            freeze(&mut fleet[victim].gateway);
            // It may thaw with its lease, without it, or after its attempts have been settled.
            thread::sleep(Duration::from_millis(fastrand::u64(..3 * LEASE_MS)));
            fleet[victim].gateway.signal(Signal::CONT).unwrap();
        }
        _ => {
            fleet[victim].gateway.signal(Signal::KILL).unwrap();
            let next = Replica::start(RUNTIMES[victim], args);
            load.addresses.lock().unwrap()[victim] = next.gateway.address;
            fleet[victim] = next;
        }
    }
}

struct Replica {
    gateway: Gateway,
    _state: Setup,
}

impl Replica {
    /// Tries again, as an orchestrator does, since a pooler may not yet have found its server.
    fn start(runtime: &str, args: &str) -> Self {
        let (state, args) = (setup(runtime), args.split(' ').collect::<Vec<_>>());
        let mut gateway = None;
        eventually("a gateway starts", || {
            gateway = state
                .start_with(&args)
                .inspect_err(|error| eprintln!("{error}"))
                .ok();
            gateway.is_some()
        });
        Self {
            gateway: gateway.unwrap(),
            _state: state,
        }
    }
}

/// Clients that send each key to any replica, until it has a final answer.
struct Load {
    route: Route,
    addresses: Mutex<[SocketAddr; 3]>,
    allowed: AtomicUsize,
    begun: AtomicUsize,
    retries: Mutex<VecDeque<(Instant, usize)>>,
    answers: Mutex<HashMap<usize, (u16, Vec<u8>)>>,
    refusals: AtomicUsize,
    is_over: AtomicBool,
}

impl Load {
    fn client(&self) {
        let mut connections = HashMap::new();
        while !self.is_over.load(SeqCst) {
            let Some(key) = self.next_key() else {
                thread::sleep(Duration::from_millis(5));
                continue;
            };
            let addresses = *self.addresses.lock().unwrap();
            connections.retain(|address, _| addresses.contains(address));
            match self.send(key, addresses[fastrand::usize(..3)], &mut connections) {
                Ok(reply) if [200, 402].contains(&reply.status) => {
                    let receipt = if self.route == Route::Pay {
                        reply.body
                    } else {
                        Vec::new()
                    };
                    let answer = (reply.status, receipt);
                    let earlier = self.answers.lock().unwrap().insert(key, answer.clone());
                    assert!(
                        earlier.is_none_or(|earlier| earlier == answer),
                        "{key} got two answers"
                    );
                }
                _ => {
                    self.refusals.fetch_add(1, SeqCst);
                    let later = Instant::now() + Duration::from_millis(200);
                    self.retries.lock().unwrap().push_back((later, key));
                }
            }
        }
    }

    fn next_key(&self) -> Option<usize> {
        let mut retries = self.retries.lock().unwrap();
        if retries
            .front()
            .is_some_and(|(due, _)| *due <= Instant::now())
        {
            return retries.pop_front().map(|(_, key)| key);
        }
        let next = |key| (key < self.allowed.load(SeqCst)).then_some(key + 1);
        let key = self.begun.fetch_update(SeqCst, SeqCst, next).ok()?;
        // Some keys are sent twice at once.
        if key % 8 == 0 {
            retries.push_front((Instant::now(), key));
        }
        Some(key)
    }

    /// It hangs up on a replica that is slow to answer.
    fn send(
        &self,
        key: usize,
        to: SocketAddr,
        connections: &mut HashMap<SocketAddr, Client>,
    ) -> io::Result<Reply> {
        let mut client = connections
            .remove(&to)
            .map_or_else(|| Client::connect(to), Ok)?;
        client
            .socket()
            .set_read_timeout(Some(Duration::from_millis(500)))?;
        let reply = match self.route {
            Route::Pay => client.pay("acme", &key.to_string(), key.to_string()),
            Route::Charge => {
                let request = format!("POST /charge?id={key}&before_ms=5&ms=5");
                client.call(&request, &[("x-tenant", "acme")])
            }
        }?;
        connections.insert(to, client);
        Ok(reply)
    }

    fn await_answers(&self, keys: usize) {
        let count = || self.answers.lock().unwrap().len();
        while count() < keys {
            let before = count();
            eventually("another key is answered", || {
                count() > before || before == keys
            });
        }
    }
}
