//! Takeovers between processes, and standbys.

use std::io::{BufRead, BufReader, Lines, Read, Write, stdin};
use std::process::{Child, ChildStdout, Command, Stdio};
use std::time::Duration;
use std::{env, thread};

use tidegate_core::runtime::{Runtime, Task, Threads, block_on};
use tidegate_core::scope::Scope;
use tidegate_postgres::{Database, Error, Lease};

use crate::proxy::Proxy;
use crate::server::{Server, eventually, signal};
use crate::{await_renewals, database, dispatch, join, leased, open, take_over};

const URL_VARIABLE: &str = "TIDEGATE_TEST_OWNER_URL";

/// An owner in another process: this test, run again.
struct Process {
    child: Child,
    lines: Lines<BufReader<ChildStdout>>,
}

impl Process {
    /// In the child, takes over and then dispatches, each when told to, and exits with its parent.
    fn act_if_child() {
        let Ok(url) = env::var(URL_VARIABLE) else {
            return;
        };
        let database = Database::builder(&url)
            .lease_timeout(Duration::from_secs(2))
            .build()
            .unwrap();
        let journal = open(&database);
        let say = |what: &dyn std::fmt::Display| {
            println!("\nowner: {what}");
            if stdin().read_exact(&mut [0]).is_err() {
                std::process::exit(0);
            }
        };
        say(&"open");
        let lease = block_on(database.take_over(&journal, "payments")).unwrap();
        say(&lease.owner().epoch());
        loop {
            say(&dispatch(lease.owner(), "one").is_ok());
        }
    }

    fn start(url: &str) -> Self {
        let mut command = Command::new(env::current_exe().unwrap());
        command.args([
            thread::current().name().unwrap(),
            "--exact",
            "--ignored",
            "--nocapture",
        ]);
        let command = command
            .env(URL_VARIABLE, url)
            .stdin(Stdio::piped())
            .stdout(Stdio::piped());
        let mut child = command.spawn().unwrap();
        let lines = BufReader::new(child.stdout.take().unwrap()).lines();
        Self { child, lines }
    }

    fn owner(url: &str) -> Self {
        let mut process = Self::start(url);
        assert_eq!(process.hear(), "open");
        process.go_on();
        assert_eq!(process.hear(), "1");
        process
    }

    fn go_on(&mut self) {
        self.child.stdin.as_mut().unwrap().write_all(b"\n").unwrap();
    }

    fn hear(&mut self) -> String {
        let said = self
            .lines
            .find_map(|line| Some(line.unwrap().strip_prefix("owner: ")?.into()));
        said.expect("the owner exited")
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        drop((self.child.kill(), self.child.wait()));
    }
}

fn stand_by(database: Database) -> Task<Result<Lease, Error>> {
    let journal = open(&database);
    Threads.spawn(async move {
        database
            .stand_by(&Scope::root(Threads), &journal, "payments")
            .await
    })
}

#[track_caller]
fn promoted(standby: Task<Result<Lease, Error>>, epoch: u64) -> Lease {
    eventually("the standby takes over", || standby.is_finished());
    let lease = standby.join_blocking().unwrap().unwrap();
    assert_eq!(lease.owner().epoch().get(), epoch);
    assert!(dispatch(lease.owner(), "one").is_ok());
    lease
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn eight_processes_get_eight_epochs_and_the_highest_goes_on() {
    Process::act_if_child();
    let server = Server::start();
    let mut rivals = [(); 8].map(|()| Process::start(&server.url()));
    rivals
        .iter_mut()
        .for_each(|rival| assert_eq!(rival.hear(), "open"));
    rivals.iter_mut().for_each(Process::go_on);
    let epochs = rivals.each_mut().map(Process::hear);
    rivals.iter_mut().for_each(Process::go_on);
    let ends = rivals
        .iter_mut()
        .zip(epochs)
        .map(|(rival, epoch)| format!("{epoch} {}", rival.hear()));
    let mut ends: Vec<_> = ends.collect();
    ends.sort();
    assert_eq!(
        ends.join(", "),
        "1 false, 2 false, 3 false, 4 false, 5 false, 6 false, 7 false, 8 true"
    );
    assert_eq!(server.sql("SELECT epoch FROM tidegate.fences"), "8");
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn one_standby_takes_over_when_the_owner_is_killed() {
    Process::act_if_child();
    let server = Server::start();
    let mut owner = Process::owner(&server.url());
    let mut standbys = Vec::from([(); 3].map(|()| stand_by(database(&server.url()))));
    await_renewals(&server, 3);
    owner.go_on();
    assert_eq!(owner.hear(), "true");

    drop(owner);
    for epoch in 2..=4 {
        eventually("a standby takes over", || {
            standbys.iter().any(Task::is_finished)
        });
        let first = standbys.iter().position(Task::is_finished).unwrap();
        let _lease = promoted(standbys.remove(first), epoch);
        await_renewals(&server, 3);
        assert!(!standbys.iter().any(Task::is_finished));
    }
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_lease_is_renewed_until_its_owner_freezes() {
    Process::act_if_child();
    let server = Server::start();
    let mut owner = Process::owner(&server.url());
    let standby = stand_by(database(&server.url()));
    // Twice as long as the lease.
    await_renewals(&server, 8);
    assert!(!standby.is_finished());

    assert!(signal("STOP", owner.child.id()));
    let _lease = promoted(standby, 2);
    assert!(signal("CONT", owner.child.id()));
    owner.go_on();
    assert_eq!(owner.hear(), "false");
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_standby_follows_the_latest_owner() {
    let server = Server::start();
    let first = promoted(stand_by(database(&server.url())), 1);
    let standby = stand_by(database(&server.url()));
    await_renewals(&server, 2);
    let second = take_over(&database(&server.url()));
    drop(second);
    // The first still holds its lease, for an epoch that no longer matters.
    let third = promoted(standby, 3);

    third.owner().close_blocking().unwrap();
    drop((promoted(stand_by(database(&server.url())), 4), first));
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn an_owner_keeps_its_place_through_a_restart_of_the_server() {
    let mut server = Server::start();
    let owner = take_over(&database(&server.url()));
    let standby = stand_by(database(&server.url()));
    await_renewals(&server, 2);
    server.restart();
    await_renewals(&server, 3);
    assert!(dispatch(owner.owner(), "one").is_ok());
    drop(owner);
    drop(promoted(standby, 2));
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn an_owner_that_was_cut_off_finds_itself_fenced() {
    let server = Server::start();
    let proxy = Proxy::start(server.port());
    let old = take_over(&leased(&proxy.url(), 2000));
    let standby = stand_by(database(&server.url()));
    await_renewals(&server, 2);
    proxy.set_down(true);
    proxy.cut();
    block_on(old.lost());
    let _new = promoted(standby, 2);
    proxy.set_down(false);
    crate::assert_says(
        &dispatch(old.owner(), "two").unwrap_err(),
        "superseded by epoch 2",
    );
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_standby_stops_with_its_scope() {
    let server = Server::start();
    let database = database(&server.url());
    let (owner, journal, scope) = (take_over(&database), open(&database), Scope::root(Threads));
    let (waiter, waiting) = (database.clone(), scope.clone());
    let standby =
        Threads.spawn(async move { waiter.stand_by(&waiting, &journal, "payments").await });
    await_renewals(&server, 2);
    scope.cancel();
    eventually("the standby stops", || standby.is_finished());
    assert!(matches!(
        standby.join_blocking(),
        Ok(Err(Error::Stopped(_)))
    ));
    drop(owner);
    assert_eq!(take_over(&database).owner().epoch().get(), 2);
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn an_owner_hears_of_its_successor_without_asking() {
    let server = Server::start();
    let old = take_over(&leased(&server.url(), 600_000));
    let mut lost = Box::pin(old.lost());
    await_renewals(&server, 2);
    assert!(block_on(futures_lite::future::poll_once(&mut lost)).is_none());
    let _new = take_over(&database(&server.url()));
    block_on(lost);
    assert!(old.owner().authorize().is_err());
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn closing_the_journal_gives_the_lease_up() {
    let server = Server::start();
    let old = take_over(&leased(&server.url(), 600_000));
    old.owner().journal().close_blocking().unwrap();
    assert_eq!(server.sql("TABLE tidegate.leases"), "");
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_standby_waits_for_members() {
    let server = Server::start();
    let member = join(&database(&server.url()));
    let standby = stand_by(database(&server.url()));
    await_renewals(&server, 3);
    assert!(!standby.is_finished());
    drop(member);
    drop(promoted(standby, 2));
}
