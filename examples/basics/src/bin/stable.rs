//! Keep the last good value of a file, and never half of one.

use std::time::Duration;

use tidegate::BoxError;
use tidegate::stable::{watch_blocking, write_atomic_blocking};

fn main() -> Result<(), BoxError> {
    let folder = tempfile::tempdir()?;
    let path = folder.path().join("port");
    write_atomic_blocking(&path, "80")?;

    let port = watch_blocking(&path, |text| text.trim().parse::<u16>())?;
    let mut versions = port.versions();
    println!("the port is {}", *port.current());

    write_atomic_blocking(&path, "8080")?;
    let next = versions
        .next_blocking(Duration::from_secs(60))?
        .ok_or("no new version")?;
    println!("and now {}", *next);
    Ok(())
}
