//! The command, run as an operator would run it.

mod recovery;

use std::fs;
use std::path::PathBuf;
use std::process::{Command, Stdio};

use serde_json::{Value, json};
use tidegate::fencing::ActionId;
use tidegate::journal::*;
use tidegate::runtime::Threads;
use tidegate::scope::Scope;

struct Site {
    dir: tempfile::TempDir,
    path: PathBuf,
}

#[derive(Debug)]
struct Ran {
    code: i32,
    stdout: String,
    stderr: String,
}

impl Site {
    fn empty() -> Self {
        let dir = tempfile::tempdir().unwrap();
        Self {
            path: dir.path().join("journal"),
            dir,
        }
    }

    /// A journal with `paid` applied and `lost` unknown, and its running owner.
    fn running() -> (Self, Owner) {
        let site = Self::empty();
        let owner = site.owner("payments");
        _ = apply(&owner, "paid").unwrap();
        lose(&owner, Action::new("lost", "").note("card 4242"));
        (site, owner)
    }

    fn owner(&self, environment: &str) -> Owner {
        Journal::open_blocking(FileStore::new(&self.path))
            .unwrap()
            .claim_blocking(environment)
            .unwrap()
    }

    fn command(&self, verb: &str, args: &[&str]) -> Command {
        let mut command = Command::new(env!("CARGO_BIN_EXE_tidegate"));
        command.args(["journal", verb]).arg(&self.path).args(args);
        command
    }

    fn run(&self, verb: &str, args: &[&str]) -> Ran {
        let output = self.command(verb, args).output().unwrap();
        let text = |bytes| String::from_utf8(bytes).unwrap();
        Ran {
            code: output.status.code().unwrap(),
            stdout: text(output.stdout),
            stderr: text(output.stderr),
        }
    }

    fn text(&self, verb: &str, args: &[&str]) -> String {
        let ran = self.run(verb, args);
        assert_eq!((ran.code, &*ran.stderr), (0, ""));
        ran.stdout
    }

    fn json(&self, verb: &str, args: &[&str]) -> Value {
        serde_json::from_str(&self.text(verb, &[args, &["--json"]].concat())).unwrap()
    }

    #[track_caller]
    fn fails(&self, verb: &str, args: &[&str], code: i32, message: &str) {
        let ran = self.run(verb, args);
        assert!(ran.code == code && ran.stderr.contains(message), "{ran:?}");
    }
}

const EVERY_COMMAND: [(&str, &[&str]); 9] = [
    ("status", &[]),
    ("log", &[]),
    ("log", &["--unknown"]),
    ("verify", &[]),
    ("show", &["paid"]),
    ("check", &[]),
    ("resolve", &["lost", "--applied", "--no-receipt"]),
    ("record", &["missed", "--applied", "--no-receipt"]),
    ("compact", &[]),
];

fn apply(owner: &Owner, name: &str) -> Result<Dispatched, DispatchError> {
    owner.dispatch_blocking(&Scope::root(Threads), Action::new(name, ""), |_| {
        Ok(Outcome::applied("ch_1"))
    })
}

fn lose(owner: &Owner, action: Action) {
    owner
        .dispatch_blocking(&Scope::root(Threads), action, |_| Err("no reply".into()))
        .unwrap_err();
}

fn words(text: &str) -> Vec<String> {
    text.lines()
        .map(|line| line.split_whitespace().collect::<Vec<_>>().join(" "))
        .collect()
}

#[test]
fn status_shows_the_version_the_epochs_and_the_attempts() {
    let (site, owner) = Site::running();
    let (status, id) = (
        site.json("status", &[]),
        owner.token().environment().to_string(),
    );
    assert_eq!(
        (
            &status["format_version"],
            &status["closed"],
            &status["tail"]["sequence"]
        ),
        (&json!(2), &json!(false), &json!(8))
    );
    assert_eq!(
        status["environments"],
        json!([{"name": "payments", "id": id, "epoch": 1, "open": true, "members": [], "forget_after_seconds": null}])
    );
    assert_eq!(
        status["attempts"],
        json!({"admitted": 0, "unknown": 1, "parked": 0, "applied": 1, "not-applied": 0, "rejected": 0, "withdrawn": 0})
    );
    drop(owner);
    let lines = words(&site.text("status", &[]));
    for line in [
        "format version 2",
        "condition closed cleanly",
        &format!("payments 1 open {id} never"),
        "unknown 1",
        "applied 1",
    ] {
        assert!(
            lines.iter().any(|other| other == line),
            "{line} is not in {lines:?}"
        );
    }
}

#[test]
fn log_lists_the_events_or_only_the_unknowns() {
    let (site, _owner) = Site::running();
    let lines = words(&site.text("log", &[]));
    let untimed: Vec<_> = lines[2..]
        .iter()
        .map(|line| line.splitn(3, ' ').last().unwrap())
        .collect();
    assert_eq!(
        untimed,
        [
            "claimed payments at epoch 1",
            "barrier",
            "admitted paid, attempt 1, in payments at epoch 1",
            "prepared paid, attempt 1",
            "observed paid, attempt 1: applied, says the effect; receipt: ch_1",
            "admitted lost, attempt 1, in payments at epoch 1; note: card 4242",
            "prepared lost, attempt 1",
        ]
    );
    let outcome = &site.json("log", &[])[5];
    assert_eq!(
        ["event", "name", "verdict", "receipt"].map(|field| &outcome[field]),
        ["observed", "paid", "applied", "ch_1"]
    );

    let unknowns = site.json("log", &["--unknown"]);
    assert_eq!(unknowns.as_array().unwrap().len(), 1);
    assert_eq!(
        ["name", "note", "environment_name"].map(|field| &unknowns[0][field]),
        ["lost", "card 4242", "payments"]
    );
    let lines = words(&site.text("log", &["--unknown"]));
    assert!(
        lines.len() == 2
            && lines[1].starts_with("lost 1 payments 1 ")
            && lines[1].ends_with(&format!(
                " unknown - {} card 4242",
                unknowns[0]["idempotency_key"].as_str().unwrap()
            )),
        "{lines:?}"
    );
}

#[test]
fn reading_changes_nothing_and_writing_is_refused_while_the_owner_runs() {
    let (site, owner) = Site::running();
    let before = fs::read(&site.path).unwrap();
    EVERY_COMMAND[..6]
        .iter()
        .for_each(|(verb, args)| drop(site.text(verb, args)));
    EVERY_COMMAND[6..]
        .iter()
        .for_each(|(verb, args)| site.fails(verb, args, 1, "is locked: another owner has it open"));
    assert!(fs::read(&site.path).unwrap() == before);
    assert_eq!(fs::read_dir(site.dir.path()).unwrap().count(), 2);
    assert!(apply(&owner, "later").is_ok());
}

#[test]
fn verify_gives_the_place_of_damage() {
    let (site, _) = Site::running();
    let verified = site.json("verify", &[]);
    assert_eq!(
        (&verified["ok"], &verified["events"], &verified["batches"]),
        (&json!(true), &json!(8), &json!(5))
    );
    let mut bytes = fs::read(&site.path).unwrap();
    bytes[100] ^= 1;
    fs::write(&site.path, &bytes).unwrap();
    EVERY_COMMAND
        .iter()
        .for_each(|(verb, args)| site.fails(verb, args, 1, "is damaged at offset 72"));
    let report: Value = serde_json::from_str(&site.run("verify", &["--json"]).stdout).unwrap();
    assert_eq!(
        (&report["ok"], &report["offset"]),
        (&json!(false), &json!(72))
    );
    assert!(fs::read(&site.path).unwrap() == bytes);
}

#[test]
fn a_torn_tail_is_shown_by_readers_and_set_aside_by_writers() {
    let (live, _owner) = Site::running();
    let (site, mut bytes) = (Site::empty(), fs::read(&live.path).unwrap());
    *bytes.iter_mut().rfind(|byte| **byte != 0).unwrap() = 0;
    fs::write(&site.path, &bytes).unwrap();
    assert!(
        site.text("verify", &[])
            .contains("of an unfinished batch at offset")
    );
    assert!(fs::read(&site.path).unwrap() == bytes);
    site.fails("compact", &[], 0, "is set aside in");
    assert_eq!(site.json("status", &[])["torn_tail"], Value::Null);
}

#[test]
fn resolve_settles_by_name_or_id_and_uses_no_epoch() {
    let (site, owner) = Site::running();
    lose(&owner, Action::new("other", ""));
    drop(owner);
    assert_eq!(
        site.text("resolve", &["lost", "--applied", "--receipt", "by hand"]),
        "lost, attempt 1: settled as applied\n"
    );
    assert_eq!(
        site.json(
            "resolve",
            &[&ActionId::from_name("other").to_string(), "--not-applied"]
        )["verdict"],
        "not-applied"
    );
    site.fails(
        "resolve",
        &["lost", "--not-applied"],
        1,
        "\"lost\" has no unknown attempt",
    );
    assert_eq!(site.json("log", &["--unknown"]), json!([]));

    let owner = site.owner("payments");
    assert_eq!(owner.epoch().get(), 2);
    assert!(
        matches!(apply(&owner, "lost"), Ok(Dispatched::AlreadyApplied(done)) if done.receipt() == b"by hand")
    );
    assert!(matches!(apply(&owner, "other"), Ok(Dispatched::Applied(_))));
}

#[test]
fn resolve_never_guesses() {
    let (site, _) = Site::running();
    lose(&site.owner("mail"), Action::new("lost", ""));
    site.fails("resolve", &["lost"], 2, "--applied");
    site.fails(
        "resolve",
        &["lost", "--applied", "--not-applied"],
        2,
        "cannot be used with",
    );
    site.fails(
        "resolve",
        &["lost", "--applied"],
        2,
        "--receipt <TEXT>|--no-receipt",
    );
    site.fails(
        "resolve",
        &["lost", "--applied", "--no-receipt"],
        1,
        "matches 2 attempts",
    );
    site.text(
        "resolve",
        &["lost", "--applied", "--no-receipt", "--environment", "mail"],
    );
    assert_eq!(
        site.json("log", &["--unknown"])[0]["environment_name"],
        "payments"
    );
}

#[test]
fn compact_shrinks_the_file_and_keeps_its_state() {
    let (site, _) = Site::running();
    let (before, size) = (
        site.json("status", &[]),
        fs::metadata(&site.path).unwrap().len(),
    );
    let report = site.json("compact", &[]);
    let after = site.json("status", &[]);
    assert_eq!(
        (&report["bytes_before"], &report["bytes_after"]),
        (&before["stored_bytes"], &after["stored_bytes"])
    );
    assert!(fs::metadata(&site.path).unwrap().len() < size);
    for field in ["tail", "environments", "attempts"] {
        assert_eq!(before[field], after[field]);
    }
}

#[test]
fn a_wrong_target_gets_a_clear_refusal_and_is_left_alone() {
    let mut site = Site::empty();
    EVERY_COMMAND
        .iter()
        .for_each(|(verb, args)| site.fails(verb, args, 1, "cannot open the journal at"));
    assert_eq!(fs::read_dir(site.dir.path()).unwrap().count(), 0);
    for (bytes, message) in [
        (&b"hello"[..], "is not a tidegate journal"),
        (b"tidegate journal\x09\0\0\0", "has format version 9"),
    ] {
        fs::write(&site.path, bytes).unwrap();
        EVERY_COMMAND
            .iter()
            .for_each(|(verb, args)| site.fails(verb, args, 1, message));
        assert_eq!(fs::read(&site.path).unwrap(), bytes);
    }
    site.path = "other://user:secret@host/journal".into();
    assert_eq!(
        site.run("status", &[]).stderr,
        "tidegate: there is no store for other:// URLs\n"
    );
}

#[test]
fn stored_text_stays_text() {
    let (site, name) = (Site::empty(), "a\n\u{1b}[2J\"b\"");
    lose(&site.owner(name), Action::new(name, "").note([0xff, 7]));
    for (verb, args) in &EVERY_COMMAND[..3] {
        assert!(site.text(verb, args).contains(r#"a\n\u{1b}[2J"b""#));
    }
    assert!(site.text("log", &[]).contains(r"note: \xff\u{7}"));
    let unknown = &site.json("log", &["--unknown"])[0];
    assert_eq!([&unknown["name"], &unknown["note_hex"]], [name, "ff07"]);
}

#[test]
fn a_reader_that_goes_away_is_not_an_error() {
    let (site, owner) = Site::running();
    (0..4).for_each(|_| {
        _ = owner
            .journal()
            .append_blocking(&[Event::Barrier; 1024])
            .unwrap();
    });
    let mut child = site
        .command("log", &[])
        .stdout(Stdio::piped())
        .stderr(Stdio::piped())
        .spawn()
        .unwrap();
    drop(child.stdout.take());
    let output = child.wait_with_output().unwrap();
    assert_eq!(
        (output.status.code(), &output.stderr[..]),
        (Some(0), &b""[..])
    );
}

#[test]
fn a_refused_resolve_leaves_a_crashed_journal_as_it_was() {
    let (live, _owner) = Site::running();
    let (site, bytes) = (Site::empty(), fs::read(&live.path).unwrap());
    fs::write(&site.path, &bytes).unwrap();
    site.fails(
        "resolve",
        &["lsot", "--applied", "--no-receipt"],
        1,
        "no unknown attempt",
    );
    assert_eq!(site.json("status", &[])["closed"], false);
    assert!(fs::read(&site.path).unwrap() == bytes);
}

#[test]
fn a_mistyped_or_misplaced_url_is_not_repeated() {
    for text in [
        "host=127.0.0.1 password=hunter2",
        "postgresql+psycopg://app:hunter2@127.0.0.1/shop",
        "jdbc:postgresql://127.0.0.1/shop?password=hunter2",
        " postgres://app:hunter2@127.0.0.1/shop",
        "postgres:/app:hunter2@127.0.0.1/shop",
        "app:hunter2@127.0.0.1/shop",
    ] {
        for (before, code) in [
            (&["journal", "status"][..], 1),
            (&["journal", "status", "extra"], 2),
            (&["journal"], 2),
            (&[], 2),
        ] {
            let mut command = Command::new(env!("CARGO_BIN_EXE_tidegate"));
            let output = command.args(before).arg(text).output().unwrap();
            let said = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
            assert!(!said.contains("hunter2") && !said.is_empty(), "{said}");
            assert_eq!(output.status.code(), Some(code), "{said}");
        }
    }
}

#[test]
fn a_file_may_have_a_name_that_looks_like_a_setting() {
    let (mut site, _) = Site::running();
    let odd = site.dir.path().join("tenant=3");
    fs::rename(&site.path, &odd).unwrap();
    site.path = odd;
    assert_eq!(site.json("verify", &[])["ok"], true);
}
