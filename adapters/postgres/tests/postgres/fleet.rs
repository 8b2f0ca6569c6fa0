//! Members that share an environment.

use std::net::TcpListener;
use std::sync::atomic::{AtomicU32, Ordering::SeqCst};
use std::sync::{Barrier, mpsc};
use std::thread;
use std::time::Duration;

use postgres::{Client, NoTls};
use tidegate_core::fencing::Fenced;
use tidegate_core::journal::*;
use tidegate_core::runtime::{Runtime, Threads, block_on};
use tidegate_core::scope::Scope;
use tidegate_postgres::{Database, Error};

use crate::proxy::{Lose, Proxy};
use crate::server::{Server, eventually};
use crate::{INSERT, LEDGER, assert_says, charge, database, dispatch, join, leased, take_over};

fn fenced_action(name: &str) -> Action {
    Action::new(name, "").lands(Lands::behind_fence())
}

fn lose(owner: &Owner, name: &str) {
    let lost = owner.dispatch_blocking(&Scope::root(Threads), fenced_action(name), |_| {
        Err("no reply".into())
    });
    assert!(matches!(lost, Err(DispatchError::Unknown { .. })));
}

/// One round that finds nothing. It gives how many attempts were settled, and how many were not.
fn find_nothing(owner: &Owner) -> (usize, usize) {
    let round = owner.reconcile_blocking(&Scope::root(Threads), |_| Ok(Finding::NotFound));
    let round = round.unwrap();
    (round.not_applied(), round.unresolved().len())
}

fn members(server: &Server) -> String {
    server.sql("SELECT string_agg(epoch::text, ' ' ORDER BY epoch) FROM tidegate.members")
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn duplicates_on_any_member_run_once() {
    let server = Server::start();
    let (start, runs) = (Barrier::new(6), [(); 200].map(|()| AtomicU32::new(0)));
    let race = || {
        let member = join(&database(&server.url()));
        start.wait();
        for (n, runs) in runs.iter().enumerate() {
            let action = Action::new(n.to_string(), "");
            // The first attempt does nothing, so that they race to make the second too.
            let effect = |_| match runs.fetch_add(1, SeqCst) {
                0 => Ok(Outcome::not_applied("")),
                _ => Ok(Outcome::applied(n.to_string())),
            };
            loop {
                match member.dispatch_blocking(&Scope::root(Threads), action.clone(), effect) {
                    Ok(Dispatched::NotApplied(_)) | Err(DispatchError::InProgress { .. }) => {}
                    done => break assert_eq!(done.unwrap().receipt(), n.to_string().as_bytes()),
                }
            }
        }
    };
    thread::scope(|threads| (0..6).for_each(|_| drop(threads.spawn(race))));
    assert_eq!(runs.map(AtomicU32::into_inner), [2; 200]);
    let left =
        "SELECT (SELECT count(*) FROM tidegate.members), (SELECT count(*) FROM tidegate.leases)";
    assert_eq!(server.sql(left), "0|0");
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn an_attempt_is_in_progress_while_its_member_runs_it_and_then_unknown() {
    let server = Server::start();
    let [a, b] = [(); 2].map(|()| join(&database(&server.url())));
    let lost = a.dispatch_blocking(&Scope::root(Threads), fenced_action("order"), |handoff| {
        assert!(matches!(
            dispatch(&b, "order"),
            Err(DispatchError::InProgress { .. })
        ));
        assert_eq!(find_nothing(&b), (0, 0));
        let early = b
            .journal()
            .resolve_blocking(handoff.key().attempt(), Outcome::not_applied(""));
        assert!(matches!(early, Err(JournalError::InProgress { .. })));
        Err("no reply".into())
    });
    assert!(
        matches!(lost, Err(DispatchError::Unknown { cause: Some(cause), .. }) if cause.to_string() == "no reply")
    );
    assert!(matches!(
        dispatch(&b, "order"),
        Err(DispatchError::Unknown { .. })
    ));
    // Its write may still be on its way, and would pass the fence.
    assert_eq!(find_nothing(&b), (0, 1));
    a.close_blocking().unwrap();
    assert_eq!(find_nothing(&b), (1, 0));
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn one_member_at_a_time_looks_an_attempt_up() {
    let server = Server::start();
    let [a, b] = [(); 2].map(|()| join(&database(&server.url())));
    lose(&a, "order");
    let round = a.reconcile_blocking(&Scope::root(Threads), |_| {
        assert_eq!(find_nothing(&b), (0, 0));
        Err("cannot tell".into())
    });
    assert!(matches!(
        round.unwrap().unresolved(),
        [(_, Unresolved::CannotTell(_))]
    ));
    assert_eq!(find_nothing(&b), (0, 1));
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_member_that_is_cut_off_is_removed_and_joins_again() {
    let server = Server::start();
    server.sql(LEDGER);
    let (proxy, direct) = (Proxy::start(server.port()), database(&server.url()));
    let (cut_off, survivor) = (join(&leased(&proxy.url(), 2000)), join(&direct));
    let first = cut_off.token();
    // Its transaction is past the fence, and no timeout will end it.
    let long = Duration::from_secs(600);
    let stubborn = Database::builder(&server.url())
        .idle_timeout(long)
        .build()
        .unwrap();
    let ((prepared, is_prepared), (go_on, may_go_on)) = (mpsc::channel(), mpsc::channel());
    let (paused, scope) = (cut_off.clone(), Scope::root(Threads));
    let paused = thread::spawn(move || {
        paused.dispatch_blocking(&scope, fenced_action("order"), |handoff| {
            let mut transaction = block_on(stubborn.begin(handoff.token()))?;
            block_on(transaction.execute(INSERT, &[&"order", &1]))?;
            prepared.send(())?;
            may_go_on.recv()?;
            block_on(transaction.commit())
                .map_or_else(Error::into_outcome, |()| Ok(Outcome::applied("")))
        })
    });
    is_prepared.recv().unwrap();
    proxy.set_down(true);
    proxy.cut();

    assert!(matches!(block_on(cut_off.lost()), Fenced::LeaseLost { .. }));
    assert!(matches!(
        dispatch(&cut_off, "new"),
        Err(DispatchError::Fenced(Fenced::LeaseLost { .. }))
    ));
    eventually("the survivor settles it", || {
        find_nothing(&survivor) == (1, 0)
    });
    assert!(
        block_on(charge(&direct, &survivor, "order"))
            .unwrap()
            .is_applied()
    );
    assert!(matches!(
        block_on(direct.begin(first)),
        Err(Error::Fenced(Fenced::LeaseLost { .. }))
    ));

    proxy.set_down(false);
    eventually("it joins again", || cut_off.authorize().is_ok());
    go_on.send(()).unwrap();
    assert!(!paused.join().unwrap().is_ok_and(|done| done.is_applied()));
    assert!(
        block_on(charge(&direct, &cut_off, "new"))
            .unwrap()
            .is_applied()
    );
    assert_eq!(server.sql("TABLE ledger"), "order|2\nnew|3");
    assert_eq!(members(&server), "2 3");
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_member_that_was_removed_prepares_nothing() {
    let server = Server::start();
    let member = join(&leased(&server.url(), 600_000));
    // Its renewals wait, so that only the write can tell it.
    let blocker = &mut Client::connect(&server.url(), NoTls).unwrap();
    server.sql("DELETE FROM tidegate.members; DELETE FROM tidegate.leases");
    blocker
        .batch_execute("BEGIN; LOCK tidegate.leases IN SHARE MODE")
        .unwrap();
    let first = member.token();
    let ran =
        member.dispatch_blocking(&Scope::root(Threads), Action::new("order", ""), |handoff| {
            assert_ne!(handoff.token(), first);
            Ok(Outcome::applied(""))
        });
    assert!(
        matches!(ran, Ok(_) | Err(DispatchError::Fenced(_))),
        "{ran:?}"
    );
    assert_eq!(
        server.sql("SELECT count(*) FROM tidegate.actions WHERE epoch = 1"),
        "0"
    );
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_member_settles_its_own_fenced_attempt_by_joining_again() {
    let server = Server::start();
    server.sql(LEDGER);
    let (database, scope) = (database(&server.url()), Scope::root(Threads));
    let member = block_on((&database).into_owner("payments".into())).unwrap();
    let first = member.token();
    lose(&member, "order");
    let (reconciler, running) = (
        Reconciler::new(&member).every(Duration::from_millis(20)),
        scope.clone(),
    );
    let _task = Threads.spawn(async move {
        reconciler
            .run(&running, async |_| Ok(Finding::NotFound))
            .await
    });
    eventually("it is settled", || {
        block_on(charge(&database, &member, "order")).is_ok()
    });
    assert_eq!(
        (&*server.sql("TABLE ledger"), &*members(&server)),
        ("order|2", "2")
    );
    assert!(matches!(
        block_on(database.begin(first)),
        Err(Error::Fenced(_))
    ));
    scope.cancel();
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_fence_of_the_programs_own_is_not_taken_for_the_databases() {
    let server = Server::start();
    let database = database(&server.url());
    let [survivor, departed] = [(); 2].map(|()| join(&database));
    lose(&departed, "order");
    departed.close_blocking().unwrap();
    assert_says(
        &block_on(database.raise_fence(&survivor)).unwrap_err(),
        "take the environment over",
    );
    // The departed member's token is the higher, so this fence still lets it pass.
    survivor.raise_fence_blocking(|_| Ok::<(), ()>(())).unwrap();
    assert_eq!(find_nothing(&survivor), (0, 1));
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn members_and_a_sole_owner_fence_each_other() {
    let server = Server::start();
    server.sql(LEDGER);
    let database = database(&server.url());
    let is_shut_out = |token| matches!(block_on(database.begin(token)), Err(Error::Fenced(_)));
    let sole = take_over(&database);
    lose(sole.owner(), "order");
    let member = join(&database);
    assert!(is_shut_out(sole.owner().token()));
    assert!(matches!(
        dispatch(sole.owner(), "late"),
        Err(DispatchError::Fenced(_))
    ));
    assert_eq!(find_nothing(&member), (1, 0));

    let (token, sole) = (member.token(), take_over(&database));
    assert!(is_shut_out(token));
    assert!(matches!(
        dispatch(&member, "late"),
        Err(DispatchError::Fenced(_))
    ));
    crate::await_renewals(&server, 3);
    assert!(
        block_on(charge(&database, sole.owner(), "sole"))
            .unwrap()
            .is_applied()
    );
    drop(sole);
    eventually("the member joins again", || {
        block_on(charge(&database, &member, "member")).is_ok()
    });
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn an_old_snapshot_does_not_get_a_removed_member_past_the_fence() {
    let server = Server::start();
    let database = database(&server.url());
    let client = &mut Client::connect(&server.url(), NoTls).unwrap();
    for (level, by_takeover, code) in [
        ("READ COMMITTED", false, "TG003"),
        ("REPEATABLE READ", false, "40001"),
        ("SERIALIZABLE", false, "40001"),
        ("REPEATABLE READ", true, "40001"),
    ] {
        let member = join(&database);
        let token = member.token();
        let fence = format!(
            "SELECT tidegate.fence('default', '{}', {})",
            token.environment(),
            token.epoch()
        );
        let begin = format!("BEGIN ISOLATION LEVEL {level}; SELECT FROM tidegate.registry");
        client.batch_execute(&begin).unwrap();
        // A renewal after the snapshot is no change to the membership.
        crate::await_renewals(&server, 1);
        client
            .batch_execute(&format!("{fence}; COMMIT; {begin}"))
            .unwrap();
        let _lease = by_takeover.then(|| take_over(&database));
        drop(member);
        let refusal = client.batch_execute(&fence).unwrap_err();
        assert_eq!(refusal.code().unwrap().code(), code, "{level}");
        client.batch_execute("ROLLBACK").unwrap();
    }
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn every_member_hears_at_once_that_actions_can_be_forgotten() {
    let server = Server::start();
    let [a, b] = [(); 2].map(|()| join(&database(&server.url())));
    block_on(a.forget_after(Duration::from_secs(60))).unwrap();
    let key = || {
        let mut key = None;
        let done =
            b.dispatch_blocking(&Scope::root(Threads), Action::new("order", ""), |handoff| {
                key = Some(handoff.idempotency_key());
                Ok(Outcome::applied(""))
            });
        done.map(|_| key.unwrap()).unwrap()
    };
    let first = key();
    server.sql("DELETE FROM tidegate.actions");
    assert_ne!(key(), first);
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn members_outlive_an_outage_that_is_longer_than_their_leases() {
    let mut server = Server::start();
    let fleet = [(); 3].map(|()| join(&leased(&server.url(), 1000)));
    server.crash();
    fleet.iter().for_each(|member| _ = block_on(member.lost()));
    server.restart();
    for (n, member) in fleet.iter().enumerate() {
        eventually("it goes on", || dispatch(member, &n.to_string()).is_ok());
    }
    eventually("there are three", || {
        members(&server).split(' ').count() == 3
    });
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn leases_are_renewed_behind_a_host_that_is_silent() {
    let (server, silent) = (Server::start(), TcpListener::bind("127.0.0.1:0").unwrap());
    let hosts = format!("@{},", silent.local_addr().unwrap());
    let url = server.url().replace('@', &hosts) + "?connect_timeout=2";
    let member = join(&leased(&url, 4000));
    crate::await_renewals(&server, 2);
    eventually("it can dispatch", || dispatch(&member, "order").is_ok());
}

#[test]
#[ignore = "needs PostgreSQL installed"]
fn a_member_lets_go_of_a_resend_that_was_left_in_doubt() {
    let server = Server::start();
    let proxy = Proxy::start(server.port());
    let builder = Database::builder(&proxy.url()).lease_timeout(Duration::from_secs(600));
    let a = join(
        &builder
            .connect_timeout(Duration::from_secs(1))
            .build()
            .unwrap(),
    );
    let b = join(&database(&server.url()));
    let send = |member: &Owner, outcome: Option<Outcome>| {
        let action = Action::new("order", "").lands(Lands::deduplicated_for(Duration::MAX));
        member.dispatch_blocking(&Scope::root(Threads), action, |_| {
            outcome.ok_or("no reply".into())
        })
    };
    send(&a, None).unwrap_err();
    proxy.set_down(true);
    // Only a write that replaces a row has the row's version in it.
    let version: i64 = server
        .sql("SELECT version FROM tidegate.actions")
        .parse()
        .unwrap();
    proxy.lose(Lose::Reply, version.to_be_bytes());
    let resent = send(&a, None);
    assert!(
        matches!(
            resent,
            Err(DispatchError::Journal(JournalError::InDoubt(_)))
        ),
        "{resent:?}"
    );
    assert_eq!(server.sql("SELECT holder FROM tidegate.actions"), "1");
    proxy.set_down(false);
    eventually("the other can send it", || {
        send(&b, Some(Outcome::applied(""))).is_ok()
    });
}
