use std::path::PathBuf;
use std::process::Command;
use std::{fs, io};

use rustix::process::{Pid, Signal, kill_process};
use serde_json::Value;

use super::{Gateway, Setup, until};

/// A gateway and those that replace it, which all write to its stdout and stderr. Dropping it kills
/// the one that is serving.
#[derive(Debug)]
pub struct Succession {
    /// The first process.
    pub first: Gateway,
    pid_file: PathBuf,
    /// How many reports had been printed when a process was last told to go.
    reported: usize,
}

impl Succession {
    /// Runs `command`, with a pid file and an admin socket beside the config of `setup`.
    pub fn start(setup: &Setup, command: &mut Command) -> io::Result<Self> {
        let beside = |name| setup.config().with_file_name(name);
        command.arg("--pid-file").arg(beside("pid"));
        Ok(Self {
            first: Gateway::start(command.arg("--admin").arg(beside("admin")))?,
            pid_file: beside("pid"),
            reported: 0,
        })
    }

    /// The id of the process that is serving.
    pub fn pid(&self) -> io::Result<i32> {
        let text = fs::read_to_string(&self.pid_file)?;
        text.trim().parse().map_err(io::Error::other)
    }

    /// Sends that process a signal.
    pub fn signal(&self, signal: Signal) -> io::Result<()> {
        let pid = Pid::from_raw(self.pid()?).ok_or(io::ErrorKind::InvalidData)?;
        Ok(kill_process(pid, signal)?)
    }

    /// Sends SIGUSR2, and waits until the pid file names another process.
    pub fn begin_upgrade(&mut self) -> io::Result<()> {
        let old = self.pid()?;
        self.reported = self.reports().len();
        self.signal(Signal::USR2)?;
        until("a successor is ready", || Ok(self.pid()? != old))?;
        Ok(())
    }

    /// Replaces the process, and gives the old one's report.
    pub fn upgrade(&mut self) -> io::Result<Value> {
        self.begin_upgrade()?;
        self.last_report()
    }

    /// Sends SIGTERM, and gives the report.
    pub fn terminate(&mut self) -> io::Result<Value> {
        self.reported = self.reports().len();
        self.signal(Signal::TERM)?;
        self.last_report()
    }

    /// Waits for the report of the process that was last told to go.
    pub fn last_report(&self) -> io::Result<Value> {
        until("the old process has reported", || {
            Ok(self.reports().len() > self.reported)
        })?;
        Ok(serde_json::from_str(&self.reports()[self.reported])?)
    }

    fn reports(&self) -> Vec<String> {
        let stdout = self.first.read("stdout");
        let reports = stdout.lines().filter(|line| line.ends_with('}'));
        reports.map(String::from).collect()
    }
}

impl Drop for Succession {
    fn drop(&mut self) {
        let _may_have_ended = self.signal(Signal::KILL);
    }
}
