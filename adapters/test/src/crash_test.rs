//! Describing a crash test, and choosing its runs.

use std::io::Write;
use std::sync::Arc;
use std::time::Duration;
use std::{env, fmt, io};

use fastrand::Rng;
use tidegate_core::__private::Chain;
use tidegate_core::BoxError;
use tidegate_host::service::Service;

use crate::checks::{self, Expected};
use crate::failure::{Breach, Failure};
use crate::fault::{Fault, Offer, Place, Seed};
use crate::machine::Node;
use crate::record::{Answer, Run};
use crate::resource::Resource;
use crate::scenario::Scenario;
use crate::timeline::Focus;
use crate::watchdog::Watchdog;

type Check = Box<dyn Fn(&Run) -> Result<(), BoxError>>;

/// Runs a service again and again in simulated time, with faults, and checks each run.
///
/// For each order of tasks it runs the scenario with no fault, and then with each fault at each
/// point. It then tries pairs of faults at random. In the first order it also follows each kill
/// during an effect with each fault at each point of the recovery.
///
/// ```
/// use std::time::Duration;
/// use tidegate_core::journal::{Action, Finding, Handoff, Lands, Outcome, Unknown};
/// use tidegate_core::supervisor::{Instance, SuperviseOptions};
/// use tidegate_host::{journal::FileStore, service::Service};
/// use tidegate_test::{CrashTest, Node, Resource};
///
/// CrashTest::new(async |node: Node| {
///     let mut service = Service::new(node.runtime());
///     let lands = Lands::within(Duration::from_secs(30));
///     let mail = service.effects(FileStore::new("journal"), "mail", lands).await?;
///     service.reconcile(&mail, async |unknown: Unknown| {
///         let found = Resource::new("mailer").look_up(unknown.idempotency_key()).await?;
///         Ok(found.map_or(Finding::NotFound, |_| Finding::applied("")))
///     });
///     let (period, options) = (Duration::from_secs(5), SuperviseOptions::new());
///     service.every("welcome", period, options, async move |run: Instance| {
///         let send = async |handoff: Handoff| {
///             Resource::new("mailer").write(handoff.idempotency_key(), "Welcome, Ada").await?;
///             Ok(Outcome::applied(""))
///         };
///         mail.dispatch(run.scope(), Action::new("welcome ada", ""), send).await?;
///         Ok(())
///     });
///     Ok(service)
/// })
/// .run_for(Duration::from_secs(90))
/// # .orders(1).pairs(0)
/// .run();
/// ```
#[must_use = "nothing happens until it is run"]
pub struct CrashTest {
    scenario: Scenario,
    expected: Expected,
    checks: Vec<Check>,
    orders: u64,
    pairs: usize,
}

/// What a [`CrashTest`] that passed has tried.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
pub struct Summary {
    /// The runs with one fault.
    pub single_faults: usize,
    /// The runs with two.
    pub double_faults: usize,
}

impl CrashTest {
    /// `build` makes the service, and does not run it. It is called for every start of every
    /// process.
    pub fn new<F>(build: impl FnOnce(Node) -> F + Clone + Send + Sync + 'static) -> Self
    where
        F: Future<Output = Result<Service, BoxError>> + Send + 'static,
    {
        let scenario = Scenario {
            build: Arc::new(move |node| Box::pin(build.clone()(node))),
            replicas: 1,
            #[cfg(feature = "http")]
            clients: Vec::new(),
            #[cfg(feature = "watch")]
            files: Vec::new(),
            run_for: Duration::ZERO,
            patience: Duration::from_secs(1800),
        };
        Self {
            scenario,
            expected: Expected::default(),
            checks: Vec::new(),
            orders: 2,
            pairs: 100,
        }
    }

    /// Adds a client, which sends `requests` one after another. Clients run at the same time.
    #[cfg(feature = "http")]
    pub fn client(mut self, requests: impl IntoIterator<Item = crate::Request>) -> Self {
        self.scenario.clients.push(requests.into_iter().collect());
        self
    }

    /// Runs this many processes at once, each with a disk of its own. The default is 1.
    pub fn replicas(mut self, replicas: usize) -> Self {
        self.scenario.replicas = replicas;
        self
    }

    /// Gives every process a file to watch.
    #[cfg(feature = "watch")]
    pub fn file(self, path: impl AsRef<std::path::Path>, contents: impl AsRef<[u8]>) -> Self {
        self.edit(Duration::ZERO, path, contents)
    }

    /// Replaces a file, this long after the start.
    #[cfg(feature = "watch")]
    pub fn edit(
        mut self,
        at: Duration,
        path: impl AsRef<std::path::Path>,
        contents: impl AsRef<[u8]>,
    ) -> Self {
        self.scenario
            .files
            .push((at, path.as_ref().into(), contents.as_ref().into()));
        self
    }

    /// Says that every acknowledged request must land at `resource`. Without this, each must land
    /// somewhere, and wherever it does when nothing is wrong.
    pub fn lands_at(mut self, resource: &Resource) -> Self {
        self.expected
            .everywhere
            .insert((resource.name.to_string(), resource.is_log));
        self
    }

    /// Adds a check of your own, which is made at the end of each run.
    pub fn check(mut self, check: impl Fn(&Run) -> Result<(), BoxError> + 'static) -> Self {
        self.checks.push(Box::new(check));
        self
    }

    /// Lets the service run at least this long, as one with periodic work needs.
    pub fn run_for(mut self, time: Duration) -> Self {
        self.scenario.run_for = time;
        self
    }

    /// How long clients, unknown attempts and shutdowns are each waited for. The default is 30
    /// minutes of simulated time, and more where the service declares that effects land late.
    pub fn patience(mut self, patience: Duration) -> Self {
        self.scenario.patience = patience;
        self
    }

    /// How many orders of tasks to try. The default is 2.
    pub fn orders(self, orders: u64) -> Self {
        Self { orders, ..self }
    }

    /// How many random pairs of faults to try in each order. The default is 100.
    pub fn pairs(self, pairs: usize) -> Self {
        Self { pairs, ..self }
    }

    /// Runs the test. If `TIDEGATE_SEED` is set, it runs only that seed, and prints all that
    /// happens.
    ///
    /// # Panics
    ///
    /// With the [`Failure`], if there is one.
    #[track_caller]
    pub fn run(&self) {
        let result = match env::var("TIDEGATE_SEED").map(|text| text.parse()) {
            Ok(Ok(seed)) => {
                let (run, verdict) = self.replay(seed);
                println!("{}", run.timeline());
                // Past the test harness, which would hide it.
                _ = writeln!(
                    io::stderr(),
                    "TIDEGATE_SEED is set, so only that run is made"
                );
                let named = [seed.first, seed.second]
                    .iter()
                    .filter(|&&it| it > 0)
                    .count();
                assert!(
                    run.faults() == named,
                    "TIDEGATE_SEED names a fault that this scenario does not have"
                );
                checks::same(&run, &self.replay(seed).0).and(verdict)
            }
            Ok(Err(error)) => panic!("TIDEGATE_SEED: {error}"),
            Err(_) => self.try_run().map(drop),
        };
        if let Err(failure) = result {
            panic!("{failure}");
        }
    }

    /// Runs the test, up to its first failure.
    pub fn try_run(&self) -> Result<Summary, Failure> {
        let mut summary = Summary::default();
        self.check_scenario()?;
        for order in 0..self.orders {
            self.explore(order, &mut summary)?;
        }
        Ok(summary)
    }

    /// Makes the run that `seed` names, and checks it.
    pub fn replay(&self, seed: Seed) -> (Run, Result<(), Failure>) {
        let (_, expected) = self.calm(seed.order);
        let run = self.scenario.play(seed, &expected);
        let verdict = self.judge(&run, &expected);
        (run, verdict)
    }

    fn explore(&self, order: u64, summary: &mut Summary) -> Result<(), Failure> {
        let watchdog = Watchdog::start();
        let (calm, expected) = self.calm(order);
        let play = |first, second| {
            let seed = Seed {
                order,
                first,
                second,
            };
            watchdog.begin(seed);
            let run = self.scenario.play(seed, &expected);
            let verdict = self.judge(&run, &expected);
            // Some code runs only after a fault, so a sample of those runs is repeated too.
            if verdict.is_err() || second == 0 && (u64::from(first) + order).is_multiple_of(2) {
                checks::same(&run, &self.scenario.play(run.seed, &expected))?;
            }
            verdict.map(|()| run)
        };
        let first_time = play(0, 0)?;
        if let Some(why) = self.idleness(&calm) {
            return Err(checks::failure(
                &calm,
                Breach::Scenario,
                why,
                &Focus::default(),
            ));
        }

        let mut later = Vec::new();
        for first in 1..=first_time.offers[0].len() as u32 {
            let [_, offers] = play(first, 0)?.offers;
            later.push(offers);
        }
        let mut pairs = Vec::new();
        for ((first, offer), offers) in (1..).zip(&first_time.offers[0]).zip(&later) {
            let Offer { fault, place, .. } = offer;
            // What an effect leaves is on disk before it begins, so a power loss leaves the same.
            let is_kill = matches!(fault, Fault::Kill | Fault::KillInFlight);
            if is_kill && *place == Place::Effect && order == 0 {
                let recovery = (1..).zip(offers).filter(|it| it.1.is_recovery);
                pairs.extend(recovery.map(|(second, _)| (first, second)));
            }
        }
        let mut rng = Rng::with_seed(order);
        for _ in (0..self.pairs).filter(|_| !later.is_empty()) {
            let first = rng.u32(..later.len() as u32);
            let count = later[first as usize].len() as u32;
            pairs.extend((count > 0).then(|| (first + 1, rng.u32(1..=count))));
        }
        for &(first, second) in &pairs {
            play(first, second)?;
        }
        summary.single_faults += later.len();
        summary.double_faults += pairs.len();
        // By now the real clock has moved on.
        checks::same(&first_time, &play(0, 0)?)
    }

    /// Why a scenario with this run could prove nothing.
    fn idleness(&self, calm: &Run) -> Option<String> {
        let is_astray = |it: &&Answer| !it.mark.is_empty() && matches!(it.status, 404 | 405);
        if let Some(Answer {
            request, status, ..
        }) = calm.answers().find(is_astray)
        {
            return Some(format!(
                "{request} got {status}; if that is meant, give it an empty `mark`"
            ));
        }
        let mut marked = calm
            .orders
            .iter()
            .filter(|it| !it.mark.is_empty())
            .peekable();
        if marked.peek().is_some() {
            let has_landed = marked.any(|order| order.landings(&calm.landings).next().is_some());
            return (!has_landed).then(|| "no request landed, so there is nothing to check".into());
        }
        let is_idle = calm.writes.is_empty() && self.checks.is_empty();
        is_idle.then(|| "nothing was written to any resource, so there is nothing to check".into())
    }

    /// The run with no fault, and what it shows of where requests land.
    fn calm(&self, order: u64) -> (Run, Expected) {
        let mut expected = self.expected.clone();
        let calm = self.scenario.play(
            Seed {
                order,
                first: 0,
                second: 0,
            },
            &expected,
        );
        expected.learn(&calm);
        (calm, expected)
    }

    fn judge(&self, run: &Run, expected: &Expected) -> Result<(), Failure> {
        checks::check(run, expected)?;
        self.checks
            .iter()
            .try_for_each(|check| check(run))
            .map_err(|error| {
                checks::failure(
                    run,
                    Breach::Check,
                    Chain(&*error).to_string(),
                    &Focus::default(),
                )
            })
    }

    fn check_scenario(&self) -> Result<(), Failure> {
        let refuse = |message: String| {
            Err(Failure {
                breach: Breach::Scenario,
                message,
                timeline: String::new(),
                seed: Seed::default(),
            })
        };
        if self.scenario.replicas == 0 || self.orders == 0 {
            return refuse("a crash test needs at least one replica and one order of tasks".into());
        }
        #[cfg(feature = "http")]
        for request in self.scenario.clients.iter().flatten() {
            if request.lacks_mark {
                let request = request.order().request;
                return refuse(format!(
                    "{request} has no body to know its landings by: set its `mark`"
                ));
            } else if let Err(error) = request.build() {
                return refuse(format!(
                    "{} cannot be sent: {error}",
                    request.order().request
                ));
            }
        }
        Ok(())
    }
}

impl fmt::Debug for CrashTest {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("CrashTest")
            .field("replicas", &self.scenario.replicas)
            .finish_non_exhaustive()
    }
}
