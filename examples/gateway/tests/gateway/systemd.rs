use std::os::linux::net::SocketAddrExt;
use std::os::unix::net::{SocketAddr, UnixDatagram};

use std::process::Command;
use std::{fs, net, thread};

use gateway::{Client, Gateway, PATIENCE, Setup, Signal, Succession, until};

use crate::{Checked, PROGRAM, PROMPT, on_each_runtime};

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

#[test]
fn systemd_is_told_to_follow_the_successor() {
    on_each_runtime(PROMPT, |setup| {
        let path = setup.config().with_file_name("notify");
        let (socket, mut command) = (UnixDatagram::bind(&path)?, setup.command());
        socket.set_read_timeout(Some(PATIENCE))?;
        command
            .env("NOTIFY_SOCKET", &path)
            .env("WATCHDOG_USEC", "1000000");
        let mut gateways = Succession::start(&setup, &mut command)?;
        read_until(&socket, "READY=1")?;
        gateways.upgrade()?;
        let mut heard = read_until(&socket, &format!("MAINPID={}", gateways.pid()?))?;
        for _ in 0..2 {
            heard.extend(read_until(&socket, "WATCHDOG=1")?);
        }
        assert!(!heard.contains(&"STOPPING=1".into()), "{heard:?}");
        gateways.terminate()?;
        read_until(&socket, "STOPPING=1")?;
        Ok(())
    });
}

#[test]
#[ignore = "needs systemd's tools; the `runtime` CI stage installs them and runs it"]
fn a_socket_from_systemd_is_served_and_handed_on() {
    on_each_runtime(PROMPT, |setup| {
        let address = net::TcpListener::bind("127.0.0.1:0")?.local_addr()?;
        let mut command = Command::new("systemd-socket-activate");
        command.args(["--listen", &address.to_string(), PROGRAM]);
        // The gateway is started only when this has connected.
        let first = thread::spawn(move || {
            let mut client = Client::connect(address);
            until("systemd listens", || {
                if client.is_err() {
                    client = Client::connect(address);
                }
                Ok(client.is_ok())
            })?;
            client?.call("POST /charge?id=a", &[("x-tenant", "acme")])
        });
        let mut gateways = Succession::start(&setup, command.args(setup.command().get_args()))?;
        assert_eq!(gateways.first.address, address);
        assert_eq!(first.join().unwrap()?.json()["status"], "applied");
        assert_eq!(gateways.upgrade()?["outcome"], "completed");
        let again = gateways.first.call_as("acme", "POST /charge?id=a")?;
        assert_eq!(again.json()["status"], "already-applied");
        Ok(())
    });
}

#[test]
#[ignore = "needs systemd's tools; the `runtime` CI stage installs them and runs it"]
fn systemd_accepts_the_manuals_units() -> Checked {
    let (folder, mut verify) = (tempfile::tempdir()?, Command::new("systemd-analyze"));
    let units = include_str!("../../../../docs/deploying.md").split("```ini\n# ");
    for unit in units.skip(1).filter_map(|rest| rest.split("```").next()) {
        let (name, unit) = unit.split_once('\n').ok_or("a unit has no name")?;
        let unit = unit.replace("/usr/local/bin/gateway", PROGRAM);
        fs::write(folder.path().join(name), unit)?;
    }
    let units = ["gateway.service", "gateway.socket"].map(|name| folder.path().join(name));
    let output = verify.arg("verify").args(units).output()?;
    let complaints = String::from_utf8_lossy(&output.stderr);
    assert!(
        output.status.success() && !complaints.contains("gateway."),
        "{complaints}"
    );
    Ok(())
}
