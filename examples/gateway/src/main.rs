//! The reference service: all five systems of tidegate, on any of three runtimes.
//!
//! `app` is the part to copy. This file only starts the chosen executor.

mod app;
mod args;
mod charge;
mod config;
#[cfg(unix)]
mod demo;
mod lines;
mod output;
mod pay;
mod provider;
mod routes;
mod url;
mod usage;

use std::convert::Infallible;
use std::future::pending;
use std::io::{self, Write};
use std::process::ExitCode;
use std::sync::Arc;
use std::thread;

use clap::Parser;
use serde_json::json;
use tidegate::BoxError;
use tidegate::runtime::{AsyncStd, Smol, Tokio};
use tracing::Level;

use crate::args::{Args, Command, Executor};
use crate::output::say;

fn main() -> ExitCode {
    let args = Args::parse();
    allow_many_connections();
    if let Some(Command::Demo { runtime }) = args.command {
        return demo(runtime);
    }

    let Err(error) = serve(args);
    let _nobody_is_reading = writeln!(io::stderr(), "gateway: {error}");
    say(json!({ "outcome": "failed", "abandoned": 0, "error": error.to_string() }));
    ExitCode::FAILURE
}

/// Returns only if the boot fails.
fn serve(args: Args) -> Result<Infallible, BoxError> {
    tracing_subscriber::fmt()
        .with_writer(io::stderr)
        .with_max_level(if args.verbose {
            Level::DEBUG
        } else {
            Level::INFO
        })
        .with_target(false)
        .log_internal_errors(false)
        .init();
    match args.runtime {
        Executor::Tokio => {
            let tokio = tokio::runtime::Runtime::new()?;
            tokio.block_on(app::run(Tokio::from(tokio.handle().clone()), args))
        }
        Executor::Smol => {
            let executor = Arc::new(smol::Executor::new());
            for _ in 0..thread::available_parallelism().map_or(1, usize::from) {
                let executor = executor.clone();
                let work = move || smol::block_on(executor.run(pending::<()>()));
                thread::Builder::new()
                    .name("smol-worker".into())
                    .spawn(work)?;
            }
            smol::block_on(app::run(Smol::from(executor), args))
        }
        Executor::AsyncStd => async_std::task::block_on(app::run(AsyncStd::global(), args)),
    }
}

/// The usual soft limit of 1,024 descriptors is too low for 10,000 connections.
fn allow_many_connections() {
    #[cfg(unix)]
    {
        use rustix::process::{Resource, Rlimit, getrlimit, setrlimit};
        let limit = getrlimit(Resource::Nofile);
        let wanted = limit.maximum.unwrap_or(u64::MAX).min(10_240);
        if limit.current.is_some_and(|current| current < wanted) {
            let _the_server_backs_off = setrlimit(
                Resource::Nofile,
                Rlimit {
                    current: Some(wanted),
                    ..limit
                },
            );
        }
    }
}

#[cfg(unix)]
use demo::run as demo;

#[cfg(not(unix))]
fn demo(_: Executor) -> ExitCode {
    eprintln!("gateway: the demo sends Unix signals, which this system does not have");
    ExitCode::FAILURE
}
