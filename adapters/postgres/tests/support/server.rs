//! A throwaway PostgreSQL server on loopback. The tests of the gateway and of the command use it
//! too.

#![allow(dead_code, reason = "no one test binary uses all of it")]

use std::hash::{BuildHasher, RandomState};
use std::net::TcpListener;
use std::os::unix::fs::{PermissionsExt, chown};
use std::os::unix::process::CommandExt;
use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::sync::OnceLock;
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use tempfile::TempDir;

/// Waits for a condition, under a limit that only a hang reaches.
#[track_caller]
pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let deadline = Instant::now() + Duration::from_secs(60);
    while !holds() {
        assert!(Instant::now() < deadline, "gave up waiting until {what}");
        thread::sleep(Duration::from_millis(10));
    }
}

/// Sends the signal with this name to one process.
pub(crate) fn signal(name: &str, pid: u32) -> bool {
    let kill = format!("kill -{name} {pid}");
    let status = Command::new("sh")
        .args(["-c", &kill])
        .stderr(Stdio::null())
        .status();
    status.unwrap().success()
}

/// One below the ports that the system hands out, so that none takes it during a restart.
pub(crate) fn spare_port() -> u16 {
    20_000 + (RandomState::new().hash_one(()) % 12_000) as u16
}

pub(crate) struct Server {
    directory: TempDir,
    port: u16,
    /// The server refuses to run as root.
    user: Option<(u32, u32)>,
    process: Option<Child>,
    frozen: Vec<u32>,
}

impl Server {
    /// A server that trusts every login.
    pub(crate) fn start() -> Self {
        Self::start_with(|_| ())
    }

    /// `prepare` can change the files before the server reads them.
    pub(crate) fn start_with(prepare: impl FnOnce(&Self)) -> Self {
        let directory = tempfile::Builder::new()
            .prefix("tidegate-pg")
            .tempdir()
            .unwrap();
        let user = (id(&["-u"]) == 0).then(|| (id(&["-u", "nobody"]), id(&["-g", "nobody"])));
        let mut server = Self {
            directory,
            port: 0,
            user,
            process: None,
            frozen: Vec::new(),
        };
        server.own(server.directory.path());
        server.initialize();
        server.configure("shared_buffers = 16MB");
        prepare(&server);
        for _ in 0..20 {
            server.port = spare_port();
            if TcpListener::bind(("127.0.0.1", server.port)).is_ok() && server.launch() {
                return server;
            }
        }
        panic!("the server would not start: {}", server.log());
    }

    pub(crate) fn port(&self) -> u16 {
        self.port
    }

    pub(crate) fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }

    /// The folder that holds the Unix socket, and the data in `db`.
    pub(crate) fn path(&self) -> &Path {
        self.directory.path()
    }

    /// Writes a private file in the data folder.
    pub(crate) fn write(&self, name: &str, text: &str) -> PathBuf {
        let path = self.path().join("db").join(name);
        fs::write(&path, text).unwrap();
        fs::set_permissions(&path, fs::Permissions::from_mode(0o600)).unwrap();
        self.own(&path);
        path
    }

    /// Adds settings, for the next start.
    pub(crate) fn configure(&self, lines: &str) {
        let old = fs::read_to_string(self.path().join("db/postgresql.conf")).unwrap();
        self.write("postgresql.conf", &format!("{old}\n{lines}\n"));
    }

    /// A client program, aimed at this server's socket as its superuser.
    pub(crate) fn client(&self, program: &str) -> Command {
        let mut command = Command::new(program_path(program));
        command.arg("-h").arg(self.path());
        command.args([
            "-p",
            &self.port.to_string(),
            "-U",
            "postgres",
            "-d",
            "postgres",
        ]);
        command
    }

    /// Runs `sql`, and gives its rows as lines with `|` between the columns.
    #[track_caller]
    pub(crate) fn sql(&self, sql: &str) -> String {
        run(self.client("psql").args(["-XAtq", "-c", sql]))
    }

    /// The same, through whatever is at `url`.
    #[track_caller]
    pub(crate) fn sql_at(&self, url: &str, sql: &str) -> String {
        run(Command::new(program_path("psql")).args(["-XAtq", "-c", sql, url]))
    }

    /// Waits until this many sessions match a condition on `pg_stat_activity`.
    #[track_caller]
    pub(crate) fn await_sessions(&self, count: usize, condition: &str) {
        let select = format!(
            "SELECT count(*) FROM pg_stat_activity WHERE pid <> pg_backend_pid() AND {condition}"
        );
        eventually(condition, || self.sql(&select) == count.to_string());
    }

    /// Ends the server with no checkpoint, losing whatever it had not written out.
    pub(crate) fn crash(&mut self) {
        self.thaw();
        if let Some(mut process) = self.process.take() {
            signal("QUIT", process.id());
            process.wait().unwrap();
        }
    }

    pub(crate) fn restart(&mut self) {
        self.crash();
        assert!(
            self.launch(),
            "the server would not restart: {}",
            self.log()
        );
    }

    /// Stops every process of the server, leaving its sockets open.
    pub(crate) fn freeze(&mut self) {
        let sessions = self.sql("SELECT pid FROM pg_stat_activity WHERE pid <> pg_backend_pid()");
        self.frozen = sessions.lines().map(|pid| pid.parse().unwrap()).collect();
        self.frozen.extend(self.process.as_ref().map(Child::id));
        self.frozen.retain(|pid| signal("STOP", *pid));
    }

    pub(crate) fn thaw(&mut self) {
        for pid in self.frozen.drain(..) {
            signal("CONT", pid);
        }
    }

    /// Copies a data folder that is made once for each version of the server, which is far quicker
    /// than making it.
    fn initialize(&self) {
        static TEMPLATE: OnceLock<PathBuf> = OnceLock::new();
        let data = self.path().join("db");
        let template = TEMPLATE.get_or_init(|| {
            let version = run(self.command("initdb").arg("--version"))
                .replace(|c: char| !c.is_alphanumeric(), "-");
            let template = Path::new(env!("CARGO_TARGET_TMPDIR")).join(version);
            if !template.exists() {
                let options = "-D db -A trust -U postgres -N -E UTF8 --no-locale --wal-segsize=1";
                run(self.command("initdb").args(options.split(' ')));
                let draft = tempfile::tempdir_in(env!("CARGO_TARGET_TMPDIR")).unwrap();
                run(Command::new("mv").arg(&data).arg(draft.path()));
                let _another_binary_was_first = fs::rename(draft.path().join("db"), &template);
            }
            template
        });
        run(Command::new("cp").arg("-Rp").arg(template).arg(&data));
        if let Some((user, group)) = self.user {
            run(Command::new("chown")
                .args(["-R", &format!("{user}:{group}")])
                .arg(&data));
        }
    }

    fn launch(&mut self) -> bool {
        let log = fs::File::create(self.path().join("log")).unwrap();
        let mut command = self.command("postgres");
        command.args([
            "-D",
            "db",
            "-h",
            "127.0.0.1",
            "-p",
            &self.port.to_string(),
            "-k",
        ]);
        let process = command
            .arg(self.path())
            .stdout(Stdio::null())
            .stderr(log)
            .spawn();
        let pid_file = self.path().join("db/postmaster.pid");
        let process = self.process.insert(process.expect("running postgres"));
        let mut ready = false;
        eventually("the server is ready", || {
            let status = fs::read_to_string(&pid_file).unwrap_or_default();
            ready = status.starts_with(&format!("{}\n", process.id()))
                && status
                    .lines()
                    .last()
                    .is_some_and(|last| last.trim() == "ready");
            ready || process.try_wait().unwrap().is_some()
        });
        self.process.take_if(|_| !ready);
        ready
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.path().join("log")).unwrap_or_default()
    }

    /// One of the server's own programs, to run as its user.
    pub(crate) fn command(&self, program: &str) -> Command {
        self.command_at(&program_path(program))
    }

    /// A program to run as the server's user.
    pub(crate) fn command_at(&self, program: &Path) -> Command {
        let mut command = Command::new(program);
        command.current_dir(self.path()).stdin(Stdio::null());
        if let Some((user, group)) = self.user {
            command.uid(user).gid(group);
        }
        command
    }

    fn own(&self, path: &Path) {
        if let Some((user, group)) = self.user {
            chown(path, Some(user), Some(group)).unwrap();
        }
    }
}

impl Drop for Server {
    fn drop(&mut self) {
        self.crash();
        if thread::panicking() {
            eprintln!("the server's log:\n{}", self.log());
        }
    }
}

/// Looks in `PG_BIN`, then on the path, then where Debian keeps each version.
fn program_path(program: &str) -> PathBuf {
    let versions = fs::read_dir("/usr/lib/postgresql")
        .into_iter()
        .flatten()
        .flatten();
    let debian = versions.map(|version| version.path().join("bin")).max();
    let path = env::var_os("PATH").unwrap_or_default();
    let mut folders = env::var_os("PG_BIN")
        .map(PathBuf::from)
        .into_iter()
        .chain(env::split_paths(&path))
        .chain(debian);
    // A link on the path leads to the folder that has the other programs too.
    let initdb = folders.find_map(|folder| folder.join("initdb").canonicalize().ok());
    initdb
        .expect("PostgreSQL's initdb was not found: install the server, or set PG_BIN")
        .with_file_name(program)
}

fn id(args: &[&str]) -> u32 {
    run(Command::new("id").args(args)).parse().unwrap()
}

#[track_caller]
fn run(command: &mut Command) -> String {
    let output = command.output().unwrap();
    let complaint = String::from_utf8_lossy(&output.stderr);
    assert!(output.status.success(), "{command:?}: {complaint}");
    String::from_utf8(output.stdout).unwrap().trim_end().into()
}
