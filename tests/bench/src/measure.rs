use std::sync::Barrier;
use std::thread;
use std::time::{Duration, Instant};

use tidegate::BoxError;

/// Each row samples for about this long, after one round to warm up.
const TIME_PER_ROW: Duration = Duration::from_millis(1500);
const LEAST_ROUNDS: usize = 5;

/// Median nanoseconds for one operation.
pub(crate) struct Figures {
    pub(crate) ours: f64,
    pub(crate) peer: f64,
}

pub(crate) type Measured = Result<Figures, BoxError>;

/// How long one round of a side took.
pub(crate) type Round = Result<Duration, BoxError>;

/// Alternates the two sides, each doing `operations` a round, so that noise falls on both alike.
pub(crate) fn compare(
    operations: usize,
    mut ours: impl FnMut() -> Round,
    mut peer: impl FnMut() -> Round,
) -> Measured {
    ours()?;
    peer()?;
    let (start, mut our_times, mut peer_times) = (Instant::now(), Vec::new(), Vec::new());
    while our_times.len() < LEAST_ROUNDS || start.elapsed() < TIME_PER_ROW {
        if our_times.len() % 2 == 0 {
            our_times.push(ours()?);
            peer_times.push(peer()?);
        } else {
            peer_times.push(peer()?);
            our_times.push(ours()?);
        }
    }
    let median = |mut times: Vec<Duration>| {
        times.sort();
        times[times.len() / 2].as_secs_f64() * 1e9 / operations as f64
    };
    Ok(Figures {
        ours: median(our_times),
        peer: median(peer_times),
    })
}

pub(crate) fn timed(work: impl FnOnce() -> Result<(), BoxError>) -> Round {
    let start = Instant::now();
    work()?;
    Ok(start.elapsed())
}

/// Times `operation`, done `times` times.
#[inline(never)]
pub(crate) fn repeat(times: usize, mut operation: impl FnMut()) -> Round {
    timed(|| {
        (0..times).for_each(|_| operation());
        Ok(())
    })
}

/// Starts `work` on `threads` threads together, and gives the time from the first start to the
/// last end.
pub(crate) fn on_threads(threads: usize, work: impl Fn() -> Round + Sync) -> Round {
    let barrier = Barrier::new(threads);
    let run = || {
        barrier.wait();
        let start = Instant::now();
        Ok::<_, BoxError>((start, start + work()?))
    };
    let spans = thread::scope(|scope| {
        let running: Vec<_> = (0..threads).map(|_| scope.spawn(run)).collect();
        running
            .into_iter()
            .map(|thread| thread.join().map_err(|_| "a thread panicked")?)
            .collect::<Result<Vec<_>, _>>()
    })?;
    let first = spans.iter().map(|span| span.0).min().ok_or("no threads")?;
    Ok(spans
        .iter()
        .map(|span| span.1 - first)
        .max()
        .unwrap_or_default())
}
