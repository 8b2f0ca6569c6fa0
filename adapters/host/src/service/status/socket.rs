//! The admin socket. It is served by threads of its own, so it needs nothing of the executor.
//!
//! A client sends one line: `text` or `json`, then `status`, `why` or `why TENANT`. It gets a line
//! that is `ok` or `error`, and then the answer up to the end of the stream.

use std::fs::{self, Permissions};
use std::io::{self, BufRead, BufReader, Read, Write};
use std::os::fd::OwnedFd;
use std::os::unix::fs::PermissionsExt;
use std::os::unix::net::{UnixListener, UnixStream};
use std::path::{Path, PathBuf};
use std::sync::{Arc, Mutex};
use std::thread;
use std::time::Duration;

use rustix::event::{PollFd, PollFlags, poll};
use rustix::io::{FdFlags, fcntl_setfd};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketType};
use serde_json::json;
use tidegate_core::admission::Tenant;
use tidegate_core::runtime::{Panic, block_on};

use super::json;
use super::observer::Observer;
use crate::handover::{self, Offer, Successor};
use crate::lock;
use crate::socket_file::{SocketFile, bind_replacing_dead};

/// How long a client has for each read and write, and how many are served at once.
const PATIENCE: Duration = Duration::from_secs(2);
const CLIENTS: usize = 32;
/// The pause after a failure to accept, as when descriptors have run out.
const PAUSE: Duration = Duration::from_millis(50);

pub(in crate::service) struct AdminSocket {
    path: PathBuf,
    observer: Observer,
    listening: Mutex<Option<Listening>>,
}

#[derive(thiserror::Error)]
#[error("cannot open the admin socket {0:?}: {1}")]
pub(in crate::service) struct CannotOpen(
    pub(in crate::service) PathBuf,
    #[source] pub(in crate::service) io::Error,
);

tidegate_core::__private::debug_as_sentence!(chain: CannotOpen);

struct Listening {
    _file: SocketFile,
    /// Its end is what stops the thread.
    _running: UnixStream,
}

impl AdminSocket {
    pub(in crate::service) fn open(path: &Path, observer: Observer) -> io::Result<Arc<Self>> {
        let path = std::path::absolute(path)?;
        let key = format!("admin {}", path.display());
        let (socket, offer) = handover::share(key, || bind(&path))?;
        let listening = listen(socket, &path, Some(offer), observer.clone())?;
        Ok(Arc::new(Self {
            path,
            observer,
            listening: Mutex::new(Some(listening)),
        }))
    }

    /// A successor has taken the path, so this process answers at one with `.old` added.
    pub(in crate::service) fn step_aside(&self) {
        let mut path = self.path.clone().into_os_string();
        path.push(".old");
        let path = PathBuf::from(path);
        let aside = bind(&path).and_then(|it| listen(it, &path, None, self.observer.clone()));
        *lock(&self.listening) = aside.ok();
    }

    pub(in crate::service) fn close(&self) {
        *lock(&self.listening) = None;
    }
}

fn bind(path: &Path) -> io::Result<OwnedFd> {
    let socket = net::socket(AddressFamily::UNIX, SocketType::STREAM, None)?;
    fcntl_setfd(&socket, FdFlags::CLOEXEC)?;
    let address = SocketAddrUnix::new(path)?;
    bind_replacing_dead(path, || Ok(net::bind(&socket, &address)?))?;
    // Nobody can connect until it listens.
    fs::set_permissions(path, Permissions::from_mode(0o600))?;
    net::listen(&socket, 128)?;
    Ok(socket)
}

fn listen(
    socket: OwnedFd,
    path: &Path,
    offer: Option<Offer>,
    observer: Observer,
) -> io::Result<Listening> {
    let (listener, (running, stopped)) = (UnixListener::from(socket), UnixStream::pair()?);
    listener.set_nonblocking(true)?;
    let is_on_loan = offer.as_ref().is_some_and(Offer::is_shared);
    let file = SocketFile::new(path, offer);
    thread::Builder::new()
        .name("tidegate-admin".into())
        .spawn(move || {
            if let Some(successor) = Successor::get().filter(|_| is_on_loan) {
                block_on(successor.go());
            }
            accept(&listener, &stopped, &Arc::new(observer));
        })?;
    Ok(Listening {
        _file: file,
        _running: running,
    })
}

fn accept(listener: &UnixListener, stopped: &UnixStream, observer: &Arc<Observer>) {
    // Given up to make room for a client when the process has no descriptor left.
    let mut spare = None;
    loop {
        spare = spare.or_else(|| stopped.try_clone().ok());
        let mut ready = [
            PollFd::new(listener, PollFlags::IN),
            PollFd::new(stopped, PollFlags::IN),
        ];
        let _interrupted = poll(&mut ready, None);
        if !ready[1].revents().is_empty() {
            return;
        }
        let accepted = listener.accept().or_else(|error| match error.kind() {
            io::ErrorKind::WouldBlock => Err(error),
            _ => {
                spare = None;
                listener.accept()
            }
        });
        match accepted {
            Ok((client, _)) if Arc::strong_count(observer) <= CLIENTS => {
                let (observer, thread) = (observer.clone(), thread::Builder::new());
                let _or_else_it_is_closed = thread.spawn(move || _ = serve(&client, &observer));
            }
            Err(error) if error.kind() != io::ErrorKind::WouldBlock => thread::sleep(PAUSE),
            _ => {}
        }
    }
}

fn serve(mut client: &UnixStream, observer: &Observer) -> io::Result<()> {
    client.set_nonblocking(false)?;
    client.set_read_timeout(Some(PATIENCE))?;
    client.set_write_timeout(Some(PATIENCE))?;
    let mut question = Vec::new();
    BufReader::new(client.take(256)).read_until(b'\n', &mut question)?;
    let answered = Panic::catch(|| answer(&String::from_utf8_lossy(&question), observer));
    let reply = match answered.unwrap_or_else(|panic| Err(format!("the status {panic}"))) {
        Ok(answer) => format!("ok\n{answer}"),
        Err(why) => format!("error\n{why}\n"),
    };
    client.write_all(reply.as_bytes())
}

fn answer(question: &str, observer: &Observer) -> Result<String, String> {
    let words: Vec<_> = question.split_whitespace().collect();
    let status = || block_on(observer.status());
    let why = match words[..] {
        ["text", "status"] => return Ok(status().to_string()),
        ["json", "status"] => return Ok(json::line(&json::status(&status()))),
        ["text" | "json", "why"] => status().why(),
        ["text" | "json", "why", tenant] => {
            let tenant = Tenant::new(tenant).map_err(|error| format!("tenant: {error}"))?;
            status().why_tenant(&tenant)
        }
        _ => return Err("expected text or json, and then status, why or why TENANT".into()),
    };
    Ok(match words[0] {
        "json" => json::line(&json!({ "why": why })),
        _ => why.join("\n") + "\n",
    })
}
