use std::process::Command;

use gateway::Gateway;
use serde_json::json;

use crate::{Checked, PROGRAM, PROMPT, on_each_runtime, records};

#[test]
fn with_no_config_the_built_in_settings_serve() -> Checked {
    let folder = tempfile::tempdir()?;
    let gateway = Gateway::start(
        Command::new(PROGRAM)
            .args(["--listen", "127.0.0.1:0"])
            .current_dir(&folder),
    )?;
    assert_eq!(
        gateway.call("GET /config")?.json(),
        json!({ "version": 1, "greeting": "hello", "weights": {} })
    );
    assert_eq!(
        (
            gateway.call("GET /healthz")?.status,
            gateway.call("GET /readyz")?.status
        ),
        (200, 200)
    );
    assert!(folder.path().join("gateway-state/usage.jsonl").exists());
    Ok(())
}

#[test]
fn bad_requests_are_400() {
    on_each_runtime(PROMPT, |setup| {
        let gateway = setup.start()?;
        assert_eq!(gateway.call("GET /work")?.status, 400);
        assert_eq!(gateway.call_as("two words", "GET /work")?.status, 400);
        for request in [
            "GET /work?ms=soon",
            "GET /stream?size=99999999999",
            "POST /charge",
            "POST /charge?id=a%0Ab",
        ] {
            assert_eq!(gateway.call_as("acme", request)?.status, 400, "{request}");
        }
        assert_eq!(gateway.call("GET /nothing")?.status, 404);
        assert!(setup.ledger()?.is_empty());
        Ok(())
    });
}

#[test]
fn a_stream_has_the_chunks_asked_for() {
    on_each_runtime(PROMPT, |setup| {
        let gateway = setup.start()?;
        assert_eq!(
            gateway
                .call_as("acme", "GET /stream?chunks=5&ms=2&size=300")?
                .body
                .len(),
            1500
        );
        assert_eq!(
            gateway.call_as("acme", "GET /stream?chunks=0")?.body.len(),
            0
        );
        Ok(())
    });
}

#[test]
fn each_request_that_got_a_permit_leaves_one_record() {
    on_each_runtime(&format!("permits = 1\n{PROMPT}"), |setup| {
        let gateway = setup.start()?;
        let id = r#"a "quoted\ id"#;
        gateway
            .connect()?
            .call("GET /work", &[("x-tenant", "done"), ("x-request-id", id)])?;
        let running = gateway.send_as("left", "GET /work?ms=600000")?;
        gateway.until_load(1, 0)?;
        let queued = gateway.send_as("never", "GET /work")?;
        gateway.until_load(1, 1)?;
        drop(queued);
        gateway.until_load(1, 0)?;
        drop(running);
        gateway.until_load(0, 0)?;

        assert_eq!(gateway.terminate()?.code, Some(0));
        let expected = [
            json!({ "id": id, "tenant": "done", "outcome": "completed" }),
            json!({ "id": null, "tenant": "left", "outcome": "cancelled" }),
        ];
        assert_eq!(setup.usage()?, expected);
        assert_eq!(records(&setup, "never", "cancelled")?, 0);
        Ok(())
    });
}
