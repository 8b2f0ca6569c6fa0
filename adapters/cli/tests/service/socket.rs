//! Who can reach the admin socket, and what it lets through.

use std::fs;
use std::io::{Read, Write};
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};

use serde_json::Value;
use tidegate::admission::Policy;
use tidegate::runtime::Threads;
use tidegate::service::Service;
use tidegate::supervisor::SuperviseOptions;

use crate::stage::{Stage, ask, send, serve};

#[test]
fn only_its_user_can_open_it_and_it_goes_with_the_service() {
    let (stage, service) = Stage::new();
    let socket = stage.path("admin");
    let mode = fs::metadata(&socket).unwrap().permissions().mode();
    assert_eq!(mode & 0o777, 0o600);
    stage.why_leads_with(&[], &["the process is still booting"]);
    stage.lifecycle.drain();
    assert_eq!(stage.tokio.block_on(service.run()).exit_code(), 0);
    let (code, text) = ask(&socket, "status", &[]);
    assert!(
        code == 1 && text.contains("is the service running"),
        "{text}"
    );
}

#[test]
fn a_dead_socket_is_replaced_and_nothing_else_is() {
    let (stage, _live) = Stage::new();
    drop(UnixListener::bind(stage.path("dead")).unwrap());
    fs::write(stage.path("file"), "kept").unwrap();
    let mut service = Service::new(Threads).embedded();
    for taken in ["admin", "file"] {
        let error = service.admin(stage.path(taken)).unwrap_err().to_string();
        assert!(error.starts_with("cannot open the admin socket"), "{error}");
    }
    assert_eq!(fs::read(stage.path("file")).unwrap(), b"kept");
    service.admin(stage.path("dead")).unwrap();
    for socket in ["admin", "dead"] {
        assert_eq!(ask(&stage.path(socket), "why", &[]).0, 0);
    }
}

#[test]
fn a_programs_text_stays_text_on_a_terminal() {
    let (stage, mut service) = Stage::new();
    let (name, optional) = ("ca\x1b[2Jche", SuperviseOptions::new().optional());
    let fail = async |_| Err("bad\x07\r\nnews\u{9b}\u{202e}".into());
    service.supervise_with::<(), _>(name, optional, fail);
    stage.run(service);
    let error = r"bad\u{7}\r\nnews\u{9b}\u{202e}";
    stage.why_leads_with(&[], &[r#"optional service "ca\u{1b}[2Jche""#, error]);
    for verb in ["status", "why"] {
        for text in [stage.ask(verb, &[]), stage.ask(verb, &["--json"])] {
            assert!(
                text.chars().all(|c| matches!(c, ' '..='~' | '\n')),
                "{text}"
            );
        }
    }
    let status: Value = serde_json::from_str(&stage.ask("status", &["--json"])).unwrap();
    assert_eq!(status["services"][0]["name"], name);
}

#[test]
fn the_status_has_each_pool_and_each_request() {
    let (stage, mut service) = Stage::new();
    let address = serve(&mut service, Policy::builder(1));
    stage.run(service);
    let _clients = [(); 2].map(|()| send(address, "acme", "/export"));
    stage.why_leads_with(&[], &["pool", "1 request waiting"]);
    let status: Value = serde_json::from_str(&stage.ask("status", &["--json"])).unwrap();
    let (work, pool) = (&status["work"][0], &status["pools"][0]);
    assert_eq!(status["phase"], "serving");
    assert_eq!([&work["label"], &work["tenant"]], ["GET /export", "acme"]);
    assert_eq!(
        [&status["in_flight"], &pool["in_flight"], &pool["queued"]],
        [2, 1, 1]
    );
}

#[test]
fn a_silent_or_confused_client_keeps_nobody_else_out() {
    let (stage, service) = Stage::new();
    stage.run(service);
    let connect = || UnixStream::connect(stage.path("admin")).unwrap();
    let (_silent, mut confused, mut reply) = (connect(), connect(), String::new());
    confused.write_all(b"\xff shutdown now\n").unwrap();
    confused.read_to_string(&mut reply).unwrap();
    assert!(reply.starts_with("error\nexpected text or json"), "{reply}");
    stage.why_leads_with(&[], &["nothing is wrong"]);
}
