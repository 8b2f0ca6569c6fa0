//! Runs the journal's crash simulation over any range of seeds.

use std::process::ExitCode;
use std::sync::atomic::{AtomicU64, Ordering};
use std::thread;
use std::time::Instant;

use clap::Parser;
use tidegate_sim::journal::{Breach, Tally, check, check_rivals};

/// Fails the file journal's disk at every I/O step of seeded stories, and checks what survives.
#[derive(Parser)]
struct Args {
    /// How many seeds to run
    #[arg(long, default_value_t = 100)]
    seeds: u64,
    /// The first seed
    #[arg(long, default_value_t = 0)]
    first: u64,
}

fn main() -> ExitCode {
    let (Args { seeds, first }, began, taken) = (Args::parse(), Instant::now(), AtomicU64::new(0));
    let work = || -> Result<Tally, Breach> {
        let mut tally = Tally::default();
        let take = |taken: u64| (taken < seeds).then(|| taken + 1);
        while let Ok(index) = taken.fetch_update(Ordering::Relaxed, Ordering::Relaxed, take) {
            let seed = first.wrapping_add(index);
            tally += check(seed)
                .and_then(|mut tally| {
                    check_rivals(seed).map(|rivals| {
                        tally += rivals;
                        tally
                    })
                })
                .inspect_err(|_| taken.store(seeds, Ordering::Relaxed))?;
        }
        Ok(tally)
    };
    let total = thread::scope(|threads| {
        let workers: Vec<_> = (0..thread::available_parallelism().map_or(1, usize::from))
            .map(|_| threads.spawn(work))
            .collect();
        workers
            .into_iter()
            .try_fold(Tally::default(), |mut total, worker| {
                total += worker.join().expect("the simulation does not panic")?;
                Ok::<_, Breach>(total)
            })
    });
    match total {
        Ok(tally) => {
            println!(
                "{tally}{seeds} seeds in {:.0?}, with no violation",
                began.elapsed()
            );
            ExitCode::SUCCESS
        }
        Err(violation) => {
            eprintln!("{violation}");
            ExitCode::FAILURE
        }
    }
}
