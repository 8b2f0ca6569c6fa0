//! SIGUSR2: starting a successor, and stepping down once it is ready.

use std::sync::{Arc, Condvar, Mutex, PoisonError};
use std::time::Duration;
use std::{io, process, thread};

use tidegate_core::__private::log;
use tidegate_core::lifecycle::{Lifecycle, Phase};

use super::pid_file::PidFile;
use super::status::Board;
use super::systemd::Systemd;
use crate::handover::{Departure, Program};
use crate::lock;

pub(super) struct Upgrades {
    program: Program,
    limit: Duration,
    state: Mutex<State>,
    changed: Condvar,
}

#[derive(Default)]
struct State {
    is_asked: bool,
    /// A successor has been started, and has neither taken over nor been ended.
    is_trying: bool,
    is_over: bool,
    departure: Option<Departure>,
}

/// What an upgrade acts on.
pub(super) struct Incumbent {
    pub(super) lifecycle: Lifecycle,
    /// Those of the servers that are kept until the exit.
    pub(super) kept: Lifecycle,
    pub(super) board: Arc<Board>,
    pub(super) systemd: Systemd,
    pub(super) pid_file: Option<PidFile>,
    /// How long a shutdown that began now could take.
    pub(super) bound: Box<dyn Fn() -> Duration + Send>,
    pub(super) on_step_down: Box<dyn FnOnce() + Send>,
}

impl Upgrades {
    pub(super) fn new(limit: Duration) -> io::Result<Arc<Self>> {
        Ok(Arc::new(Self {
            program: Program::of_this_process()?,
            limit,
            state: Mutex::default(),
            changed: Condvar::new(),
        }))
    }

    /// One that comes before [`Upgrades::begin`] waits for it, and one during an upgrade is met by
    /// that.
    pub(super) fn request(&self) {
        self.change(|state| state.is_asked |= !state.is_trying);
    }

    /// Meets requests from now on, on a thread of its own.
    pub(super) fn begin(self: Arc<Self>, incumbent: Incumbent) {
        let thread = thread::Builder::new().name("tidegate-upgrade".into());
        if let Err(error) = thread.spawn(move || self.serve(incumbent)) {
            log!(
                WARN,
                "there can be no upgrades: cannot start a thread: {error}"
            );
        }
    }

    /// Lets a successor that has taken over have the journals, or sees one that has not ended.
    pub(super) fn end(&self, limit: Duration) {
        self.change(|state| state.is_over = true);
        let waited = (self.changed).wait_timeout_while(lock(&self.state), limit, |it| it.is_trying);
        let departure = waited
            .unwrap_or_else(PoisonError::into_inner)
            .0
            .departure
            .take();
        if let Some(departure) = departure {
            departure.release(limit);
        }
    }

    fn serve(&self, incumbent: Incumbent) {
        while self.next_request() {
            incumbent.board.notes().is_upgrading = true;
            let replaced = self.replace(&incumbent);
            incumbent.board.notes().is_upgrading = false;
            match replaced {
                Ok(departure) => {
                    (incumbent.on_step_down)();
                    self.change(|it| (it.is_trying, it.departure) = (false, Some(departure)));
                    incumbent.lifecycle.drain();
                    return incumbent.kept.close();
                }
                Err(why) => {
                    if let Some(Err(error)) = incumbent.pid_file.as_ref().map(PidFile::write) {
                        log!(WARN, "{error}");
                    }
                    log!(WARN, "the upgrade has failed: {why}");
                    incumbent.board.note_failed_upgrade(why);
                    self.change(|state| state.is_trying = false);
                }
            }
        }
    }

    fn next_request(&self) -> bool {
        let waited = (self.changed).wait_while(lock(&self.state), |it| !it.is_asked && !it.is_over);
        let mut state = waited.unwrap_or_else(PoisonError::into_inner);
        (state.is_asked, state.is_trying) = (false, !state.is_over);
        state.is_trying
    }

    fn replace(&self, incumbent: &Incumbent) -> Result<Departure, String> {
        let is_serving = || incumbent.lifecycle.phase() == Phase::Serving;
        if process::id() == 1 {
            return Err("this is process 1, whose exit would end its successor".into());
        } else if !is_serving() {
            return Err("the shutdown has begun".into());
        }
        log!(INFO, "starting a successor at SIGUSR2");
        let candidate = self.program.start_successor(self.limit, is_serving)?;
        let (pid, systemd) = (candidate.pid(), &incumbent.systemd);
        systemd.name_main_process(pid)?;
        let departure = candidate.accept((incumbent.bound)()).map_err(|error| {
            let _the_first_error_is_the_news = systemd.name_main_process(process::id());
            format!("cannot hand over to process {pid}: {error}")
        })?;
        incumbent.board.note_successor(pid);
        Ok(departure)
    }

    fn change(&self, change: impl FnOnce(&mut State)) {
        change(&mut lock(&self.state));
        self.changed.notify_all();
    }
}
