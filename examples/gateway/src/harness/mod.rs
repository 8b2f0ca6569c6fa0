mod client;
mod load;
mod process;
mod provider;
mod succession;
mod traffic;

use std::io;
use std::thread;
use std::time::{Duration, Instant};

pub use client::{Client, Reply};
pub use load::Load;
pub use process::{Ended, Gateway, Setup};
pub use provider::{Charge, Conduct, Provider};
pub use succession::Succession;
pub use traffic::{Tally, Traffic};

/// How long anything is waited for. Only a hang reaches it.
pub const PATIENCE: Duration = Duration::from_secs(60);

/// Waits for `check` to hold, and gives how long that took.
pub fn until(what: &str, mut check: impl FnMut() -> io::Result<bool>) -> io::Result<Duration> {
    let start = Instant::now();
    while !check()? {
        if start.elapsed() > PATIENCE {
            return Err(io::Error::new(
                io::ErrorKind::TimedOut,
                format!("gave up waiting until {what}"),
            ));
        }
        thread::sleep(Duration::from_millis(2));
    }
    Ok(start.elapsed())
}

/// The middle value, or zero if there is none.
pub fn median(mut times: Vec<Duration>) -> Duration {
    times.sort();
    times.get(times.len() / 2).copied().unwrap_or_default()
}
