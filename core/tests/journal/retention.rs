//! What is forgotten, and when.

use std::time::Duration;

use tidegate_core::journal::*;
use tidegate_core::runtime::block_on;

use crate::rig::*;

const DAY: Duration = Duration::from_secs(86_400);

fn run(owner: &Owner, name: &str) -> Option<IdempotencyKey> {
    let mut key = None;
    let done = owner.dispatch_blocking(&scope(), action(name), |handoff| {
        key = Some(handoff.idempotency_key());
        Ok(Outcome::applied(""))
    });
    done.map(|_| key).unwrap()
}

#[test]
fn nothing_is_forgotten_by_default() {
    let calendar = Calendar::default();
    let owner = claim(calendar.open(MemoryStore::new()));
    run(&owner, "a");
    calendar.advance(DAY * 10_000);
    owner.journal().compact_blocking().unwrap();
    assert_eq!(
        (run(&owner, "a"), status(&owner).retention()),
        (None, u32::MAX)
    );
}

#[test]
fn an_action_goes_at_its_age_and_comes_back_with_a_new_key() {
    for compacts in [false, true] {
        let (rig, calendar) = (Rig::default(), Calendar::default());
        let owner = claim(calendar.open(rig.clone()));
        let other = owner.journal().claim_blocking("other").unwrap();
        block_on(owner.forget_after(DAY)).unwrap();
        let first = run(&owner, "a").unwrap();
        run(&other, "a");
        lose(&owner, "unknown");
        // Another writer, which sees the compaction only by what is missing.
        let bystander = calendar.open(rig.clone());
        let pass = |time| {
            calendar.advance(time);
            if compacts {
                owner.journal().compact_blocking().unwrap();
            }
        };
        pass(DAY);
        assert_eq!(run(&owner, "a"), None);
        pass(Duration::from_millis(1));
        assert_eq!(block_on(owner.look_up(&scope(), "a")).unwrap(), None);
        assert_eq!(
            (run(&other, "a"), unknowns(&owner)),
            (None, vec!["unknown".into()])
        );

        let next = claim(bystander);
        assert_ne!(run(&next, "a").unwrap(), first);
        next.journal().compact_blocking().unwrap();
        let last = claim(calendar.open(rig));
        assert_eq!(
            (run(&last, "a"), status(&last).count(AttemptStage::Applied)),
            (None, 2)
        );
        assert_eq!(status(&last).environments()[0].forget_after(), Some(DAY));
    }
}

#[test]
fn a_stored_limit_can_be_lifted() {
    let (rig, calendar) = (Rig::default(), Calendar::default());
    drop(Journal::options().retention(1).open_blocking(rig.clone()));
    drop(Journal::options().keep_all().open_blocking(rig.clone()));
    let owner = claim(calendar.open(rig));
    for age in [DAY, Duration::MAX] {
        block_on(owner.forget_after(age)).unwrap();
    }
    run(&owner, "a").and(run(&owner, "b")).unwrap();
    calendar.advance(DAY * 2);
    assert_eq!(run(&owner, "a"), None);
}

#[test]
fn a_program_can_insist_on_its_journals_id() {
    let rig = Rig::default();
    let id = status(&rig.owner()).id().unwrap();
    rig.owner().journal().compact_blocking().unwrap();
    let open = |rig: Rig| Journal::options().expect_id(id).open_blocking(rig);
    assert!(open(rig).is_ok());
    let other = Rig::default();
    assert_is!(
        open(other.clone()),
        Err(JournalError::WrongJournal { found: None, .. })
    );
    drop(other.owner());
    assert_is!(
        open(other),
        Err(JournalError::WrongJournal { found: Some(_), .. })
    );
}
