//! A journal written in format version 1, which every later release must open. Never regenerate it.

use tidegate_core::Digest;
use tidegate_core::fencing::RunId;

use super::*;

const VERSION_1: &[u8] = include_bytes!("version-1.journal");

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
