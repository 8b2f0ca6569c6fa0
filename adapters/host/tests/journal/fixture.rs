//! Journals written by release 0.1 in format version 1, which every later release must open. Never
//! regenerate them.

use tidegate_core::Digest;
use tidegate_core::fencing::RunId;

use super::*;

const VERSION_1: &[u8] = include_bytes!("version-1/history.journal");

#[test]
fn a_version_1_journal_opens_with_its_whole_history() {
    let site = Site::holding(VERSION_1);
    let mut events = Vec::new();
    let verified = Inspector::new(FileStore::new(&site.path)).for_each(|record| {
        events.push(format!("{} {}", record.sequence(), record.event().label()));
        ControlFlow::Continue(())
    });
    assert_eq!(verified.unwrap().recovery(), &Recovery::new(1));
    assert_eq!(events[..2], ["1 retention", "4 admitted"]);
    assert_eq!(
        events[58..].join(", "),
        "61 claimed, 66 admitted, 67 prepared, 68 observed, 69 admitted, 70 prepared, 71 admitted, 72 prepared, \
         73 admitted, 74 prepared, 75 examining, 76 examining, 77 inconclusive, 78 examining, 79 observed, \
         80 parked, 81 examining, 82 inconclusive, 83 admitted, 84 withdrawn, 85 claimed, 86 barrier, 87 closed, \
         88 barrier"
    );

    let owner = site.open().unwrap().adopt_blocking("payments").unwrap();
    let status = owner.journal().status_blocking().unwrap();
    let environments: Vec<_> = status
        .environments()
        .iter()
        .map(|env| (env.name(), env.epoch().get(), env.is_open()))
        .collect();
    assert_eq!(
        (environments, status.retention()),
        (vec![("mail", 1, false), ("payments", 3, true)], 1000)
    );
    let stages = [
        AttemptStage::Applied,
        AttemptStage::NotApplied,
        AttemptStage::Withdrawn,
        AttemptStage::Prepared,
        AttemptStage::Parked,
    ];
    assert_eq!(stages.map(|stage| status.count(stage)), [20, 1, 1, 1, 1]);

    let unknowns = owner.journal().unknowns_blocking().unwrap();
    let unknowns: Vec<_> = unknowns
        .iter()
        .map(|unknown| (unknown.name(), unknown.note(), unknown.is_parked()))
        .collect();
    assert_eq!(
        unknowns,
        [
            ("parked", &b"a note"[..], true),
            ("unknown", b"a note", false)
        ]
    );

    let recall = |action| {
        owner
            .dispatch_blocking(&Scope::root(Threads), action, |_| unreachable!())
            .unwrap()
    };
    assert_eq!(
        recall(Action::new("order-18", "")).settlement().receipt(),
        [b'r'; 1000]
    );
    let nightly = recall(Action::new("in a run", "payload").in_run(RunId::from_name("nightly")));
    assert_eq!(
        nightly.settlement().key().revision(),
        Digest::of(b"flow v2")
    );
    assert_eq!(
        (
            nightly.settlement().key().attempt().number().get(),
            nightly.settlement().witness()
        ),
        (2, Witness::Operator)
    );
}

/// Each was written for the tenant `acme`, and holds the same actions.
const BY_CONDITION: [(&[u8], bool); 4] = [
    (include_bytes!("version-1/closed.journal"), false),
    (include_bytes!("version-1/crashed.journal"), true),
    (include_bytes!("version-1/compacted-closed.journal"), false),
    (include_bytes!("version-1/compacted-crashed.journal"), true),
];

#[test]
fn closed_or_crashed_and_compacted_or_not_it_migrates_whole() {
    for (bytes, crashed) in BY_CONDITION {
        let site = Site::holding(bytes);
        let read = Inspector::new(FileStore::new(&site.path)).verify().unwrap();
        assert_eq!(
            (read.recovery().format_version(), site.bytes()),
            (1, bytes.to_vec())
        );

        // As it is migrated, once it is in the index, and after that has been reopened.
        for epoch in 3..=5 {
            let owner = site.open().unwrap().adopt_blocking("payments").unwrap();
            let (journal, recovery) = (owner.journal(), owner.journal().recovery());
            assert_eq!((owner.epoch().get(), recovery.format_version()), (epoch, 2));
            assert_eq!(recovery.is_unclean(), crashed && epoch == 3);
            let status = journal.status_blocking().unwrap();
            let stages = [
                AttemptStage::Applied,
                AttemptStage::NotApplied,
                AttemptStage::Prepared,
                AttemptStage::Parked,
            ];
            assert_eq!(stages.map(|stage| status.count(stage)), [12, 1, 1, 1]);
            assert_eq!(status.retention(), u32::MAX, "the old default is lifted");

            let step = Action::new("step", "payload").in_run(RunId::from_name("run"));
            let orders = (0..10).map(|n| format!("order-{n}"));
            let orders = orders.map(|name| (Action::new(&name, "payload"), name));
            for (action, name) in orders.chain([(step, "step".into())]) {
                for scope in [Scope::root(Threads), tenant("acme"), tenant("other")] {
                    let again = owner.dispatch_blocking(&scope, action.clone(), |_| unreachable!());
                    assert_eq!(
                        again.unwrap().receipt(),
                        format!("receipt of {name}").as_bytes()
                    );
                }
            }
            journal.compact_blocking().unwrap();
        }
        let verified = Inspector::new(FileStore::new(&site.path)).verify().unwrap();
        assert_eq!(verified.indexed(), 13);
    }
}

#[test]
fn an_old_unknown_takes_its_environments_declaration() {
    let site = Site::holding(BY_CONDITION[1].0);
    let owner = site.open().unwrap().adopt_blocking("payments").unwrap();
    let not_found = || {
        let round = owner.reconcile_blocking(&Scope::root(Threads), |_| Ok(Finding::NotFound));
        round.unwrap().not_applied()
    };
    assert_eq!(not_found(), 0, "the file's lock alone settles nothing");
    owner.raise_fence_blocking(|_| Ok::<_, ()>(())).unwrap();
    assert_eq!(not_found(), 1);
}

#[test]
fn a_retention_that_was_asked_for_is_kept() {
    let site = Site::holding(include_bytes!("version-1/retention-3.journal"));
    for _ in 0..2 {
        let status = site.open().unwrap().status_blocking().unwrap();
        assert_eq!(
            (status.retention(), status.count(AttemptStage::Applied)),
            (3, 3)
        );
        site.open().unwrap().compact_blocking().unwrap();
    }
}
