//! The two ways to run a [`Service`].

use std::convert::Infallible;

use super::{Report, Service, drive, exit};

impl Service {
    /// Serves, shuts down, and returns the report. It never exits the process.
    ///
    /// Its bounds are kept by the runtime's timer, so a blocked executor can delay it.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future drops the servers, tells the services to stop, and runs no hook.
    pub async fn run(self) -> Report {
        let runtime = self.runtime().clone();
        drive::run(self, runtime).await
    }

    /// Serves, shuts down, and exits with [`Report::exit_code`]. Unless it completed, one line on
    /// stderr says why.
    ///
    /// The shutdown runs on threads of its own. The process is gone within
    /// [`Plan::total`](tidegate_core::lifecycle::Plan::total) and one second of its beginning, even
    /// if every executor thread is blocked, and hooks that do not need the executor still run.
    ///
    /// # Cancel safety
    ///
    /// Once polled, dropping the future changes nothing.
    pub async fn run_and_exit(self) -> ! {
        exit::start(self);
        match std::future::pending::<Infallible>().await {}
    }
}
