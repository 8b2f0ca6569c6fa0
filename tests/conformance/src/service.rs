//! The supervisor and the shutdown driver.

use std::sync::mpsc;
use std::time::Duration;

use tidegate::lifecycle::Plan;
use tidegate::runtime::{Runtime, RuntimeHandle};
use tidegate::scope::{Cause, Scope};
use tidegate::service::{FlushStage, HookOutcome, Service, ShutdownOutcome};
use tidegate::supervisor::Supervisor;
use tidegate::time::Timer;

on_every_runtime!(
    a_service_that_panics_restarts_and_its_handle_follows,
    abandoned_work_is_told_and_the_hooks_still_run,
    a_hook_that_blocks_its_thread_starves_no_other,
);

const SHORT: Duration = Duration::from_millis(10);

fn service(runtime: &RuntimeHandle, flush_timeout: Duration) -> Service {
    let plan = Plan::builder()
        .drain_grace(SHORT)
        .deadline(SHORT)
        .flush_timeout(flush_timeout);
    let service = Service::new(runtime.clone())
        .embedded()
        .with_plan(plan.build().unwrap());
    service.lifecycle().drain();
    service
}

async fn a_service_that_panics_restarts_and_its_handle_follows(runtime: RuntimeHandle) {
    let mut supervisor = Supervisor::new(runtime.clone());
    let db = supervisor.supervise("db", |instance| async move {
        assert!(instance.generation().get() > 1, "the first instance panics");
        instance.ready("pool")?;
        instance.stopping().await;
        Ok(())
    });
    let running = supervisor.start().unwrap();
    let request = Scope::root(runtime);
    let ready = db.wait(&request, Duration::MAX).await.unwrap();
    assert_eq!((*ready, ready.generation().get()), ("pool", 2));
    assert_eq!(running.stop(Duration::MAX).await, Default::default());
    assert!(request.is_cancelled());
}

async fn abandoned_work_is_told_and_the_hooks_still_run(runtime: RuntimeHandle) {
    let mut service = service(&runtime, Duration::MAX);
    let (guard, scope) = (
        service.lifecycle().admit_owned().unwrap(),
        service.scope().clone(),
    );
    let work = runtime.spawn(async move { (scope.cancelled().await, guard).0 });
    service.on_flush("usage", async move |_| {
        runtime.sleep(SHORT).await;
        Ok(())
    });
    let report = service.run().await;
    assert_eq!(
        (report.outcome(), work.await),
        (
            ShutdownOutcome::Abandoned { count: 1 },
            Ok(Cause::Abandoned)
        )
    );
    assert_eq!(report.hooks[0].outcome, HookOutcome::Done);
}

async fn a_hook_that_blocks_its_thread_starves_no_other(runtime: RuntimeHandle) {
    let mut service = service(&runtime, Duration::from_secs(4));
    let (_unblocks_when_dropped, blocked) = mpsc::channel::<()>();
    service.on_flush("blocks", async move |_| Ok(blocked.recv()?));
    service.on_flush("beside", async |_| Ok(()));
    service
        .on_flush("after", async |_| Ok(()))
        .stage(FlushStage::Telemetry);
    let outcomes: Vec<_> = service
        .run()
        .await
        .hooks
        .into_iter()
        .map(|hook| hook.outcome)
        .collect();
    assert_eq!(
        outcomes,
        [HookOutcome::TimedOut, HookOutcome::Done, HookOutcome::Done]
    );
}
