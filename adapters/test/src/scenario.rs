//! One run: the replicas start, the clients do their work, the faults stop, all settles, and the
//! replicas are shut down.

use std::sync::Arc;
use std::time::Duration;

use tidegate_core::__private::was_disturbed;
use tidegate_core::runtime::Runtime;
use tidegate_core::time::Timer;

use crate::checks::{self, Expected};
use crate::fault::Seed;
use crate::record::{Run, Trouble};
use crate::replica::{Build, Fleet};
use crate::world::World;

/// How often the run looks at whether it can go on.
const LOOK: Duration = Duration::from_millis(250);

/// No fault lasts longer, but for what is declared.
const LONGEST_FAULT: Duration = Duration::from_secs(360);

pub(crate) struct Scenario {
    pub(crate) build: Build,
    pub(crate) replicas: usize,
    #[cfg(feature = "http")]
    pub(crate) clients: Vec<Vec<crate::client::Request>>,
    /// When each file is written, with its path and its contents.
    #[cfg(feature = "watch")]
    pub(crate) files: Vec<(Duration, std::path::PathBuf, Vec<u8>)>,
    pub(crate) run_for: Duration,
    pub(crate) patience: Duration,
}

impl Scenario {
    pub(crate) fn play(&self, seed: Seed, expected: &Expected) -> Run {
        // Backoff takes its jitter from this thread's generator, and so may the service.
        let callers_seed = fastrand::get_seed();
        fastrand::seed(seed.order);
        let world = World::new(seed);
        let fleet = Fleet::new(&world, self.build.clone());
        world.runtime.block_on(self.direct(&fleet, expected));

        let run = {
            let mut state = world.state();
            state
                .troubles
                .extend(was_disturbed(&world.runtime).then_some(Trouble::Disturbed));
            Run {
                seed,
                events: std::mem::take(&mut state.events),
                landings: state.landings.clone(),
                orders: state.orders.clone(),
                writes: state.writes.clone(),
                faults: state.chooser.taken.clone(),
                offers: std::mem::take(&mut state.chooser.offers),
                troubles: state.troubles.clone(),
                polls: state.polls,
            }
        };
        // Tasks hold the world that holds them, so they must all end for it to be freed.
        fleet
            .living()
            .iter()
            .chain([&fleet.outside])
            .for_each(|process| process.end());
        world.runtime.run_until_stalled();
        world.runtime.clock().advance(Duration::MAX);
        world.runtime.run_until_stalled();
        fastrand::seed(callers_seed);
        run
    }

    async fn direct(&self, fleet: &Arc<Fleet>, expected: &Expected) {
        let world = &fleet.world;
        #[cfg(feature = "watch")]
        self.write_files(fleet);
        (0..self.replicas).for_each(|replica| fleet.keep_running(replica));
        #[cfg(feature = "http")]
        let patience = self.patience.saturating_add(self.start_clients(fleet));
        #[cfg(not(feature = "http"))]
        let patience = self.patience;

        world.sleep(self.run_for).await;
        let are_answered = async || world.state().orders.iter().all(|it| it.answer.is_some());
        let settling = match until(world, patience, are_answered).await {
            true => self.patience,
            false => Duration::ZERO,
        };
        let is_up = || fleet.living().iter().filter(|it| it.is_serving()).count() == self.replicas;
        let is_settled = async || {
            let is_quiet = {
                let state = world.state();
                let lost = checks::missing(&state.orders, &state.landings, expected, false);
                let is_over = |&end: &_| end <= world.now();
                state.in_flight == 0 && state.outages.values().all(is_over) && lost.is_none()
            };
            is_quiet
                && is_up()
                && !fleet.living().iter().any(|it| it.has_effects())
                && fleet.living().len() == self.replicas
                && unknowns(fleet).await.is_some_and(|it| it.is_empty())
        };
        // What has just been settled may be sent again, by the next periodic run.
        let mut has_settled = until(world, settling, &is_settled).await;
        if has_settled && !self.run_for.is_zero() && !world.state().chooser.taken.is_empty() {
            world.sleep(self.run_for).await;
            has_settled = until(world, settling, &is_settled).await;
        }
        if !has_settled {
            let silent = || vec![Trouble::Down("a journal does not answer".into())];
            let left = unknowns(fleet).await.unwrap_or_else(silent);
            left.into_iter().for_each(|trouble| world.report(trouble));
            if !is_up() {
                world.report(Trouble::Down("the service does not stay up".into()));
            }
        }

        world.state().chooser.is_over = true;
        fleet.stop();
        if !until(world, self.patience, async || fleet.living().is_empty()).await {
            let why = format!(
                "a process was still running {:?} after SIGTERM",
                self.patience
            );
            world.report(Trouble::SlowShutdown(why));
        }
        until(world, self.patience, async || world.state().in_flight == 0).await;
    }

    /// Gives the longest that a client waits of its own accord.
    #[cfg(feature = "http")]
    fn start_clients(&self, fleet: &Arc<Fleet>) -> Duration {
        for (client, requests) in (1..).zip(&self.clients) {
            let first = fleet.world.state().orders.len();
            fleet
                .world
                .state()
                .orders
                .extend(requests.iter().map(|it| it.order()));
            let (own, requests) = (fleet.clone(), requests.clone());
            fleet.outside.spawn(async move {
                let (world, name) = (&own.world, format!("client {client}"));
                world.sleep(LOOK).await;
                for (number, request) in (first..).zip(&requests) {
                    request.send(world, &own.network, &name, number).await;
                }
            });
        }
        let delays = self.clients.iter().flatten().map(|request| request.delay);
        delays.fold(Duration::ZERO, Duration::saturating_add)
    }

    #[cfg(feature = "watch")]
    fn write_files(&self, fleet: &Arc<Fleet>) {
        for (at, path, contents) in self.files.clone() {
            if at.is_zero() {
                fleet.files.write(path, contents);
                continue;
            }
            let own = fleet.clone();
            fleet.outside.spawn(async move {
                own.world.sleep(at).await;
                own.world.note(
                    "operator",
                    crate::timeline::Kind::Process,
                    format!("writes {path:?}"),
                );
                own.files.write(path, contents);
            });
        }
    }
}

/// Gives whether `holds` did within `limit`. It gives up at once if the run has found trouble.
async fn until(world: &World, limit: Duration, holds: impl AsyncFn() -> bool) -> bool {
    let (end, mut pause) = (world.now() + limit, LOOK);
    while !holds().await {
        // Each fault can rightly hold things up: by its own length, and by what has been declared.
        let (faults, declared) = {
            let state = world.state();
            (state.chooser.taken.len() as u32, state.longest_declared)
        };
        let end = end + LONGEST_FAULT * faults + declared.saturating_mul(2 + 2 * faults);
        if world.now() >= end || world.state().troubles.iter().any(Trouble::is_fatal) {
            return false;
        }
        world.sleep(pause).await;
        pause += pause / 16;
    }
    true
}

/// The unknown attempts in the journals of the processes that serve, if all of those answer.
async fn unknowns(fleet: &Fleet) -> Option<Vec<Trouble>> {
    let mut found = Vec::new();
    for process in fleet.living().into_iter().filter(|it| it.is_serving()) {
        let journals = process.state().journals.clone();
        for journal in journals {
            let listing = process.spawn(async move { journal.unknowns().await });
            let unknowns = process.timeout(LOOK, listing).await.ok()?.ok()?.ok()?;
            let trouble = |it: &tidegate_core::journal::Unknown| {
                Trouble::Unknown(it.name().into(), it.idempotency_key().to_string())
            };
            found.extend(unknowns.iter().map(trouble));
        }
    }
    Some(found)
}
