//! Start when the database is really up, and stop when it is gone. Plain threads, no runtime.

use std::thread;
use std::time::Duration;

use tidegate::readiness::Readiness;
use tidegate::runtime::Threads;
use tidegate::scope::Scope;
use tidegate::{BoxError, Generation};

fn main() -> Result<(), BoxError> {
    let db = Readiness::new("db", Generation::FIRST)?;
    let connector = db.clone();
    thread::spawn(move || connector.ready(Generation::FIRST, "a connection pool"));

    let job = Scope::root(Threads).child("job")?;
    println!("got {}", *db.wait_blocking(&job, Duration::from_secs(60))?);

    db.fail(Generation::FIRST, "connection reset")?;
    println!(
        "the job was cancelled: {}",
        job.cancelled_blocking(Duration::ZERO)?
    );
    Ok(())
}
