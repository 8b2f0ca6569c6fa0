//! A [`Service`] in a program with no `async`.

use std::path::Path;

use tidegate_core::BoxError;
use tidegate_core::journal::{Journal, JournalError};
use tidegate_core::runtime::block_on;

use super::{Flush, Hook, Report, Service};

impl Service {
    /// [`Service::watch`] for a plain thread.
    #[cfg(feature = "watch")]
    pub fn watch_blocking<T, E>(
        &self,
        path: impl AsRef<Path>,
        parse: impl FnMut(&str) -> Result<T, E> + Send + 'static,
    ) -> Result<crate::stable::Watcher<T>, crate::stable::FileError>
    where
        T: Send + Sync + 'static,
        E: Into<BoxError>,
    {
        self.begin_boot();
        crate::stable::FileOptions::new().watch_here(self.runtime(), path.as_ref(), parse)
    }

    /// [`Service::journal`] for a plain thread.
    pub fn journal_blocking(&mut self, path: impl AsRef<Path>) -> Result<Journal, JournalError> {
        block_on(self.journal(path))
    }

    /// [`Service::on_flush`] for a hook that awaits nothing.
    pub fn on_flush_blocking(
        &mut self,
        name: &str,
        hook: impl FnOnce(Flush) -> Result<(), BoxError> + Send + 'static,
    ) -> &mut Hook {
        self.on_flush(name, async |flush| hook(flush))
    }

    /// [`Service::run`] for a plain thread.
    pub fn run_blocking(self) -> Report {
        block_on(self.run())
    }

    /// [`Service::run_and_exit`] for a plain thread.
    pub fn run_and_exit_blocking(self) -> ! {
        block_on(self.run_and_exit())
    }
}
