//! `status` and `verify`.

use serde_json::{Value, json};
use tidegate::journal::{
    AttemptStage, Inspector, JournalError, Position, Recovery, Seal, StoreErrorKind, Verified,
    Violation,
};

use crate::failure::Failure;
use crate::output::{Output, printable, size, table};
use crate::target::Target;

/// To a reader, a prepared attempt with no outcome is unknown.
const STATES: [(&str, AttemptStage); 7] = [
    ("admitted", AttemptStage::Admitted),
    ("unknown", AttemptStage::Prepared),
    ("parked", AttemptStage::Parked),
    ("applied", AttemptStage::Applied),
    ("not-applied", AttemptStage::NotApplied),
    ("rejected", AttemptStage::Rejected),
    ("withdrawn", AttemptStage::Withdrawn),
];

pub(crate) fn status(target: &Target, out: &mut Output) -> Result<(), Failure> {
    let summary = Inspector::new(target.watched()?).summarize()?;
    let (recovery, status) = (summary.recovery(), summary.status());
    let environments = status.environments().iter();

    let mut json = describe(target, recovery, status.tail());
    let retention = Some(status.retention()).filter(|actions| *actions != u32::MAX);
    let id = status.id().map(|id| id.to_string());
    (json["id"], json["retention"]) = (id.clone().into(), retention.into());
    json["seal"] = status.seal().map(Seal::label).into();
    json["ran_twice"] = status.ran_twice().len().into();
    json["stored_bytes"] = status.stored_bytes().into();
    json["attempts"] = STATES
        .iter()
        .map(|&(label, stage)| (label, status.count(stage)))
        .collect();
    json["environments"] = environments
        .clone()
        .map(|env| json!({"name": env.name(), "id": env.id().to_string(), "epoch": env.epoch().get(), "open": env.is_open(), "members": env.members().iter().map(|epoch| epoch.get()).collect::<Value>(), "forget_after_seconds": env.forget_after().map(|age| age.as_secs_f64())}))
        .collect();

    let version = [
        "format version".into(),
        recovery.format_version().to_string(),
    ];
    let facts = table(
        [version]
            .into_iter()
            .chain(id.map(|id| ["id".into(), id]))
            .chain(condition(target, recovery))
            .chain(
                status
                    .seal()
                    .map(|seal| ["sealed".into(), format!("it {seal}")]),
            )
            .chain([
                ["tail".into(), status.tail().to_string()],
                ["size".into(), size(status.stored_bytes())],
                [
                    "retention".into(),
                    retention.map_or("no limit by count".into(), |actions| {
                        format!("{actions} settled actions")
                    }),
                ],
                ["ran twice".into(), status.ran_twice().len().to_string()],
            ]),
    );
    let environments = environments.map(|env| {
        let state = match (env.members().len(), env.is_open()) {
            (0, true) => "open".into(),
            (0, false) => "closed".into(),
            (1, _) => "1 member".into(),
            (members, _) => format!("{members} members"),
        };
        [
            printable(env.name()),
            env.epoch().to_string(),
            state,
            env.id().to_string(),
            env.forget_after().map_or("never".into(), |age| {
                humantime::format_duration(age).to_string()
            }),
        ]
    });
    let environments = table(
        [["ENVIRONMENT", "EPOCH", "STATE", "ID", "FORGETS AFTER"].map(String::from)]
            .into_iter()
            .chain(environments),
    );
    let attempts = STATES.map(|(label, stage)| [label.into(), status.count(stage).to_string()]);
    let attempts = table(
        [["ATTEMPTS", "COUNT"].map(String::from)]
            .into_iter()
            .chain(attempts),
    );
    Ok(out.either(
        &json,
        format_args!("{facts}\n\n{environments}\n\n{attempts}"),
    )?)
}

pub(crate) fn verify(target: &Target, out: &mut Output) -> Result<(), Failure> {
    let (bytes, history) = (target.watched()?, target.watched()?);
    let check = || -> Result<Verified, JournalError> {
        let verified = Inspector::new(bytes).verify()?;
        finished(Inspector::new(history).look_up(|_| [])?.seal()).map(|()| verified)
    };
    let verified = check().inspect_err(|error| {
        if out.json {
            let mut json = json!({"ok": false, "error": error.to_string()});
            if let JournalError::Store(error) = error
                && let StoreErrorKind::Damaged { offset } = error.kind()
            {
                json["offset"] = offset.into();
            }
            let _the_damage_matters_more = out.line(json);
        }
    })?;
    let (events, batches) = (verified.events(), verified.batches());
    let mut json = describe(target, verified.recovery(), verified.tail());
    (json["ok"], json["events"], json["batches"]) = (true.into(), events.into(), batches.into());
    json["indexed"] = verified.indexed().into();
    let counts = [
        ["result".into(), "ok".into()],
        ["events".into(), events.to_string()],
        ["batches".into(), batches.to_string()],
        ["indexed actions".into(), verified.indexed().to_string()],
    ];
    let tail = ["tail".into(), verified.tail().to_string()];
    let text = table(
        counts
            .into_iter()
            .chain(condition(target, verified.recovery()))
            .chain([tail]),
    );
    Ok(out.either(&json, text)?)
}

/// A copy that was cut off has sound batches, and lacks actions all the same.
pub(crate) fn finished(seal: Option<Seal>) -> Result<(), JournalError> {
    match seal {
        Some(seal @ Seal::Arriving) => Err(Violation::Sealed(seal).into()),
        _ => Ok(()),
    }
}

fn describe(target: &Target, recovery: &Recovery, tail: Position) -> Value {
    json!({
        "format_version": recovery.format_version(),
        "closed": target.records_closing().then(|| !recovery.is_unclean()),
        "torn_tail": recovery.torn_tail().map(|torn| json!({"offset": torn.offset(), "bytes": torn.bytes()})),
        "tail": {"sequence": tail.sequence(), "head": tail.head().to_string()},
    })
}

/// The row that says whether the journal was closed, if its store can tell.
fn condition(target: &Target, recovery: &Recovery) -> Option<[String; 2]> {
    let condition = match (recovery.is_unclean(), recovery.torn_tail()) {
        (false, _) => "closed cleanly".into(),
        (true, None) => "in use, or not closed cleanly".into(),
        (true, Some(torn)) => {
            format!(
                "in use, or not closed cleanly; {} of an unfinished batch at offset {}",
                size(torn.bytes()),
                torn.offset()
            )
        }
    };
    target
        .records_closing()
        .then(|| ["condition".into(), condition])
}
