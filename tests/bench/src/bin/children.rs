//! What 100,000 supervised children cost, and whether one in a crash loop disturbs the rest.

use std::alloc::System;
use std::sync::atomic::{AtomicUsize, Ordering::Relaxed};
use std::time::{Duration, Instant};
use std::{future, thread};

use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tidegate::BoxError;
use tidegate::runtime::Tokio;
use tidegate::scope::Backoff;
use tidegate::supervisor::{Instance, Restart, SuperviseOptions, Supervisor};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const CHILDREN: usize = 100_000;
const CRASHING: usize = usize::MAX;

static CRASHES: AtomicUsize = AtomicUsize::new(0);
/// How often the others have been polled once they were ready.
static POLLS: AtomicUsize = AtomicUsize::new(0);

fn main() -> Result<(), BoxError> {
    let tokio = tokio::runtime::Runtime::new()?;
    let mut supervisor = Supervisor::new(Tokio::from(tokio.handle().clone()));
    let at_once = Restart::default().backoff(Backoff::new(Duration::ZERO, Duration::ZERO)?);
    let options = SuperviseOptions::new().restart(at_once).optional();
    let children = supervisor.children("worker", options, work);
    let running = supervisor.start()?;

    let (heap, began) = (Region::new(ALLOCATOR), Instant::now());
    for key in 0..CHILDREN {
        children.add(key)?;
    }
    while POLLS.load(Relaxed) < CHILDREN {
        thread::sleep(Duration::from_millis(1));
    }
    let (took, heap) = (began.elapsed(), heap.change());
    let bytes = (heap.bytes_allocated - heap.bytes_deallocated) / CHILDREN;
    println!("{CHILDREN} children started in {took:.2?}, at {bytes} bytes each, tasks included.");

    thread::sleep(Duration::from_millis(100));
    let polls = POLLS.load(Relaxed);
    children.add(CRASHING)?;
    thread::sleep(Duration::from_secs(1));
    let (crashes, woken) = (CRASHES.load(Relaxed), POLLS.load(Relaxed) - polls);
    println!("One more crashed {crashes} times in a second, which woke {woken} of them.");

    let began = Instant::now();
    let stopped = running.stop_blocking(Duration::from_secs(60));
    println!("They stopped in {:.2?}.", began.elapsed());
    assert!(woken == 0 && stopped.abandoned.is_empty());
    Ok(())
}

async fn work(key: usize, instance: Instance) -> Result<(), BoxError> {
    if key == CRASHING {
        CRASHES.fetch_add(1, Relaxed);
        return Err("it always does".into());
    }
    instance.ready(())?;
    let mut stopping = std::pin::pin!(instance.stopping());
    let counted = future::poll_fn(|cx| {
        POLLS.fetch_add(1, Relaxed);
        stopping.as_mut().poll(cx)
    });
    counted.await;
    Ok(())
}
