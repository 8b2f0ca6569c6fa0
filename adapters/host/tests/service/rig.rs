//! A service on the manual clock, and parts for it that note what they do.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use futures_lite::future::Boxed;
use tidegate_core::BoxError;
use tidegate_core::lifecycle::Plan;
use tidegate_core::runtime::{ManualRuntime, Runtime};
use tidegate_core::supervisor::Instance;
use tidegate_core::time::{Clock, Instant, Timer};
use tidegate_host::service::{Flush, Report, Server, ServerContext, Service};

pub(crate) const fn secs(seconds: u64) -> Duration {
    Duration::from_secs(seconds)
}

pub(crate) fn plan(grace: u64, deadline: u64, flush: u64) -> Plan {
    Plan::builder()
        .drain_grace(secs(grace))
        .deadline(secs(deadline))
        .flush_timeout(secs(flush))
        .build()
        .unwrap()
}

pub(crate) type Work = Boxed<Result<(), BoxError>>;

#[derive(Clone, Default)]
pub(crate) struct Rig {
    pub(crate) runtime: ManualRuntime,
    diary: Arc<Mutex<Vec<String>>>,
}

impl Rig {
    /// A service with 10 s of grace, a 100 s deadline and 80 s to flush.
    pub(crate) fn new() -> (Self, Service) {
        let rig = Self::default();
        let service = Service::new(rig.runtime.clone())
            .embedded()
            .with_plan(plan(10, 100, 80));
        (rig, service)
    }

    pub(crate) fn note(&self, what: impl std::fmt::Display) {
        self.diary.lock().unwrap().push(format!(
            "{}s {what}",
            (self.runtime.now() - Instant::ZERO).as_secs()
        ));
    }

    pub(crate) fn diary(&self) -> Vec<String> {
        self.diary.lock().unwrap().clone()
    }

    pub(crate) fn at(&self, second: u64, action: impl FnOnce() + Send + 'static) {
        let sleep = self.runtime.sleep(secs(second));
        self.runtime.spawn(async {
            sleep.await;
            action();
        });
    }

    pub(crate) fn drain_at(&self, second: u64, service: &Service) {
        let lifecycle = service.lifecycle().clone();
        self.at(second, move || lifecycle.drain());
    }

    pub(crate) fn work_until(&self, second: u64, service: &Service) {
        let guard = service.lifecycle().admit_owned().unwrap();
        self.at(second, move || drop(guard));
    }

    /// A service that notes when it is told to stop, and then takes a second.
    pub(crate) fn steady(
        &self,
        name: &'static str,
    ) -> impl FnMut(Instance) -> Work + Clone + Send + use<> {
        let rig = self.clone();
        move |instance| {
            let rig = rig.clone();
            Box::pin(async move {
                instance.ready(())?;
                instance.stopping().await;
                rig.note(format_args!("{name} stops"));
                rig.runtime.sleep(secs(1)).await;
                Ok(())
            })
        }
    }

    /// A hook that notes when it starts, and then takes `time`.
    pub(crate) fn hook(
        &self,
        name: &'static str,
        time: Duration,
    ) -> impl FnOnce(Flush) -> Work + Send + use<> {
        let rig = self.clone();
        move |_| {
            Box::pin(async move {
                rig.note(format_args!("{name} flushes"));
                rig.runtime.sleep(time).await;
                Ok(())
            })
        }
    }

    pub(crate) fn run(&self, service: Service) -> Report {
        self.runtime.block_on(service.run())
    }
}

struct Serves<F>(F);

impl<F: FnOnce(ServerContext) -> Work + Send + 'static> Server for Serves<F> {
    fn serve(
        self,
        context: ServerContext,
    ) -> impl Future<Output = Result<(), BoxError>> + Send + 'static {
        self.0(context)
    }
}

pub(crate) fn server<F>(serve: impl FnOnce(ServerContext) -> F + Send + 'static) -> impl Server
where
    F: Future<Output = Result<(), BoxError>> + Send + 'static,
{
    Serves(|context| -> Work { Box::pin(serve(context)) })
}

pub(crate) fn until_closed() -> impl Server {
    server(async |context| {
        context.lifecycle().closed().await;
        Ok(())
    })
}

pub(crate) fn times(report: &Report) -> [u64; 4] {
    let timings = report.timings;
    [
        timings.serving,
        timings.draining,
        timings.closing,
        timings.flushing,
    ]
    .map(|time| time.as_secs())
}
