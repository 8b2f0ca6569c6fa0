//! A service in this process, with its admin socket on, and the command to ask it with.

use std::future::pending;
use std::io::{BufRead, BufReader, Write};
use std::net::{SocketAddr, TcpStream};
use std::path::{Path, PathBuf};
use std::process::Command;
use std::thread;
use std::time::{Duration, Instant};

use axum::Router;
use axum::routing::get;
use tidegate::admission::PolicyBuilder;
use tidegate::http::{FairLayer, Http, Listener};
use tidegate::lifecycle::{Lifecycle, Plan};
use tidegate::runtime::Tokio;
use tidegate::service::Service;
use tokio::runtime::{Builder, Runtime};

pub(crate) const LONG: Duration = Duration::from_secs(3600);

pub(crate) struct Stage {
    pub(crate) tokio: Runtime,
    pub(crate) lifecycle: Lifecycle,
    folder: tempfile::TempDir,
}

impl Stage {
    /// The service has one executor thread, no grace, and limits that are never reached.
    pub(crate) fn new() -> (Self, Service) {
        let tokio = Builder::new_multi_thread()
            .worker_threads(1)
            .enable_all()
            .build()
            .unwrap();
        let plan = Plan::builder().drain_grace(Duration::ZERO);
        let plan = plan.deadline(LONG).flush_timeout(LONG).build().unwrap();
        let runtime = Tokio::from(tokio.handle().clone());
        let mut service = Service::new(runtime).embedded().with_plan(plan);
        let stage = Self {
            tokio,
            lifecycle: service.lifecycle().clone(),
            folder: tempfile::tempdir().unwrap(),
        };
        service.admin(stage.path("admin")).unwrap();
        (stage, service)
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn run(&self, service: Service) {
        self.tokio.spawn(service.run());
    }

    /// The output of a command that must succeed.
    pub(crate) fn ask(&self, verb: &str, args: &[&str]) -> String {
        let (code, text) = ask(&self.path("admin"), verb, args);
        assert_eq!(code, 0, "{text}");
        text
    }

    /// Waits until the first line of `tidegate why` has all of `parts`, and begins with the first.
    #[track_caller]
    pub(crate) fn why_leads_with(&self, args: &[&str], parts: &[&str]) {
        let began = Instant::now();
        loop {
            let answer = self.ask("why", args);
            let first = answer.lines().next().unwrap();
            if first.starts_with(parts[0]) && parts.iter().all(|part| first.contains(part)) {
                return println!("{first}");
            }
            assert!(began.elapsed() < Duration::from_secs(60), "{answer}");
            thread::sleep(Duration::from_millis(20));
        }
    }
}

/// The exit code, and all the output.
pub(crate) fn ask(socket: &Path, verb: &str, args: &[&str]) -> (i32, String) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidegate"));
    let output = command.arg(verb).arg(socket).args(args).output().unwrap();
    let text = String::from_utf8([output.stdout, output.stderr].concat()).unwrap();
    (output.status.code().unwrap(), text)
}

/// Serves `/quick`, and `/export`, which never ends.
pub(crate) fn serve(service: &mut Service, policy: PolicyBuilder) -> SocketAddr {
    let pool = service.pool("requests", policy.build().unwrap());
    let app = Router::new()
        .route("/quick", get(async || "done"))
        .route("/export", get(pending::<()>))
        .layer(FairLayer::by_header(pool, "x-tenant").unwrap());
    let listener = Listener::bind(service.runtime(), "127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    service.serve(Http::new(listener, app));
    address
}

pub(crate) fn send(address: SocketAddr, tenant: &str, target: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    let headers = format!("host: test\r\nx-tenant: {tenant}\r\nauthorization: secret\r\n");
    write!(stream, "GET {target} HTTP/1.1\r\n{headers}\r\n").unwrap();
    stream
}

pub(crate) fn status_of(stream: TcpStream) -> u16 {
    let mut line = String::new();
    BufReader::new(stream).read_line(&mut line).unwrap();
    line.split(' ').nth(1).unwrap().parse().unwrap()
}
