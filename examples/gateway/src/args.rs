use std::path::PathBuf;
use std::time::Duration;

use clap::error::{ContextKind, ContextValue};
use clap::{CommandFactory, Parser, Subcommand, ValueEnum};

use crate::url::Url;

/// A multi-tenant HTTP service built on tidegate.
#[derive(Debug, clap::Args)]
#[command(version, args_conflicts_with_subcommands = true)]
#[command(
    after_help = "Signals: SIGTERM stops, SIGHUP reloads, SIGUSR2 upgrades.\nExit codes: 0 completed, 1 failed, 2 bad arguments, 3 abandoned."
)]
pub(crate) struct Args {
    #[command(subcommand)]
    pub(crate) command: Option<Command>,
    /// The executor that does the work
    #[arg(long, value_enum, default_value_t)]
    pub(crate) runtime: Executor,
    /// The address to listen on; port 0 takes a free one. A socket from systemd is used instead
    #[arg(long, value_name = "ADDR", default_value = "127.0.0.1:8080", value_parser = host_and_port)]
    pub(crate) listen: String,
    /// A TOML file, reloaded whenever it changes
    #[arg(long, value_name = "FILE")]
    pub(crate) config: Option<PathBuf>,
    /// Text that the config file must end with, as proof that it is whole
    #[arg(
        long,
        value_name = "TEXT",
        requires = "config",
        allow_hyphen_values = true
    )]
    pub(crate) end_marker: Option<String>,
    /// The folder for the journal, the ledger and the usage records; created if missing
    #[arg(long, value_name = "DIR", default_value = "./gateway-state")]
    pub(crate) state: PathBuf,
    /// Keep the journal and the ledger in this database, taking over from any other gateway there
    #[arg(long, value_name = "URL")]
    pub(crate) postgres: Option<String>,
    /// Share the database with the other gateways there, and take nothing over
    #[arg(long, requires = "postgres")]
    pub(crate) join: bool,
    /// How long a gateway may be silent before the others take it for dead
    #[arg(
        long,
        value_name = "N",
        default_value_t = 10_000,
        requires = "postgres"
    )]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    pub(crate) lease_ms: u32,
    #[command(flatten)]
    pub(crate) pay: PayArgs,
    /// Answer `tidegate status` and `tidegate why` on this Unix socket
    #[cfg(unix)]
    #[arg(long, value_name = "SOCKET")]
    pub(crate) admin: Option<PathBuf>,
    /// Keep the id of the serving process in this file
    #[arg(long, value_name = "FILE")]
    pub(crate) pid_file: Option<PathBuf>,
    /// Also log each refusal
    #[arg(long)]
    pub(crate) verbose: bool,
}

impl CommandFactory for Args {
    fn command() -> clap::Command {
        <Self as clap::Args>::augment_args(clap::Command::new("gateway"))
    }

    fn command_for_update() -> clap::Command {
        <Self as clap::Args>::augment_args_for_update(clap::Command::new("gateway"))
    }
}

/// Not derived, because a usage error would then repeat a misplaced database URL.
impl Parser for Args {
    fn parse() -> Self {
        Self::try_parse().unwrap_or_else(|error| hide_secrets(error).exit())
    }
}

#[derive(Debug, Subcommand)]
pub(crate) enum Command {
    /// Start the service, drive it through all five systems, and print what was measured
    Demo {
        /// The executor that does the work
        #[arg(long, value_enum, default_value_t)]
        runtime: Executor,
    },
}

#[derive(Clone, Copy, Debug, Default, ValueEnum)]
pub(crate) enum Executor {
    #[default]
    Tokio,
    Smol,
    AsyncStd,
}

fn host_and_port(text: &str) -> Result<String, &'static str> {
    match text.rsplit_once(':') {
        Some((host, port)) if !host.is_empty() && port.parse::<u16>().is_ok() => Ok(text.into()),
        _ => Err("expected a host and a port, such as 127.0.0.1:8080"),
    }
}

/// Takes out of a usage error any argument that may hold a password.
fn hide_secrets(mut error: clap::Error) -> clap::Error {
    use ContextKind::{InvalidArg, InvalidSubcommand, InvalidValue, Suggested};
    for kind in [InvalidArg, InvalidSubcommand, InvalidValue] {
        if matches!(error.get(kind), Some(ContextValue::String(text)) if text.contains(['@', '=']) || text.contains("://"))
        {
            error.insert(kind, ContextValue::String("***".into()));
            error.insert(Suggested, ContextValue::None);
        }
    }
    error
}

#[derive(Debug, clap::Args)]
pub(crate) struct PayArgs {
    /// Serve POST /pay and GET /proxy, which call this provider
    #[arg(long, value_name = "URL", value_parser = Url::parse)]
    pub(crate) provider: Option<Url>,
    /// Your word that a charge completes within this time of being prepared, or never
    #[arg(
        long,
        value_name = "N",
        default_value_t = 10_000,
        requires = "provider"
    )]
    #[arg(value_parser = clap::value_parser!(u32).range(1..))]
    flight_ms: u32,
}

impl PayArgs {
    pub(crate) fn flight(&self) -> Duration {
        Duration::from_millis(self.flight_ms.into())
    }
}
