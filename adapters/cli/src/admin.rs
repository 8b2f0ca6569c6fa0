//! Asking a running service, over its admin socket.

use std::io;
use std::path::Path;

use crate::failure::Failure;
use crate::output::{Output, printable};

/// Prints the answer to `question`.
pub(crate) fn ask(socket: &Path, question: &str, out: &mut Output) -> Result<(), Failure> {
    let format = if out.json { "json" } else { "text" };
    let reply = exchange(socket, &format!("{format} {question}\n")).map_err(|error| {
        let hint = match error.kind() {
            io::ErrorKind::NotFound => "; is the service running, with its admin socket on?",
            io::ErrorKind::ConnectionRefused => "; nothing listens there",
            io::ErrorKind::PermissionDenied => "; only the service's own user can open it",
            io::ErrorKind::WouldBlock => "; it did not answer in time, so it may be stopped",
            _ => "",
        };
        Failure::Refused(format!("cannot ask {socket:?}: {error}{hint}"))
    })?;
    // The service escapes what it sends, but the socket may be anybody's.
    let safe = |line: &str| {
        String::from_iter(
            line.split_inclusive('\\')
                .map(|part| match part.strip_suffix('\\') {
                    Some(text) => printable(text) + "\\",
                    None => printable(part),
                }),
        )
    };
    match String::from_utf8_lossy(&reply).split_once('\n') {
        Some(("ok", answer)) => Ok(answer.lines().try_for_each(|line| out.line(safe(line)))?),
        Some(("error", why)) => Err(Failure::Refused(safe(why.trim_end()))),
        _ => Err(Failure::Refused(format!(
            "{socket:?} did not answer as a service's admin socket does"
        ))),
    }
}

#[cfg(unix)]
fn exchange(socket: &Path, question: &str) -> io::Result<Vec<u8>> {
    use std::io::{Read, Write};
    use std::os::unix::net::UnixStream;
    use std::sync::mpsc;
    use std::time::Duration;

    const PATIENCE: Duration = Duration::from_secs(5);
    const LONGEST_REPLY: u64 = 64 << 20;
    let (socket, question, (sender, reply)) =
        (socket.to_owned(), question.to_owned(), mpsc::channel());
    let talk = move || {
        let (mut stream, mut reply) = (UnixStream::connect(socket)?, Vec::new());
        stream.write_all(question.as_bytes())?;
        stream
            .take(LONGEST_REPLY)
            .read_to_end(&mut reply)
            .map(|_| reply)
    };
    // Connecting has no time limit of its own.
    std::thread::Builder::new().spawn(move || sender.send(talk()))?;
    reply
        .recv_timeout(PATIENCE)
        .or(Err(io::ErrorKind::WouldBlock))?
}

#[cfg(not(unix))]
fn exchange(_: &Path, _: &str) -> io::Result<Vec<u8>> {
    Err(io::ErrorKind::Unsupported.into())
}
