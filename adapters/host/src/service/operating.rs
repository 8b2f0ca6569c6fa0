//! What a [`Service`] offers whoever runs it: its status, a pid file, and upgrades.

use std::path::Path;

use tidegate_core::__private::ambient::is_simulated;

use super::pid_file::PidFile;
use super::{Observer, Service};

impl Service {
    /// What reads the service's [`Status`](super::Status).
    pub fn observer(&self) -> Observer {
        Observer(self.board.clone())
    }

    /// Answers `tidegate status` and `tidegate why` on a Unix socket at `path`, from now until the
    /// exit, even with the executor blocked.
    ///
    /// Only this process's user can open it, and it changes nothing. The file of a socket that
    /// nothing listens on is replaced.
    ///
    /// # Errors
    ///
    /// If something else is at `path`, or the socket cannot be made there.
    #[cfg(all(feature = "admin", unix))]
    pub fn admin(&mut self, path: impl AsRef<Path>) -> Result<(), tidegate_core::BoxError> {
        if is_simulated() {
            return Ok(());
        }
        let path = path.as_ref();
        let socket = super::status::AdminSocket::open(path, self.observer())
            .map_err(|error| super::status::CannotOpen(path.into(), error))?;
        self.outside.add_admin(socket);
        Ok(())
    }

    /// Keeps the id of the serving process in a file: from the start of the run, or in a successor
    /// from when it is ready. The boot fails if it cannot be written. It is removed at the exit.
    pub fn pid_file(&mut self, path: impl AsRef<Path>) {
        self.outside.pid_file = (!is_simulated()).then(|| PidFile::new(path.as_ref()));
    }

    /// On SIGUSR2, starts whatever binary is then at this program's path, with the same arguments,
    /// and hands over to it. One that is not ready within `limit` is ended, and this process goes
    /// on.
    ///
    /// The successor gets the listeners, the idle connections and the admin socket. This process
    /// then shuts down with no grace, and the successor gets the journals as they are closed. Its
    /// effects wait until then, so its boot must not: see
    /// [`Owner::is_waiting`](tidegate_core::journal::Owner::is_waiting).
    ///
    /// # Errors
    ///
    /// If `limit` is zero, the program's path cannot be found, or the signal cannot be handled.
    #[cfg(unix)]
    pub fn allow_upgrades(
        &mut self,
        limit: std::time::Duration,
    ) -> Result<(), tidegate_core::BoxError> {
        tidegate_core::__private::check_nonzero("the limit of an upgrade", limit)?;
        if is_simulated() {
            return Ok(());
        }
        let cannot = |error| format!("cannot allow upgrades: {error}");
        let upgrades = super::upgrade::Upgrades::new(limit).map_err(cannot)?;
        let asked = upgrades.clone();
        self.signals
            .on_upgrade(move || asked.request())
            .map_err(cannot)?;
        self.outside.upgrades = Some(upgrades);
        Ok(())
    }
}
