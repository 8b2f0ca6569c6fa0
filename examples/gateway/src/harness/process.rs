use std::ffi::OsStr;
use std::fs::{self, File};
use std::io;
use std::net::SocketAddr;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;
use tempfile::TempDir;

use super::{Client, Reply, until};

/// A temporary state folder and config file, which gateways can be started on in turn.
#[derive(Debug)]
pub struct Setup {
    program: PathBuf,
    runtime: String,
    folder: TempDir,
}

/// A running gateway. Dropping it kills the process.
#[derive(Debug)]
pub struct Gateway {
    /// Where it listens.
    pub address: SocketAddr,
    child: Child,
    output: TempDir,
    signalled: Option<Instant>,
}

/// How a gateway ended.
#[derive(Debug)]
pub struct Ended {
    /// The exit code, or `None` if a signal killed it.
    pub code: Option<i32>,
    /// The last line of stdout.
    pub report: Value,
    /// Everything on stderr.
    pub log: String,
    /// The time since the first signal.
    pub took: Duration,
}

impl Setup {
    /// Writes `config` to a new folder. `program` is the gateway's binary.
    pub fn new(program: impl AsRef<Path>, runtime: &str, config: &str) -> io::Result<Self> {
        let folder = tempfile::Builder::new()
            .prefix("gateway state ")
            .tempdir()?;
        let setup = Self {
            program: program.as_ref().into(),
            runtime: runtime.into(),
            folder,
        };
        fs::write(setup.config(), format!("{config}\n# written for one run\n"))?;
        Ok(setup)
    }

    /// The config file.
    pub fn config(&self) -> PathBuf {
        self.folder.path().join("gateway.toml")
    }

    /// A file in the state folder.
    pub fn state(&self, name: &str) -> PathBuf {
        self.folder.path().join("state").join(name)
    }

    /// The command that starts a gateway here, on a free port.
    pub fn command(&self) -> Command {
        let mut command = Command::new(&self.program);
        command.args(["--runtime", &self.runtime, "--listen", "127.0.0.1:0"]);
        command
            .arg("--config")
            .arg(self.config())
            .arg("--state")
            .arg(self.state(""));
        command.env_remove("NOTIFY_SOCKET");
        command
    }

    /// Starts a gateway, and waits until it is ready.
    pub fn start(&self) -> io::Result<Gateway> {
        Gateway::start(&mut self.command())
    }

    /// [`Setup::start`], with more arguments.
    pub fn start_with(&self, args: &[impl AsRef<OsStr>]) -> io::Result<Gateway> {
        Gateway::start(self.command().args(args))
    }

    /// The usage records on disk.
    pub fn usage(&self) -> io::Result<Vec<Value>> {
        let text = fs::read_to_string(self.state("usage.jsonl"))?;
        text.lines()
            .map(|line| Ok(serde_json::from_str(line)?))
            .collect()
    }

    /// The lines of the ledger.
    pub fn ledger(&self) -> io::Result<Vec<String>> {
        Ok(fs::read_to_string(self.state("ledger.txt"))?
            .lines()
            .map(String::from)
            .collect())
    }
}

impl Gateway {
    /// Runs `command`, and waits until the gateway says where it listens.
    pub fn start(command: &mut Command) -> io::Result<Self> {
        Self::start_logging_to(command, None)
    }

    /// [`Gateway::start`], with stderr going to `log` if one is given.
    pub fn start_logging_to(command: &mut Command, log: Option<Stdio>) -> io::Result<Self> {
        let output = tempfile::tempdir()?;
        let file = |name| File::create(output.path().join(name));
        let child = command
            .stdin(Stdio::null())
            .stdout(file("stdout")?)
            .stderr(log.unwrap_or(file("stderr")?.into()))
            .spawn()?;
        let mut gateway = Self {
            address: ([127, 0, 0, 1], 0).into(),
            child,
            output,
            signalled: None,
        };
        until("the gateway speaks", || {
            Ok(gateway.read("stdout").contains('\n') || gateway.child.try_wait()?.is_some())
        })?;
        let stdout = gateway.read("stdout");
        let address = stdout
            .lines()
            .next()
            .and_then(|line| line.strip_prefix("listening on ")?.parse().ok());
        gateway.address = address
            .ok_or_else(|| io::Error::other(format!("it did not start: {}", gateway.log())))?;
        Ok(gateway)
    }

    /// A new connection.
    pub fn connect(&self) -> io::Result<Client> {
        Client::connect(self.address)
    }

    /// One request, such as `GET /readyz`, on a new connection.
    pub fn call(&self, request: &str) -> io::Result<Reply> {
        self.connect()?.call(request, &[])
    }

    /// One request for `tenant`, on a new connection.
    pub fn call_as(&self, tenant: &str, request: &str) -> io::Result<Reply> {
        self.send_as(tenant, request)?.reply()
    }

    /// Sends a request for `tenant`, and leaves the response unread.
    pub fn send_as(&self, tenant: &str, request: &str) -> io::Result<Client> {
        let mut client = self.connect()?;
        client.send(request, &[("x-tenant", tenant)])?;
        Ok(client)
    }

    /// The sum of the series of the metric `name`.
    pub fn metric(&self, name: &str) -> io::Result<f64> {
        let page = String::from_utf8_lossy(&self.call("GET /metrics")?.body).into_owned();
        let series = page
            .lines()
            .filter(|line| line.split(['{', ' ']).next() == Some(name));
        Ok(series
            .filter_map(|line| line.rsplit(' ').next()?.parse::<f64>().ok())
            .sum())
    }

    /// Waits until this many requests hold a permit, and this many wait for one.
    pub fn until_load(&self, in_flight: u32, queued: u32) -> io::Result<Duration> {
        until(
            &format!("{in_flight} requests run and {queued} wait"),
            || {
                Ok(
                    self.metric("tidegate_admission_in_flight")? == f64::from(in_flight)
                        && self.metric("tidegate_admission_queued")? == f64::from(queued),
                )
            },
        )
    }

    /// Waits until a request has reached the backend. One that only holds a permit may not have,
    /// and would outlive a crash by waiting for the next generation.
    pub fn until_backend_called(&self) -> io::Result<Duration> {
        until("a request has reached the backend", || {
            Ok(self.metric("gateway_backend_calls_total")? > 0.0)
        })
    }

    /// Waits until `/readyz` answers `status`.
    pub fn until_readyz(&self, status: u16) -> io::Result<Duration> {
        until(&format!("/readyz is {status}"), || {
            Ok(self.call("GET /readyz")?.status == status)
        })
    }

    /// Waits until the log has `text`.
    pub fn until_logged(&self, text: &str) -> io::Result<Duration> {
        until(&format!("the log says {text:?}"), || {
            Ok(self.log().contains(text))
        })
    }

    /// Everything on stderr so far.
    pub fn log(&self) -> String {
        self.read("stderr")
    }

    /// The process id.
    pub fn id(&self) -> u32 {
        self.child.id()
    }

    /// Resident memory in bytes, on Linux.
    pub fn memory(&self) -> io::Result<u64> {
        let status = fs::read_to_string(format!("/proc/{}/status", self.id()))?;
        let kib = status.lines().find_map(|line| {
            line.strip_prefix("VmRSS:")?
                .split_whitespace()
                .next()?
                .parse()
                .ok()
        });
        kib.map(|kib: u64| kib << 10)
            .ok_or_else(|| io::Error::other("the status has no VmRSS"))
    }

    /// Sends a signal.
    pub fn signal(&mut self, signal: Signal) -> io::Result<()> {
        self.signalled.get_or_insert_with(Instant::now);
        Ok(kill_process(Pid::from_child(&self.child), signal)?)
    }

    /// Sends SIGTERM, and waits for the end.
    pub fn terminate(mut self) -> io::Result<Ended> {
        self.signal(Signal::TERM)?;
        self.wait()
    }

    /// Waits for the process to end.
    pub fn wait(mut self) -> io::Result<Ended> {
        until("the gateway exits", || Ok(self.child.try_wait()?.is_some()))?;
        let took = self
            .signalled
            .map_or(Duration::ZERO, |signalled| signalled.elapsed());
        let report = self
            .read("stdout")
            .lines()
            .last()
            .and_then(|line| serde_json::from_str(line).ok());
        Ok(Ended {
            code: self.child.wait()?.code(),
            report: report.unwrap_or_default(),
            log: self.log(),
            took,
        })
    }

    pub(super) fn read(&self, name: &str) -> String {
        String::from_utf8_lossy(&fs::read(self.output.path().join(name)).unwrap_or_default()).into()
    }
}

impl Drop for Gateway {
    fn drop(&mut self) {
        let _may_have_ended = self.child.kill();
        let _only_to_reap_it = self.child.wait();
    }
}
