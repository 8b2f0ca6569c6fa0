//! The scheduler under simulated load.

mod costs;
mod isolation;
mod newcomers;
mod priorities;
mod seeds;
mod shares;

use std::time::Duration;

use tidegate::admission::{Policy, PolicyBuilder};

fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn secs(secs: u64) -> Duration {
    Duration::from_secs(secs)
}

fn by_time(permits: usize) -> PolicyBuilder<usize> {
    Policy::builder(permits)
        .charge_by_time()
        .queue_total(65_536)
}
