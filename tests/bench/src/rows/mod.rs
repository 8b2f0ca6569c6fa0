mod admit;
mod gate;
mod http;
mod journal;
mod quota;
mod read;
mod ready;
mod scope;

use crate::measure::Measured;

pub(crate) struct Row {
    pub(crate) name: &'static str,
    pub(crate) peer: &'static str,
    /// The highest ratio that counts as meeting the aim.
    pub(crate) target: f64,
    pub(crate) measure: fn() -> Measured,
}

const fn row(
    name: &'static str,
    peer: &'static str,
    target: f64,
    measure: fn() -> Measured,
) -> Row {
    Row {
        name,
        peer,
        target,
        measure,
    }
}

const SEMAPHORES: &str = "DashMap of tokio semaphores and a global one";
const TWO_READS: &str = "two fs::read and two BLAKE3";

#[rustfmt::skip]
pub(crate) const ROWS: &[Row] = &[
    row("gate.1t", "tokio-util TaskTracker", 0.60, gate::one_thread),
    row("gate.2t", "asyncband WaitGroup", 0.50, gate::two_threads),
    row("gate.2t.owned", "asyncband WaitGroup", 0.85, gate::two_threads_owned),
    row("ready.settled", "tokio SetOnce", 1.20, ready::settled),
    row("ready.wake", "tokio Notify", 0.90, ready::wake),
    row("scope.check", "tokio-util CancellationToken", 0.10, scope::check),
    row("scope.child", "tokio-util CancellationToken", 0.90, scope::child),
    row("admit.free.10", SEMAPHORES, 0.65, || admit::free(10)),
    row("admit.free.5000", SEMAPHORES, 0.65, || admit::free(5000)),
    row("admit.busy.10", SEMAPHORES, 0.60, || admit::busy(10, 1)),
    row("admit.busy.5000", SEMAPHORES, 0.60, || admit::busy(5000, 1)),
    row("admit.busy.2t", SEMAPHORES, 1.00, || admit::busy(10, 2)),
    row("admit.time.busy", SEMAPHORES, 0.90, admit::busy_by_time),
    row("quota.check", "governor's keyed limiter", 1.00, quota::check),
    row("read.1k", TWO_READS, 0.95, || read::old_file(1 << 10, 500)),
    row("read.1m", TWO_READS, 0.75, || read::old_file(1 << 20, 8)),
    row("read.64m", TWO_READS, 0.75, || read::old_file(64 << 20, 1)),
    row("journal.single", "okaywal", 1.10, journal::single),
    row("journal.many", "okaywal, 64 threads", 0.35, journal::many),
    row("journal.verify", "a BLAKE3 chain per record", 0.40, journal::verify),
    row("http.hello", "axum::serve", 1.10, http::hello),
    #[cfg(unix)]
    row("http.admin", "the same service with no admin socket", 1.02, http::admin),
];
