//! Logs go to stderr from a thread of their own, so that a full or closed pipe costs only log lines.

use std::io::{self, Write};
use std::sync::OnceLock;
use std::sync::mpsc::{self, SyncSender};
use std::thread;
use std::time::Duration;

use tracing::Level;

/// Lines beyond this many are dropped while stderr is not being read.
const BACKLOG: usize = 4096;

enum Message {
    Line(Vec<u8>),
    Flushed(SyncSender<()>),
}

static WRITER: OnceLock<SyncSender<Message>> = OnceLock::new();

pub(crate) fn start(level: Level) -> io::Result<()> {
    let (sender, messages) = mpsc::sync_channel(BACKLOG);
    thread::Builder::new().name("log".into()).spawn(move || {
        for message in messages {
            match message {
                Message::Line(line) => drop(io::stderr().write_all(&line)),
                Message::Flushed(waiter) => drop(waiter),
            }
        }
    })?;
    WRITER.get_or_init(|| sender);
    tracing_subscriber::fmt()
        .with_writer(|| Queue)
        .with_max_level(level)
        .with_target(false)
        .init();
    Ok(())
}

/// Waits a moment for the lines so far to be written.
pub(crate) fn flush() {
    let (waiter, flushed) = mpsc::sync_channel(0);
    send(Message::Flushed(waiter));
    let _written_or_stuck = flushed.recv_timeout(Duration::from_millis(200));
}

fn send(message: Message) {
    let _dropped_if_full = WRITER.get().map(|writer| writer.try_send(message));
}

struct Queue;

impl Write for Queue {
    fn write(&mut self, line: &[u8]) -> io::Result<usize> {
        send(Message::Line(line.into()));
        Ok(line.len())
    }

    fn flush(&mut self) -> io::Result<()> {
        Ok(())
    }
}
