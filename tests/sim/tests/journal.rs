//! A short run of the crash simulation, and the faults that it is there to find, each on its own.

use tidegate::journal::*;
use tidegate::scope::Scope;
use tidegate::test::__private::{DiskFault, SimDisk};
use tidegate::time::ManualClock;
use tidegate_sim::journal::{Tally, check_rivals, check_sample};

fn store(disk: &SimDisk) -> FileStore {
    FileStore::on_disk(disk.clone(), "/journal")
}

fn owner(disk: &SimDisk) -> Owner {
    // With a retention by count there is no index, which the stories cover at far greater cost.
    Journal::options()
        .retention(1000)
        .open_blocking(store(disk))
        .unwrap()
        .claim_blocking("env")
        .unwrap()
}

/// The note makes the batch span several pages.
fn apply(owner: &Owner, name: &str) -> Result<Dispatched, DispatchError> {
    let action = Action::new(name, "").note([b'n'; 1024]);
    owner.dispatch_blocking(&Scope::root(ManualClock::new()), action, |_| {
        Ok(Outcome::applied(""))
    })
}

fn restart(disk: &SimDisk, owner: Owner, fault: DiskFault) {
    disk.stop(fault);
    drop(owner);
    disk.restart();
    disk.heal();
}

fn remembers(disk: &SimDisk, names: &[&str]) {
    let owner = owner(disk);
    for name in names {
        assert!(
            matches!(apply(&owner, name), Ok(Dispatched::AlreadyApplied(_))),
            "{name} is lost"
        );
    }
}

/// Runs `test` on a journal that has applied `before`, with an error planned for each step of `act`
/// in turn.
fn with_an_error_at_each_step(act: impl Fn(&Owner) -> bool, test: impl Fn(&SimDisk, Owner)) {
    for seed in 0..10 {
        for step in 0.. {
            let disk = SimDisk::new(seed);
            let owner = owner(&disk);
            _ = apply(&owner, "before").unwrap();
            disk.plan(disk.steps() + step, DiskFault::Error);
            if act(&owner) {
                assert!(step > 3, "a failure at step {step} went unreported");
                match disk.errors() {
                    0 => break,
                    // The journal recovered within the call.
                    _ => continue,
                }
            }
            test(&disk, owner);
        }
    }
}

#[test]
fn no_fault_at_any_step_breaks_a_promise() {
    let mut tally = Tally::default();
    // Seeds 1 and 2 reach the index.
    for (seed, stride) in [(0, 1), (1, 97), (2, 97), (3, 1), (6, 1)] {
        tally += check_sample(seed, stride).unwrap_or_else(|violation| panic!("{violation}"));
    }
    assert!(
        [
            tally.torn_tails,
            tally.reconciled,
            tally.late_landings,
            tally.failed_compactions,
            tally.indexed,
            tally.migrations,
            tally.recoveries
        ]
        .iter()
        .all(|count| *count > 0),
        "{tally:?}"
    );
}

#[test]
fn no_takeover_with_effects_in_flight_doubles_one_unreported() {
    let mut tally = Tally::default();
    for seed in 0..16 {
        tally += check_rivals(seed).unwrap_or_else(|violation| panic!("{violation}"));
    }
    assert!(
        tally.late_outcomes > 0 && tally.reconciled > 0 && tally.ran_twice > 0,
        "{tally:?}"
    );
}

#[test]
fn after_a_failed_write_or_sync_it_recovers_and_builds_only_on_what_is_on_disk() {
    with_an_error_at_each_step(
        |owner| apply(owner, "failed").is_ok(),
        |disk, owner| {
            assert!(owner.journal().trouble().is_some());
            assert!(matches!(apply(&owner, "after"), Ok(Dispatched::Applied(_))));
            _ = apply(&owner, "failed").unwrap();
            restart(disk, owner, DiskFault::PowerLoss);
            remembers(disk, &["before", "failed", "after"]);
        },
    );
}

#[test]
fn reopening_after_a_failed_write_or_sync_builds_only_on_what_is_on_disk() {
    with_an_error_at_each_step(
        |owner| apply(owner, "failed").is_ok(),
        |disk, first| {
            restart(disk, first, DiskFault::Kill);
            let second = owner(disk);
            _ = apply(&second, "after").unwrap();
            restart(disk, second, DiskFault::PowerLoss);
            remembers(disk, &["before", "after"]);
        },
    );
}

#[test]
fn power_can_fail_at_any_step_of_the_recovery_from_a_failed_append() {
    for step in 0..16 {
        with_an_error_at_each_step(
            |owner| apply(owner, "failed").is_ok(),
            |disk, first| {
                restart(disk, first, DiskFault::Kill);
                disk.plan(disk.steps() + step, DiskFault::PowerLoss);
                drop(Journal::open_blocking(store(disk)));
                disk.restart();
                disk.heal();
                remembers(disk, &["before"]);
            },
        );
    }
}

#[test]
fn appends_after_an_interrupted_compaction_are_kept() {
    with_an_error_at_each_step(
        |owner| owner.journal().compact_blocking().is_ok(),
        |disk, owner| {
            let went_on = apply(&owner, "after").is_ok();
            let rival = Journal::open_blocking(store(disk)).unwrap_err();
            assert!(rival.to_string().contains("is locked"), "{rival}");
            restart(disk, owner, DiskFault::PowerLoss);
            remembers(disk, &["before", "after"][..1 + usize::from(went_on)]);
            assert_eq!(disk.files().len(), 2);
        },
    );
}

#[test]
fn a_full_disk_is_a_clear_error_and_leaves_the_journal_readable() {
    let disk = SimDisk::new(1);
    let first = owner(&disk);
    disk.plan(disk.steps(), DiskFault::Full);
    let mut names = (0..).map(|index: u32| index.to_string());
    let mut applied = Vec::new();
    let error = loop {
        let name = names.next().unwrap();
        match apply(&first, &name) {
            Ok(_) => applied.push(name),
            Err(error) => break error.to_string(),
        }
    };
    assert!(
        error.ends_with("cannot extend the journal at \"/journal\": no storage space"),
        "{error}"
    );
    assert!(applied.len() > 10);
    assert!(matches!(
        apply(&first, "0"),
        Ok(Dispatched::AlreadyApplied(_))
    ));
    drop(first);

    let reopened = Journal::open_blocking(store(&disk)).expect("it opens with the disk still full");
    assert_eq!(reopened.recovery().torn_tail(), None);
    assert_eq!(
        reopened
            .status_blocking()
            .unwrap()
            .count(AttemptStage::Applied),
        applied.len()
    );
}

#[test]
fn it_goes_on_once_a_full_disk_has_room() {
    let disk = SimDisk::new(1);
    let owner = owner(&disk);
    disk.plan(disk.steps(), DiskFault::Full);
    let refused = (0..)
        .map(|index: u32| index.to_string())
        .find(|name| apply(&owner, name).is_err())
        .unwrap();
    assert!(apply(&owner, "next").is_err() && owner.journal().trouble().is_some());
    disk.heal();
    assert!(apply(&owner, &refused).is_ok() && owner.journal().trouble().is_none());
}

#[test]
fn a_move_that_is_cut_off_at_any_step_leaves_at_most_one_live_journal_and_can_be_finished() {
    let copy = |disk: &SimDisk| FileStore::on_disk(disk.clone(), "/copy");
    let is_live = |store| {
        Inspector::new(store)
            .summarize()
            .is_ok_and(|it| it.status().seal().is_none() && it.status().id().is_some())
    };
    for step in 0.. {
        let disk = SimDisk::new(step as u64);
        _ = apply(&owner(&disk), "before").unwrap();
        disk.plan(disk.steps() + step, DiskFault::PowerLoss);
        let was_moved = Transfer::new(store(&disk), copy(&disk))
            .move_for_good()
            .is_ok();
        disk.stop(DiskFault::PowerLoss);
        disk.restart();
        disk.heal();
        if !is_live(copy(&disk)) {
            Transfer::new(store(&disk), copy(&disk))
                .move_for_good()
                .unwrap();
        }
        assert!(!is_live(store(&disk)), "step {step}");
        let owner = Journal::open_blocking(copy(&disk))
            .unwrap()
            .adopt_blocking("env")
            .unwrap();
        assert!(matches!(
            apply(&owner, "before"),
            Ok(Dispatched::AlreadyApplied(_))
        ));
        if was_moved && disk.errors() == 0 {
            return assert!(step > 50);
        }
    }
}

#[test]
fn an_index_that_cannot_be_read_is_trouble_until_it_can() {
    let disk = SimDisk::new(1);
    let open = || {
        Journal::open_blocking(store(&disk))
            .unwrap()
            .claim_blocking("env")
            .unwrap()
    };
    let first = open();
    // Enough that the oldest is not on the page that opening reads.
    for name in ["old", "1", "2", "3", "4", "5", "6", "7", "8", "9"] {
        _ = apply(&first, name).unwrap();
    }
    first.journal().compact_blocking().unwrap();
    drop(first);
    let owner = open();
    disk.stop(DiskFault::Kill);
    assert!(apply(&owner, "old").is_err() && owner.journal().trouble().is_some());
    disk.restart();
    assert!(matches!(
        apply(&owner, "old"),
        Ok(Dispatched::AlreadyApplied(_))
    ));
    assert!(owner.journal().trouble().is_none());
}

/// With this seed, the replies to three strikes in a row are lost.
#[test]
fn a_lossy_store_parks_no_attempt() {
    tidegate_sim::journal::check_rivals(163).unwrap();
}
