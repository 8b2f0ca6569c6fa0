//! A proxy in front of a test's server, which loses what it is told to.

#![allow(dead_code, reason = "no one test binary uses all of it")]

use std::io::{Read, Write};
use std::net::{Shutdown, TcpListener, TcpStream};
use std::sync::atomic::{AtomicBool, AtomicUsize, Ordering::SeqCst};
use std::sync::{Arc, Mutex};
use std::thread;

/// Marks a fenced transaction's commit. The journal's own are sent together with their statements.
pub(crate) const LONE_COMMIT: &str = "^^Q\0\0\0\x0bCOMMIT";

/// What to lose of an exchange, before cutting its connection.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Lose {
    Request,
    /// The server has carried the request out.
    Reply,
}

pub(crate) struct Proxy {
    port: u16,
    state: Arc<State>,
}

#[derive(Default)]
struct State {
    trap: Mutex<Option<(Lose, Vec<u8>)>>,
    sockets: Mutex<Vec<TcpStream>>,
    down: AtomicBool,
    refused: AtomicUsize,
    dropped: AtomicBool,
}

impl Proxy {
    pub(crate) fn start(server: u16) -> Self {
        let listener = TcpListener::bind("127.0.0.1:0").unwrap();
        let (port, state) = (
            listener.local_addr().unwrap().port(),
            Arc::<State>::default(),
        );
        let shared = state.clone();
        thread::spawn(move || {
            for client in listener
                .incoming()
                .flatten()
                .take_while(|_| !shared.dropped.load(SeqCst))
            {
                if !shared.down.load(SeqCst)
                    && let Ok(server) = TcpStream::connect(("127.0.0.1", server))
                {
                    relay(&shared, client, server);
                } else {
                    shared.refused.fetch_add(1, SeqCst);
                }
            }
        });
        Self { port, state }
    }

    pub(crate) fn url(&self) -> String {
        format!("postgres://postgres@127.0.0.1:{}/postgres", self.port)
    }

    /// Acts on the next request that holds `marker`. A leading `^^` is the start of the request.
    pub(crate) fn lose(&self, what: Lose, marker: impl AsRef<[u8]>) {
        *self.state.trap.lock().unwrap() = Some((what, marker.as_ref().into()));
    }

    pub(crate) fn has_lost_it(&self) -> bool {
        self.state.trap.lock().unwrap().is_none()
    }

    /// Cuts every connection that is open now.
    pub(crate) fn cut(&self) {
        for socket in self.state.sockets.lock().unwrap().drain(..) {
            drop(socket.shutdown(Shutdown::Both));
        }
    }

    /// How many connections it has hung up on.
    pub(crate) fn refused(&self) -> usize {
        self.state.refused.load(SeqCst)
    }

    /// While it is down, it hangs up on every new connection.
    pub(crate) fn set_down(&self, down: bool) {
        self.state.down.store(down, SeqCst);
    }
}

impl Drop for Proxy {
    fn drop(&mut self) {
        self.state.dropped.store(true, SeqCst);
        drop(TcpStream::connect(("127.0.0.1", self.port)));
        self.cut();
    }
}

fn relay(state: &Arc<State>, client: TcpStream, server: TcpStream) {
    let copy = |socket: &TcpStream| socket.try_clone().unwrap();
    state
        .sockets
        .lock()
        .unwrap()
        .extend([copy(&client), copy(&server)]);
    let muted = Arc::new(AtomicBool::new(false));
    let (state, mute) = (state.clone(), muted.clone());
    pump(copy(&client), copy(&server), move |request| {
        let mut trap = state.trap.lock().unwrap();
        let sprung = trap.take_if(|(_, marker)| match marker.strip_prefix(b"^^") {
            Some(start) => request.starts_with(start),
            None => request.windows(marker.len()).any(|part| part == marker),
        });
        match sprung {
            Some((Lose::Request, _)) => return Step::Cut,
            Some((Lose::Reply, _)) => mute.store(true, SeqCst),
            None => {}
        }
        Step::Pass
    });
    pump(server, client, move |reply| match muted.load(SeqCst) {
        false => Step::Pass,
        // The server's word that it is ready, outside any transaction.
        true if reply.ends_with(b"Z\0\0\0\x05I") => Step::Cut,
        true => Step::Skip,
    });
}

enum Step {
    Pass,
    Skip,
    Cut,
}

fn pump(mut from: TcpStream, mut to: TcpStream, judge: impl Fn(&[u8]) -> Step + Send + 'static) {
    drop(to.set_nodelay(true));
    thread::spawn(move || {
        let mut buffer = vec![0; 64 << 10];
        while let Ok(len @ 1..) = from.read(&mut buffer) {
            match judge(&buffer[..len]) {
                Step::Pass if to.write_all(&buffer[..len]).is_ok() => {}
                Step::Skip => {}
                Step::Pass | Step::Cut => break,
            }
        }
        drop((from.shutdown(Shutdown::Both), to.shutdown(Shutdown::Both)));
    });
}
