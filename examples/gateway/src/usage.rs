//! One line in `usage.jsonl` for each request that got a permit.

use std::fs::File;
use std::io::{self, BufWriter, Write};
use std::path::Path;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use axum::http::HeaderValue;
use serde_json::json;
use tidegate::http::Usage;

/// Records are buffered up to this size, and then handed to the system in one write.
const BUFFER: usize = 64 * 1024;

#[derive(Clone)]
pub(crate) struct UsageLog(Arc<Mutex<Buffered>>);

struct Buffered {
    file: BufWriter<File>,
    /// Records for which there was no room, because the disk refused the buffer.
    lost: u64,
}

impl UsageLog {
    pub(crate) fn open(path: &Path) -> Result<Self, String> {
        let file = File::options().create(true).append(true).open(path);
        let file = file.map_err(|error| format!("cannot open {path:?}: {error}"))?;
        Ok(Self(Arc::new(Mutex::new(Buffered {
            file: BufWriter::with_capacity(BUFFER, file),
            lost: 0,
        }))))
    }

    pub(crate) fn record(&self, id: Option<&HeaderValue>, usage: &Usage) {
        let id = id.map(|id| String::from_utf8_lossy(id.as_bytes()));
        let record =
            json!({ "id": id, "tenant": usage.tenant(), "outcome": usage.outcome().label() });
        let line = format!("{record}\n");
        let mut log = self.lock();
        if log.file.write_all(line.as_bytes()).is_err() {
            log.lost += 1;
        }
    }

    pub(crate) fn hand_to_system(&self) {
        if let Err(error) = self.lock().file.flush() {
            tracing::error!(%error, "cannot write usage records");
        }
    }

    /// Puts every record on disk, telling `progress` how many are not there yet.
    pub(crate) fn write_out(&self, progress: impl Fn(u64)) -> io::Result<()> {
        let mut log = self.lock();
        progress(log.unwritten());
        let written = log.file.flush();
        progress(log.unwritten());
        written?;
        match log.lost {
            0 => log.file.get_ref().sync_data(),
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
    fn unwritten(&self) -> u64 {
        self.lost
            + self
                .file
                .buffer()
                .iter()
                .filter(|&&byte| byte == b'\n')
                .count() as u64
    }
}
