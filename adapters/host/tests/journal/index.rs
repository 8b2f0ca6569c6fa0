//! Settled actions, once compaction has moved them out of the log.

use std::sync::Arc;
use std::sync::atomic::AtomicU64;
use std::time::{Duration, UNIX_EPOCH};

use tidegate_core::runtime::block_on;

use super::*;

fn counts(owner: &Owner) -> [usize; 3] {
    let status = owner.journal().status_blocking().unwrap();
    [
        AttemptStage::Applied,
        AttemptStage::NotApplied,
        AttemptStage::Rejected,
    ]
    .map(|stage| status.count(stage))
}

fn indexed(site: &Site) -> u64 {
    Inspector::new(FileStore::new(&site.path))
        .verify()
        .unwrap()
        .indexed()
}

#[test]
fn the_log_stays_small_and_every_action_is_remembered() {
    let site = Site::holding_nothing();
    let open = || {
        Journal::options()
            .compact_after(8192)
            .open_blocking(FileStore::new(&site.path))
    };
    let owner = open().unwrap().claim_blocking("env").unwrap();
    (0..600).for_each(|n| _ = apply(&owner, &n.to_string()));
    owner.journal().compact_blocking().unwrap();
    drop(owner);
    assert!(site.bytes().len() < 512, "{}", site.bytes().len());

    let owner = site.owner();
    for name in (0..600).map(|n| n.to_string()) {
        assert_eq!(probe(&owner, &name).unwrap().receipt(), name.as_bytes());
    }
    assert_eq!((counts(&owner), indexed(&site)), ([600, 0, 0], 600));
}

#[test]
fn an_indexed_action_keeps_its_rules_and_is_counted_once() {
    let site = Site::new();
    let owner = site.owner();
    let end = |name, outcome| {
        owner.dispatch_blocking(&tenant("a"), Action::new(name, ""), |_| Ok(outcome))
    };
    _ = end("declined", Outcome::not_applied("")).unwrap();
    end("rejected", Outcome::rejected("")).unwrap_err();
    let long = end("long", Outcome::applied(vec![7; 1 << 20])).unwrap();
    owner.journal().compact_blocking().unwrap();

    assert!(matches!(
        probe(&owner, "long"),
        Err(DispatchError::Conflict { .. })
    ));
    assert!(matches!(
        end("rejected", Outcome::applied("")),
        Err(DispatchError::Rejected { .. })
    ));
    assert_eq!(
        end("long", Outcome::applied("")).unwrap().settlement(),
        long.settlement()
    );
    let by_hand = Event::Admitted {
        key: *long.settlement().key(),
        name: "long",
        note: b"",
    };
    assert!(matches!(
        owner.journal().append_blocking(&[by_hand]),
        Err(JournalError::Refused(_))
    ));

    let retried = end("declined", Outcome::applied("")).unwrap();
    assert_eq!(retried.settlement().key().attempt().number().get(), 2);
    block_on(
        owner
            .journal()
            .amend(long.settlement().key().action(), Outcome::rejected("")),
    )
    .unwrap();
    assert_eq!(
        (counts(&owner), counts(&site.copy().owner())),
        ([1, 0, 2], [1, 0, 2])
    );
    owner.journal().compact_blocking().unwrap();
    assert_eq!((counts(&owner), indexed(&site)), ([1, 0, 2], 3));
}

#[test]
fn each_environment_forgets_at_its_own_age_and_nothing_younger_goes() {
    let (site, seconds) = (Site::holding_nothing(), Arc::new(AtomicU64::new(1)));
    let clock = seconds.clone();
    let options = Journal::options()
        .wall_clock(move || UNIX_EPOCH + Duration::from_secs(clock.load(Ordering::Relaxed)));
    let journal = options.open_blocking(FileStore::new(&site.path)).unwrap();
    let owners = ["short", "long", "kept"].map(|name| journal.claim_blocking(name).unwrap());
    for (owner, age) in owners.iter().zip([10, 30]) {
        block_on(owner.forget_after(Duration::from_secs(age))).unwrap();
    }
    for second in 1..=50 {
        seconds.store(second, Ordering::Relaxed);
        owners
            .iter()
            .for_each(|owner| _ = apply(owner, &second.to_string()));
        journal.compact_blocking().unwrap();
        assert_eq!(
            indexed(&site),
            second.min(11) + second.min(31) + second,
            "at second {second}"
        );
    }
    for (owner, oldest) in owners.iter().zip(["40", "20", "1"]) {
        assert!(probe(owner, oldest).is_ok());
    }
    assert!(matches!(apply(&owners[0], "39"), Dispatched::Applied(_)));

    // A new age reaches what the sweeps have already passed.
    block_on(owners[2].forget_after(Duration::from_secs(10))).unwrap();
    journal.compact_blocking().unwrap();
    assert_eq!(indexed(&site), 12 + 31 + 11);
}

#[test]
fn an_action_with_an_age_of_its_own_goes_alone() {
    let (site, seconds) = (Site::holding_nothing(), Arc::new(AtomicU64::new(1)));
    let open = || {
        let clock = seconds.clone();
        let options = Journal::options()
            .wall_clock(move || UNIX_EPOCH + Duration::from_secs(clock.load(Ordering::Relaxed)));
        let journal = options.open_blocking(FileStore::new(&site.path)).unwrap();
        journal.claim_blocking("payments").unwrap()
    };
    let run = |owner: &Owner, name: &str, age| {
        let (action, mut key) = (Action::new(name, "").forget_after(age), None);
        let done = owner.dispatch_blocking(&Scope::root(Threads), action, |handoff| {
            key = Some(handoff.idempotency_key());
            Ok(Outcome::applied(""))
        });
        done.map(|_| key)
    };
    let (owner, age) = (open(), Duration::from_secs(10));
    assert!(run(&owner, "none", Duration::ZERO).is_err());
    let _ = apply(&owner, "plain");
    let first = run(&owner, "short", age).unwrap();
    run(&owner, "again", age).unwrap();
    run(&owner, "never", Duration::MAX).unwrap();
    owner.journal().compact_blocking().unwrap();
    drop(owner);

    let owner = open();
    seconds.store(11, Ordering::Relaxed);
    owner.journal().compact_blocking().unwrap();
    assert_eq!(
        (run(&owner, "short", age).unwrap(), indexed(&site)),
        (None, 4)
    );
    seconds.store(18, Ordering::Relaxed);
    owner.journal().compact_blocking().unwrap();
    assert_eq!(indexed(&site), 2);
    assert!(
        run(&owner, "short", age)
            .unwrap()
            .is_some_and(|key| Some(key) != first)
    );
    assert!(probe(&owner, "plain").is_ok());

    block_on(owner.forget_after(Duration::from_secs(1))).unwrap();
    owner.journal().compact_blocking().unwrap();
    assert_eq!(
        (run(&owner, "never", age).unwrap(), indexed(&site)),
        (None, 2)
    );
}

#[test]
fn rot_in_the_index_never_hides_an_action() {
    let site = Site::new();
    let owner = site.owner();
    (0..100).for_each(|n| _ = apply(&owner, &n.to_string()));
    owner.journal().compact_blocking().unwrap();
    drop(owner);
    let index = fs::read(site.index_path()).unwrap();
    // Near the start of each page that holds anything, where its keys and links are.
    let places = (4096..index.len())
        .step_by(4104)
        .filter(|page| index[*page..][..64] != [0; 64]);
    let mut refused = 0;
    for place in places.rev().flat_map(|page| [page + 2, page + 40]).take(80) {
        let (rotten, mut bytes) = (Site::holding(&site.bytes()), index.clone());
        bytes[place] ^= 0x10;
        fs::write(rotten.index_path(), bytes).unwrap();
        let owner = rotten
            .open()
            .and_then(|journal| journal.claim_blocking("env"));
        let is_whole =
            owner.is_ok_and(|owner| (0..100).all(|n| probe(&owner, &n.to_string()).is_ok()));
        refused += usize::from(!is_whole);
        assert!(
            is_whole
                || Inspector::new(FileStore::new(&rotten.path))
                    .verify()
                    .is_err(),
            "byte {place}"
        );
    }
    assert!(refused >= 10, "{refused}");
}

#[test]
fn a_reader_finds_old_actions_beside_a_compacting_owner_and_writes_nothing() {
    let (site, done) = (Site::holding_nothing(), AtomicBool::new(false));
    let owner = site.owner();
    let oldest = apply(&owner, "oldest").settlement().key().action();
    let read = || {
        Inspector::new(FileStore::new(&site.path)).verify().unwrap();
        let found = Inspector::new(FileStore::new(&site.path))
            .look_up(|_| [oldest])
            .unwrap();
        assert_eq!(found.actions()[0].receipt(), Some(&b"oldest"[..]));
    };
    thread::scope(|threads| {
        threads.spawn(|| {
            for round in 0..60 {
                (0..20).for_each(|n| _ = apply(&owner, &format!("{round} {n}")));
                owner.journal().compact_blocking().unwrap();
            }
            done.store(true, Ordering::Relaxed);
        });
        while !done.load(Ordering::Relaxed) {
            read();
        }
    });
    let before = fs::read(site.index_path()).unwrap();
    read();
    assert!(before == fs::read(site.index_path()).unwrap());
}
