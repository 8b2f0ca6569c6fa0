//! Real gateway processes on a real PostgreSQL server, which the tests start on loopback.

#![cfg(unix)]

mod faults;
mod joined;
#[path = "../../../../adapters/postgres/tests/support/pooler.rs"]
mod pooler;
#[path = "../../../../adapters/postgres/tests/support/proxy.rs"]
mod proxy;
#[path = "../../../../adapters/postgres/tests/support/server.rs"]
mod server;
mod sole;
mod upgrade;

use gateway::{Client, Gateway, Setup, Signal};
use rustix::process::{Pid, WaitOptions, waitpid};

const RUNTIMES: [&str; 3] = ["tokio", "smol", "async-std"];

fn setup(runtime: &str) -> Setup {
    let config = "[shutdown]\ndrain_grace_ms = 0\nflush_timeout_ms = 20000";
    Setup::new(env!("CARGO_BIN_EXE_gateway"), runtime, config).unwrap()
}

/// A gateway with a state folder of its own, as on another machine.
fn start(runtime: &str, url: &str) -> (Gateway, Setup) {
    let setup = setup(runtime);
    (setup.start_with(&["--postgres", url]).unwrap(), setup)
}

fn send(gateway: &Gateway, query: &str) -> Client {
    gateway
        .send_as("acme", &format!("POST /charge?id={query}"))
        .unwrap()
}

/// The reply, as in `200 applied 1`.
fn answer(mut client: Client) -> String {
    let reply = client.reply().unwrap();
    let body = reply.json();
    let status = body["status"].as_str().unwrap_or("none");
    format!("{} {status} {}", reply.status, body["epoch"])
}

fn charge(gateway: &Gateway, id: &str) -> String {
    answer(send(gateway, id))
}

/// The statuses of `/healthz` and `/readyz`.
fn probes(gateway: &Gateway) -> (u16, u16) {
    let status = |request| gateway.call(request).unwrap().status;
    (status("GET /healthz"), status("GET /readyz"))
}

/// Returns once every thread has stopped, which on a busy machine is well after the signal is sent.
fn freeze(gateway: &mut Gateway) {
    gateway.signal(Signal::STOP).unwrap();
    let changed = waitpid(Pid::from_raw(gateway.id() as i32), WaitOptions::UNTRACED).unwrap();
    assert!(changed.is_some_and(|(_, status)| status.stopped()));
}
