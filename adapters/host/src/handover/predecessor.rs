//! The old process's side.

use std::ffi::OsString;
use std::io::{self, Write};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::path::{self, Path, PathBuf};
use std::process::{self, Child, Command};
use std::sync::mpsc::{self, Receiver, Sender};
use std::sync::{Arc, Weak};
use std::time::{Duration, Instant};
use std::{env, fs, thread};

use rustix::net::{RecvFlags, recv};
use tidegate_core::__private::predecessor::VARIABLE;

use super::offer::Item;
use super::wire;
use crate::lock;

/// How often a wait for the successor looks at whether it should go on.
const LOOK: Duration = Duration::from_millis(20);

/// How this process was started.
pub(crate) struct Program {
    path: PathBuf,
    args: Vec<OsString>,
    folder: PathBuf,
}

/// A successor that has said it is ready. Dropping it ends that process.
pub(crate) struct Candidate {
    child: Option<Child>,
    channel: UnixStream,
    /// Its end, until it has answered.
    far_end: Option<UnixStream>,
    /// What it has taken, by number.
    taken: Vec<(u32, Weak<Item>)>,
}

/// The line to a successor that has taken over.
pub(crate) struct Departure {
    parcels: Sender<Option<(u32, OwnedFd)>>,
    sent: Receiver<()>,
}

impl Program {
    /// Links are left as they are, so that one which is pointed at a new release leads there.
    pub(crate) fn of_this_process() -> io::Result<Self> {
        let mut args = env::args_os();
        let name = PathBuf::from(args.next().unwrap_or_default());
        let folders = match name.components().count() {
            1 => env::split_paths(&env::var_os("PATH").unwrap_or_default()).collect(),
            _ => vec![PathBuf::new()],
        };
        let running = env::current_exe()?;
        // The name is only what the parent chose to say. A binary that has just been replaced has
        // no path to compare it with.
        let is_this = |path: &Path| {
            fs::canonicalize(path).is_ok_and(|real| real == running || !running.exists())
        };
        let path = folders
            .iter()
            .map(|it| it.join(&name))
            .find(|it| is_this(it));
        Ok(Self {
            path: path::absolute(path.unwrap_or(running))?,
            args: args.collect(),
            folder: env::current_dir()?,
        })
    }

    /// Starts whatever is at the program's path now, and waits for it to be ready.
    pub(crate) fn start_successor(
        &self,
        limit: Duration,
        is_wanted: impl Fn() -> bool,
    ) -> Result<Candidate, String> {
        let began = Instant::now();
        let cannot_start = |error| format!("cannot start {:?}: {error}", self.path);
        let mut candidate = self.spawn().map_err(cannot_start)?;
        let items = Item::all();
        let mut heard = candidate.describe(&items, limit);
        let items: Vec<_> = items.into_iter().map(|it| Arc::downgrade(&it)).collect();
        let pid = candidate.pid();
        loop {
            match heard.and_then(|()| wire::receive(&candidate.channel)) {
                Ok(ready) if ready.kind == wire::READY && is_wanted() => {
                    candidate.far_end = None;
                    let item = |number| Some((number, items.get(number as usize)?.clone()));
                    candidate.taken = ready.numbers().filter_map(item).collect();
                    return Ok(candidate);
                }
                Err(error) if !wire::is_timeout(&error) => thread::sleep(LOOK / 10),
                _ => {}
            }
            heard = Ok(());
            if let Some(Ok(Some(status))) = candidate.child.as_mut().map(Child::try_wait) {
                return Err(format!(
                    "process {pid} ended before it was ready ({status})"
                ));
            } else if !is_wanted() {
                return Err(format!(
                    "the shutdown came first, so process {pid} was ended"
                ));
            } else if began.elapsed() >= limit {
                return Err(format!(
                    "process {pid} was not ready within {limit:?}, and was ended"
                ));
            }
        }
    }

    fn spawn(&self) -> io::Result<Candidate> {
        let (mut channel, theirs) = UnixStream::pair()?;
        channel.write_all(wire::GREETING)?;
        channel.set_read_timeout(Some(LOOK))?;
        let (far_end, mut command) = (Some(theirs.try_clone()?), Command::new(&self.path));
        command.args(&self.args).stdin(OwnedFd::from(theirs));
        // A release's folder may have been deleted since.
        if self.folder.is_dir() {
            command.current_dir(&self.folder);
        }
        for meant_for_this_process in ["LISTEN_FDS", "LISTEN_PID", "LISTEN_FDNAMES", "WATCHDOG_PID"]
        {
            command.env_remove(meant_for_this_process);
        }
        Ok(Candidate {
            child: Some(command.env(VARIABLE, process::id().to_string()).spawn()?),
            channel,
            far_end,
            taken: Vec::new(),
        })
    }
}

impl Candidate {
    pub(crate) fn pid(&self) -> u32 {
        self.child.as_ref().map_or(0, Child::id)
    }

    /// Hands over. This process promises to be gone within `bound`.
    pub(crate) fn accept(mut self, bound: Duration) -> io::Result<Departure> {
        let ((parcels, queued), (done, sent)) = (mpsc::channel(), mpsc::channel());
        let channel = self.channel.try_clone()?;
        let send_all = move || {
            while let Ok(Some((number, connection))) = queued.recv() {
                let (number, connection): (u32, OwnedFd) = (number, connection);
                let body = number.to_le_bytes();
                let _or_else_it_is_closed =
                    wire::send(&channel, wire::CONNECTION, &body, Some(connection.as_fd()));
            }
            let _or_else_it_has_gone = wire::send(&channel, wire::RELEASED, &[], None);
            drop::<Sender<()>>(done);
        };
        (thread::Builder::new().name("tidegate-hand-over".into())).spawn(send_all)?;
        let seconds = u32::try_from(bound.as_secs()).unwrap_or(u32::MAX);
        wire::send(&self.channel, wire::GO, &seconds.to_le_bytes(), None)?;
        self.child = None;
        for (number, item) in std::mem::take(&mut self.taken) {
            let parcels: Sender<_> = parcels.clone();
            let pass = Box::new(move |connection| _ = parcels.send(Some((number, connection))));
            let _taken_only_once = item.upgrade().map(|item| item.successor.set(pass));
        }
        Ok(Departure { parcels, sent })
    }

    /// A descriptor that nobody has read stays open while anything has the far end, as a wrapper's
    /// child may. The greeting is put back, so that a successor that starts late does not run
    /// alone.
    fn take_back_unread(&self) {
        let Some(far_end) = self.far_end.as_ref().filter(|it| wire::is_greeted(it)) else {
            return;
        };
        while recv(far_end, &mut [0; 4096], RecvFlags::DONTWAIT).is_ok_and(|read| read.0 > 0) {}
        let _or_else_nothing_will_start = (&self.channel).write_all(wire::GREETING);
    }

    fn describe(&self, items: &[Arc<Item>], limit: Duration) -> io::Result<()> {
        let channel = &self.channel;
        channel.set_write_timeout(Some(limit))?;
        wire::send(channel, wire::STDIN, &[], Some(io::stdin().as_fd()))?;
        for item in items {
            let socket = lock(&item.socket)
                .as_ref()
                .map(OwnedFd::try_clone)
                .transpose()?;
            wire::send(
                channel,
                wire::ITEM,
                item.key.as_bytes(),
                socket.as_ref().map(AsFd::as_fd),
            )?;
        }
        wire::send(channel, wire::END, &process::id().to_le_bytes(), None)
    }
}

impl Drop for Candidate {
    fn drop(&mut self) {
        if let Some(mut child) = self.child.take() {
            // For a program under a wrapper, which would take the silence for this one's death.
            let _it_may_not_be_reading = self.channel.set_nonblocking(true);
            self.take_back_unread();
            let _nor_listening = wire::send(&self.channel, wire::ABORT, &[], None);
            let _may_have_ended = child.kill();
            let _only_to_reap_it = child.wait();
        }
    }
}

impl Departure {
    /// Says that the journals are free, and waits up to `limit` for all to have been sent.
    pub(crate) fn release(self, limit: Duration) {
        let _or_else_it_has_gone = self.parcels.send(None);
        let _either_way = self.sent.recv_timeout(limit);
    }
}
