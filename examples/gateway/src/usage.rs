//! One line in `usage.jsonl` for each request that got a permit.

use std::collections::HashMap;
use std::fs::File;
use std::io::{self, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::http::request::Parts;
use serde::Serialize;
use tidegate::http::RequestOutcome;

use crate::lines::{drop_half_line, exclusively, whole_lines};

/// Records are buffered up to this size, and then handed to the system in one write.
const BUFFER: usize = 64 * 1024;

#[derive(Clone)]
pub(crate) struct UsageLog(Arc<Mutex<Buffered>>);

struct Buffered {
    file: File,
    /// Whole lines that the file has yet to take.
    lines: Vec<u8>,
    /// Whether the last write failed.
    failing: bool,
    /// Records for which there was no room, because the disk refused the buffer.
    lost: u64,
    /// The requests that hold a permit now.
    open: HashMap<Entry, Record>,
    begun: u64,
}

#[derive(Clone, Copy, PartialEq, Eq, Hash)]
pub(crate) struct Entry(u64);

#[derive(Serialize)]
struct Record {
    id: Option<String>,
    tenant: Option<String>,
    outcome: &'static str,
}

impl UsageLog {
    pub(crate) fn open(path: &Path) -> Result<Self, String> {
        let file = File::options()
            .create(true)
            .read(true)
            .append(true)
            .open(path);
        let file = file.and_then(|file| exclusively(&file, || drop_half_line(&file)).map(|_| file));
        let file = file.map_err(|error| format!("cannot open {path:?}: {error}"))?;
        Ok(Self(Arc::new(Mutex::new(Buffered {
            file,
            lines: Vec::new(),
            failing: false,
            lost: 0,
            open: HashMap::new(),
            begun: 0,
        }))))
    }

    pub(crate) fn begin(&self, request: &Parts) -> Entry {
        let header = |name| {
            Some(String::from_utf8_lossy(request.headers.get(name)?.as_bytes()).into_owned())
        };
        let outcome = RequestOutcome::Abandoned.label();
        let record = Record {
            id: header("x-request-id"),
            tenant: header("x-tenant"),
            outcome,
        };
        let mut log = self.lock();
        log.begun += 1;
        let entry = Entry(log.begun);
        log.open.insert(entry, record);
        entry
    }

    pub(crate) fn end(&self, entry: Entry, outcome: RequestOutcome) {
        let mut log = self.lock();
        if let Some(record) = log.open.remove(&entry) {
            log.write(&Record {
                outcome: outcome.label(),
                ..record
            });
        }
    }

    pub(crate) fn hand_to_system(&self) {
        let mut log = self.lock();
        let written = log.flush();
        let was_failing = std::mem::replace(&mut log.failing, written.is_err());
        drop(log);
        match written {
            Err(error) if !was_failing => tracing::warn!(%error, "cannot write usage records"),
            Ok(()) if was_failing => tracing::info!("usage records are being written again"),
            _ => {}
        }
    }

    /// Puts every record on disk, telling `progress` how many are not there yet. A request that
    /// is still open, because it blocks its thread, is recorded as abandoned.
    pub(crate) fn write_out(&self, progress: impl Fn(u64)) -> io::Result<()> {
        let mut log = self.lock();
        for record in std::mem::take(&mut log.open).into_values() {
            log.write(&record);
        }
        progress(log.unwritten());
        let written = log.flush();
        progress(log.unwritten());
        written?;
        match log.lost {
            0 => log.file.sync_data(),
            lost => Err(io::Error::other(format!(
                "the disk had refused {lost} records"
            ))),
        }
    }

    fn lock(&self) -> MutexGuard<'_, Buffered> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}

impl Buffered {
    fn write(&mut self, record: &Record) {
        let has_room = self.lines.len() < BUFFER || self.flush().is_ok();
        match serde_json::to_string(record) {
            Ok(line) if has_room => self.lines.extend(line.bytes().chain([b'\n'])),
            _ => self.lost += 1,
        }
    }

    /// If the disk takes only part, the file still ends with a whole line, and the rest is kept.
    fn flush(&mut self) -> io::Result<()> {
        let (mut file, lines) = (&self.file, &mut self.lines);
        if lines.is_empty() {
            return Ok(());
        }
        exclusively(&self.file, || {
            let mut taken = 0;
            while taken < lines.len() {
                match file.write(&lines[taken..]) {
                    Ok(count @ 1..) => taken += count,
                    failed => {
                        lines.drain(..whole_lines(&lines[..taken]));
                        drop_half_line(file)?;
                        return Err(failed.err().unwrap_or(io::ErrorKind::WriteZero.into()));
                    }
                }
            }
            lines.clear();
            Ok(())
        })
    }

    fn unwritten(&self) -> u64 {
        self.lost + self.lines.iter().filter(|&&byte| byte == b'\n').count() as u64
    }
}
