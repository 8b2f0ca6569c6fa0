//! The journal, on stores in memory.
#![cfg(not(loom))]

mod append;
mod claims;
mod compaction;
mod dispatch;
mod faults;
mod ladder;
mod landing;
mod late;
mod reconcile;
mod retention;
mod rig;
mod shield;
mod standing;
mod tenants;

use std::collections::HashMap;

use tidegate_core::journal::*;

#[test]
fn the_memory_store_passes_the_suite() {
    let mut stores = HashMap::<String, MemoryStore>::new();
    StoreSuite::new(|name| stores.entry(name.into()).or_default().clone()).run();
}

#[test]
fn it_passes_behind_a_commit_thread_too() {
    let mut rigs = HashMap::<String, rig::Rig>::new();
    StoreSuite::new(|name| rigs.entry(name.into()).or_default().threaded()).run();
}

#[test]
fn futures_cross_threads() {
    fn sent(_: impl Future + Send) {}
    let (owner, scope) = (rig::owner(), rig::scope());
    sent(Journal::open(MemoryStore::new()));
    sent(owner.journal().claim("x"));
    sent(owner.journal().append(&[]));
    sent(owner.journal().close());
    sent(owner.dispatch(&scope, Action::new("x", ""), async |_| {
        Ok(Outcome::applied(""))
    }));
    sent(Reconciler::new(&owner).run(&scope, async |_| Ok(Finding::NotFound)));
    sent(owner.look_up(&scope, "x"));
    sent(owner.reconcile(&scope, async |_| Ok(Finding::NotFound)));
}
