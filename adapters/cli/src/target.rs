//! Where a journal is. Nothing else in the command knows one kind of store from another.

use std::ffi::OsString;
use std::path::{Path, PathBuf};

use tidegate::fencing::Token;
use tidegate::journal::{Excerpt, FileStore, Inspector, Location};
use tidegate::postgres::Database;
use tidegate::runtime::block_on;

use crate::failure::Failure;
use crate::progress::Watched;

#[derive(Clone)]
pub(crate) enum Target {
    File(PathBuf),
    /// A URL, or an attempt at one. It may hold a password, so it is never shown as it is.
    Url(String),
}

impl From<OsString> for Target {
    fn from(text: OsString) -> Self {
        let lossy = text.to_string_lossy();
        if may_hold_password(&lossy) && !Path::new(&text).exists() {
            Self::Url(lossy.into())
        } else {
            Self::File(text.into())
        }
    }
}

impl Target {
    /// The store, not yet opened.
    pub(crate) fn store(&self) -> Result<Location, Failure> {
        match self {
            Self::File(path) => Ok(FileStore::new(path).into()),
            Self::Url(url) => Ok(database(url)?.store().into()),
        }
    }

    /// The store, showing on a terminal how far a file has been read.
    pub(crate) fn watched(&self) -> Result<Location, Failure> {
        match self {
            Self::File(path) => Ok(Watched::wrap(Box::new(FileStore::new(path))).into()),
            Self::Url(_) => self.store(),
        }
    }

    /// The store, passing over damage if it can.
    pub(crate) fn salvaging(&self) -> Result<Location, Failure> {
        match self {
            Self::File(path) => {
                Ok(Watched::wrap(Box::new(FileStore::new(path).salvaging())).into())
            }
            Self::Url(_) => self.store(),
        }
    }

    /// Whether the store knows if it was closed. One with many writers does not.
    pub(crate) fn records_closing(&self) -> bool {
        matches!(self, Self::File(_))
    }

    /// Whether any owner or member in the journal holds a lease.
    pub(crate) fn has_living_owner(&self) -> Result<bool, Failure> {
        match self {
            Self::File(_) => Ok(false),
            Self::Url(_) => self.is_anybody_alive(&Inspector::new(self.store()?).look_up(|_| [])?),
        }
    }

    /// Writing to a database in format version 1 migrates it, which stops an owner that runs
    /// release 0.1. That is for a deployment to do, and not a repair.
    pub(crate) fn refuse_to_fence_first_release(&self) -> Result<(), Failure> {
        if matches!(self, Self::File(_)) {
            return Ok(());
        }
        let found = Inspector::new(self.store()?).look_up(|_| [])?;
        if found.recovery().format_version() > 1 || !self.is_anybody_alive(&found)? {
            return Ok(());
        }
        Err(Failure::Refused(
            "the journal's owner runs release 0.1, and writing would migrate the journal and stop \
             it: upgrade the service first, or use that release's command"
                .into(),
        ))
    }

    fn is_anybody_alive(&self, found: &Excerpt) -> Result<bool, Failure> {
        for environment in found.environments() {
            for epoch in environment.members().iter().chain([&environment.epoch()]) {
                if self.is_lease_held(Token::new(environment.id(), *epoch))? {
                    return Ok(true);
                }
            }
        }
        Ok(false)
    }

    /// Whether the owner with this token holds a lease. A file's owner has none: its lock keeps
    /// writers out.
    pub(crate) fn is_lease_held(&self, token: Token) -> Result<bool, Failure> {
        match self {
            Self::File(_) => Ok(false),
            Self::Url(url) => Ok(block_on(database(url)?.is_lease_held(token))?),
        }
    }
}

/// Whether this could be a connection string, in any driver's form or mistyped.
pub(crate) fn may_hold_password(text: &str) -> bool {
    let has_login = text
        .split_once(':')
        .is_some_and(|(_, rest)| rest.contains('@'));
    has_login || text.contains("://") || text.contains('=')
}

fn database(url: &str) -> Result<Database, Failure> {
    let is_word = |scheme: &str| scheme.bytes().all(|byte| byte.is_ascii_alphanumeric());
    match url.split_once("://") {
        Some(("postgres" | "postgresql", _)) => Ok(Database::new(url)?),
        Some((scheme, _)) if is_word(scheme) => Err(Failure::Refused(format!(
            "there is no store for {scheme}:// URLs"
        ))),
        _ => Err(Failure::Refused(
            "the target is neither a file nor a URL that begins with postgres://; it is not shown, since it may hold \
             a password"
                .into(),
        )),
    }
}
