//! Replaces the gateway again and again under load, on a journal that keeps many actions.
//!
//! `cargo bench -p gateway --bench upgrades [-- UPGRADES [ACTIONS]]` spreads 1,000 upgrades over
//! the three runtimes, with 1,000,000 actions. It fails if a request fails, a line of the ledger or
//! the usage log is missing or doubled, an attempt is left unknown, or effects pause too long.

use std::time::{Duration, Instant};
use std::{env, fs};

use gateway::{Setup, Succession, Traffic};
use tidegate::BoxError;
use tidegate::journal::{Action, AttemptStage, FileStore, Inspector, Journal, Outcome};
use tidegate::runtime::Tokio;
use tidegate::scope::Scope;

const RUNTIMES: [&str; 3] = ["tokio", "smol", "async-std"];
/// How much longer than the old process's last request effects are meant to pause, at most.
const AIM: Duration = Duration::from_millis(100);

fn main() -> Result<(), BoxError> {
    let mut numbers = env::args().filter_map(|arg| arg.parse::<usize>().ok());
    let upgrades = numbers.next().unwrap_or(1_000).div_ceil(RUNTIMES.len());
    let actions = numbers.next().unwrap_or(1_000_000);
    println!(
        "runtime    upgrades  requests  charges   pause, ms: median   99%  longest  over the aim"
    );
    for runtime in RUNTIMES {
        let setup = Setup::new(env!("CARGO_BIN_EXE_gateway"), runtime, "")?;
        fill(&setup, actions)?;
        let mut gateways = Succession::start(&setup, &mut setup.command())?;
        let (traffic, mut starts) = (Traffic::start(gateways.first.address), Vec::new());
        for _ in 0..upgrades {
            traffic.until_charged(20)?;
            starts.push(Instant::now());
            let report = gateways.upgrade()?;
            assert_eq!(report["outcome"], "completed", "{report}");
        }
        traffic.until_charged(20)?;
        let tally = traffic.stop();
        gateways.terminate()?;

        tally.check(&setup, setup.ledger()?)?;
        let summary = Inspector::new(FileStore::new(setup.state("journal"))).summarize()?;
        let stages = [
            AttemptStage::Applied,
            AttemptStage::Prepared,
            AttemptStage::NotApplied,
        ];
        let counts = stages.map(|stage| summary.status().count(stage));
        assert_eq!(counts, [actions + tally.charged.len(), 0, 0]);
        assert!(!gateways.first.log().contains("unknown"));

        let pauses = pauses(&starts, tally.charged.iter().map(|it| it.1).collect());
        let at = |percent: usize| pauses[(pauses.len() - 1) * percent / 100].as_millis();
        let over = pauses
            .iter()
            .filter(|&&it| it > Traffic::WORK + AIM)
            .count();
        let (requests, charges) = (tally.served.len(), tally.charged.len());
        let (median, most, all) = (at(50), at(99), at(100));
        println!(
            "{runtime:9} {upgrades:9} {requests:9} {charges:8} {median:19} {most:5} {all:8} {over:13}"
        );
        assert!(
            over * 20 <= upgrades,
            "more than 1 pause in 20 was over the aim"
        );
    }
    Ok(())
}

/// For each upgrade, the longest time in which no charge was answered. The shortest comes first.
fn pauses(starts: &[Instant], mut answers: Vec<Instant>) -> Vec<Duration> {
    answers.sort();
    let mut longest = vec![Duration::ZERO; starts.len()];
    for pair in answers.windows(2) {
        let upgrade = starts
            .partition_point(|&start| start < pair[1])
            .saturating_sub(1);
        longest[upgrade] = longest[upgrade].max(pair[1] - pair[0]);
    }
    longest.sort();
    longest
}

fn fill(setup: &Setup, actions: usize) -> Result<(), BoxError> {
    const TASKS: usize = 256;
    fs::create_dir_all(setup.state(""))?;
    let journal = Journal::open_blocking(FileStore::new(setup.state("journal")))?;
    let (owner, tokio) = (
        journal.claim_blocking("ledger")?,
        tokio::runtime::Runtime::new()?,
    );
    let scope = Scope::root(Tokio::from(tokio.handle().clone()));
    let tasks = (0..TASKS).map(|task| {
        let (owner, scope) = (owner.clone(), scope.clone());
        tokio.spawn(async move {
            for number in (task..actions).step_by(TASKS) {
                let action = Action::new(format!("old-{number}"), "").shared();
                let apply = async |_| Ok(Outcome::applied(""));
                owner.dispatch(&scope, action, apply).await?.applied()?;
            }
            Ok::<_, BoxError>(())
        })
    });
    for task in Vec::from_iter(tasks) {
        tokio.block_on(task)??;
    }
    Ok(journal.close_blocking()?)
}
