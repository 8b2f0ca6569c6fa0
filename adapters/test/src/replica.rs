//! Keeps replicas running, as an orchestrator does.

use std::any::Any;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_lite::FutureExt;
use futures_lite::future::Boxed;
use tidegate_core::__private::{Chain, catch_panic};
use tidegate_core::BoxError;
use tidegate_core::fencing::Fenced;
use tidegate_core::runtime::{Runtime, Spawner};
use tidegate_core::time::Timer;
use tidegate_host::__private::{journals_of, owners_of};
use tidegate_host::service::{Service, ShutdownOutcome};

use crate::database::MemoryDatabase;
use crate::disk::SimDisk;
use crate::lock;
use crate::machine::Node;
use crate::process::Process;
use crate::record::Trouble;
use crate::timeline::Kind;
use crate::world::World;

const RESTART: Duration = Duration::from_secs(1);
/// How long a frozen replica is silent before another is started, and how long it runs on beside
/// that one when it has thawed.
const SUSPICION: Duration = Duration::from_secs(3);
const OVERLAP: Duration = Duration::from_secs(15);
/// What a shutdown may take beyond its plan.
const MARGIN: Duration = Duration::from_secs(1);

pub(crate) type Build = Arc<dyn Fn(Node) -> Boxed<Result<Service, BoxError>> + Send + Sync>;

pub(crate) struct Fleet {
    pub(crate) world: Arc<World>,
    /// Runs what belongs to no replica, until the run ends.
    pub(crate) outside: Process,
    build: Build,
    database: MemoryDatabase,
    #[cfg(feature = "http")]
    pub(crate) network: crate::network::Network,
    #[cfg(feature = "watch")]
    pub(crate) files: tidegate_host::__private::SimulatedFiles,
    state: Mutex<State>,
}

#[derive(Default)]
struct State {
    processes: Vec<Process>,
    is_stopping: bool,
}

impl Fleet {
    pub(crate) fn new(world: &Arc<World>, build: Build) -> Arc<Self> {
        Arc::new(Self {
            world: world.clone(),
            outside: Process::new(world, String::new(), SimDisk::new(0)),
            build,
            database: MemoryDatabase::new(world.runtime.clone()),
            #[cfg(feature = "http")]
            network: Default::default(),
            #[cfg(feature = "watch")]
            files: Default::default(),
            state: Mutex::default(),
        })
    }

    pub(crate) fn living(&self) -> Vec<Process> {
        let state = lock(&self.state);
        state
            .processes
            .iter()
            .filter(|it| !it.is_dead())
            .cloned()
            .collect()
    }

    /// Starts `replica` on an empty disk, and again whenever it ends.
    pub(crate) fn keep_running(self: &Arc<Self>, replica: usize) {
        let (fleet, disk) = (self.clone(), SimDisk::new(self.world.state().rng.u64(..)));
        self.outside.spawn_detached(Box::pin(async move {
            while let Some(process) = fleet.start(replica, &disk) {
                let ended = async { drop(process.ended.cancelled().await) };
                let is_replaced = async {
                    ended.await;
                    false
                }
                .or(fleet.replace_if_frozen(&process, replica));
                if is_replaced.await {
                    let thaw = process.state().thaws_at;
                    fleet.outside.sleep_until(thaw + OVERLAP).await;
                    fleet.terminate(&process);
                    return fleet.restart_superseded(&process);
                }
                fleet.world.sleep(RESTART).await;
            }
        }));
    }

    /// Sends every process SIGTERM, and starts no more.
    pub(crate) fn stop(&self) {
        lock(&self.state).is_stopping = true;
        self.living()
            .iter()
            .for_each(|process| self.terminate(process));
    }

    fn terminate(&self, process: &Process) {
        process.note(Kind::Process, "gets SIGTERM".into());
        process.signal(false);
    }

    /// A sole owner that froze before its claim takes over from its own replacement when it thaws.
    fn restart_superseded(&self, thawed: &Process) {
        for process in self.living().iter().filter(|it| it.name != thawed.name) {
            let owners = process.state().owners.clone();
            if (owners.iter()).any(|it| matches!(it.authorize(), Err(Fenced::Superseded { .. }))) {
                self.terminate(process);
            }
        }
    }

    /// Only a replica whose state is in the database can be started elsewhere.
    async fn replace_if_frozen(self: &Arc<Self>, process: &Process, replica: usize) -> bool {
        process.froze.cancelled().await;
        self.world.sleep(SUSPICION).await;
        if !process.is_frozen() || !process.state().has_database {
            std::future::pending::<()>().await;
        }
        self.keep_running(replica);
        true
    }

    fn start(&self, replica: usize, disk: &SimDisk) -> Option<Process> {
        let mut state = Some(lock(&self.state)).filter(|it| !it.is_stopping)?;
        let name = format!("process {}", state.processes.len() + 1);
        let process = Process::new(&self.world, name, disk.clone());
        state.processes.push(process.clone());
        let more: Vec<Box<dyn Any + Send + Sync>> = vec![
            #[cfg(feature = "http")]
            Box::new(self.network.seen_by(&process)),
            #[cfg(feature = "watch")]
            Box::new(self.files.clone()),
        ];
        let (node, build) = (
            Node::new(&process, replica, &self.database, more),
            self.build.clone(),
        );
        process.note(Kind::Process, "starts".into());
        let own = process.clone();
        process.spawn(async move {
            let lived = catch_panic(async { live(&own, build(node).await?).await }).await;
            let has_panicked = lived.is_err();
            if let Err(error) = lived.unwrap_or_else(|panic| Err(panic.into()))
                && !own.is_dead()
            {
                let why = format!("fails: {}", Chain(&*error));
                own.note(Kind::Process, why.clone());
                // While faults last, it may fail and be restarted.
                let is_calm = {
                    let chooser = &own.world.state().chooser;
                    chooser.taken.is_empty() || chooser.is_over && !own.froze.is_cancelled()
                };
                if is_calm || has_panicked {
                    own.world
                        .report(Trouble::Down(format!("{} {why}", own.name)));
                }
            }
            own.end();
        });
        Some(process)
    }
}

async fn live(process: &Process, service: Service) -> Result<(), BoxError> {
    process.go_on().await;
    process.state().journals = journals_of(&service);
    process.state().owners = owners_of(&service);
    process.state().lifecycle = Some(service.lifecycle().clone());
    let report = service.run().await;
    process.go_on().await;
    let took = process
        .state()
        .signalled_at
        .map(|at| process.world.now() - at);
    if let (Some(took), Some(plan)) = (took, report.plan)
        && took > plan.total().saturating_add(MARGIN)
    {
        let why = format!(
            "{} took {took:?} to shut down, and its plan is {plan}",
            process.name
        );
        process.world.report(Trouble::SlowShutdown(why));
    }
    match report.outcome() {
        ShutdownOutcome::Completed => process.note(Kind::Process, "exits".into()),
        _ => return Err(report.to_string().into()),
    }
    Ok(())
}
