//! Times tidegate's public API beside a peer's, interleaved in one process, on equal work.

mod measure;
mod rows;

use std::io::{self, Write};
use std::process::ExitCode;

use clap::Parser;
use clap::builder::PossibleValuesParser;
use serde_json::json;
use tidegate::BoxError;

use crate::measure::Figures;
use crate::rows::{ROWS, Row};

/// Times tidegate beside its peers, and prints medians. The ratio is our cost over the peer's.
#[derive(Parser)]
struct Args {
    /// Print one JSON object a row
    #[arg(long)]
    json: bool,
    /// The rows to run; all by default
    #[arg(value_name = "ROW", value_parser = PossibleValuesParser::new(ROWS.iter().map(|row| row.name)))]
    rows: Vec<String>,
}

fn main() -> ExitCode {
    if cfg!(debug_assertions) {
        eprintln!("bench: this is a debug build, so the figures mean nothing; use --release");
    }
    match run(&Args::parse()) {
        Ok(()) => ExitCode::SUCCESS,
        Err(error) => {
            eprintln!("bench: {error}");
            ExitCode::FAILURE
        }
    }
}

fn run(args: &Args) -> Result<(), BoxError> {
    let mut out = io::stdout();
    if !args.json {
        writeln!(
            out,
            "{:16} {:>12} {:>12} {:>6} {:>7}  peer",
            "row", "ours, ns", "peer, ns", "ratio", "target"
        )?;
    }
    let chosen = |row: &&Row| args.rows.is_empty() || args.rows.iter().any(|name| name == row.name);
    for Row {
        name,
        peer: peer_name,
        target,
        measure,
    } in ROWS.iter().filter(chosen)
    {
        let Figures { ours, peer } = measure().map_err(|error| format!("{name}: {error}"))?;
        let ratio = ours / peer;
        if args.json {
            let row = json!({
                "row": name, "unit": "ns", "ours": ours, "peer": peer, "peer_name": peer_name,
                "ratio": ratio, "target": target,
            });
            writeln!(out, "{row}")?;
        } else {
            let missed = if ratio > *target { '!' } else { ' ' };
            writeln!(
                out,
                "{name:16} {ours:12.2} {peer:12.2} {ratio:6.2}{missed} {target:6.2}  {peer_name}"
            )?;
        }
    }
    Ok(())
}
