//! A supervised service on one replica at a time.

use std::sync::{Arc, Mutex};
use std::time::Duration;

use tidegate_core::runtime::Threads;
use tidegate_core::scope::Scope;
use tidegate_core::supervisor::{Restart, Running, SuperviseOptions, Supervisor};
use tidegate_postgres::Database;

use crate::proxy::Proxy;
use crate::server::{Server, eventually};
use crate::{await_renewals, leased};

const PATIENCE: Duration = Duration::from_secs(60);

type Story = Arc<Mutex<Vec<String>>>;

/// Returns once it is ready. Its work does not end when it is told to, unless it `obeys`.
fn replica(name: &'static str, database: &Database, story: &Story, obeys: bool) -> Running {
    struct Ended(&'static str, Story);

    impl Drop for Ended {
        fn drop(&mut self) {
            self.1.lock().unwrap().push(format!("{} ends", self.0));
        }
    }

    let (mut supervisor, story) = (Supervisor::new(Threads), story.clone());
    let work = database.singleton("reminders", async move |scope: Scope, owner| {
        let _ended = Ended(name, story.clone());
        story
            .lock()
            .unwrap()
            .push(format!("{name} begins at {}", owner.epoch()));
        scope.cancelled().await;
        story.lock().unwrap().push(format!("{name} is told"));
        if !obeys {
            std::future::pending::<()>().await;
        }
        Ok(())
    });
    let service = supervisor.supervise("reminders", work);
    let running = supervisor.start().unwrap();
    service
        .wait_blocking(&Scope::root(Threads), PATIENCE)
        .unwrap();
    running
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn one_replicas_work_is_over_before_the_next_begins() {
    let (server, story) = (Server::start(), Story::default());
    let proxy = Proxy::start(server.port());
    let told =
        |lines: usize| eventually("the story goes on", || story.lock().unwrap().len() >= lines);
    let _a = replica("a", &leased(&proxy.url(), 4000), &story, false);
    told(1);
    let b = replica("b", &leased(&server.url(), 600_000), &story, true);
    await_renewals(&server, 3);

    proxy.set_down(true);
    proxy.cut();
    told(4);
    proxy.set_down(false);
    await_renewals(&server, 3);
    // A replica that stops does not keep the next waiting for its lease to run out.
    let _stopped = b.stop_blocking(PATIENCE);
    told(7);
    assert_eq!(
        story.lock().unwrap().join(", "),
        "a begins at 1, a is told, a ends, b begins at 2, b is told, b ends, a begins at 3"
    );
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn an_outage_spends_one_restart_however_long_it_is() {
    let (server, story) = (Server::start(), Story::default());
    let proxy = Arc::new(Proxy::start(server.port()));
    let database = Database::builder(&proxy.url())
        .connect_timeout(Duration::from_millis(500))
        .lease_timeout(Duration::from_secs(4));
    let (database, told, cut) = (database.build().unwrap(), story.clone(), proxy.clone());
    let writer = database.clone();
    let work = database.singleton("reminders", async move |scope: Scope, owner| {
        told.lock().unwrap().push(owner.epoch().to_string());
        if owner.epoch().get() == 1 {
            cut.set_down(true);
            cut.cut();
            writer.execute(owner.token(), "SELECT", &[]).await?;
        }
        scope.cancelled().await;
        Ok(())
    });
    let mut supervisor = Supervisor::new(Threads);
    let once = SuperviseOptions::new().restart(Restart::new(1, PATIENCE).unwrap());
    let service = supervisor.supervise_with("reminders", once, work);
    let _running = supervisor.start().unwrap();
    eventually("it has tried again and again", || proxy.refused() > 60);
    service
        .wait_blocking(&Scope::root(Threads), PATIENCE)
        .unwrap();

    proxy.set_down(false);
    eventually("the work goes on", || story.lock().unwrap().len() == 2);
}
