//! Finding one action, monitoring, and getting over a mistake or a loss with no Rust.

use std::time::{Duration, UNIX_EPOCH};

use tidegate::fencing::RunId;

use super::*;

fn elsewhere() -> (Site, String) {
    let other = Site::empty();
    let path = other.path.display().to_string();
    (other, path)
}

#[test]
fn show_finds_an_action_in_the_log_or_the_index_and_exits_1_for_none() {
    let (site, owner) = Site::running();
    let scope = Scope::root(Threads)
        .child_for("request", "acme".parse().unwrap())
        .unwrap();
    for action in [
        Action::new("own", "").per_tenant(),
        Action::new("step", "").in_run(RunId::from_name("nightly")),
    ] {
        _ = owner
            .dispatch_blocking(&scope, action, |_| Ok(Outcome::applied("ch_2")))
            .unwrap();
    }
    for _ in 0..2 {
        let paid = site.json("show", &["paid"]);
        assert_eq!(
            (&paid["state"], &paid["attempts"], &paid["receipt"]),
            (&json!("applied"), &json!(1), &json!("ch_1"))
        );
        assert!(words(&site.text("show", &["paid"])).contains(&"receipt ch_1".into()));
        assert_eq!(site.json("show", &["lost"])["state"], "unknown");
        assert_eq!(
            site.json("show", &["own", "--tenant", "acme"])["tenant"],
            "acme"
        );
        assert_eq!(
            site.json("show", &["step", "--run", "nightly"])["receipt"],
            "ch_2"
        );
        for args in [
            &["never"][..],
            &["own"],
            &["own", "--tenant", "other"],
            &["paid", "--environment", "mail"],
        ] {
            site.fails("show", args, 1, "is not in the journal");
        }
        owner.journal().compact_blocking().unwrap();
    }
    assert!(
        site.text("log", &[])
            .contains("paid, attempt 1: applied, says the effect; receipt: ch_1")
    );
    assert_eq!(site.json("verify", &[])["indexed"], 3);
}

#[test]
fn check_fails_on_an_old_unknown() {
    let (site, _owner) = Site::running();
    assert_eq!(site.text("check", &[]), "ok\n");
    let ran = site.run("check", &["--unknown-older-than", "0s"]);
    assert!(
        ran.code == 1 && ran.stdout.starts_with("lost: unknown since 20"),
        "{ran:?}"
    );
    site.fails(
        "check",
        &["--unknown-older-than", "soon"],
        2,
        "invalid value",
    );
}

#[test]
fn check_fails_on_an_action_that_ran_twice_until_it_is_amended() {
    let (store, site) = (MemoryStore::new(), Site::empty());
    let open = || {
        Journal::open_blocking(store.clone())
            .unwrap()
            .claim_blocking("payments")
            .unwrap()
    };
    let late =
        open().dispatch_blocking(&Scope::root(Threads), Action::new("twice", ""), |handoff| {
            let next = open();
            next.journal()
                .resolve_blocking(handoff.key().attempt(), Outcome::not_applied(""))?;
            Ok(Outcome::applied(apply(&next, "twice")?.receipt()))
        });
    assert!(late.is_ok());
    Transfer::new(store, FileStore::new(&site.path))
        .move_for_good()
        .unwrap();
    site.text("compact", &[]);

    let ran = site.run("check", &[]);
    assert!(
        ran.code == 1 && ran.stdout.starts_with("twice: ran twice"),
        "{ran:?}"
    );
    assert_eq!(
        (
            &site.json("status", &[])["ran_twice"],
            &site.json("show", &["twice"])["ran_twice"]
        ),
        (&json!(1), &json!(true))
    );
    site.text(
        "resolve",
        &["twice", "--amend", "--applied", "--receipt", "one refunded"],
    );
    assert_eq!(site.json("check", &[])["ok"], true);
}

#[test]
fn a_mistaken_settlement_is_corrected_only_with_amend() {
    let (site, _) = Site::running();
    site.fails(
        "resolve",
        &["lost", "--amend", "--not-applied"],
        1,
        "nothing to amend",
    );
    site.text("resolve", &["lost", "--not-applied"]);
    site.text("compact", &[]);
    site.fails(
        "resolve",
        &["lost", "--applied", "--receipt", "found"],
        1,
        "--amend corrects that",
    );
    site.text(
        "resolve",
        &["lost", "--applied", "--receipt", "found", "--amend"],
    );
    assert_eq!(
        apply(&site.owner("payments"), "lost").unwrap().receipt(),
        b"found"
    );
}

#[test]
fn a_backup_is_restored_and_what_it_missed_is_recorded() {
    let (site, owner) = Site::running();
    let ((backup, to), (restored, live)) = (elsewhere(), elsewhere());
    assert_eq!(site.json("copy", &[&to])["actions"], 2);
    site.fails("copy", &[&to], 1, "is not empty");
    backup.fails("compact", &[], 1, "is a backup");

    let report = backup.text("salvage", &[&live]);
    assert!(
        report.contains("anything done after") && report.contains("journal record"),
        "{report}"
    );
    restored.fails(
        "record",
        &["paid", "--applied", "--no-receipt"],
        1,
        "already settled as applied",
    );
    restored.text("record", &["later", "--applied", "--receipt", "ch_9"]);
    restored.text(
        "record",
        &[
            "own",
            "--applied",
            "--receipt",
            "ch_8",
            "--tenant",
            "acme",
            "--per-tenant",
            "--force",
        ],
    );

    let next = restored.owner("payments");
    assert!(next.epoch() > owner.epoch().next().unwrap());
    assert_eq!(apply(&next, "later").unwrap().receipt(), b"ch_9");
    let own = Action::new("own", "any")
        .tenant("acme".parse().unwrap())
        .per_tenant();
    assert_eq!(
        next.dispatch_blocking(&Scope::root(Threads), own, |_| unreachable!())
            .unwrap()
            .receipt(),
        b"ch_8"
    );
    assert!(matches!(
        apply(&next, "lost"),
        Err(DispatchError::Unknown { .. })
    ));
}

#[test]
fn a_move_is_refused_while_the_owner_runs() {
    let (site, owner) = Site::running();
    let (moved, to) = elsewhere();
    site.fails("copy", &[&to, "--move"], 1, "is locked");
    drop(owner);
    site.text("copy", &[&to, "--move"]);
    assert_eq!(site.json("status", &[])["seal"], "moved-away");
    assert!(matches!(
        apply(&moved.owner("payments"), "paid"),
        Ok(Dispatched::AlreadyApplied(_))
    ));
}

#[test]
fn salvage_names_the_events_that_damage_has_cost() {
    let (site, _) = Site::running();
    let (salvaged, to) = elsewhere();
    let mut bytes = fs::read(&site.path).unwrap();
    let receipt = bytes.windows(4).position(|text| text == b"ch_1").unwrap();
    bytes[receipt] ^= 1;
    fs::write(&site.path, bytes).unwrap();
    let gaps = &site.json("salvage", &[&to])["gaps"];
    assert_eq!(
        (&gaps[0]["from"], &gaps[0]["to"], &gaps[1]),
        (&json!(6), &json!(6), &Value::Null)
    );
    assert!(gaps[0]["between"][0].as_str().unwrap() <= gaps[0]["between"][1].as_str().unwrap());
    assert_eq!(salvaged.json("show", &["paid"])["state"], "unknown");
}

#[test]
fn record_never_guesses_between_a_name_and_an_id() {
    let (site, _) = Site::running();
    let id = ActionId::from_name("by id").to_string();
    site.fails(
        "record",
        &[&id, "--applied", "--no-receipt"],
        1,
        "--as name or --as id",
    );
    for kind in ["id", "name"] {
        site.text(
            "record",
            &[&id, "--applied", "--receipt", kind, "--as", kind],
        );
    }
    let owner = site.owner("payments");
    assert_eq!(apply(&owner, "by id").unwrap().receipt(), b"id");
    assert_eq!(apply(&owner, &id).unwrap().receipt(), b"name");
}

#[test]
fn a_mistaken_record_can_be_taken_back() {
    let (site, _) = Site::running();
    for (name, compacts) in [("a", false), ("b", true)] {
        site.text("record", &[name, "--applied", "--no-receipt"]);
        site.text("resolve", &[name, "--amend", "--not-applied"]);
        if compacts {
            site.text("compact", &[]);
        }
        assert!(matches!(
            apply(&site.owner("payments"), name),
            Ok(Dispatched::Applied(_))
        ));
    }
    assert_eq!(site.json("verify", &[])["ok"], true);
}

#[test]
fn a_restored_backup_says_since_when_actions_are_missing_unless_it_is_not_whole() {
    let site = Site::empty();
    let then = Journal::options().wall_clock(|| UNIX_EPOCH + Duration::from_secs(86_400));
    let owner = then
        .open_blocking(FileStore::new(&site.path))
        .unwrap()
        .claim_blocking("payments")
        .unwrap();
    _ = apply(&owner, "paid").unwrap();
    site.fails("salvage", &[&elsewhere().1], 1, "is locked");
    let (backup, to) = elsewhere();
    site.text("copy", &[&to]);
    let ((_whole, live), (_partial, other)) = (elsewhere(), elsewhere());
    assert!(
        backup
            .text("salvage", &[&live])
            .contains("anything done after 1970-01-02T00:00:00.000Z")
    );

    let bytes = fs::read(&backup.path).unwrap();
    fs::write(&backup.path, &bytes[..bytes.len() / 2]).unwrap();
    assert!(
        backup
            .text("salvage", &[&other])
            .contains("actions of any age")
    );
}

#[test]
fn a_copy_that_was_never_finished_fails_verify_and_check() {
    let (site, owner) = Site::running();
    owner.journal().compact_blocking().unwrap();
    drop(owner);
    let index = site.path.with_extension("index");
    fs::write(&index, &fs::read(&index).unwrap()[..100_000]).unwrap();
    let (copy, to) = elsewhere();
    let ran = site.run("copy", &[&to]);
    assert!(
        ran.code == 1 && ran.stderr.contains("cut short") && !ran.stderr.contains("panicked"),
        "{ran:?}"
    );
    ["verify", "check"]
        .iter()
        .for_each(|verb| copy.fails(verb, &[], 1, "never finished"));
}

#[test]
fn record_refuses_a_naming_that_the_program_does_not_use() {
    let site = Site::empty();
    let own = Action::new("paid", "")
        .tenant("acme".parse().unwrap())
        .per_tenant();
    _ = site
        .owner("payments")
        .dispatch_blocking(&Scope::root(Threads), own, |_| Ok(Outcome::applied("")))
        .unwrap();
    let record = [
        "missed",
        "--applied",
        "--no-receipt",
        "--tenant",
        "bob",
        "--per-tenant",
    ];
    for _ in 0..2 {
        assert_eq!(
            site.json("show", &["paid", "--tenant", "acme"])["per_tenant"],
            true
        );
        for forgetful in [&record[..3], &record[..5]] {
            site.fails("record", forgetful, 1, "pass --tenant and --per-tenant");
        }
        site.text("compact", &[]);
    }
    site.text("record", &record);
}

#[test]
fn actions_can_be_recorded_when_nothing_is_left_of_the_journal() {
    let (site, _) = Site::running();
    site.fails(
        "record",
        &["lost", "--applied", "--no-receipt"],
        1,
        "settle it with `resolve`",
    );
    fs::remove_file(&site.path).unwrap();
    let (salvaged, to) = elsewhere();
    assert!(site.text("salvage", &[&to]).contains("the journal's id"));
    salvaged.text(
        "record",
        &[
            "paid",
            "--applied",
            "--receipt",
            "ch_1",
            "--environment",
            "payments",
        ],
    );
    let owner = salvaged.owner("payments");
    assert!(
        owner.epoch().get() > 2
            && matches!(apply(&owner, "paid"), Ok(Dispatched::AlreadyApplied(_)))
    );
}
