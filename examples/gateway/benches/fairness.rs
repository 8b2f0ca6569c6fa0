//! Measures fairness through the real gateway, with 16 permits and its default policy.
//!
//! `cargo bench -p gateway --bench fairness [-- RUNTIME...]` fails if a figure misses its target.

use std::process::ExitCode;
use std::time::{Duration, Instant};
use std::{env, io, thread};

use gateway::{Gateway, Load, Setup, median, until};

struct Row {
    what: &'static str,
    config: &'static str,
    measure: fn(&Gateway) -> io::Result<f64>,
    target: std::ops::Range<f64>,
}

const ROWS: &[Row] = &[
    Row {
        what: "quiet 20 ms median behind 500 of 20 ms, in ms",
        config: "",
        measure: |gateway| quiet_median(gateway, 500, 20),
        target: 0.0..60.0,
    },
    Row {
        what: "the same, by count with no reserve",
        config: "charge = 'count'\nreserve = 0",
        measure: |gateway| quiet_median(gateway, 500, 20),
        target: 0.0..60.0,
    },
    Row {
        what: "quiet 20 ms median behind 100 of 1 s, in ms",
        config: "",
        measure: |gateway| quiet_median(gateway, 100, 1000),
        target: 0.0..30.0,
    },
    Row {
        what: "permits that one loud tenant keeps busy",
        config: "",
        measure: busy_permits,
        target: 14.0..16.1,
    },
    Row {
        what: "share of a 200 ms tenant against a 20 ms one, in %",
        config: "",
        measure: share_of_the_slow,
        target: 45.0..55.0,
    },
    Row {
        what: "the same, with weights 3 and 1",
        config: "[weights]\nslow = 3",
        measure: share_of_the_slow,
        target: 70.0..80.0,
    },
    Row {
        what: "the same, with weights 1 and 3",
        config: "[weights]\nquick = 3",
        measure: share_of_the_slow,
        target: 20.0..30.0,
    },
];

fn main() -> io::Result<ExitCode> {
    let mut runtimes: Vec<_> = env::args()
        .skip(1)
        .filter(|arg| !arg.starts_with('-'))
        .collect();
    if runtimes.is_empty() {
        runtimes = ["tokio", "smol", "async-std"].map(String::from).into();
    }
    let mut code = ExitCode::SUCCESS;
    for runtime in runtimes {
        for Row {
            what,
            config,
            measure,
            target,
        } in ROWS
        {
            let setup = Setup::new(env!("CARGO_BIN_EXE_gateway"), &runtime, config)?;
            let figure = measure(&setup.start()?)?;
            let verdict = if target.contains(&figure) {
                "ok"
            } else {
                "MISSED"
            };
            println!("{runtime:10} {what:52} {figure:6.1}  {verdict} ({target:?})");
            if !target.contains(&figure) {
                code = ExitCode::FAILURE;
            }
        }
    }
    Ok(code)
}

fn quiet_median(gateway: &Gateway, outstanding: usize, ms: u64) -> io::Result<f64> {
    let loud = Load::start(gateway.address, "loud", outstanding, ms)?;
    until("the backlog is moving", || Ok(loud.served() > 0))?;
    let quiet = Load::start(gateway.address, "quiet", 1, 20)?;
    until("the quiet tenant is served", || Ok(quiet.served() >= 100))?;
    Ok(median(quiet.stop()).as_secs_f64() * 1e3)
}

/// By Little's law, from the work that was asked for, so that overhead counts as idleness.
fn busy_permits(gateway: &Gateway) -> io::Result<f64> {
    let loud = Load::start(gateway.address, "loud", 100, 100)?;
    let start = Instant::now();
    until("600 requests are served", || Ok(loud.served() >= 600))?;
    Ok(600.0 * 0.1 / start.elapsed().as_secs_f64())
}

fn share_of_the_slow(gateway: &Gateway) -> io::Result<f64> {
    let slow = Load::start(gateway.address, "slow", 64, 200)?;
    let quick = Load::start(gateway.address, "quick", 64, 20)?;
    let time_served = || (slow.served() as f64 * 200.0, quick.served() as f64 * 20.0);
    thread::sleep(Duration::from_secs(1));
    let before = time_served();
    thread::sleep(Duration::from_secs(5));
    let after = time_served();
    let (slow, quick) = (after.0 - before.0, after.1 - before.1);
    Ok(100.0 * slow / (slow + quick))
}
