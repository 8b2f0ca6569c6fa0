//! The `tidegate` command, for operators.

mod admin;
mod change;
mod check;
mod choice;
mod copy;
mod failure;
mod log;
mod naming;
mod output;
mod progress;
mod show;
mod status;
mod target;

use std::io;
use std::path::PathBuf;
use std::process::ExitCode;

use clap::error::{ContextKind, ContextValue};
use clap::{Parser, Subcommand};
use tidegate::admission::Tenant;

use crate::failure::Failure;
use crate::output::Output;
use crate::target::{Target, may_hold_password};

/// Asks a running tidegate service how it is, and inspects and repairs what it keeps.
#[derive(Parser)]
#[command(name = "tidegate", version)]
struct Args {
    /// Print JSON instead of a table
    #[arg(long, global = true)]
    json: bool,
    #[command(subcommand)]
    subject: Subject,
}

#[derive(Subcommand)]
enum Subject {
    /// Work on an effect journal
    #[command(subcommand)]
    Journal(Command),
    /// Show a running service's state
    Status {
        /// The path of its admin socket
        socket: PathBuf,
    },
    /// Say why a running service is not ready, is slow for a tenant, or is not stopping
    Why {
        /// The path of its admin socket
        socket: PathBuf,
        /// Say why this tenant waits
        #[arg(long, value_name = "NAME")]
        tenant: Option<Tenant>,
    },
}

#[derive(Subcommand)]
enum Command {
    /// Show the format version, the environments and their epochs, and attempts by state
    Status {
        /// The journal's path, or a postgres:// URL
        target: Target,
    },
    /// List the events
    Log {
        /// The journal's path, or a postgres:// URL
        target: Target,
        /// List only the attempts that await settling
        #[arg(long)]
        unknown: bool,
    },
    /// Check the whole chain and the index, and exit 1 with the place if it is damaged
    Verify {
        /// The journal's path, or a postgres:// URL
        target: Target,
    },
    /// Show one action's state, attempts and receipt, and exit 1 if there is no such action
    Show(show::Show),
    /// Exit 1 if an attempt has been unknown for long, or an action has run twice
    Check(check::Check),
    /// Settle an unknown attempt, or correct a settlement; a file's owner must not be running
    Resolve(change::Resolve),
    /// Record an effect that the journal missed; a file's owner must not be running
    Record(change::Record),
    /// Make a backup while the owner runs, or move the journal
    Copy(copy::Copy),
    /// Make a live journal of what can be read of a damaged one or a backup
    Salvage(copy::Salvage),
    /// Compact now; a file's owner must not be running
    Compact {
        /// The journal's path, or a postgres:// URL
        target: Target,
    },
}

fn main() -> ExitCode {
    let Args { json, subject } =
        Args::try_parse().unwrap_or_else(|error| hide_secrets(error).exit());
    let mut out = Output::new(json);
    let done = match subject {
        Subject::Journal(command) => journal(command, &mut out),
        Subject::Status { socket } => admin::ask(&socket, "status", &mut out),
        Subject::Why { socket, tenant } => {
            let question = format!("why {}", tenant.as_ref().map_or("", Tenant::as_str));
            admin::ask(&socket, &question, &mut out)
        }
    };
    match done.and(out.flush().map_err(Failure::from)) {
        Ok(()) => ExitCode::SUCCESS,
        // Whoever was reading has seen enough.
        Err(Failure::Output(error)) if error.kind() == io::ErrorKind::BrokenPipe => {
            ExitCode::SUCCESS
        }
        Err(failure) => {
            output::warn(failure);
            ExitCode::FAILURE
        }
    }
}

fn journal(command: Command, out: &mut Output) -> Result<(), Failure> {
    match command {
        Command::Status { target } => status::status(&target, out),
        Command::Log {
            target,
            unknown: false,
        } => log::events(&target, out),
        Command::Log {
            target,
            unknown: true,
        } => log::unknowns(&target, out),
        Command::Verify { target } => status::verify(&target, out),
        Command::Resolve(resolve) => resolve.run(out),
        Command::Show(show) => show.run(out),
        Command::Check(check) => check.run(out),
        Command::Record(record) => record.run(out),
        Command::Copy(copy) => copy.run(out),
        Command::Salvage(salvage) => salvage.run(out),
        Command::Compact { target } => change::compact(&target, out),
    }
}

/// Takes out of a usage error any argument that may hold a password.
fn hide_secrets(mut error: clap::Error) -> clap::Error {
    use ContextKind::{InvalidArg, InvalidSubcommand, InvalidValue, Suggested};
    for kind in [InvalidArg, InvalidSubcommand, InvalidValue] {
        if matches!(error.get(kind), Some(ContextValue::String(text)) if may_hold_password(text)) {
            error.insert(kind, ContextValue::String("***".into()));
            error.insert(Suggested, ContextValue::None);
        }
    }
    error
}
