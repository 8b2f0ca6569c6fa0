//! A journal under a service: taking over, reconciling, readiness and closing.

use tidegate_core::journal::*;
use tidegate_core::runtime::block_on;
use tidegate_core::time::Timer;
use tidegate_host::service::{Service, ShutdownOutcome};

use crate::rig::{Rig, secs, server};

fn payments(service: &mut Service, store: &MemoryStore) -> Owner {
    let journal = Journal::open_blocking(store.clone()).unwrap();
    block_on(service.effects(journal, "payments", Lands::within(secs(30)))).unwrap()
}

fn count(store: MemoryStore, stage: AttemptStage) -> usize {
    Inspector::new(store)
        .summarize()
        .unwrap()
        .status()
        .count(stage)
}

#[test]
fn the_reconciler_runs_until_the_close_and_then_the_journal_closes() {
    let ((rig, mut service), store) = (Rig::new(), MemoryStore::new());
    let owner = payments(&mut service, &store);
    service.reconcile(&owner, async |_| Ok(Finding::NotFound));
    let (sender, scope) = (owner.clone(), service.scope().clone());
    rig.at(5, move || {
        drop(sender.dispatch_blocking(&scope, Action::new("a", ""), |_| Err("no reply".into())));
    });
    for second in [34, 36] {
        let (noting, journal) = (rig.clone(), owner.journal().clone());
        rig.at(second, move || {
            noting.note(journal.unknowns_blocking().unwrap().len());
        });
    }
    rig.drain_at(40, &service);
    assert_eq!(rig.run(service).outcome(), ShutdownOutcome::Completed);
    assert_eq!(rig.diary(), ["34s 1", "36s 0"]);
    assert!(matches!(
        owner.journal().status_blocking(),
        Err(JournalError::Closed)
    ));
}

#[test]
fn an_idle_service_learns_of_its_successor_and_is_no_longer_ready() {
    let ((rig, mut service), store) = (Rig::new(), MemoryStore::new());
    let noting = rig.clone();
    service.serve(server(async move |context| {
        for _ in 0..2 {
            noting.runtime.sleep(secs(4)).await;
            noting.note(
                context
                    .health()
                    .check()
                    .map_or_else(|why| why.to_string(), |()| "ready".into()),
            );
        }
        Ok(())
    }));
    drop(payments(&mut service, &store));
    rig.at(6, || {
        drop(
            Journal::open_blocking(store)
                .unwrap()
                .claim_blocking("payments"),
        );
    });
    drop(rig.run(service));
    assert_eq!(
        rig.diary(),
        [
            "4s ready",
            r#"8s service "owner of \"payments\"" is not ready"#
        ]
    );
}

#[test]
fn the_shutdown_waits_for_an_owned_dispatch_until_its_deadline() {
    for (seconds, stage) in [(100, AttemptStage::Applied), (250, AttemptStage::Prepared)] {
        let ((rig, mut service), store) = (Rig::new(), MemoryStore::new());
        let (owner, sleep) = (
            payments(&mut service, &store),
            rig.runtime.sleep(secs(seconds)),
        );
        let action = Action::new("a", "").lands(Lands::behind_fence());
        drop(
            owner.dispatch_owned(&rig.runtime, service.scope(), action, async |_| {
                sleep.await;
                Ok(Outcome::applied(""))
            }),
        );
        rig.drain_at(0, &service);
        let closing = rig.run(service).timings.closing;
        assert_eq!(
            (closing, count(store, stage)),
            (secs(seconds.min(110) - 10), 1)
        );
    }
}

#[test]
fn two_environments_of_one_journal_close_it_once() {
    let ((rig, mut service), journal) = (Rig::new(), Journal::memory());
    for environment in ["payments", "mail"] {
        block_on(service.effects(&journal, environment, Lands::behind_fence())).unwrap();
    }
    rig.drain_at(0, &service);
    assert_eq!(rig.run(service).hooks.len(), 1);
}

#[test]
fn a_second_reconciler_in_one_environment_or_a_bad_one_fails_the_boot() {
    let boot = |second: fn(&Owner) -> Reconciler| {
        let (rig, mut service) = Rig::new();
        let owner = payments(&mut service, &MemoryStore::new());
        service.reconcile(&owner, async |_| Ok(Finding::NotFound));
        service.reconcile(second(&owner), async |_| Ok(Finding::NotFound));
        rig.drain_at(1, &service);
        rig.run(service)
    };
    fn mail(owner: &Owner) -> Reconciler {
        Reconciler::new(&owner.journal().claim_blocking("mail").unwrap())
    }
    assert_eq!(boot(mail).outcome(), ShutdownOutcome::Completed);
    for (report, cause) in [
        (boot(Reconciler::new), "has two reconcilers"),
        (
            boot(|it| mail(it).every(secs(0))),
            "the pause between rounds",
        ),
    ] {
        assert_eq!(report.exit_code(), 1);
        assert!(report.to_string().contains(cause), "{report}");
    }
}
