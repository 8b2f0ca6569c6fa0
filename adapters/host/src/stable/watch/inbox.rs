//! What the thread that receives events tells the thread that loads.

use std::path::Path;
use std::sync::{Mutex, MutexGuard, PoisonError};

use event_listener::{Event, Listener, listener};
use tidegate_core::stable::{Activity, Settler};
use tidegate_core::time::Instant;

use super::route::Route;
use crate::stable::FileOptions;
use crate::stable::stamp::Stamp;

/// Events are folded into each file's settler as they arrive, so that none is ever queued.
pub(super) struct Inbox {
    state: Mutex<State>,
    /// Notified when the loader has a reason to stop waiting.
    wakeup: Event,
    /// Notified when a reread is done, and at the stop.
    reread: Event,
}

pub(super) struct State {
    pub(super) files: Vec<Tracked>,
    /// An event has arrived since the loader last cleared this.
    pub(super) disturbed: bool,
    /// An event may have cost a folder its watch.
    pub(super) rewatch: bool,
    /// The loader is at rest. While it is settling it keeps its own time, and events wake nothing.
    resting: bool,
    /// How many times the files were asked to be read again, and how many of those were met.
    pub(super) rereads_asked: u64,
    rereads_done: u64,
    interrupted: bool,
    stopped: bool,
}

impl State {
    pub(super) fn has_news(&self) -> bool {
        self.disturbed || self.rewatch
    }
}

pub(super) struct Tracked {
    pub(super) route: Route,
    /// The mark is `None` while the path leads nowhere.
    pub(super) settler: Settler<Option<Stamp>>,
    /// When an event last showed the file being changed in place.
    pub(super) edited_at: Option<Instant>,
}

impl Inbox {
    pub(super) fn new(files: usize, options: &FileOptions) -> Self {
        let tracked = |_| Tracked {
            route: Route::default(),
            settler: Settler::new(options.quiet_period, options.watch.open_writer_limit),
            edited_at: None,
        };
        Self {
            state: Mutex::new(State {
                files: (0..files).map(tracked).collect(),
                disturbed: false,
                rewatch: false,
                resting: false,
                rereads_asked: 0,
                rereads_done: 0,
                interrupted: false,
                stopped: false,
            }),
            wakeup: Event::new(),
            reread: Event::new(),
        }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, State> {
        self.state.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Records an event for each file that `name` leads to. A neighbour's events change nothing.
    pub(super) fn record(&self, name: &Path, activity: Activity) {
        let replaced = activity == Activity::Replaced;
        let state = &mut *self.lock();
        for Tracked {
            route,
            settler,
            edited_at,
        } in &mut state.files
        {
            if route.end == name || (replaced && route.passes(name)) {
                settler.record(now(), activity);
                if !replaced {
                    *edited_at = Some(now());
                }
                state.disturbed = true;
                state.rewatch |= replaced;
            }
        }
        self.wake_if_resting(state);
    }

    /// Records that any event may have been lost.
    ///
    /// That calls for a look, and is not itself a change: a busy neighbour can cause it for ever.
    pub(super) fn record_loss(&self) {
        let state = &mut *self.lock();
        state.rewatch = true;
        self.wake_if_resting(state);
    }

    fn wake_if_resting(&self, state: &mut State) {
        if state.has_news() && std::mem::take(&mut state.resting) {
            self.wakeup.notify(1);
        }
    }

    /// Ends the loader's present or next wait.
    pub(super) fn interrupt(&self) {
        self.lock().interrupted = true;
        self.wakeup.notify(1);
    }

    /// Gives the number of this request.
    pub(super) fn ask_reread(&self) -> u64 {
        let mut state = self.lock();
        state.rereads_asked += 1;
        state.interrupted = true;
        self.wakeup.notify(1);
        state.rereads_asked
    }

    pub(super) fn finish_reread(&self, request: u64) {
        self.lock().rereads_done = request;
        self.reread.notify(usize::MAX);
    }

    pub(super) fn wait_for_reread(&self, request: u64, deadline: Instant) {
        let done = |state: &State| state.rereads_done >= request || state.stopped;
        drop(self.lock_when(&self.reread, deadline, done));
    }

    pub(super) fn stop(&self) {
        self.lock().stopped = true;
        self.wakeup.notify(1);
        self.reread.notify(usize::MAX);
    }

    /// Waits until `deadline`, an interruption, a stop or, if `resting`, an event. Returns whether
    /// to go on.
    pub(super) fn wait(&self, deadline: Instant, resting: bool) -> bool {
        self.lock().resting = resting;
        let mut state = self.lock_when(&self.wakeup, deadline, |state| {
            state.stopped || state.interrupted || (resting && state.has_news())
        });
        state.resting = false;
        state.interrupted = false;
        !state.stopped
    }

    /// [`wait`](Self::wait) for a task, which no event reaches.
    #[cfg(feature = "test-util")]
    pub(super) async fn interrupted(&self) -> bool {
        loop {
            let notified = self.wakeup.listen();
            {
                let mut state = self.lock();
                if std::mem::take(&mut state.interrupted) || state.stopped {
                    return !state.stopped;
                }
            }
            notified.await;
        }
    }

    /// Takes the lock once `holds` is true, which `event` announces, or at `deadline`.
    fn lock_when(
        &self,
        event: &Event,
        deadline: Instant,
        holds: impl Fn(&State) -> bool,
    ) -> MutexGuard<'_, State> {
        loop {
            listener!(event => notified);
            let (state, left) = (self.lock(), deadline - now());
            if holds(&state) || left.is_zero() {
                return state;
            }
            drop(state);
            notified.wait_timeout(left);
        }
    }
}

/// Files change in real time, whatever clock the caller's runtime keeps.
pub(super) fn now() -> Instant {
    std::time::Instant::now().into()
}
