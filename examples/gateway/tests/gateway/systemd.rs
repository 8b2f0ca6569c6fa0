use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use gateway::{Gateway, PATIENCE, Setup, Signal};

use crate::{Checked, PROMPT, on_each_runtime};

/// The messages up to and including `last`.
fn read_until(socket: &UnixDatagram, last: &str) -> Checked<Vec<String>> {
    let (mut messages, mut buffer) = (Vec::new(), [0; 256]);
    while messages.last().is_none_or(|message| message != last) {
        let len = socket.recv(&mut buffer)?;
        messages.push(str::from_utf8(&buffer[..len])?.trim_end().to_owned());
    }
    Ok(messages)
}

fn hears_everything(setup: &Setup, socket: &UnixDatagram, address: &str) -> Checked {
    socket.set_read_timeout(Some(PATIENCE))?;
    let mut gateway = Gateway::start(
        setup
            .command()
            .env("NOTIFY_SOCKET", address)
            .env("WATCHDOG_USEC", "1000000"),
    )?;
    read_until(socket, "READY=1")?;
    read_until(socket, "WATCHDOG=1")?;
    assert_eq!(read_until(socket, "WATCHDOG=1")?, ["WATCHDOG=1"]);
    gateway.signal(Signal::TERM)?;
    assert!(!read_until(socket, "STOPPING=1")?.contains(&"READY=1".into()));
    assert_eq!(gateway.wait()?.code, Some(0));
    Ok(())
}

#[test]
fn systemd_hears_ready_the_watchdog_and_stopping() {
    on_each_runtime(PROMPT, |setup| {
        let path = setup.config().with_file_name("notify");
        hears_everything(&setup, &UnixDatagram::bind(&path)?, &path.to_string_lossy())
    });
}

#[test]
fn an_abstract_socket_works_too() {
    on_each_runtime(PROMPT, |setup| {
        let name = format!("tidegate-test-{}", fastrand::u64(..));
        let socket = UnixDatagram::bind_addr(&SocketAddr::from_abstract_name(&name)?)?;
        hears_everything(&setup, &socket, &format!("@{name}"))
    });
}
