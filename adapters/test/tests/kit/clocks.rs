//! A service under tokio's paused clock, and under `ManualRuntime`.

use std::time::Duration;

use tidegate_core::admission::{Admission, Policy, Tenant};
use tidegate_core::journal::{Action, Journal, Lands, Outcome};
use tidegate_core::runtime::{ManualRuntime, Runtime};
use tidegate_core::time::Clock;
use tidegate_host::journal::FileStore;
use tidegate_host::service::{Report, Service, ShutdownOutcome};
use tidegate_tokio::Tokio;

const HOUR: Duration = Duration::from_secs(3600);

async fn live(runtime: impl Runtime, journal: Journal) -> Report {
    let mut service = Service::new(runtime.clone()).embedded();
    let owner = service
        .effects(journal, "payments", Lands::within(HOUR))
        .await
        .unwrap();
    let pay = async |_| Ok(Outcome::applied(""));
    owner
        .dispatch(service.scope(), Action::new("a", ""), pay)
        .await
        .unwrap()
        .applied()
        .unwrap();
    service.on_flush("instant", async |_| Ok(()));
    service.on_flush("slow", async move |_| {
        runtime.sleep(Duration::from_secs(1)).await;
        Ok(())
    });
    service.lifecycle().drain();
    service.run().await
}

fn paused() -> tokio::runtime::Runtime {
    let mut tokio = tokio::runtime::Builder::new_current_thread();
    tokio.enable_time().start_paused(true).build().unwrap()
}

/// How long a second request waits for a pool's one permit, which is never freed.
async fn wait_in(pool: Admission, clock: impl Clock) -> u64 {
    let (tenant, began) = (Tenant::new("acme").unwrap(), clock.now());
    let _held = pool.acquire(&tenant).await.unwrap();
    pool.acquire(&tenant).within(HOUR).await.unwrap_err();
    (clock.now() - began).as_secs()
}

#[test]
fn a_paused_clock_gives_the_same_report_every_time() {
    let report = || paused().block_on(async { live(Tokio::current(), Journal::memory()).await });
    let first = report();
    assert_eq!(first.outcome(), ShutdownOutcome::Completed, "{first}");
    for _ in 0..50 {
        assert_eq!(format!("{:?}", report()), format!("{first:?}"));
    }
}

#[test]
fn a_file_journal_works_on_the_manual_clock() {
    let (runtime, folder) = (ManualRuntime::new(), tempfile::tempdir().unwrap());
    let report = runtime.block_on(async {
        let journal = Journal::open(FileStore::new(folder.path().join("journal"))).await;
        live(runtime.clone(), journal.unwrap()).await
    });
    assert_eq!(report.outcome(), ShutdownOutcome::Completed, "{report}");
    assert_eq!(report.timings.flushing, Duration::from_secs(1));
}

#[test]
fn a_pool_that_was_given_no_clock_keeps_the_tests_time() {
    let (runtime, pool) = (ManualRuntime::new(), || {
        Admission::new(Policy::builder(1).build().unwrap())
    });
    let waited = runtime.block_on(async { wait_in(pool(), runtime.clone()).await });
    assert_eq!(waited, 3600);

    let waited = paused().block_on(async {
        let (service, pool) = (Service::new(Tokio::current()).embedded(), pool());
        let _tasks = service.task_pool(pool.clone());
        let limited = tokio::time::timeout(2 * HOUR, wait_in(pool, Tokio::current()));
        limited.await.unwrap()
    });
    assert_eq!(waited, 3600);
}

#[test]
fn the_seed_decides_the_order_of_tasks() {
    let order = |runtime: ManualRuntime| {
        let (sender, order) = std::sync::mpsc::channel();
        for (task, sender) in std::iter::repeat_n(sender, 8).enumerate() {
            runtime.spawn(async move { sender.send(task) });
        }
        runtime.run_until_stalled();
        Vec::from_iter(order)
    };
    assert_eq!(order(ManualRuntime::new()), Vec::from_iter(0..8));
    let [one, again, other] = [1, 1, 2].map(ManualRuntime::with_seed).map(order);
    assert!(one == again && one != other);
}
