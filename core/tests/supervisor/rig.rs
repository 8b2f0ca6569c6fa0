//! Services that behave in known ways, and a clock to run them on.

use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_lite::future::{Boxed, poll_once};
use tidegate_core::BoxError;
use tidegate_core::runtime::ManualRuntime;
use tidegate_core::scope::{Backoff, Scope};
use tidegate_core::supervisor::{
    EventKind, Events, Instance, Restart, SuperviseOptions, Supervised, Supervisor,
};
use tidegate_core::time::{Clock, Instant, Timer};

pub(crate) const SECOND: Duration = Duration::from_secs(1);
pub(crate) const LONG: Duration = Duration::from_secs(3600);

/// A supervisor whose services write down what they do, and when.
pub(crate) struct Rig {
    pub(crate) runtime: ManualRuntime,
    diary: Arc<Mutex<Vec<String>>>,
}

pub(crate) type Run = Boxed<Result<(), BoxError>>;

impl Rig {
    pub(crate) fn new() -> (Self, Supervisor) {
        let runtime = ManualRuntime::new();
        (
            Self {
                runtime: runtime.clone(),
                diary: Arc::default(),
            },
            Supervisor::new(runtime),
        )
    }

    /// A service that takes a second to start and a second to stop, and offers its generation.
    pub(crate) fn steady(
        &self,
        name: &'static str,
    ) -> impl FnMut(Instance<u64>) -> Run + Clone + Send + use<> {
        let (runtime, diary) = (self.runtime.clone(), self.diary.clone());
        move |instance| {
            let (runtime, diary) = (runtime.clone(), diary.clone());
            Box::pin(async move {
                let note = |what| {
                    let second = (runtime.now() - Instant::ZERO).as_secs();
                    diary
                        .lock()
                        .unwrap()
                        .push(format!("{second}s {name}{} {what}", instance.generation()));
                };
                note("starts");
                runtime.sleep(SECOND).await;
                instance.ready(instance.generation().get())?;
                instance.stopping().await;
                runtime.sleep(SECOND).await;
                note("ends");
                Ok(())
            })
        }
    }

    /// What writes a line in the diary.
    pub(crate) fn pen(&self) -> impl Fn(&str) + Clone + Send + Sync + use<> {
        let (runtime, diary) = (self.runtime.clone(), self.diary.clone());
        move |what| {
            let second = (runtime.now() - Instant::ZERO).as_secs();
            diary.lock().unwrap().push(format!("{second}s {what}"));
        }
    }

    pub(crate) fn diary(&self) -> Vec<String> {
        std::mem::take(&mut self.diary.lock().unwrap())
    }

    pub(crate) fn pass(&self, time: Duration) {
        self.runtime.block_on(self.runtime.sleep(time));
        self.runtime.run_until_stalled();
    }

    pub(crate) fn scope(&self) -> Scope {
        Scope::root(self.runtime.clone())
    }

    pub(crate) fn kinds(&self, events: &mut Events) -> Vec<EventKind> {
        let next = || self.runtime.block_on(poll_once(events.next())).flatten();
        std::iter::from_fn(next)
            .map(|event| event.kind().clone())
            .collect()
    }
}

pub(crate) fn needs(service: &str) -> SuperviseOptions {
    SuperviseOptions::new().needs_named(service)
}

pub(crate) fn at_once(max_restarts: u32) -> SuperviseOptions {
    let no_pause = Backoff::new(Duration::ZERO, Duration::ZERO).unwrap();
    SuperviseOptions::new().restart(Restart::new(max_restarts, LONG).unwrap().backoff(no_pause))
}

pub(crate) fn crash<T>(service: &Supervised<T>) {
    let instance = service.current();
    instance.fail(instance.generation(), "crash").unwrap();
}

pub(crate) async fn stuck(instance: Instance<u64>) -> Result<(), BoxError> {
    instance.ready(0)?;
    pending().await
}
