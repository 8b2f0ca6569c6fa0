use std::fs;
use std::net::TcpListener;
use std::process::Command;

use gateway::Setup;
use serde_json::Value;

use crate::{Checked, PROGRAM, PROMPT, on_each_runtime};

/// Checks that the boot fails with one line on stderr and a report, and gives the line.
fn failure(command: &mut Command) -> Checked<String> {
    let output = command.output()?;
    let message = String::from_utf8(output.stderr)?;
    assert_eq!(output.status.code(), Some(1), "{message}");
    assert_eq!(
        serde_json::from_slice::<Value>(&output.stdout)?["outcome"],
        "failed"
    );
    assert_eq!(message.lines().count(), 1, "{message}");
    Ok(message)
}

#[test]
fn a_bad_flag_exits_2_and_is_named() -> Checked {
    for (args, named) in [
        (&["--frobnicate"][..], "--frobnicate"),
        (&["--runtime", "glommio"], "glommio"),
        (&["--listen", "8080"], "a host and a port"),
        (&["--end-marker", "x"], "--config"),
        (&["demo", "--runtime"], "--runtime"),
    ] {
        let output = Command::new(PROGRAM).args(args).output()?;
        assert_eq!(output.status.code(), Some(2), "{args:?}");
        assert!(
            String::from_utf8(output.stderr)?.contains(named),
            "{args:?}"
        );
    }
    Ok(())
}

#[test]
fn a_bad_config_exits_1_naming_the_line_and_the_cause() -> Checked {
    for (config, named) in [
        ("permitz = 3", ["line 1", "unknown field `permitz`"]),
        (
            "\npermits = 0",
            ["line 2", "permits is 0, but must be at least 1"],
        ),
        ("permits = -4", ["permits", "-4"]),
        ("permits = 'many'", ["permits", "many"]),
        (
            "reserve = 17",
            ["line 1", "reserve is 17, but must be at most 16"],
        ),
        ("queue_total = 65537", ["queue_total is 65537", "65536"]),
        ("charge = 'money'", ["charge", "money"]),
        (
            "[weights]\nacme = 1001",
            ["line 2 (\"acme = 1001\")", "at most 1000"],
        ),
        ("[weights]\n'a b' = 2", ["line 2", "a b"]),
        (
            "[shutdown]\ndeadline_ms = 0",
            ["line 2", "deadline_ms is 0, but must be more than zero"],
        ),
        ("[shutdown]\ngrace = 1", ["line 2", "unknown field `grace`"]),
        (
            "[backend]\nrestarts = 1",
            ["line 2", "unknown field `restarts`"],
        ),
        ("[weights]\nacme.com = 2", ["line 2", "needs quotes"]),
        ("backend = [1, 2]", ["line 1", "backend must be a table"]),
        (r#""a\nb" = 1"#, ["line 1", r"unknown field `a\nb`"]),
        ("greeting = \"unfinished", ["line 1", "greeting"]),
    ] {
        let message = failure(&mut Setup::new(PROGRAM, "smol", config)?.command())?;
        assert!(
            named.iter().all(|text| message.contains(text)) && message.contains("gateway.toml"),
            "{message}"
        );
    }
    Ok(())
}

#[test]
fn a_missing_or_empty_config_exits_1() -> Checked {
    let setup = Setup::new(PROGRAM, "tokio", "")?;
    fs::write(setup.config(), "")?;
    assert!(failure(&mut setup.command())?.contains("empty"));
    fs::remove_file(setup.config())?;
    assert!(failure(&mut setup.command())?.contains("gateway.toml"));
    Ok(())
}

#[test]
fn a_port_in_use_exits_1_naming_it() -> Checked {
    let (taken, state) = (TcpListener::bind("127.0.0.1:0")?, tempfile::tempdir()?);
    let address = taken.local_addr()?.to_string();
    for runtime in crate::runtimes() {
        let mut command = Command::new(PROGRAM);
        let message = failure(
            command
                .args(["--runtime", &runtime, "--listen", &address, "--state"])
                .arg(state.path()),
        )?;
        assert!(
            message.contains(&address) && message.contains("in use"),
            "{message}"
        );
    }
    Ok(())
}

#[test]
fn a_state_folder_that_cannot_be_made_exits_1() -> Checked {
    let file = tempfile::NamedTempFile::new()?;
    let message = failure(
        Command::new(PROGRAM)
            .args(["--listen", "127.0.0.1:0", "--state"])
            .arg(file.path()),
    )?;
    assert!(message.contains("cannot create"), "{message}");
    Ok(())
}

#[test]
fn extreme_settings_work() {
    let most = i64::MAX;
    let config = format!(
        "permits = 1\nmax_wait_ms = {most}\n[backend]\nbackoff_ms = {most}\n\
         [shutdown]\ndrain_grace_ms = 0\ndeadline_ms = {most}\nflush_timeout_ms = {most}"
    );
    on_each_runtime(&config, |setup| {
        let gateway = setup.start()?;
        let mut first = gateway.send_as("a", "GET /work?ms=50")?;
        assert_eq!(gateway.call_as("b", "GET /work")?.status, 200);
        assert_eq!(first.reply()?.status, 200);
        gateway.call("POST /backend/crash")?;
        assert_eq!(gateway.terminate()?.code, Some(0));
        Ok(())
    });
}

#[test]
#[cfg(target_os = "linux")]
fn only_the_chosen_runtime_has_threads() {
    on_each_runtime(PROMPT, |setup| {
        let chosen = setup
            .command()
            .get_args()
            .nth(1)
            .ok_or("no runtime")?
            .to_string_lossy()
            .into_owned();
        let gateway = setup.start()?;
        assert_eq!(
            gateway.call_as("acme", "POST /charge?id=a&ms=1")?.status,
            200
        );
        let mut threads = String::new();
        for task in fs::read_dir(format!("/proc/{}/task", gateway.id()))? {
            threads += &fs::read_to_string(task?.path().join("comm")).unwrap_or_default();
        }
        for runtime in ["tokio", "smol", "async-std"] {
            assert_eq!(
                threads.contains(runtime),
                runtime == chosen,
                "{runtime} among {threads}"
            );
        }
        Ok(())
    });
}
