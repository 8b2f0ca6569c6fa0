//! The new process's side.

use std::io::{self, Read};
use std::os::fd::{AsFd, OwnedFd};
use std::os::unix::net::UnixStream;
use std::sync::atomic::Ordering;
use std::sync::{Arc, LazyLock, Mutex, Weak};
use std::time::Duration;
use std::{env, process, thread};

use tidegate_core::__private::{log, predecessor};
use tidegate_core::runtime::Threads;
use tidegate_core::scope::Scope;

use super::offer::{Item, Offer};
use super::wire;
use crate::lock;

pub(crate) struct Successor {
    channel: UnixStream,
    pub(crate) predecessor: u32,
    items: Mutex<Vec<Offered>>,
    /// Cancelled once this process is the one that serves.
    go: Scope,
}

struct Offered {
    key: String,
    socket: Option<OwnedFd>,
    taken: Option<Weak<Item>>,
}

static SUCCESSOR: LazyLock<Option<Arc<Successor>>> = LazyLock::new(|| {
    env::var_os(predecessor::VARIABLE)?;
    let is_greeted = wire::is_greeted(io::stdin());
    predecessor::set_present(is_greeted);
    is_greeted.then(|| {
        Successor::join().unwrap_or_else(|error| {
            // To go on as a process of its own would fence a predecessor that may be well.
            log::print(
                format!("cannot take over from the last process: {error}"),
                &[],
            );
            process::exit(1)
        })
    })
});

impl Successor {
    /// `None` unless this process was started to replace another.
    pub(crate) fn get() -> Option<&'static Self> {
        SUCCESSOR.as_deref()
    }

    /// Tells the predecessor that this process can serve, and lets go of what it has not taken.
    pub(crate) fn say_ready(&self) {
        let mut taken = Vec::new();
        for (number, item) in (0_u32..).zip(&mut *lock(&self.items)) {
            item.socket = None;
            if item.taken.as_ref().is_some_and(|it| it.strong_count() > 0) {
                taken.extend(number.to_le_bytes());
            }
        }
        let _or_else_it_has_gone = wire::send(&self.channel, wire::READY, &taken, None);
    }

    /// Waits until the predecessor has stepped down, or died.
    pub(crate) async fn go(&self) {
        self.go.cancelled().await;
    }

    pub(crate) fn is_serving(&self) -> bool {
        self.go.is_cancelled()
    }

    pub(super) fn take(&self, key: &str) -> io::Result<Option<(OwnedFd, Offer)>> {
        let mut items = lock(&self.items);
        let found = items.iter_mut().filter(|item| item.key == key);
        let Some((socket, item)) = found.filter_map(|it| Some((it.socket.take()?, it))).next()
        else {
            return Ok(None);
        };
        let offer = Offer::new(key.into(), Some(socket.try_clone()?));
        (offer.0.is_on_loan).store(!self.is_serving(), Ordering::Release);
        item.taken = Some(Arc::downgrade(&offer.0));
        Ok(Some((socket, offer)))
    }

    pub(super) fn awaits(&self, key: &str) -> bool {
        lock(&self.items).iter().any(|item| item.key == key) && predecessor::is_present()
    }

    fn join() -> io::Result<Arc<Self>> {
        let mut channel = UnixStream::from(io::stdin().as_fd().try_clone_to_owned()?);
        channel.read_exact(&mut [0; wire::GREETING.len()])?;
        let mut items = Vec::new();
        let predecessor = loop {
            let message = wire::receive(&channel)?;
            match (message.kind, &message.socket) {
                (wire::STDIN, Some(stdin)) => rustix::stdio::dup2_stdin(stdin)?,
                (wire::ITEM, _) => items.push(Offered {
                    key: String::from_utf8_lossy(&message.body).into(),
                    socket: message.socket,
                    taken: None,
                }),
                (wire::END, _) => break message.numbers().next().unwrap_or(0),
                _ => {}
            }
        };
        let successor = Arc::new(Self {
            channel,
            predecessor,
            items: Mutex::new(items),
            go: Scope::root(Threads),
        });
        let listening = successor.clone();
        let thread = thread::Builder::new().name("tidegate-successor".into());
        thread.spawn(move || listening.listen())?;
        Ok(successor)
    }

    fn listen(&self) {
        loop {
            let message = match wire::receive(&self.channel) {
                Ok(message) => message,
                Err(error) if wire::is_timeout(&error) => {
                    let pid = self.predecessor;
                    log!(
                        WARN,
                        "the last process, {pid}, has not ended within its bound"
                    );
                    let _or_else_it_is_logged_again = self.channel.set_read_timeout(None);
                    predecessor::set_present(false);
                    continue;
                }
                Err(_) => break,
            };
            let number = message.numbers().next().unwrap_or(0);
            match (message.kind, message.socket) {
                (wire::ABORT, _) => process::exit(1),
                (wire::GO, _) => {
                    let bound = Duration::from_secs(u64::from(number) + 1);
                    let _or_else_it_waits = self.channel.set_read_timeout(Some(bound));
                    self.begin_serving();
                }
                (wire::CONNECTION, Some(connection)) => {
                    let items = lock(&self.items);
                    let item = items
                        .get(number as usize)
                        .and_then(|it| it.taken.as_ref()?.upgrade());
                    drop(items);
                    if let Some(item) = item {
                        item.receive(connection);
                    }
                }
                (wire::RELEASED, _) => break,
                _ => {}
            }
        }
        self.begin_serving();
        predecessor::set_present(false);
    }

    fn begin_serving(&self) {
        // Under the lock, so that an item which is taken meanwhile is not left on loan.
        let items = lock(&self.items);
        for item in items.iter().filter_map(|it| it.taken.as_ref()?.upgrade()) {
            item.is_on_loan.store(false, Ordering::Release);
        }
        self.go.cancel();
    }
}
