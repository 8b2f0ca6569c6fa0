//! A task that blocks the only thread cannot be stopped or failed, but its run can be named.

use std::io::{self, Write};
use std::sync::mpsc::{RecvTimeoutError, Sender, channel};
use std::thread;
use std::time::Duration;

use crate::fault::Seed;

const PATIENCE: Duration = Duration::from_secs(20);

/// Its thread ends when it is dropped.
pub(crate) struct Watchdog(Sender<Seed>);

impl Watchdog {
    pub(crate) fn start() -> Self {
        let (sender, runs) = channel();
        let watch = move || {
            let (mut seed, mut limit) = (Seed::default(), PATIENCE);
            loop {
                match runs.recv_timeout(limit) {
                    Ok(next) => (seed, limit) = (next, PATIENCE),
                    Err(RecvTimeoutError::Disconnected) => return,
                    Err(RecvTimeoutError::Timeout) => {
                        let why = "a task may be blocking the thread, as in a deadlock on a lock";
                        // Past the test harness, which shows nothing until a test ends.
                        _ = writeln!(
                            io::stderr(),
                            "run {seed} of a crash test has taken {PATIENCE:?}: {why}"
                        );
                        limit = Duration::MAX;
                    }
                }
            }
        };
        let _or_else_nothing_is_said = thread::Builder::new().spawn(watch);
        Self(sender)
    }

    pub(crate) fn begin(&self, seed: Seed) {
        _ = self.0.send(seed);
    }
}
