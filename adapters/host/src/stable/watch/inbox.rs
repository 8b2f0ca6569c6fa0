//! What the thread that receives events tells the thread that loads.

use std::path::Path;
use std::sync::{Condvar, Mutex, MutexGuard, PoisonError};

use tidegate_core::stable::{Activity, Settler};
use tidegate_core::time::Instant;

use super::route::Route;
use crate::stable::FileOptions;
use crate::stable::stamp::Stamp;

/// Events are folded into each file's settler as they arrive, so that none is ever queued.
pub(super) struct Inbox {
    mail: Mutex<Mail>,
    bell: Condvar,
}

pub(super) struct Mail {
    pub(super) files: Vec<Tracked>,
    /// An event has arrived since the loader last cleared this.
    pub(super) disturbed: bool,
    /// An event may have cost a folder its watch.
    pub(super) rewatch: bool,
    /// The loader is at rest. While it is settling it keeps its own time, and events wake nothing.
    resting: bool,
    summoned: bool,
    stopped: bool,
}

impl Mail {
    fn has_news(&self) -> bool {
        self.disturbed || self.rewatch
    }
}

pub(super) struct Tracked {
    pub(super) route: Route,
    /// The mark is `None` while the path leads nowhere.
    pub(super) settler: Settler<Option<Stamp>>,
}

impl Inbox {
    pub(super) fn new(files: usize, options: &FileOptions) -> Self {
        let tracked = |_| Tracked {
            route: Route::default(),
            settler: Settler::new(options.quiet_period, options.watch.open_writer_limit),
        };
        Self {
            mail: Mutex::new(Mail {
                files: (0..files).map(tracked).collect(),
                disturbed: false,
                rewatch: false,
                resting: false,
                summoned: false,
                stopped: false,
            }),
            bell: Condvar::new(),
        }
    }

    pub(super) fn lock(&self) -> MutexGuard<'_, Mail> {
        self.mail.lock().unwrap_or_else(PoisonError::into_inner)
    }

    /// Records an event for each file that `name` leads to. A neighbour's events change nothing.
    pub(super) fn record(&self, name: &Path, activity: Activity) {
        let replaced = activity == Activity::Replaced;
        let mail = &mut *self.lock();
        for Tracked { route, settler } in &mut mail.files {
            if route.end == name || (replaced && route.passes(name)) {
                settler.record(now(), activity);
                mail.disturbed = true;
                mail.rewatch |= replaced;
            }
        }
        self.ring(mail);
    }

    /// Records that any event may have been lost.
    ///
    /// That calls for a look, and is not itself a change: a busy neighbour can cause it for ever.
    pub(super) fn record_loss(&self) {
        let mail = &mut *self.lock();
        mail.rewatch = true;
        self.ring(mail);
    }

    fn ring(&self, mail: &mut Mail) {
        if mail.has_news() && std::mem::take(&mut mail.resting) {
            self.bell.notify_one();
        }
    }

    /// Ends the loader's present or next wait.
    pub(super) fn summon(&self) {
        self.lock().summoned = true;
        self.bell.notify_one();
    }

    pub(super) fn stop(&self) {
        self.lock().stopped = true;
        self.bell.notify_one();
    }

    /// Waits until `deadline`, a summons, a stop or, if `resting`, an event. Returns whether to go
    /// on.
    pub(super) fn wait(&self, deadline: Instant, resting: bool) -> bool {
        let mut mail = self.lock();
        mail.resting = resting;
        let (mut mail, _) = self
            .bell
            .wait_timeout_while(mail, deadline - now(), |mail| {
                !(mail.stopped || mail.summoned || (resting && mail.has_news()))
            })
            .unwrap_or_else(PoisonError::into_inner);
        mail.resting = false;
        mail.summoned = false;
        !mail.stopped
    }
}

/// Files change in real time, whatever clock the caller's runtime keeps.
pub(super) fn now() -> Instant {
    std::time::Instant::now().into()
}
