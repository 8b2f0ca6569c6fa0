//! Made, used and dropped inside each runtime's tasks.

use tidegate_core::journal::{Inspector, Journal};
use tidegate_core::runtime::Threads;
use tidegate_core::scope::Scope;

use crate::server::Server;
use crate::{LEDGER, charge, database};

async fn whole_life(url: String, id: &'static str) {
    let database = database(&url);
    let journal = Journal::open(database.store()).await.unwrap();
    let lease = database
        .stand_by(&Scope::root(Threads), &journal, "payments")
        .await
        .unwrap();
    assert!(
        charge(&database, lease.owner(), id)
            .await
            .unwrap()
            .is_applied()
    );
    journal.compact().await.unwrap();
    // Blocking in a task is rude but must work, however much of tokio's budget the task has spent.
    for _ in 0..140 {
        let _spent = futures_lite::future::poll_once(tokio::task::coop::consume_budget()).await;
    }
    Inspector::new(database.store()).verify().unwrap();
    drop(database.begin(lease.owner().token()).await.unwrap());
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn every_runtime_can_use_it_and_nothing_is_left_behind() {
    let server = Server::start();
    server.sql(LEDGER);
    let tokio = tokio::runtime::Builder::new_current_thread()
        .build()
        .unwrap();
    tokio
        .block_on(tokio.spawn(whole_life(server.url(), "tokio")))
        .unwrap();
    smol::block_on(smol::spawn(whole_life(server.url(), "smol")));
    async_std::task::block_on(async_std::task::spawn(whole_life(
        server.url(),
        "async-std",
    )));
    assert_eq!(server.sql("TABLE ledger"), "tokio|1\nsmol|2\nasync-std|3");
    server.await_sessions(0, "application_name = 'tidegate'");
}
