//! Where a journal is. Nothing else in the command knows one kind of store from another.

use std::ffi::OsString;
use std::path::PathBuf;

use tidegate::journal::{FileStore, Store};
use tidegate::postgres::Database;

use crate::Failure;
use crate::progress::Watched;

#[derive(Clone)]
pub(crate) enum Target {
    File(PathBuf),
    /// It may hold a password, so it is never shown as it is.
    Url(String),
}

impl From<OsString> for Target {
    fn from(text: OsString) -> Self {
        let is_url = |text: &&str| {
            text.split_once("://")
                .is_some_and(|(scheme, _)| scheme.bytes().all(|byte| byte.is_ascii_alphanumeric()))
        };
        match text.to_str().filter(is_url) {
            Some(url) => Self::Url(url.into()),
            None => Self::File(text.into()),
        }
    }
}

impl Target {
    /// The store, not yet opened.
    pub(crate) fn store(&self) -> Result<Box<dyn Store>, Failure> {
        match self {
            Self::File(path) => Ok(Box::new(FileStore::new(path))),
            Self::Url(url) => match url.split(':').next().unwrap_or_default() {
                "postgres" | "postgresql" => Ok(Box::new(Database::new(url)?.store())),
                scheme => Err(Failure::Refused(format!(
                    "there is no store for {scheme}:// URLs"
                ))),
            },
        }
    }

    /// The store, showing on a terminal how far it has been read.
    pub(crate) fn watched(&self) -> Result<Box<dyn Store>, Failure> {
        Ok(Watched::wrap(self.store()?))
    }
}
