use alloc::boxed::Box;
use alloc::sync::Arc;
use core::fmt;
use core::pin::Pin;
use core::task::{Context, Poll, Waker};

use super::{BoxJob, BoxTask, CatchPanic, Panic, catch_panic};
use crate::runtime::block_on;
use crate::sync::{Lock, Mutex, keep_waker};

/// The outcome of spawned work, as a future. It behaves the same on every runtime:
///
/// - Dropping it detaches the work, which goes on.
/// - [`Task::abort`] drops the work at its next await.
/// - A panic is contained, and comes out as [`TaskError::Panicked`].
/// - By the time it completes, whatever the work held has been dropped.
pub struct Task<T>(Arc<Mutex<State<T>>>);

/// Why a [`Task`] has no value.
#[derive(Clone, PartialEq, Eq, thiserror::Error)]
#[non_exhaustive]
pub enum TaskError {
    /// It panicked.
    #[error("the task {0}")]
    Panicked(Panic),
    /// [`Task::abort`] stopped it.
    #[error("the task was aborted")]
    Aborted,
    /// The runtime dropped it, because it is shutting down or could not start a thread.
    #[error("the runtime dropped the task")]
    Dropped,
}

struct State<T> {
    outcome: Option<Result<T, TaskError>>,
    finished: bool,
    aborted: bool,
    joiner: Option<Waker>,
    runner: Option<Waker>,
}

impl<T> Task<T> {
    /// Asks the work to stop at its next await. Await the task to know that it has.
    pub fn abort(&self) {
        let runner = self.0.with(|state| {
            state.aborted = true;
            state.runner.take()
        });
        runner.into_iter().for_each(Waker::wake);
    }

    /// Whether the work has ended.
    pub fn is_finished(&self) -> bool {
        self.0.with(|state| state.finished)
    }

    /// Blocks this thread until the work has ended.
    pub fn join_blocking(self) -> Result<T, TaskError> {
        block_on(self)
    }
}

impl<T> Future for Task<T> {
    type Output = Result<T, TaskError>;

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<Self::Output> {
        let (poll, _replaced) = self.0.with(|state| match state.outcome.take() {
            Some(outcome) => (Poll::Ready(outcome), None),
            None => (Poll::Pending, keep_waker(&mut state.joiner, cx.waker())),
        });
        poll
    }
}

impl<T> fmt::Debug for Task<T> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Task")
            .field("finished", &self.is_finished())
            .finish()
    }
}

pub(super) fn for_future<F>(future: F) -> (BoxTask, Task<F::Output>)
where
    F: Future<Output: Send + 'static> + Send + 'static,
{
    let (completer, task) = Completer::new();
    (
        Box::pin(Runner {
            future: catch_panic(future),
            completer,
        }),
        task,
    )
}

pub(super) fn for_job<T: Send + 'static>(
    job: impl FnOnce() -> T + Send + 'static,
) -> (BoxJob, Task<T>) {
    let (completer, task) = Completer::new();
    // A tuple, so that a job that never runs is dropped before its completer reports it.
    let both = (job, completer);
    let run = move || {
        let (job, completer) = { both };
        if completer.0.with(|state| state.aborted) {
            drop(job);
            completer.complete(Err(TaskError::Aborted));
        } else {
            completer.complete(Panic::catch(job).map_err(TaskError::Panicked));
        }
    };
    (Box::new(run), task)
}

/// The work's end of a [`Task`]. The first outcome stands; being dropped is one.
struct Completer<T>(Arc<Mutex<State<T>>>);

impl<T> Completer<T> {
    fn new() -> (Self, Task<T>) {
        let state = State {
            outcome: None,
            finished: false,
            aborted: false,
            joiner: None,
            runner: None,
        };
        let shared = Arc::new(Mutex::new(state));
        (Self(shared.clone()), Task(shared))
    }

    fn complete(&self, outcome: Result<T, TaskError>) {
        let (joiner, _runner) = self.0.with(|state| {
            if !core::mem::replace(&mut state.finished, true) {
                state.outcome = Some(outcome);
            }
            (state.joiner.take(), state.runner.take())
        });
        joiner.into_iter().for_each(Waker::wake);
    }
}

impl<T> Drop for Completer<T> {
    fn drop(&mut self) {
        self.complete(Err(TaskError::Dropped));
    }
}

pin_project_lite::pin_project! {
    struct Runner<F: Future> {
        #[pin]
        future: CatchPanic<F>,
        completer: Completer<F::Output>,
    }
}

impl<F: Future> Future for Runner<F> {
    type Output = ();

    fn poll(self: Pin<&mut Self>, cx: &mut Context<'_>) -> Poll<()> {
        let this = self.project();
        let (aborted, _replaced) = this
            .completer
            .0
            .with(|state| (state.aborted, keep_waker(&mut state.runner, cx.waker())));
        let outcome = if aborted {
            Err(this
                .future
                .discard()
                .map_or_else(TaskError::Panicked, |()| TaskError::Aborted))
        } else {
            core::task::ready!(this.future.poll(cx)).map_err(TaskError::Panicked)
        };
        this.completer.complete(outcome);
        Poll::Ready(())
    }
}

crate::error::debug_as_sentence!(TaskError);
