//! The README's service, as it is printed and with default settings, never charges twice.
#![cfg(target_os = "linux")]

mod provider;
mod site;

use std::collections::HashSet;
use std::fs;

use rustix::process::{Pid, Resource, Rlimit, Signal, kill_process, prlimit};
use tidegate::Digest;
use tidegate::fencing::{Attempt, EffectKey};
use tidegate::journal::{Action, Event, FileStore, Inspector, Journal, Verdict, Witness};

use self::site::{Site, until};

fn started() -> Site {
    let mut site = Site::new(env!("CARGO_BIN_EXE_readme"));
    site.restart().unwrap();
    site
}

fn pid(site: &Site) -> Pid {
    Pid::from_child(site.process.as_ref().unwrap())
}

fn orders(count: usize) -> Vec<String> {
    (0..count).map(|n| format!("order-{n:03}")).collect()
}

fn until_running(site: &Site, count: usize) {
    until("the provider is at work", || {
        (site.provider.books().running >= count).then_some(())
    });
}

#[test]
fn killed_with_charges_on_their_way_it_charges_each_order_once() {
    let (mut site, orders) = (started(), orders(100));
    let body = |order| format!("{order} ms=400");
    for orders in orders.chunks(10) {
        let _calls: Vec<_> = orders
            .iter()
            .map(|order| site.send("a", order, &body(order)))
            .collect();
        until_running(&site, 1);
        site.restart().unwrap();
        // The retries come while the first calls are still on their way.
        let _retries: Vec<_> = orders
            .iter()
            .map(|order| site.send("a", order, &body(order)))
            .collect();
        until("the provider is idle", || {
            (site.provider.books().running == 0).then_some(())
        });
    }
    std::thread::scope(|clients| {
        for order in &orders {
            clients.spawn(|| assert_eq!(site.insist("a", order, &body(order)).1, *order));
        }
    });
    assert_eq!(site.provider.orders(), orders);
}

#[test]
fn a_client_that_hangs_up_gets_its_receipt_when_it_retries() {
    let site = started();
    let call = site.send("a", "order", "order ms=1000");
    until_running(&site, 1);
    drop(call);
    assert_eq!(
        site.insist("a", "order", "order ms=1000"),
        (200, "order".into())
    );
    assert_eq!(site.provider.orders(), ["order"]);
    assert!(!site.log().contains("unknown"), "{}", site.log());
}

#[test]
fn a_shutdown_waits_for_a_charge_whose_client_has_gone() {
    let mut site = started();
    let call = site.send("a", "order", "order ms=1000");
    until_running(&site, 1);
    drop(call);
    kill_process(pid(&site), Signal::TERM).unwrap();
    assert!(site.process.take().unwrap().wait().unwrap().success());
    let summary = Inspector::new(FileStore::new(site.path("journal")))
        .summarize()
        .unwrap();
    assert_eq!(
        (summary.unknowns(), site.provider.orders()),
        (&[][..], vec!["order".into()])
    );
}

#[test]
fn a_providers_500_is_logged_and_settled_whether_or_not_it_charged() {
    let site = started();
    for (order, body) in [("a", "a fails"), ("b", "b loses")] {
        assert_eq!(site.charge("t", order, body).0, 502);
    }
    assert_eq!(site.insist("t", "a", "a fails"), (200, "a".into()));
    assert_eq!(site.insist("t", "b", "b loses"), (200, "b".into()));
    assert_eq!(site.provider.orders(), ["a", "b"]);
    assert_eq!(
        site.log().matches("is unknown").count(),
        2,
        "{}",
        site.log()
    );
}

#[test]
fn a_tenant_that_hangs_up_on_slow_charges_keeps_to_the_permits() {
    let site = started();
    for order in orders(15) {
        let running = site.provider.books().running;
        let _hung_up = site.send("loud", &order, &format!("{order} ms=100000"));
        until_running(&site, running + 1);
    }
    let queued: Vec<_> = (0..50)
        .map(|n| site.send("loud", &n.to_string(), "more ms=100000"))
        .collect();
    assert_eq!(
        site.charge("quiet", "order", "quiet"),
        (200, "quiet".into())
    );
    drop(queued);
    assert_eq!(site.charge("quiet", "next", "quiet"), (200, "quiet".into()));
    assert_eq!(site.provider.books().most_running, 16);
}

#[test]
fn each_tenants_order_is_its_own_and_has_its_own_key() {
    let site = started();
    for _ in 0..2 {
        for (tenant, order) in [("a", "1"), ("b", "1"), ("a", "2")] {
            let body = format!("{tenant}{order}");
            assert_eq!(site.charge(tenant, order, &body), (200, body));
        }
    }
    assert_eq!(site.charge("a", "1", "another-body").0, 422);
    assert_eq!(site.charge("a", &"x".repeat(1025), "long").0, 400);
    assert_eq!(site.provider.orders(), ["a1", "a2", "b1"]);
    assert_eq!(
        site.provider
            .books()
            .charges
            .iter()
            .map(|(_, key)| key)
            .collect::<HashSet<_>>()
            .len(),
        3
    );
}

#[test]
fn a_long_receipt_and_a_refusal_are_both_final_through_a_kill() {
    let mut site = started();
    for _ in 0..2 {
        let (status, receipt) = site.charge("a", "long", "long len=20000");
        assert_eq!((status, receipt.len()), (200, 20_000));
        assert_eq!(
            site.charge("a", "stolen", "stolen declines"),
            (402, "stolen".into())
        );
        site.restart().unwrap();
    }
    assert_eq!(site.provider.orders(), ["long", "stolen"]);
}

#[test]
fn a_charge_that_did_not_happen_is_no_success_and_can_be_sent_again() {
    let mut site = Site::new(env!("CARGO_BIN_EXE_readme"));
    // The provider listens on this port at 127.0.0.1 alone.
    let down = site.provider.url.replace("127.0.0.1", "127.0.0.2");
    let up = std::mem::replace(&mut site.provider.url, down);
    site.restart().unwrap();
    assert_eq!(site.charge("a", "order", "order").0, 503);
    site.provider.url = up;
    site.restart().unwrap();
    assert_eq!(site.charge("a", "order", "order"), (200, "order".into()));
}

#[test]
fn a_journal_that_is_deleted_or_replaced_charges_nothing_more() {
    for is_replaced in [false, true] {
        let mut site = started();
        fs::copy(site.path("journal"), site.path("copy")).unwrap();
        assert_eq!(site.charge("a", "before", "before").0, 200);
        match is_replaced {
            true => fs::rename(site.path("copy"), site.path("journal")).unwrap(),
            false => fs::remove_file(site.path("journal")).unwrap(),
        }
        for order in orders(20) {
            assert_eq!(site.charge("a", &order, &order).0, 503);
        }
        assert_eq!(site.probe("/readyz"), 503);
        assert!(Journal::open_blocking(FileStore::new(site.path("journal"))).is_err());
        let refusal = site.restart().unwrap_err();
        assert!(
            refusal.contains(if is_replaced {
                "had reached event"
            } else {
                "is gone"
            }),
            "{refusal}"
        );
        assert_eq!(site.provider.orders(), ["before"]);
    }
}

#[test]
fn a_crashed_journal_that_is_cut_at_a_batch_is_refused() {
    let mut site = started();
    orders(50)
        .iter()
        .for_each(|order| assert_eq!(site.charge("a", order, order).0, 200));
    site.kill();
    let bytes = fs::read(site.path("journal")).unwrap();
    let frames: Vec<_> = (72..bytes.len())
        .filter(|at| bytes[*at..].starts_with(&bytes[24..32]))
        .collect();
    for end in [frames[2], frames[50], frames[frames.len() - 1]] {
        fs::write(site.path("journal"), &bytes[..end]).unwrap();
        assert!(
            Inspector::new(FileStore::new(site.path("journal")))
                .verify()
                .is_err()
        );
        assert!(site.restart().unwrap_err().contains("cut short"));
    }
}

#[test]
fn a_full_disk_fails_readiness_until_there_is_room_and_shows_clients_no_path() {
    let site = started();
    let limit = |current| {
        prlimit(
            Some(pid(&site)),
            Resource::Fsize,
            Rlimit {
                current,
                maximum: None,
            },
        )
        .unwrap()
    };
    limit(Some(fs::metadata(site.path("journal")).unwrap().len()));
    let mut tried = orders(1000);
    let failed = tried
        .iter()
        .position(|order| site.charge("a", order, order).0 != 200)
        .unwrap();
    tried.truncate(failed + 2);
    let (status, reply) = site.charge("a", &tried[failed + 1], &tried[failed + 1]);
    assert!(status == 503 && !reply.contains("journal"), "{reply}");
    assert_eq!((site.probe("/readyz"), site.probe("/healthz")), (503, 200));
    until("it is logged", || {
        site.log()
            .contains("cannot extend the journal")
            .then_some(())
    });

    limit(None);
    until("it is ready again", || {
        (site.probe("/readyz") == 200).then_some(())
    });
    tried
        .iter()
        .for_each(|order| assert_eq!(site.charge("a", order, order).0, 200));
    assert_eq!(site.provider.orders(), tried);
}

#[test]
#[ignore = "slow: the `examples` stage of CI runs it"]
fn a_charge_is_remembered_after_a_million_others() {
    let mut site = started();
    assert_eq!(site.charge("a", "order", "order").0, 200);
    site.kill();
    let journal = Journal::options()
        .compact_after(u64::MAX)
        .open_blocking(FileStore::new(site.path("journal")));
    let other = journal.unwrap().claim_blocking("other").unwrap();
    for group in 0..3334 {
        let settle = |n: u32| {
            let attempt = Action::new(n.to_string(), "")
                .key(other.token().environment())
                .attempt(Attempt::FIRST);
            let (key, verdict) = (
                EffectKey::new(attempt, Digest::of(b""), other.token()),
                Verdict::Applied,
            );
            [
                Event::Admitted {
                    key,
                    name: "",
                    note: b"",
                },
                Event::Prepared { attempt },
                Event::Observed {
                    attempt,
                    verdict,
                    witness: Witness::Effect,
                    receipt: b"",
                },
            ]
        };
        let events: Vec<_> = (group * 300..(group + 1) * 300).flat_map(settle).collect();
        other.journal().append_blocking(&events).unwrap();
    }
    drop(other);
    site.restart().unwrap();
    assert_eq!(site.insist("a", "order", "order"), (200, "order".into()));
    assert_eq!(site.provider.orders(), ["order"]);
}

#[test]
fn the_first_releases_program_is_safe_against_a_hang_up_another_tenant_and_a_long_receipt() {
    let mut site = Site::new(env!("CARGO_BIN_EXE_released"));
    fs::write(site.path("price.txt"), "12").unwrap();
    site.restart().unwrap();
    let call = site.send("a", "1", "");
    until_running(&site, 1);
    drop(call);
    let (status, receipt) = site.insist("a", "1", "");
    assert_eq!((status, receipt.len()), (200, 20_000));
    let (status, reply) = site.charge("b", "1", "");
    assert!(status == 409 && reply.contains("conflict"), "{reply}");
    assert_eq!(site.provider.orders(), ["12"]);
}
