//! Raw appends, the queue, and closing.

use tidegate_core::journal::*;
use tidegate_core::runtime::block_on;

use crate::rig::*;

#[test]
fn an_append_is_all_or_nothing() {
    let rig = Rig::default();
    let owner = rig.owner();
    let (journal, before) = (owner.journal(), status(&owner).tail());
    let twice = [admitted("a", 1, 1), prepared("a", 1), prepared("a", 1)];
    assert_is!(
        journal.append_blocking(&twice),
        Err(JournalError::Refused(Violation::OutOfOrder { .. }))
    );
    assert_eq!((status(&owner).tail(), rig.log().len()), (before, 2));
    let ack = journal.append_blocking(&twice[..2]).unwrap();
    assert_eq!(
        (ack.position().sequence(), ack.durability()),
        (before.sequence() + 2, Durability::Memory)
    );
}

#[test]
fn an_append_compares_the_tail() {
    let owner = owner();
    let (journal, first) = (owner.journal(), status(&owner).tail());
    let second = journal
        .append_at_blocking(first, &[admitted("a", 1, 1)])
        .unwrap()
        .position();
    let stale = journal.append_at_blocking(first, &[prepared("a", 1)]);
    assert_is!(stale, Err(JournalError::TailMoved { expected, actual, .. }) if (expected, actual) == (first, second));
    let forged = Position::new(second.sequence(), first.head());
    assert_is!(
        journal.append_at_blocking(forged, &[prepared("a", 1)]),
        Err(JournalError::TailMoved { .. })
    );
    journal.compact_blocking().unwrap();
    journal
        .append_at_blocking(second, &[prepared("a", 1)])
        .unwrap();
}

#[test]
fn the_largest_appends_fit_and_larger_ones_are_refused() {
    let rig = Rig::default().threaded();
    let owner = rig.owner();
    let names: Vec<_> = (0..3072).map(|index| format!("{index:01024}")).collect();
    let fat = |name| match admitted(name, 1, 1) {
        Event::Admitted { key, name, .. } => Event::Admitted {
            key,
            name,
            note: name.as_bytes(),
        },
        _ => unreachable!(),
    };
    let events: Vec<_> = names.iter().map(|name| fat(name)).collect();
    assert_is!(
        owner.journal().append_blocking(&[]),
        Err(JournalError::Setting(_))
    );
    assert_is!(
        owner.journal().append_blocking(&events[..1025]),
        Err(JournalError::Setting(_))
    );
    let held = rig.hold();
    let appends: Vec<_> = events
        .chunks(1024)
        .map(|events| start(owner.journal().append(events)))
        .collect();
    held.release();
    appends
        .into_iter()
        .for_each(|append| _ = block_on(append).unwrap());
    assert_eq!(status(&owner).count(AttemptStage::Admitted), 3072);
}

#[test]
fn waiting_appends_share_one_commit_and_fail_alone() {
    let rig = Rig::default().threaded();
    let owner = rig.owner();
    let (journal, held) = (owner.journal(), rig.hold());
    let first = start(journal.append(&[Event::Barrier]));
    held.reached();
    let before = rig.appends();
    let requests = [
        vec![admitted("a", 1, 1)],
        vec![admitted("b", 1, 1), prepared("a", 1), admitted("a", 1, 1)],
        vec![prepared("a", 1), admitted("b", 1, 1)],
        vec![admitted("dropped", 1, 1)],
    ];
    let mut waiting: Vec<_> = requests
        .iter()
        .map(|events| start(journal.append(events)))
        .collect();
    waiting.pop();
    held.release();
    block_on(first).unwrap();
    assert_eq!(
        waiting
            .into_iter()
            .map(|append| block_on(append).is_ok())
            .collect::<Vec<_>>(),
        [true, false, true]
    );
    assert_eq!(rig.appends(), before + 1);
    assert_eq!(
        rig.log()[3..],
        ["admitted", "prepared", "admitted", "admitted"]
    );
}

#[test]
fn of_two_appends_at_one_tail_only_the_first_lands() {
    let rig = Rig::default().threaded();
    let owner = rig.owner();
    let (journal, tail, held) = (owner.journal(), status(&owner).tail(), rig.hold());
    rig.script([Step::Pass]);
    let _first = start(journal.append_at(tail, &[Event::Barrier]));
    let second = start(journal.append_at(tail, &[Event::Barrier]));
    held.release();
    assert_is!(block_on(second), Err(JournalError::TailMoved { actual, .. }) if actual.sequence() == tail.sequence() + 1);
}

#[test]
fn a_full_queue_refuses_new_work_but_never_an_outcome() {
    let rig = Rig::default().threaded();
    let owner = claim(
        Journal::options()
            .queue_limit(1)
            .open_blocking(rig.clone())
            .unwrap(),
    );
    let (journal, scope) = (owner.journal(), scope());
    let (finish, finished) = std::sync::mpsc::channel::<()>();
    let mut dispatch = Box::pin(owner.dispatch(&scope, action("a"), async |_| {
        std::future::poll_fn(|_| {
            finished
                .try_recv()
                .map_or(std::task::Poll::Pending, std::task::Poll::Ready)
        })
        .await;
        Ok(Outcome::applied(""))
    }));
    drop(start(dispatch.as_mut()));
    while journal.status_blocking().is_err() {}
    drop(start(dispatch.as_mut()));
    let held = rig.hold();
    let _committing = start(journal.append(&[Event::Barrier]));
    held.reached();
    let _queued = start(journal.append(&[Event::Barrier]));
    assert_is!(
        block_on(journal.append(&[Event::Barrier])),
        Err(JournalError::QueueFull { limit: 1, .. })
    );
    finish.send(()).unwrap();
    drop(start(dispatch.as_mut()));
    held.release();
    assert_is!(block_on(dispatch), Ok(Dispatched::Applied(_)));
}

#[test]
fn closing_commits_what_is_queued_and_refuses_the_rest() {
    let rig = Rig::default().threaded();
    let owner = rig.owner();
    let (journal, held) = (owner.journal(), rig.hold());
    let _committing = start(journal.append(&[Event::Barrier]));
    held.reached();
    let events = [admitted("a", 1, 1)];
    let queued = start(journal.append(&events));
    let closing = [start(journal.close()), start(journal.close())];
    assert_is!(
        probe(&owner, "b"),
        Err(DispatchError::Journal(JournalError::Closed))
    );
    held.release();
    closing
        .into_iter()
        .for_each(|close| block_on(close).unwrap());
    block_on(queued).unwrap();
    assert_eq!(rig.log()[2..], ["barrier", "admitted"]);
}

#[test]
fn settings_out_of_range_are_refused_by_name() {
    let options = Journal::options;
    for (options, message) in [
        (
            options().retention(0),
            "retention is 0, but must be at least 1",
        ),
        (
            options().retention(u32::MAX),
            "retention is 4294967295, but must be at most 1000000000",
        ),
        (
            options().queue_limit(0),
            "queue_limit is 0, but must be at least 1",
        ),
        (
            options().compact_after(0),
            "compact_after is 0, but must be at least 1",
        ),
        (
            options().park_after(0),
            "park_after is 0, but must be at least 1",
        ),
    ] {
        assert_eq!(
            options
                .open_blocking(MemoryStore::new())
                .unwrap_err()
                .to_string(),
            message
        );
    }
    let owner = owner();
    let huge = owner.journal().append_blocking(&[Event::Retention {
        actions: std::num::NonZeroU32::new(u32::MAX - 1).unwrap(),
    }]);
    assert_is!(
        huge,
        Err(JournalError::Refused(Violation::TableFull { .. }))
    );
    assert_is!(apply(&owner, "a"), Ok(_));
}

#[test]
fn a_dropped_opening_closes_the_store() {
    let (lock, rig) = (std::sync::Arc::new(()), Rig::default().threaded());
    let held = rig.hold();
    let opening = start(Journal::options().retention(5).open(rig.exclusive(&lock)));
    held.reached();
    drop(opening);
    held.release();
    let began = std::time::Instant::now();
    while std::sync::Arc::strong_count(&lock) > 1 {
        assert!(
            began.elapsed().as_secs() < 60,
            "the store was never dropped"
        );
        std::thread::yield_now();
    }
}
