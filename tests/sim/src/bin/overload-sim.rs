//! Holds an adaptive pool to its promises, beside other limiters, and draws the manual's chart.

use std::path::PathBuf;
use std::process::ExitCode;

use clap::Parser;
use tidegate_sim::overload::{Effort, Jobs, Limiter, Peer, Row, Study, chart};

/// Simulates open-loop load against a backend of hidden capacity. Each figure is the worst over all
/// cases. Exits with 1 if the adaptive pool misses a target.
#[derive(Parser)]
struct Args {
    /// Write the chart to this file
    #[arg(long, value_name = "FILE")]
    chart: Option<PathBuf>,
    /// Leave the other limiters out
    #[arg(long)]
    alone: bool,
    /// Try only the smallest capacities, for less time
    #[arg(long)]
    sample: bool,
    /// Decides the arrivals and the jobs
    #[arg(long, default_value_t = 1)]
    seed: u32,
}

fn main() -> ExitCode {
    let args = Args::parse();
    if let Some(path) = &args.chart
        && let Err(error) = std::fs::write(path, chart())
    {
        eprintln!("cannot write {}: {error}", path.display());
        return ExitCode::FAILURE;
    }
    let missed: usize = [Jobs::Even, Jobs::Mixed]
        .map(|jobs| report(&args, jobs))
        .iter()
        .sum();
    println!("{missed} targets missed");
    ExitCode::from(u8::from(missed > 0))
}

/// Prints one table, and gives how many targets were missed.
fn report(args: &Args, jobs: Jobs) -> usize {
    let effort = if args.sample {
        Effort::Sample
    } else {
        Effort::Whole
    };
    let study = Study::new(jobs, effort, args.seed.into());
    let mut columns = vec![("ours".to_owned(), Some(Limiter::Adaptive))];
    if !args.alone {
        columns.extend([
            ("fixed".into(), None),
            ("none".into(), Some(Limiter::Unlimited)),
        ]);
        let numbered = Peer::ALL.iter().zip(1..);
        columns.extend(numbered.map(|(&peer, n)| (format!("peer {n}"), Some(Limiter::Peer(peer)))));
    }
    let figures: Vec<_> = columns.iter().map(|column| study.worst(column.1)).collect();

    print!("{:56}{:>9}", format!("{jobs:?} jobs"), "target");
    columns.iter().for_each(|(name, _)| print!("{name:>9}"));
    println!();
    let (mut notes, mut missed) = (Vec::new(), 0);
    for (index, row) in Row::ALL.iter().enumerate() {
        print!("{:56}{:>9}", row.title, row.show(row.target(jobs)));
        figures
            .iter()
            .for_each(|column| print!("{:>9}", row.show(column[index].value)));
        println!();
        let ours = figures[0][index];
        if row.beats(row.target(jobs), ours.value) {
            notes.push(format!("MISSED: {}, in: {}", row.title, ours.case));
            missed += 1;
        }
        for ((_, limiter), column) in columns.iter().zip(&figures) {
            let theirs = column[index].value;
            if let Some(Limiter::Peer(peer)) = limiter
                && row.beats(theirs, ours.value)
                && row.show(theirs) != row.show(ours.value)
            {
                notes.push(format!("{peer} wins row {}: {}", index + 1, row.title));
            }
        }
    }
    let peers = Peer::ALL.iter().zip(1..).filter(|_| !args.alone);
    peers.for_each(|(peer, n)| println!("peer {n} is {peer}"));
    notes.iter().for_each(|note| println!("{note}"));
    println!();
    missed
}
