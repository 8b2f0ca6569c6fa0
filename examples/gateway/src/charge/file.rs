//! The ledger as a file. The journal's lock keeps other processes away from it, so its fence only
//! has to stop this one's own stragglers.

use std::collections::HashSet;
use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use tidegate::BoxError;
use tidegate::fencing::{Epoch, Token};
use tidegate::journal::Outcome;
use tidegate::runtime::{Runtime, RuntimeHandle};

use crate::lines::drop_half_line;

#[derive(Clone)]
pub(super) struct LedgerFile {
    runtime: RuntimeHandle,
    path: Arc<PathBuf>,
    lines: Arc<Lines>,
}

/// A file that only ever keeps whole lines. Half of one would join the next, and hide its id.
struct Lines {
    file: File,
    state: Mutex<State>,
}

struct State {
    /// Where the last whole line ends. It is found at the first use, which is under the journal's
    /// lock, and not while a process that this one replaces may be writing.
    end: Option<u64>,
    /// The lowest epoch that may add a line.
    fence: Epoch,
    is_closed: bool,
}

impl Lines {
    fn open(path: &Path) -> io::Result<Self> {
        let file = File::options()
            .create(true)
            .read(true)
            .append(true)
            .open(path)?;
        #[cfg(unix)]
        if let Some(dir) = path.canonicalize()?.parent() {
            File::open(dir)?.sync_all()?;
        }
        let state = Mutex::new(State {
            end: None,
            fence: Epoch::FIRST,
            is_closed: false,
        });
        Ok(Self { file, state })
    }

    /// A killed owner may have left half a line.
    fn lock(&self) -> io::Result<(MutexGuard<'_, State>, u64)> {
        let mut state = self.state.lock().unwrap_or_else(PoisonError::into_inner);
        let end = state.end.map_or_else(|| drop_half_line(&self.file), Ok)?;
        state.end = Some(end);
        Ok((state, end))
    }

    fn append(&self, line: &str, epoch: Epoch) -> io::Result<Outcome> {
        let (mut state, end) = self.lock()?;
        if epoch < state.fence || state.is_closed {
            return Ok(Outcome::not_applied("fenced"));
        }
        cut(&self.file, end)?;
        if let Err(error) = (&self.file).write_all(line.as_bytes()) {
            let _tried_again_before_the_next_line = cut(&self.file, end);
            return Err(error);
        }
        state.end = Some(end + line.len() as u64);
        drop(state);
        self.file.sync_data().map(|()| Outcome::applied(""))
    }
}

fn cut(file: &File, end: u64) -> io::Result<()> {
    if file.metadata()?.len() > end {
        file.set_len(end)?;
    }
    Ok(())
}

impl LedgerFile {
    pub(super) fn open(runtime: &RuntimeHandle, path: PathBuf) -> Result<Self, String> {
        let lines = Lines::open(&path).map_err(|error| format!("cannot open {path:?}: {error}"))?;
        Ok(Self {
            runtime: runtime.clone(),
            path: Arc::new(path),
            lines: Arc::new(lines),
        })
    }

    /// The line is on disk before the journal is told that it is.
    pub(super) async fn append(&self, id: String, token: Token) -> Result<Outcome, BoxError> {
        let (lines, line) = (
            self.lines.clone(),
            format!("{id} {}\n", token.epoch().get()),
        );
        Ok(self
            .runtime
            .unblock(move || lines.append(&line, token.epoch()))
            .await??)
    }

    pub(super) async fn raise_fence(self, token: Token) -> Result<(), BoxError> {
        let raise = move || {
            self.lines
                .lock()
                .map(|mut locked| locked.0.fence = token.epoch())
        };
        Ok(self.runtime.unblock(raise).await??)
    }

    /// Lets no more lines in. In an upgrade, the journal passes on while this process still runs.
    pub(super) fn close(&self) {
        let state = self.lines.state.lock();
        state.unwrap_or_else(PoisonError::into_inner).is_closed = true;
    }

    /// Those of `ids` that have a line.
    pub(super) async fn find(&self, mut ids: HashSet<String>) -> Result<HashSet<String>, BoxError> {
        let (path, lines) = (self.path.clone(), self.lines.clone());
        let found = self.runtime.unblock(move || {
            drop(lines.lock()?);
            let mut found = HashSet::new();
            for line in BufReader::new(File::open(&*path)?).lines() {
                found.extend(line?.split_once(' ').and_then(|(id, _)| ids.take(id)));
            }
            // A line whose own sync failed is about to be trusted.
            lines.file.sync_data().map(|()| found)
        });
        Ok(found.await??)
    }
}
