//! Runs the admission simulation over any number of seeds.

use std::process::ExitCode;

use clap::Parser;
use tidegate_sim::admission::run;

/// Drives the scheduler with random events, and checks every bound after every step.
#[derive(Parser)]
struct Flags {
    /// How many seeds to run
    #[arg(long, default_value_t = 1_000)]
    seeds: u64,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    first: u64,
    /// Random steps for each seed
    #[arg(long, default_value_t = 20_000)]
    steps: u64,
}

fn main() -> ExitCode {
    let Flags {
        seeds,
        first,
        steps,
    } = Flags::parse();
    let (mut grants, mut most_tenants) = (0, 0);
    for offset in 0..seeds {
        match run(first.wrapping_add(offset), steps) {
            Ok(tally) => {
                grants += tally.admitted + tally.served;
                most_tenants = most_tenants.max(tally.most_tenants);
            }
            Err(failure) => {
                eprintln!("{failure}");
                return ExitCode::FAILURE;
            }
        }
    }
    println!("{seeds} seeds passed: {grants} grants, up to {most_tenants} tenants at once");
    ExitCode::SUCCESS
}
