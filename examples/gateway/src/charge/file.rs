//! The ledger as a file. It needs no fence, since the journal's lock proves that earlier owners are dead.

use std::fs::File;
use std::io::{self, BufRead, BufReader, Write};
use std::path::PathBuf;
use std::sync::Arc;

use tidegate::BoxError;
use tidegate::fencing::Token;
use tidegate::runtime::{Handle, Runtime};

#[derive(Clone)]
pub(super) struct LedgerFile {
    runtime: Handle,
    path: Arc<PathBuf>,
    file: Arc<File>,
}

impl LedgerFile {
    pub(super) fn open(runtime: &Handle, path: PathBuf) -> Result<Self, String> {
        let file = File::options().create(true).append(true).open(&path);
        let file = file.map_err(|error| format!("cannot open {path:?}: {error}"))?;
        Ok(Self {
            runtime: runtime.clone(),
            path: Arc::new(path),
            file: Arc::new(file),
        })
    }

    /// The line is on disk before the journal is told that it is.
    pub(super) async fn append(&self, id: String, token: Token) -> Result<(), BoxError> {
        let (file, line) = (self.file.clone(), format!("{id} {}\n", token.epoch().get()));
        let written = self.runtime.unblock(move || {
            (&*file).write_all(line.as_bytes())?;
            file.sync_data()
        });
        Ok(written.await??)
    }

    pub(super) async fn contains(&self, id: String) -> Result<bool, BoxError> {
        let path = self.path.clone();
        let found = self.runtime.unblock(move || {
            for line in BufReader::new(File::open(&*path)?).lines() {
                if line?
                    .split_once(' ')
                    .is_some_and(|(charged, _)| charged == id)
                {
                    return Ok(true);
                }
            }
            io::Result::Ok(false)
        });
        Ok(found.await??)
    }
}
