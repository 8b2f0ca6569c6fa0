//! The limit on write stalls: on each runtime's own sockets, and a manual clock.
//!
//! They are Unix sockets, because unlike TCP's their buffers never grow by themselves.

use std::io::Read;
use std::os::unix::net::UnixStream;
use std::time::Duration;

use tidegate_core::runtime::Runtime;
use tidegate_core::time::{Instant, ManualClock};
use tidegate_host::service::{Server, ServerContext};
use tidegate_http::RequestOutcome::Cancelled;
use tidegate_http::{Http, Listener};

use crate::app::App;
use crate::client::{Client, request};
use crate::server::{Executor, GENEROUS, On, eventually, patient, with_runtime};

on_every_runtime!(
    a_client_that_takes_nothing_is_dropped_at_the_limit,
    room_that_the_socket_never_announced_is_no_progress,
);

const LIMIT: Duration = Duration::from_secs(30);
const LENDS_AFTER: Duration = Duration::from_secs(2);

/// Floods a client until the socket is full, calls `meanwhile`, and lets the limit pass once.
fn is_dropped_at_the_limit(on: On, meanwhile: impl FnOnce(&mut UnixStream)) {
    let (executor, app, clock) = (Executor::new(on), App::new(1), ManualClock::new());
    let folder = tempfile::tempdir().unwrap();
    let path = folder.path().join("http");
    let listener = with_runtime!(&executor, |rt| Listener::bind_unix(rt, &path)).unwrap();
    let limits = patient().write_stall_timeout(LIMIT).build().unwrap();
    let runtime = executor.handle().with_timer(clock.clone());
    let context = ServerContext::new(runtime.clone(), app.lifecycle.clone());
    let serving = runtime.spawn(
        Http::new(listener, app.router())
            .limits(limits)
            .serve(context),
    );

    let stream = UnixStream::connect(&path).unwrap();
    stream.set_read_timeout(Some(GENEROUS)).unwrap();
    let mut client = Client(std::io::BufReader::new(stream));
    client.send(request("/flood"));
    // First comes the time at which it would lend its permit, if anybody wanted it.
    eventually(|| clock.next_deadline() == Some(Instant::ZERO + LENDS_AFTER));
    let mut waiting = 0;
    eventually(|| {
        std::thread::sleep(Duration::from_millis(50));
        let now = rustix::io::ioctl_fionread(client.0.get_ref()).unwrap();
        std::mem::replace(&mut waiting, now) == now && now > 0
    });
    meanwhile(client.0.get_mut());
    assert_eq!(app.permits(), (1, 0));

    clock.advance(LIMIT);
    eventually(|| app.outcomes() == [Cancelled]);
    client.assert_dropped();
    serving.abort();
}

fn a_client_that_takes_nothing_is_dropped_at_the_limit(on: On) {
    is_dropped_at_the_limit(on, |_| {});
}

/// async-io tries to write whenever it is polled, as it is when the limit is up. With TCP the
/// kernel makes a little room by itself. Here the client does, short of the three quarters that
/// would make the socket writable.
fn room_that_the_socket_never_announced_is_no_progress(on: On) {
    is_dropped_at_the_limit(on, |socket| {
        let waiting = rustix::io::ioctl_fionread(&*socket).unwrap();
        socket
            .read_exact(&mut vec![0; waiting as usize / 2])
            .unwrap();
    });
}
