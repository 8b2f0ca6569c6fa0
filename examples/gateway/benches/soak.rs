//! Soaks the gateway with `wrk` on loopback while its config is reloaded and its backend crashed.
//!
//! `cargo bench -p gateway --bench soak [-- [SECONDS] [RUNTIME...]]` runs for five minutes on each
//! runtime by default, and fails if memory or descriptors grow. It needs Linux and `wrk`.

use std::process::{Command, ExitCode, Stdio};
use std::time::{Duration, Instant};
use std::{env, fs, io, thread};

use gateway::Setup;

const SETTINGS: &str =
    "[backend]\nmax_restarts = 1000\nbackoff_ms = 1\n[shutdown]\ndrain_grace_ms = 0\n";

fn main() -> io::Result<ExitCode> {
    let args: Vec<_> = env::args()
        .skip(1)
        .filter(|arg| !arg.starts_with('-'))
        .collect();
    let seconds = args.iter().find_map(|arg| arg.parse().ok()).unwrap_or(300);
    let mut runtimes: Vec<_> = args
        .iter()
        .map(String::as_str)
        .filter(|arg| arg.parse::<u64>().is_err())
        .collect();
    if runtimes.is_empty() {
        runtimes = vec!["tokio", "smol", "async-std"];
    }
    let mut code = ExitCode::SUCCESS;
    for runtime in runtimes {
        if !soak(runtime, seconds)? {
            code = ExitCode::FAILURE;
        }
    }
    Ok(code)
}

/// Returns whether the last third of the run peaked no higher than the first, give or take noise.
fn soak(runtime: &str, seconds: u64) -> io::Result<bool> {
    let setup = Setup::new(env!("CARGO_BIN_EXE_gateway"), runtime, SETTINGS)?;
    let gateway = setup.start()?;
    let wrk = |tenant: &str, path: &str, header: &str| {
        let mut wrk = Command::new("wrk");
        wrk.args([
            "-t1",
            "-c32",
            &format!("-d{seconds}s"),
            "-H",
            &format!("x-tenant: {tenant}"),
            "-H",
            header,
        ]);
        let spawned = wrk
            .arg(format!("http://{}{path}", gateway.address))
            .stdout(Stdio::piped())
            .spawn();
        spawned.map_err(|error| io::Error::other(format!("cannot run wrk: {error}")))
    };
    let loads = [
        wrk("steady", "/work?ms=1", "connection: keep-alive")?,
        wrk("churning", "/stream?chunks=4&ms=10", "connection: close")?,
    ];

    let (start, mut samples) = (Instant::now(), Vec::new());
    while start.elapsed().as_secs() + 1 < seconds {
        thread::sleep(Duration::from_millis(500));
        let turn = samples.len();
        fs::write(
            setup.config(),
            format!(
                "greeting = '{turn}'\npermits = {}\n{SETTINGS}",
                16 + turn % 8
            ),
        )?;
        gateway.call("POST /backend/crash")?;
        samples.push((
            gateway.memory()?,
            fs::read_dir(format!("/proc/{}/fd", gateway.id()))?.count(),
        ));
    }
    let mut requests = 0;
    for load in loads {
        let output = String::from_utf8_lossy(&load.wait_with_output()?.stdout).into_owned();
        let count = output.lines().find_map(|line| {
            line.split_once(" requests in")?
                .0
                .trim()
                .parse::<u64>()
                .ok()
        });
        requests += count.ok_or_else(|| io::Error::other(format!("wrk said: {output}")))?;
    }
    let (reloads, restarts) = (
        &gateway.call("GET /config")?.json()["version"],
        gateway.metric("tidegate_service_restarts_total")?,
    );
    let outcome = &gateway.terminate()?.report["outcome"];

    let peak = |part: &[(u64, usize)]| {
        part.iter()
            .fold((0, 0), |peak, now| (now.0.max(peak.0), now.1.max(peak.1)))
    };
    let third = samples.len() / 3;
    let (early, late) = (peak(&samples[..third]), peak(&samples[2 * third..]));
    let flat = late.0 <= early.0 + (2 << 20) && late.1 <= early.1 + 32;
    println!(
        "{runtime:10} {requests} requests, {reloads} configs, {restarts} crashes; peak memory {:.1} then {:.1} MB; \
         descriptors {} then {}; {outcome}",
        early.0 as f64 / 1e6,
        late.0 as f64 / 1e6,
        early.1,
        late.1,
    );
    Ok(flat && outcome == "completed")
}
