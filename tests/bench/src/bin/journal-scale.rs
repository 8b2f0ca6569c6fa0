//! The file journal with millions of actions: its memory, and how long it takes to open.
//!
//! Memory is the peak resident size that Linux reports. Each opening is measured in a process of
//! its own.

use std::fs;
use std::path::{Path, PathBuf};
use std::process::{Command, ExitCode};
use std::time::Instant;

use clap::Parser;
use tidegate::fencing::{Attempt, EffectKey};
use tidegate::journal::{Action, Event, FileStore, Journal, Owner, Verdict, Witness};
use tidegate::runtime::Threads;
use tidegate::scope::Scope;
use tidegate::{BoxError, Digest};

const OPEN_LIMIT_SECONDS: f64 = 2.0;
const MEMORY_LIMIT_MB: f64 = 100.0;
/// Actions in a batch, as if this many dispatches were waiting for each sync.
const GROUP: u64 = 64;
const ROWS: u64 = 10;

/// Fills a file journal under the default settings, and exits 1 if it is over a limit.
#[derive(Parser)]
struct Args {
    /// How many actions to apply
    #[arg(long, default_value_t = 10_000_000, value_parser = clap::value_parser!(u64).range(ROWS..))]
    actions: u64,
    /// Where to put the journal, which needs about 400 bytes for each action
    #[arg(long, default_value_os_t = std::env::temp_dir())]
    dir: PathBuf,
    /// Opens this journal, repeats its oldest action, and prints the figures
    #[arg(long, hide = true)]
    open: Option<PathBuf>,
}

fn main() -> ExitCode {
    let args = Args::parse();
    let result = match &args.open {
        Some(path) => open_and_repeat(path),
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
    let (path, mut written, mut found) = (dir.path().join("journal"), 0, Vec::new());
    println!(
        "   actions  log MB  index MB  actions/s  slowest ms  writer MB  open s  repeat ms  opener MB"
    );
    for row in 1..=ROWS {
        let mut writer = Writer::new(Journal::open_blocking(FileStore::new(&path))?)?;
        let (began, mut slowest) = (Instant::now(), 0.0_f64);
        writer.actions = written;
        while writer.actions < args.actions / ROWS * row {
            let began = Instant::now();
            writer.settle_a_group()?;
            slowest = slowest.max(began.elapsed().as_secs_f64() * 1e3);
        }
        let rate = (writer.actions - written) as f64 / began.elapsed().as_secs_f64();
        written = writer.actions;
        writer.owner.journal().close_blocking()?;
        drop(writer);

        let child = Command::new(std::env::current_exe()?)
            .arg("--open")
            .arg(&path)
            .output()?;
        let figures = String::from_utf8(child.stdout)?;
        let figures = figures
            .split_whitespace()
            .map(str::parse)
            .collect::<Result<Vec<f64>, _>>()?;
        let [open, repeat, opener] = figures[..] else {
            return Err(String::from_utf8(child.stderr)?.into());
        };
        let (log, index, memory) = (
            megabytes(&path)?,
            megabytes(&path.with_extension("index"))?,
            peak_memory()?,
        );
        println!(
            "{written:>10}  {log:>6.0}  {index:>8.0}  {rate:>9.0}  {slowest:>10.0}  {memory:>9.0}  {open:>6.2}  {repeat:>9.2}  {opener:>9.0}"
        );
        found.extend(misses([
            ("opening in seconds", open, OPEN_LIMIT_SECONDS),
            ("peak memory in MB", memory.max(opener), MEMORY_LIMIT_MB),
        ]));
    }
    if found.is_empty() {
        Ok(())
    } else {
        Err(found.join("; ").into())
    }
}

fn open_and_repeat(path: &Path) -> Result<(), BoxError> {
    let began = Instant::now();
    let journal = Journal::open_blocking(FileStore::new(path))?;
    let open = began.elapsed();
    let (owner, oldest) = (journal.claim_blocking("scale")?, name(0));
    let began = Instant::now();
    let again =
        owner.dispatch_blocking(&Scope::root(Threads), Action::new(&oldest, &oldest), |_| {
            Err("the oldest action was not recognised".into())
        })?;
    let repeat = began.elapsed();
    if again.receipt() != oldest.as_bytes() {
        return Err("the oldest action has the wrong receipt".into());
    }
    println!(
        "{} {} {}",
        open.as_secs_f64(),
        repeat.as_secs_f64() * 1e3,
        peak_memory()?
    );
    Ok(journal.close_blocking()?)
}

fn name(index: u64) -> String {
    format!("order-{index:010}")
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

    /// Writes what a group of concurrent dispatches would: their intents and prepares, and then
    /// their outcomes.
    fn settle_a_group(&mut self) -> Result<(), BoxError> {
        let (journal, token) = (self.owner.journal(), self.owner.token());
        let names: Vec<_> = (self.actions..self.actions + GROUP).map(name).collect();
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

/// The space that a file takes, which for a sparse one is less than its length.
fn megabytes(path: &Path) -> Result<f64, BoxError> {
    #[cfg(unix)]
    let bytes = std::os::unix::fs::MetadataExt::blocks(&fs::metadata(path)?) * 512;
    #[cfg(not(unix))]
    let bytes = fs::metadata(path)?.len();
    Ok(bytes as f64 / 1e6)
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
