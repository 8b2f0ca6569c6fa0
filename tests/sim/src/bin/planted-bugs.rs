//! Crash-tests a correct service and its variants, each of which has one mistake.

use std::process::ExitCode;

use clap::Parser;
use tidegate::test::Seed;
use tidegate_sim::planted::{MISTAKES, Shop, crash_test};

const SHOPS: [Shop; 3] = [Shop::Single, Shop::Fleet, Shop::Ledger];

/// Exits 0 only if the correct service passes and every mistake is found.
#[derive(Parser)]
struct Args {
    /// Print each failure's timeline
    #[arg(long)]
    verbose: bool,
    /// Instead, check that this many seeds each replay identically and pass
    #[arg(long, value_name = "SEEDS")]
    replay: Option<u64>,
}

fn main() -> ExitCode {
    let args = Args::parse();
    match args
        .replay
        .map_or_else(|| find_mistakes(args.verbose), replay)
    {
        true => ExitCode::SUCCESS,
        false => ExitCode::FAILURE,
    }
}

fn find_mistakes(verbose: bool) -> bool {
    let mut is_correct = true;
    for shop in SHOPS {
        match crash_test(shop, None).try_run() {
            Ok(tried) => {
                let (one, two) = (tried.single_faults, tried.double_faults);
                println!(
                    "passed  the correct service ({shop:?}): {one} runs with one fault, {two} with two"
                );
            }
            Err(failure) => {
                println!("FAILED  the correct service ({shop:?}): {failure}");
                is_correct = false;
            }
        }
    }
    let mut found = 0;
    for &(mistake, shop, breach, what) in MISTAKES {
        let result = crash_test(shop, Some(mistake)).try_run();
        found += usize::from(result.as_ref().is_err_and(|it| it.breach == breach));
        match result {
            Ok(_) => println!("MISSED  {what}"),
            Err(failure) if failure.breach != breach => {
                println!("MISSED  {what}, for this: {failure}");
            }
            Err(failure) if verbose => println!("found   {what}\n        {failure}\n"),
            Err(failure) => println!("found   {what}\n        {}", failure.message),
        }
    }
    println!("{found} of {} found", MISTAKES.len());
    is_correct && found == MISTAKES.len()
}

fn replay(seeds: u64) -> bool {
    let (tests, mut faults) = (SHOPS.map(|shop| crash_test(shop, None)), [0; 3]);
    for (order, test) in (0..seeds).zip(tests.iter().cycle()) {
        let mut rng = fastrand::Rng::with_seed(order);
        let seed = Seed {
            order,
            first: rng.u32(1..120),
            second: rng.u32(..120),
        };
        let ((run, verdict), (again, _)) = (test.replay(seed), test.replay(seed));
        if run != again {
            println!(
                "{seed} ran differently:\n{}\n{}",
                run.timeline(),
                again.timeline()
            );
            return false;
        } else if let Err(failure) = verdict {
            println!("{failure}");
            return false;
        }
        faults[run.faults()] += 1;
    }
    let [none, one, two] = faults;
    println!(
        "{seeds} seeds replayed identically: {none} with no fault, {one} with one, {two} with two"
    );
    true
}
