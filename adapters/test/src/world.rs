//! All that outlasts a process in one run: the clock, the chance, and the record.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::{Duration, SystemTime};

use fastrand::Rng;
use tidegate_core::runtime::ManualRuntime;
use tidegate_core::time::{Clock, Instant, ManualSleep, Timer};

use crate::fault::{Chooser, Seed};
use crate::lock;
use crate::record::{Landing, Order, Trouble};
use crate::timeline::{Event, Kind};

/// The time of day at which every run begins, since the Unix epoch.
pub(crate) const DAWN: Duration = Duration::from_secs(2_000_000_000);

pub(crate) struct World {
    pub(crate) runtime: ManualRuntime,
    state: Mutex<State>,
}

pub(crate) struct State {
    pub(crate) rng: Rng,
    pub(crate) chooser: Chooser,
    pub(crate) events: Vec<Event>,
    pub(crate) landings: Vec<Landing>,
    pub(crate) orders: Vec<Order>,
    pub(crate) writes: Vec<(String, Vec<u8>)>,
    /// The highest epoch that each resource's fence has seen, by resource and environment.
    pub(crate) fences: BTreeMap<(String, u128), u64>,
    /// When each resource's outage ends.
    pub(crate) outages: BTreeMap<String, Instant>,
    /// The longest that the service has said an effect can take to land.
    pub(crate) longest_declared: Duration,
    /// Writes that have been sent and have not arrived.
    pub(crate) in_flight: usize,
    pub(crate) troubles: Vec<Trouble>,
    pub(crate) polls: u64,
}

impl World {
    pub(crate) fn new(seed: Seed) -> Arc<Self> {
        let mut rng = Rng::with_seed(seed.order);
        Arc::new(Self {
            runtime: ManualRuntime::with_seed(rng.u64(..)),
            state: Mutex::new(State {
                rng,
                chooser: Chooser::new(seed),
                events: Vec::new(),
                landings: Vec::new(),
                orders: Vec::new(),
                writes: Vec::new(),
                fences: BTreeMap::new(),
                outages: BTreeMap::new(),
                longest_declared: Duration::ZERO,
                in_flight: 0,
                troubles: Vec::new(),
                polls: 0,
            }),
        })
    }

    pub(crate) fn state(&self) -> MutexGuard<'_, State> {
        lock(&self.state)
    }

    pub(crate) fn now(&self) -> Instant {
        self.runtime.now()
    }

    pub(crate) fn elapsed(&self) -> Duration {
        self.now() - Instant::ZERO
    }

    pub(crate) fn time_of_day(&self) -> SystemTime {
        SystemTime::UNIX_EPOCH + DAWN + self.elapsed()
    }

    pub(crate) fn sleep(&self, time: Duration) -> ManualSleep {
        self.runtime.sleep(time)
    }

    /// From half of `time` to one and a half times it.
    pub(crate) fn about(&self, time: Duration) -> Duration {
        time / 2 + time / 1000 * self.state().rng.u32(..1000)
    }

    pub(crate) fn note(&self, actor: &str, kind: Kind, text: String) {
        let (at, actor) = (self.elapsed(), actor.into());
        self.state().events.push(Event {
            at,
            actor,
            text,
            kind,
        });
    }

    pub(crate) fn report(&self, trouble: Trouble) {
        self.state().troubles.push(trouble);
    }
}
