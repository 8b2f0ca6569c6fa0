//! What a running service owes the world outside it: systemd, its pid file, its admin socket, and
//! the processes before and after it.

use std::sync::Arc;
use std::time::Duration;

#[cfg(unix)]
use tidegate_core::__private::claimed;
use tidegate_core::__private::{log, predecessor};
use tidegate_core::lifecycle::Lifecycle;
use tidegate_core::runtime::{Runtime, Threads};

use super::pid_file::PidFile;
use super::status::Board;
use super::systemd::Systemd;
#[cfg(unix)]
use super::upgrade::{Incumbent, Upgrades};
#[cfg(unix)]
use crate::handover::Successor;

/// How long the end of a run waits for what it has still to send to a successor.
#[cfg(unix)]
const LAST_MESSAGES: Duration = Duration::from_millis(200);

#[derive(Clone, Default)]
pub(super) struct Outside {
    pub(super) pid_file: Option<PidFile>,
    #[cfg(unix)]
    pub(super) upgrades: Option<Arc<Upgrades>>,
    #[cfg(all(feature = "admin", unix))]
    admin: Vec<Arc<super::status::AdminSocket>>,
}

/// Waits until this process may accept connections, which is at once unless it is replacing
/// another.
pub(super) async fn turn_to_serve() {
    #[cfg(unix)]
    if let Some(successor) = Successor::get() {
        successor.go().await;
    }
}

/// Waits until the process that this one replaces has finished, if there is one.
pub(super) async fn outlast_predecessor() {
    if predecessor::is_present() {
        let left = Threads.unblock(|| predecessor::leaves_within(Duration::MAX));
        drop(left.await);
    }
}

/// Whether the process that this one is to replace is still the one that serves.
pub(super) fn is_candidate() -> bool {
    #[cfg(unix)]
    return Successor::get().is_some_and(|successor| !successor.is_serving());
    #[cfg(not(unix))]
    return false;
}

impl Outside {
    #[cfg(all(feature = "admin", unix))]
    pub(super) fn add_admin(&mut self, socket: Arc<super::status::AdminSocket>) {
        self.admin.push(socket);
    }

    pub(super) fn write_pid(&self) -> Result<(), String> {
        self.pid_file.as_ref().map_or(Ok(()), PidFile::write)
    }

    /// Asks the predecessor to step down, and waits until it has.
    pub(super) async fn take_over(&self) -> Result<(), String> {
        self.write_pid()?;
        #[cfg(unix)]
        Successor::get().iter().for_each(|it| it.say_ready());
        turn_to_serve().await;
        Ok(())
    }

    /// If the predecessor dies before this process is ready, this one serves all the same.
    pub(super) async fn write_pid_if_orphaned(&self) {
        turn_to_serve().await;
        if let Err(error) = self.write_pid() {
            log!(ERROR, "{error}");
        }
    }

    /// Meets SIGUSR2 from when this process has all that it would hand over.
    #[cfg(unix)]
    pub(super) async fn begin_upgrades(
        self,
        board: Arc<Board>,
        kept: Lifecycle,
        systemd: Systemd,
        bound: Box<dyn Fn() -> Duration + Send>,
    ) {
        let Some(upgrades) = self.upgrades.clone() else {
            return;
        };
        outlast_predecessor().await;
        let claims: Vec<_> = board.notes().owners.iter().map(claimed).collect();
        for claim in claims {
            claim.await;
        }
        upgrades.begin(Incumbent {
            lifecycle: board.context.lifecycle().clone(),
            kept,
            board,
            systemd,
            pid_file: self.pid_file.clone(),
            bound,
            on_step_down: Box::new(move || {
                #[cfg(feature = "admin")]
                self.admin.iter().for_each(|socket| socket.step_aside());
            }),
        });
    }

    #[cfg(not(unix))]
    pub(super) async fn begin_upgrades(
        self,
        _: Arc<Board>,
        _: Lifecycle,
        _: Systemd,
        _: Box<dyn Fn() -> Duration + Send>,
    ) {
    }

    /// The journals have been closed.
    pub(super) fn release(&self) {
        #[cfg(unix)]
        self.upgrades.iter().for_each(|it| it.end(LAST_MESSAGES));
    }

    /// The last thing that a run does. It can be repeated.
    pub(super) fn close(&self) {
        self.release();
        #[cfg(all(feature = "admin", unix))]
        self.admin.iter().for_each(|socket| socket.close());
        // A candidate's predecessor puts its own id back.
        if !is_candidate() {
            self.pid_file.iter().for_each(PidFile::remove);
        }
    }
}
