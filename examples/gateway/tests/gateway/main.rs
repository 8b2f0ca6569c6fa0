//! The real gateway process, driven over loopback and sent real signals, on each runtime.

#![cfg(unix)]

mod backend;
mod boot;
mod charge;
mod connections;
mod fairness;
#[cfg(target_os = "linux")]
mod hardship;
mod overload;
mod pay;
mod reload;
mod routes;
mod shutdown;
#[cfg(target_os = "linux")]
mod systemd;
mod upgrade;

use std::error::Error;
use std::process::Command;
use std::thread;

use gateway::Setup;

type Checked<T = ()> = Result<T, Box<dyn Error>>;

const PROGRAM: &str = env!("CARGO_BIN_EXE_gateway");

/// A shutdown with no grace, and limits that only a hang reaches.
const PROMPT: &str =
    "[shutdown]\ndrain_grace_ms = 0\ndeadline_ms = 100000\nflush_timeout_ms = 20000\n";

/// All three, or those that `GATEWAY_RUNTIMES` lists with commas.
fn runtimes() -> Vec<String> {
    let names = std::env::var("GATEWAY_RUNTIMES").unwrap_or("tokio,smol,async-std".into());
    names.split(',').map(String::from).collect()
}

/// Runs `test` on every runtime at once, each on a thread named for it.
fn on_each_runtime(config: &str, test: impl Fn(Setup) -> Checked + Sync) {
    allow_many_connections();
    thread::scope(|scope| {
        for runtime in runtimes() {
            let (test, name) = (
                &test,
                format!(
                    "{} on {runtime}",
                    thread::current().name().unwrap_or("test")
                ),
            );
            let run = move || test(Setup::new(PROGRAM, &runtime, config).unwrap()).unwrap();
            thread::Builder::new()
                .name(name)
                .spawn_scoped(scope, run)
                .unwrap();
        }
    });
}

fn allow_many_connections() {
    use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
    let limit = getrlimit(Resource::Nofile);
    let wanted = limit
        .maximum
        .unwrap_or(u64::MAX)
        .min(10_240)
        .max(limit.current.unwrap_or(0));
    setrlimit(
        Resource::Nofile,
        Rlimit {
            current: Some(wanted),
            ..limit
        },
    )
    .unwrap();
}

/// How many usage records have this tenant and outcome.
fn records(setup: &Setup, tenant: &str, outcome: &str) -> Checked<usize> {
    Ok(setup
        .usage()?
        .iter()
        .filter(|record| record["tenant"] == tenant && record["outcome"] == outcome)
        .count())
}

#[test]
#[ignore = "takes ten seconds a runtime and wants a quiet machine; the `runtime` CI stage runs it"]
fn the_demo_keeps_every_promise() {
    for runtime in runtimes() {
        let output = Command::new(PROGRAM)
            .args(["demo", "--runtime", &runtime])
            .output()
            .unwrap();
        let story = String::from_utf8_lossy(&output.stdout);
        println!("{story}");
        assert!(
            output.status.success(),
            "{}",
            String::from_utf8_lossy(&output.stderr)
        );
        assert!(
            story.contains(&format!("running on {runtime}"))
                && story.contains("Every promise held")
        );
    }
}
