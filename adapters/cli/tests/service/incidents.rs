//! Each stages an incident, in which the first line of `tidegate why` must name the root cause.

use std::future::pending;
use std::sync::{Mutex, mpsc};
use std::time::Duration;
use std::{env, fs};

use tidegate::BoxError;
use tidegate::admission::{Policy, Quota};
use tidegate::http::{Http, Listener};
use tidegate::journal::{Action, FileStore, Handoff, Journal, Lands, MemoryStore, Outcome};
use tidegate::scope::Backoff;
use tidegate::supervisor::{Instance, Restart, SuperviseOptions};

use crate::stage::{LONG, Stage, send, serve, status_of};

/// Every service in the process shows every watcher, and a rejected file could lead any answer.
/// So a test that changes the whole process runs in one of its own, after the shell's `script`.
fn is_alone(test: &str, script: &str) -> bool {
    if env::var_os("INCIDENT_IS_ALONE").is_some() {
        return true;
    }
    let mut shell = std::process::Command::new("bash");
    shell.args([
        "-c",
        &format!("{script}; exec \"$0\" --exact --nocapture incidents::{test}"),
    ]);
    shell
        .arg(env::current_exe().unwrap())
        .env("INCIDENT_IS_ALONE", "1");
    let output = shell.output().unwrap();
    let text = String::from_utf8_lossy(&[output.stdout, output.stderr].concat()).into_owned();
    println!("{text}");
    assert!(text.contains("ok. 1 passed"));
    false
}

async fn steady(instance: Instance) -> Result<(), BoxError> {
    instance.ready(())?;
    instance.stopping().await;
    Ok(())
}

#[test]
fn a_crash_loop_two_dependencies_down() {
    let (stage, mut service) = Stage::new();
    let needs = |name| SuperviseOptions::new().needs_named(name);
    service.supervise_with("api", needs("cache"), steady);
    service.supervise_with("cache", needs("db"), steady);
    let pause = Backoff::new(Duration::from_millis(50), Duration::from_millis(50)).unwrap();
    let patient =
        SuperviseOptions::new().restart(Restart::new(10_000, LONG).unwrap().backoff(pause));
    service.supervise_with::<(), _>("db", patient, async |_| Err("password refused".into()));
    stage.run(service);
    let needed = r#"password refused; it is needed by "cache", "api""#;
    stage.why_leads_with(&[], &[r#"service "db" keeps failing"#, needed]);
}

#[test]
fn a_rejected_config() {
    if !is_alone("a_rejected_config", "true") {
        return;
    }
    let (stage, service) = Stage::new();
    fs::write(stage.path("port.txt"), "8080").unwrap();
    let watching = service.watch(stage.path("port.txt"), |text: &str| text.parse::<u16>());
    let _port = stage.tokio.block_on(watching).unwrap();
    stage.run(service);
    stage.why_leads_with(&[], &["nothing is wrong"]);
    fs::write(stage.path("port.txt"), "http").unwrap();
    let rejected = "a watched file is rejected, so version 1 stays in force";
    stage.why_leads_with(&[], &[rejected, "port.txt", "invalid digit"]);
}

#[test]
fn a_tenant_behind_its_ceiling() {
    let (stage, mut service) = Stage::new();
    let address = serve(&mut service, Policy::builder(16).per_tenant_limit(2));
    stage.run(service);
    let _clients = [(); 5].map(|()| send(address, "acme", "/export"));
    let parts = [
        r#"tenant "acme" is at its ceiling of 2"#,
        "3 requests waiting",
    ];
    stage.why_leads_with(&["--tenant", "acme"], &parts);
    stage.why_leads_with(&[], &parts);
    stage.why_leads_with(
        &["--tenant", "calm"],
        &[r#"tenant "calm" is not held back"#],
    );
}

#[test]
fn a_tenant_behind_its_quota() {
    let (stage, mut service) = Stage::new();
    let address = serve(&mut service, Policy::builder(16).quota(Quota::new(2, LONG)));
    stage.run(service);
    let statuses = [(); 3].map(|()| status_of(send(address, "acme", "/quick")));
    assert_eq!(statuses, [200, 200, 429]);
    let parts = [
        r#"tenant "acme" has used up its quota of 2"#,
        "refused for another",
    ];
    stage.why_leads_with(&["--tenant", "acme"], &parts);
    stage.why_leads_with(&[], &parts);
}

#[test]
fn a_tenant_behind_a_neighbour() {
    let (stage, mut service) = Stage::new();
    let address = serve(&mut service, Policy::builder(2));
    stage.run(service);
    let _loud = [(); 3].map(|()| send(address, "loud", "/export"));
    let full = r#"pool "requests" is full (2 of 2 permits held, 2 by tenant "loud")"#;
    stage.why_leads_with(&[], &[full]);
    let _quiet = send(address, "quiet", "/quick");
    stage.why_leads_with(&["--tenant", "quiet"], &[full, "1 request waiting"]);
}

#[test]
fn a_request_that_holds_up_the_drain() {
    let (stage, mut service) = Stage::new();
    let address = serve(&mut service, Policy::builder(16));
    stage.run(service);
    let _client = send(address, "acme", "/export?token=secret");
    stage.why_leads_with(&["--tenant", "acme"], &["tenant", "it holds 1 permit"]);
    stage.lifecycle.drain();
    let request = r#""GET /export" of tenant "acme""#;
    stage.why_leads_with(&[], &[request, "holds up the shutdown"]);
    for args in [&[][..], &["--json"]] {
        let status = stage.ask("status", args);
        assert!(
            status.contains("GET /export") && !status.contains("secret"),
            "{status}"
        );
    }
}

#[test]
fn a_hung_flush_hook() {
    let (stage, mut service) = Stage::new();
    service.on_flush("audit", async |_| Ok(()));
    service.on_flush("usage", async |_| pending().await);
    stage.run(service);
    stage.lifecycle.drain();
    stage.why_leads_with(&[], &[r#"flush hook "usage" holds up the shutdown"#]);
}

#[test]
fn a_service_that_will_not_stop() {
    let (stage, mut service) = Stage::new();
    service.supervise("indexer", async |instance| {
        instance.ready(())?;
        pending().await
    });
    stage.run(service);
    stage.why_leads_with(&[], &["nothing is wrong"]);
    stage.lifecycle.drain();
    stage.why_leads_with(&[], &[r#"service "indexer" holds up the shutdown"#]);
}

#[test]
fn a_blocked_executor() {
    let (stage, service) = Stage::new();
    let guard = service.lifecycle().admit_owned().unwrap();
    let guard = guard.named(service.scope(), "resizing an image");
    stage.run(service);
    stage.why_leads_with(&[], &["nothing is wrong"]);
    let (_unblock, blocked) = mpsc::channel::<()>();
    let blocked = Mutex::new(blocked);
    stage
        .tokio
        .spawn(async move { (blocked.lock().unwrap().recv(), guard).0 });
    stage.why_leads_with(&[], &["the executor is blocked", "resizing an image"]);
    assert!(stage.ask("status", &[]).contains("the executor is blocked"));
}

#[test]
fn a_full_disk() {
    if !is_alone("a_full_disk", "trap '' XFSZ; ulimit -f 8192") {
        return;
    }
    let (stage, mut service) = Stage::new();
    let store = FileStore::new(stage.path("journal"));
    let opening = service.effects(store, "payments", Lands::within(LONG));
    let (owner, scope) = (
        stage.tokio.block_on(opening).unwrap(),
        service.scope().clone(),
    );
    stage.run(service);
    let pay = |_: Handoff| Ok(Outcome::applied(vec![b'x'; 1 << 20]));
    let fails = |order: u32| {
        let action = Action::new(order.to_string(), "");
        owner.dispatch_blocking(&scope, action, pay).is_err()
    };
    assert!((0..20).any(fails));
    stage.why_leads_with(&[], &["the disk is full, so the journal cannot be written"]);
}

#[test]
fn an_old_unknown_attempt() {
    let ((stage, mut service), store) = (Stage::new(), MemoryStore::new());
    let last = Journal::open_blocking(store.clone()).unwrap();
    let last = last.claim_blocking("payments").unwrap();
    for (order, reply) in [
        ("order-16", Some("secret")),
        ("order-17", None),
        ("Idempotency-Key: secret", None),
    ] {
        let pay = |_| Ok(Outcome::applied(reply.ok_or("no reply")?));
        let paid = last.dispatch_blocking(service.scope(), Action::new(order, ""), pay);
        assert_eq!(paid.is_ok(), reply.is_some());
    }
    last.journal().close_blocking().unwrap();

    let journal = Journal::open_blocking(store).unwrap();
    let opening = service.effects(journal, "payments", Lands::within(LONG));
    stage.tokio.block_on(opening).unwrap();
    stage.run(service);
    let unknown = "has an unknown outcome, the oldest of 2";
    stage.why_leads_with(&[], &[r#"action "order-17""#, unknown]);
    assert!(!stage.ask("status", &["--json"]).contains("secret"));
}

#[test]
fn a_server_that_needs_an_optional_service() {
    let (stage, mut service) = Stage::new();
    let optional = SuperviseOptions::new().optional();
    let banner = service.supervise_with("banner", optional, async |it| Ok(it.ready(())?));
    let listener = Listener::bind(service.runtime(), "127.0.0.1:0").unwrap();
    service
        .serve(Http::new(listener, axum::Router::new()))
        .needs(&banner);
    stage.run(service);
    stage.why_leads_with(&[], &[r#"optional service "banner" is stopped"#]);
}

#[test]
fn a_periodic_run_that_hangs() {
    let (stage, mut service) = Stage::new();
    let period = Duration::from_millis(10);
    service.every("sweep", period, SuperviseOptions::new(), async |_| {
        pending().await
    });
    stage.run(service);
    stage.why_leads_with(&[], &[r#"service "sweep" has been in one run for"#]);
}
