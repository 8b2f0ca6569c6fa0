//! Fencing and the journal.

use std::collections::BTreeSet;
use std::future::pending;
use std::time::Duration;

use tidegate::fencing::{Fence, Fenced};
use tidegate::journal::*;
use tidegate::runtime::{Runtime, RuntimeHandle};
use tidegate::scope::Scope;
use tidegate::time::Timer;

on_every_runtime!(
    concurrent_duplicates_run_once_in_memory,
    concurrent_duplicates_run_once_on_disk,
    an_aborted_dispatch_is_reconciled_after_a_restart,
    a_paused_owner_is_fenced_out,
);

const SHORT: Duration = Duration::from_millis(1);

async fn concurrent_duplicates_run_once_in_memory(runtime: RuntimeHandle) {
    race_duplicates(runtime, Journal::memory()).await;
}

async fn concurrent_duplicates_run_once_on_disk(runtime: RuntimeHandle) {
    let dir = tempfile::tempdir().unwrap();
    let journal = Journal::open(FileStore::new(dir.path().join("journal")))
        .await
        .unwrap();
    race_duplicates(runtime, journal).await;
}

async fn race_duplicates(runtime: RuntimeHandle, journal: Journal) {
    let owner = journal.claim("payments").await.unwrap();
    let ledger = Fence::new(owner.token().environment(), Vec::new());
    let charge = |id: u32| {
        let (owner, ledger, scope) = (owner.clone(), ledger.clone(), Scope::root(runtime.clone()));
        runtime.spawn(async move {
            let effect = async |handoff: Handoff| {
                scope.sleep(SHORT).await?;
                ledger.apply(handoff.token(), |rows| rows.push(id))?;
                Ok(Outcome::applied(id.to_string()))
            };
            match owner
                .dispatch(&scope, Action::new(id.to_string(), ""), effect)
                .await
            {
                Ok(done) => assert_eq!(done.settlement().receipt(), id.to_string().as_bytes()),
                Err(error) => assert!(matches!(error, DispatchError::InProgress { .. }), "{error}"),
            }
        })
    };
    for task in (0..200)
        .map(|request| charge(request % 50))
        .collect::<Vec<_>>()
    {
        task.await.unwrap();
    }
    let rows = ledger.read(Vec::clone);
    assert_eq!((rows.len(), BTreeSet::from_iter(rows).len()), (50, 50));
    journal.close().await.unwrap();
}

async fn an_aborted_dispatch_is_reconciled_after_a_restart(runtime: RuntimeHandle) {
    let (dir, scope) = (tempfile::tempdir().unwrap(), Scope::root(runtime.clone()));
    let open = || Journal::open(FileStore::new(dir.path().join("journal")));
    let journal = open().await.unwrap();
    let (owner, started) = (
        journal.claim("payments").await.unwrap(),
        scope.child("started").unwrap(),
    );
    owner.declare(Lands::behind_fence()).unwrap();
    let task = runtime.spawn({
        let (scope, started) = (scope.clone(), started.clone());
        async move {
            let effect = |_| {
                started.cancel();
                pending()
            };
            owner
                .dispatch(&scope, Action::new("order", ""), effect)
                .await
        }
    });
    started.cancelled().await;
    task.abort();
    task.await.unwrap_err();
    journal.close().await.unwrap();

    let owner = open().await.unwrap().claim("payments").await.unwrap();
    owner.raise_fence(async |_| Ok::<_, ()>(())).await.unwrap();
    let charge = || {
        owner.dispatch(&scope, Action::new("order", ""), async |_| {
            Ok(Outcome::applied(""))
        })
    };
    assert!(matches!(
        charge().await,
        Err(DispatchError::Unknown { cause: None, .. })
    ));
    assert_eq!(
        owner
            .reconcile(&scope, async |_| Ok(Finding::NotFound))
            .await
            .unwrap()
            .not_applied(),
        1
    );
    assert!(
        matches!(charge().await, Ok(Dispatched::Applied(done)) if done.key().epoch().get() == 2)
    );
}

async fn a_paused_owner_is_fenced_out(runtime: RuntimeHandle) {
    let (store, scope) = (MemoryStore::new(), Scope::root(runtime.clone()));
    let claim = async || {
        Journal::open(store.clone())
            .await
            .unwrap()
            .claim("payments")
            .await
            .unwrap()
    };
    let old = claim().await;
    let ledger = Fence::new(old.token().environment(), 0);
    let paused = old.dispatch(&scope, Action::new("order", ""), async |handoff| {
        let new = claim().await;
        new.raise_fence(async |token| ledger.raise(token)).await?;
        runtime.sleep(SHORT).await;
        Ok(match ledger.apply(handoff.token(), |rows| *rows += 1) {
            Ok(()) => Outcome::applied(""),
            Err(fenced) => Outcome::not_applied(fenced.to_string()),
        })
    });
    assert!(matches!(
        paused.await,
        Err(DispatchError::Fenced(Fenced::Superseded { .. }))
    ));
    assert_eq!(ledger.read(|rows| *rows), 0);
}
