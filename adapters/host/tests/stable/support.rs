//! Folders, writer processes and waits, shared by the tests of reads and of watchers.

#![allow(dead_code, reason = "each test binary uses its own part")]

use std::path::{Path, PathBuf};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant, SystemTime};
use std::{env, fs, thread};

/// How long a test waits for something that must happen.
pub(crate) const PATIENCE: Duration = Duration::from_secs(60);

pub(crate) fn ms(count: u64) -> Duration {
    Duration::from_millis(count)
}

#[track_caller]
pub(crate) fn eventually(what: &str, mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < PATIENCE, "timed out waiting for {what}");
        thread::sleep(ms(2));
    }
}

pub(crate) fn set_modified(path: &Path, time: SystemTime) {
    let file = fs::File::options().write(true).open(path).unwrap();
    file.set_modified(time).unwrap();
}

/// A temporary folder.
pub(crate) struct Folder(tempfile::TempDir);

impl Folder {
    pub(crate) fn new() -> Self {
        Self(tempfile::tempdir().unwrap())
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.0.path().join(name)
    }

    pub(crate) fn write(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.path(name);
        fs::create_dir_all(path.parent().unwrap()).unwrap();
        fs::write(&path, contents).unwrap();
        path
    }

    /// Writes a file that seems to have been left alone for a day.
    pub(crate) fn write_old(&self, name: &str, contents: impl AsRef<[u8]>) -> PathBuf {
        let path = self.write(name, contents);
        set_modified(&path, SystemTime::now() - Duration::from_secs(86_400));
        path
    }

    pub(crate) fn names(&self) -> Vec<String> {
        let entries = fs::read_dir(&self.0).unwrap();
        let mut names: Vec<_> = entries
            .map(|entry| entry.unwrap().file_name().into_string().unwrap())
            .collect();
        names.sort();
        names
    }

    /// Starts a shell script here. Its `read` waits for [`Process::proceed`].
    pub(crate) fn spawn(&self, script: &str) -> Process {
        let mut shell = Command::new("sh");
        Process::spawn(shell.args(["-ec", script]).current_dir(&self.0))
    }

    #[track_caller]
    pub(crate) fn run(&self, script: &str) {
        self.spawn(script).finish();
    }
}

/// A child process, which is killed when dropped.
pub(crate) struct Process(Child);

impl Process {
    pub(crate) fn spawn(command: &mut Command) -> Self {
        Self(command.stdin(Stdio::piped()).spawn().unwrap())
    }

    pub(crate) fn proceed(&mut self) {
        std::io::Write::write_all(self.0.stdin.as_mut().unwrap(), b"\n").unwrap();
    }

    /// Waits for it to end by itself.
    #[track_caller]
    pub(crate) fn exit_code(mut self) -> Option<i32> {
        eventually("the exit", || self.0.try_wait().unwrap().is_some());
        self.0.wait().unwrap().code()
    }

    #[track_caller]
    pub(crate) fn finish(mut self) {
        assert!(self.0.wait().unwrap().success());
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        let _ = self.0.kill();
        let _ = self.0.wait();
    }
}

const CHILD: &str = "TIDEGATE_TEST_CHILD";

/// The command that runs the calling test again in a process of its own, with an argument.
pub(crate) fn this_test(argument: impl AsRef<std::ffi::OsStr>) -> Command {
    let mut command = Command::new(env::current_exe().unwrap());
    let name = thread::current().name().unwrap().to_owned();
    command.args(["--exact", &name, "--include-ignored", "--nocapture"]);
    command.env(CHILD, argument);
    command
}

/// The argument given to [`this_test`], in the process that it started.
pub(crate) fn child_argument() -> Option<PathBuf> {
    env::var_os(CHILD).map(PathBuf::from)
}

/// Runs `test` in a process of its own, where it can count threads and lower limits.
pub(crate) fn alone(test: impl FnOnce()) {
    if child_argument().is_some() {
        return test();
    }
    let output = this_test("alone").output().unwrap();
    let [stdout, stderr] = [output.stdout, output.stderr].map(|s| String::from_utf8(s).unwrap());
    assert!(stdout.contains("ok. 1 passed"), "{stdout}{stderr}");
}

/// The number after `key` in a file such as `/proc/self/status`.
pub(crate) fn status_field(path: impl AsRef<Path>, key: &str) -> u64 {
    let status = fs::read_to_string(path).unwrap();
    let rest = status.lines().find_map(|line| line.strip_prefix(key));
    let number = rest.unwrap().split_whitespace().next();
    number.unwrap().parse().unwrap()
}
