//! The file journal at full retention: how long it takes to open, and that its disk and memory stop growing.
//!
//! Memory is the peak resident size that Linux reports. Each opening is measured in a process of its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Instant;

use clap::Parser;
use tidegate::fencing::{Attempt, EffectKey};
use tidegate::journal::{
    Action, AttemptStage, DEFAULT_RETENTION, Event, FileStore, Journal, Owner, Verdict, Witness,
};
use tidegate::{BoxError, Digest};

const OPEN_LIMIT_SECONDS: f64 = 3.0;
const MEMORY_LIMIT_MB: f64 = 150.0;
/// Actions in a batch, as if this many dispatches were waiting for each sync.
const GROUP: u64 = 64;

/// Measures the file journal at full retention, and exits 1 if it is over a limit.
#[derive(Parser)]
struct Args {
    /// How many events to write, three for each action
    #[arg(long, default_value_t = 20_000_000, value_parser = clap::value_parser!(u64).range(20_000_000..))]
    events: u64,
    /// Where to put the journal, which needs about 600 MB
    #[arg(long, default_value_os_t = std::env::temp_dir())]
    dir: PathBuf,
    /// Opens and compacts this journal, and prints the figures
    #[arg(long, hide = true)]
    open: Option<PathBuf>,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let result = match &args.open {
        Some(path) => open_and_compact(path),
        None => measure(&args),
    };
    result.map_or_else(
        |error| {
            eprintln!("journal-scale: {error}");
            ExitCode::FAILURE
        },
        |()| ExitCode::SUCCESS,
    )
}

fn measure(args: &Args) -> Result<(), BoxError> {
    let dir = tempfile::tempdir_in(&args.dir)?;
    let mut misses = growth(&dir.path().join("growing"), args.events)?;
    misses.extend(opening(&dir.path().join("opened"))?);
    if misses.is_empty() {
        Ok(())
    } else {
        Err(misses.join("; ").into())
    }
}

/// Writes with the default settings, and compares the peaks of the second half with those of the first.
fn growth(path: &Path, events: u64) -> Result<Vec<String>, BoxError> {
    const ROWS: u64 = 10;
    let mut writer = Writer::new(Journal::open_blocking(FileStore::new(path))?)?;
    let (began, mut peak_file, mut peaks) = (Instant::now(), 0.0, Vec::new());
    println!(
        "{:>10}  {:>10}  {:>12}  {:>14}  {:>7}",
        "events", "remembered", "peak file MB", "peak memory MB", "seconds"
    );
    for row in 1..=ROWS {
        while writer.actions * 3 < events / ROWS * row {
            writer.settle_a_group()?;
            peak_file = megabytes(path)?.max(peak_file);
        }
        let (remembered, memory) = (
            writer
                .owner
                .journal()
                .status_blocking()?
                .count(AttemptStage::Applied),
            peak_memory()?,
        );
        let seconds = began.elapsed().as_secs_f64();
        println!(
            "{:>10}  {remembered:>10}  {peak_file:>12.0}  {memory:>14.0}  {seconds:>7.1}",
            events / ROWS * row
        );
        peaks.push((peak_file, memory));
    }
    writer.owner.journal().close_blocking()?;
    fs::remove_file(path)?;
    let (half, end) = (peaks[peaks.len() / 2 - 1], peaks[peaks.len() - 1]);
    Ok(misses([
        ("the file's growth in the second half", end.0 / half.0, 1.05),
        ("memory's growth in the second half", end.1 / half.1, 1.05),
        ("peak memory in MB", end.1, MEMORY_LIMIT_MB),
    ]))
}

/// Opens a journal at several sizes, up to full retention with as much log again, when compaction would be due.
fn opening(path: &Path) -> Result<Vec<String>, BoxError> {
    let full = u64::from(DEFAULT_RETENTION);
    let (mut written, mut found) = (0, Vec::new());
    println!(
        "\n{:>10}  {:>7}  {:>6}  {:>9}  {:>9}  {:>14}",
        "actions", "file MB", "open s", "ms per MB", "compact s", "peak memory MB"
    );
    for actions in [full / 4, full / 2, full, 2 * full] {
        let mut writer = Writer::new(
            Journal::options()
                .compact_after(u64::MAX)
                .open_blocking(FileStore::new(path))?,
        )?;
        writer.actions = written;
        while writer.actions < actions {
            writer.settle_a_group()?;
        }
        written = writer.actions;
        writer.owner.journal().close_blocking()?;
        drop(writer);

        let file = megabytes(path)?;
        let child = Command::new(std::env::current_exe()?)
            .arg("--open")
            .arg(path)
            .output()?;
        let figures = String::from_utf8(child.stdout)?
            .split_whitespace()
            .map(str::parse)
            .collect::<Result<Vec<f64>, _>>()?;
        let [open, compact, memory] = figures[..] else {
            return Err(String::from_utf8(child.stderr)?.into());
        };
        println!(
            "{actions:>10}  {file:>7.0}  {open:>6.2}  {:>9.1}  {compact:>9.2}  {memory:>14.0}",
            open * 1e3 / file
        );
        found.extend(misses([
            ("opening in seconds", open, OPEN_LIMIT_SECONDS),
            ("peak memory in MB", memory, MEMORY_LIMIT_MB),
        ]));
    }
    Ok(found)
}

fn open_and_compact(path: &Path) -> Result<(), BoxError> {
    let began = Instant::now();
    let journal = Journal::options()
        .compact_after(u64::MAX)
        .open_blocking(FileStore::new(path))?;
    let open = began.elapsed();
    journal.compact_blocking()?;
    println!(
        "{} {} {}",
        open.as_secs_f64(),
        (began.elapsed() - open).as_secs_f64(),
        peak_memory()?
    );
    Ok(journal.close_blocking()?)
}

fn misses<const N: usize>(figures: [(&str, f64, f64); N]) -> Vec<String> {
    let over = figures
        .into_iter()
        .filter(|(_, value, limit)| value > limit);
    over.map(|(what, value, limit)| format!("{what} is {value:.2} (limit {limit})"))
        .collect()
}

struct Writer {
    owner: Owner,
    actions: u64,
}

impl Writer {
    fn new(journal: Journal) -> Result<Self, BoxError> {
        Ok(Self {
            owner: journal.claim_blocking("scale")?,
            actions: 0,
        })
    }

    /// Writes what a group of concurrent dispatches would: their intents and prepares, and then their outcomes.
    fn settle_a_group(&mut self) -> Result<(), BoxError> {
        let (journal, token) = (self.owner.journal(), self.owner.token());
        let names: Vec<_> = (self.actions..self.actions + GROUP)
            .map(|index| format!("order-{index:010}"))
            .collect();
        let (mut before, mut after) = (Vec::new(), Vec::new());
        for name in &names {
            let attempt = Action::new(name, "")
                .key(token.environment())
                .attempt(Attempt::FIRST);
            let key = EffectKey::new(attempt, Digest::of(name.as_bytes()), token);
            before.extend([
                Event::Admitted {
                    key,
                    name,
                    note: b"",
                },
                Event::Prepared { attempt },
            ]);
            after.push(Event::Observed {
                attempt,
                verdict: Verdict::Applied,
                witness: Witness::Effect,
                receipt: name.as_bytes(),
            });
        }
        journal.append_blocking(&before)?;
        journal.append_blocking(&after)?;
        self.actions += GROUP;
        Ok(())
    }
}

fn megabytes(path: &Path) -> Result<f64, BoxError> {
    Ok(fs::metadata(path)?.len() as f64 / 1e6)
}

fn peak_memory() -> Result<f64, BoxError> {
    let status = fs::read_to_string("/proc/self/status")
        .map_err(|error| format!("measuring memory needs Linux: {error}"))?;
    let kibibytes = status
        .lines()
        .find_map(|line| line.strip_prefix("VmHWM:")?.split_whitespace().next());
    Ok(kibibytes
        .ok_or("the kernel reports no peak resident size")?
        .parse::<f64>()?
        * 1024.0
        / 1e6)
}
