//! The library's log.
//!
//! A subscriber can block, as one that writes to a full pipe does, and a shutdown must not wait for
//! it. So every line is emitted from one thread, under the caller's subscriber and span. The caller
//! waits a moment for its line, which keeps lines in order with the program's own and gets them out
//! before an exit. Once a line has been late, callers stop waiting for a while.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::string::String;
use core::sync::atomic::{AtomicBool, AtomicU64, Ordering};
use core::time::Duration;
use std::io::{self, Write};
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};
use std::thread;

#[cfg(feature = "tracing")]
pub use tracing;

pub use super::field::{Capture, Field, OtherField, TypedField};
use crate::ambient;
use crate::time::Instant;

/// How long a caller waits for its line.
const PATIENCE: Duration = Duration::from_millis(50);
/// How long after a late line nobody waits.
const WARY_FOR: Duration = Duration::from_secs(10);
/// The thread ends once it has had no line for this long.
const IDLE: Duration = Duration::from_secs(5);
/// Lines beyond this many are dropped, and counted.
const BACKLOG: usize = 4096;

/// Logs `message`, with `name = value` fields before it. Numbers and text keep their types, and
/// other fields are shown with `Debug`. Any text from outside in the message needs `{:?}`, to
/// escape it.
#[doc(hidden)]
#[macro_export]
macro_rules! __log {
    ($level:ident, $($field:ident = $value:expr,)* $message:literal $(, $argument:expr)* $(,)?) => {{
        use $crate::__private::log::{Level, text};
        let traced = $crate::__traced!($level);
        if traced || Level::$level.goes_to_stderr() {
            let message = text(format_args!($message $(, $argument)*));
            $(let $field = {
                #[allow(unused_imports, reason = "a field needs one or the other")]
                use $crate::__private::log::{OtherField, TypedField};
                (&$crate::__private::log::Capture(&$value)).field()
            };)*
            let untraced = Level::$level.goes_to_stderr();
            $crate::__private::log::emit(move || {
                $crate::__trace!($level, message $(, $field)*);
                if untraced {
                    $crate::__private::log::print(message, &[$((stringify!($field), $field)),*]);
                }
            });
        }
    }};
}

/// Without a subscriber, `tracing` can still pass events to the `log` crate, so only the frequent
/// level is filtered here.
#[cfg(feature = "tracing")]
#[doc(hidden)]
#[macro_export]
macro_rules! __traced {
    (DEBUG) => {
        $crate::__private::log::tracing::enabled!($crate::__private::log::tracing::Level::DEBUG)
    };
    ($level:ident) => {
        true
    };
}

#[cfg(not(feature = "tracing"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __traced {
    ($level:ident) => {
        false
    };
}

#[cfg(feature = "tracing")]
#[doc(hidden)]
#[macro_export]
macro_rules! __trace {
    ($level:ident, $message:ident $(, $field:ident)*) => {
        $crate::__private::log::tracing::event!(
            $crate::__private::log::tracing::Level::$level, $($field = $field.value(),)* "{}", $message
        )
    };
}

#[cfg(not(feature = "tracing"))]
#[doc(hidden)]
#[macro_export]
macro_rules! __trace {
    ($($unused:tt)*) => {};
}

/// How much a line matters. The names are `tracing`'s.
#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub enum Level {
    /// One request or connection.
    DEBUG,
    /// A change that was meant.
    INFO,
    /// Something has stopped working.
    WARN,
    /// Something has failed for good.
    ERROR,
}

static OWNS_STDERR: AtomicBool = AtomicBool::new(false);

impl Level {
    /// Whether the line is a failure that nobody would otherwise see.
    #[inline]
    pub fn goes_to_stderr(self) -> bool {
        let is_unseen = || OWNS_STDERR.load(Ordering::Relaxed) && !has_subscriber();
        self >= Self::WARN && (ambient::is_simulated() || is_unseen())
    }
}

/// From now on, warnings and errors go to stderr whenever there is no subscriber to take them.
pub fn fall_back_to_stderr() {
    OWNS_STDERR.store(true, Ordering::Relaxed);
}

fn has_subscriber() -> bool {
    #[cfg(feature = "tracing")]
    return !tracing::dispatcher::get_default(|to| to.is::<tracing::subscriber::NoSubscriber>());
    #[cfg(not(feature = "tracing"))]
    false
}

/// Formats for the macro, whose callers may have no `alloc` in scope.
pub fn text(arguments: core::fmt::Arguments<'_>) -> String {
    alloc::fmt::format(arguments)
}

/// Writes one line to stderr. It may block, so call it inside [`emit`].
pub fn print(mut line: String, fields: &[(&str, Field)]) {
    for (name, value) in fields {
        line += &text(format_args!(" {name}={value}"));
    }
    match ambient::find() {
        Some(LogReader(read)) => read(line),
        None => _ = writeln!(io::stderr().lock(), "tidegate: {line}"),
    }
}

/// Takes a simulated process's warnings and errors, in place of stderr.
#[derive(Clone)]
#[expect(missing_debug_implementations, reason = "a function has none")]
pub struct LogReader(pub alloc::sync::Arc<dyn Fn(String) + Send + Sync>);

type Line = Box<dyn FnOnce() + Send>;

struct Queue {
    lines: VecDeque<Line>,
    queued: u64,
    emitted: u64,
    dropped: u64,
    wary_until: Instant,
    running: bool,
}

static QUEUE: Mutex<Queue> = Mutex::new(Queue {
    lines: VecDeque::new(),
    queued: 0,
    emitted: 0,
    dropped: 0,
    wary_until: Instant::ZERO,
    running: false,
});
static QUEUED: Condvar = Condvar::new();
static EMITTED: Condvar = Condvar::new();

/// Calls `line` on the log's thread.
pub fn emit(line: impl FnOnce() + Send + 'static) {
    if ambient::is_simulated() {
        return line();
    }
    #[cfg(feature = "tracing")]
    let line = {
        let subscriber = tracing::dispatcher::get_default(Clone::clone);
        let (span, subscribed) = (tracing::Span::current(), has_subscriber());
        move || match subscribed {
            true => tracing::dispatcher::with_default(&subscriber, || span.in_scope(line)),
            false => line(),
        }
    };
    let mut queue = lock();
    if queue.lines.len() >= BACKLOG {
        queue.dropped += 1;
        // The line holds a span, whose end runs the subscriber's code.
        return drop(queue);
    }
    queue.lines.push_back(Box::new(line));
    queue.queued += 1;
    if !queue.running {
        let logger = thread::Builder::new().name("tidegate-log".into());
        queue.running = logger.spawn(run).is_ok();
    }
    QUEUED.notify_one();
    if now() >= queue.wary_until && !wait(queue, PATIENCE) {
        lock().wary_until = now() + WARY_FOR;
    }
}

/// Waits up to `limit` for the lines so far.
pub fn flush(limit: Duration) {
    wait(lock(), limit);
}

/// Returns whether the lines so far were emitted in time.
fn wait(queue: MutexGuard<'_, Queue>, limit: Duration) -> bool {
    let last = queue.queued;
    let waited = EMITTED.wait_timeout_while(queue, limit, |queue| queue.emitted < last);
    !waited.unwrap_or_else(PoisonError::into_inner).1.timed_out()
}

fn run() {
    let mut queue = lock();
    loop {
        if let Some(line) = queue.lines.pop_front() {
            drop(queue);
            let line = core::panic::AssertUnwindSafe(line);
            let _a_subscriber_must_not_end_the_log = std::panic::catch_unwind(line);
            queue = lock();
            queue.emitted += 1;
            EMITTED.notify_all();
        } else if let lines @ 1.. = core::mem::take(&mut queue.dropped) {
            drop(queue);
            crate::__log!(
                WARN,
                lines = lines,
                "log lines were dropped while the log was blocked"
            );
            queue = lock();
        } else {
            let idle = QUEUED.wait_timeout_while(queue, IDLE, |queue| queue.lines.is_empty());
            queue = idle.unwrap_or_else(PoisonError::into_inner).0;
            queue.running = !queue.lines.is_empty();
            if !queue.running {
                return;
            }
        }
    }
}

fn lock() -> MutexGuard<'static, Queue> {
    QUEUE.lock().unwrap_or_else(PoisonError::into_inner)
}

fn now() -> Instant {
    std::time::Instant::now().into()
}

/// Lets through the first of a run of like failures, and then one a minute.
#[derive(Debug, Default)]
pub struct Throttle {
    next: AtomicU64,
    failures: AtomicU64,
}

impl Throttle {
    const PERIOD: Duration = Duration::from_secs(60);

    /// Counts a failure. If it is to be logged, gives how many there were since the last line.
    pub fn admit(&self, now: Instant) -> Option<u64> {
        self.failures.fetch_add(1, Ordering::Relaxed);
        let due = |next| (now.as_nanos() >= next).then(|| (now + Self::PERIOD).as_nanos());
        let order = Ordering::Relaxed;
        self.next.fetch_update(order, order, due).ok()?;
        Some(self.failures.swap(0, order))
    }
}
