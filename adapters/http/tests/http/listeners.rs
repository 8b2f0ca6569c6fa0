use std::io::{self, BufRead};

use tidegate_core::runtime::{RuntimeHandle, Threads};
use tidegate_http::{Listener, Socket};
use tidegate_smol::Smol;
use tokio::io::{AsyncReadExt, AsyncWriteExt, BufStream};

use crate::app::{App, LARGE};
use crate::client::Client;
use crate::server::{Executor, On, Server, patient, with_runtime};

on_every_runtime!(
    a_port_in_use_is_named,
    an_erased_runtime_can_listen,
    a_socket_that_is_already_listening_can_be_taken_over,
    a_slow_or_failed_handshake_holds_up_no_other,
);

fn a_port_in_use_is_named(on: On) {
    let executor = Executor::new(on);
    let first = executor.bind();
    let address = first.local_addr().unwrap();
    assert_eq!(first.to_string(), address.to_string());

    let error = with_runtime!(&executor, |runtime| Listener::bind(runtime, address)).unwrap_err();
    assert_eq!(error.io_error().kind(), io::ErrorKind::AddrInUse);
    assert_eq!(
        error.to_string(),
        format!("cannot listen on {address}: {}", error.io_error())
    );
}

fn an_erased_runtime_can_listen(on: On) {
    let executor = Executor::new(on);
    let listener = Listener::bind(&executor.handle(), "127.0.0.1:0").unwrap();
    let server = Server::on(executor, listener, App::new(1), patient());
    assert_eq!(
        Client::connect(server.address()).get("/hello").text(),
        "hello"
    );
}

#[test]
fn an_erased_runtime_with_no_sockets_is_refused() {
    let error = Listener::bind(&RuntimeHandle::new(Threads), "127.0.0.1:0").unwrap_err();
    assert_eq!(error.io_error().kind(), io::ErrorKind::Unsupported);
}

#[test]
fn an_address_can_be_given_in_any_standard_form() {
    let (smol, home) = (Smol::global(), std::net::Ipv4Addr::LOCALHOST);
    Listener::bind(&smol, (home, 0)).unwrap();
    Listener::bind(&smol, &[std::net::SocketAddr::from((home, 0))][..]).unwrap();
    let taken = Listener::bind(&smol, ("127.0.0.1", 0)).unwrap();
    let port = taken.local_addr().unwrap().port();
    let error = Listener::bind(&smol, ("127.0.0.1", port)).unwrap_err();
    let named = format!(r#"cannot listen on ("127.0.0.1", {port}): "#);
    assert!(format!("{error:?}").starts_with(&named), "{error:?}");
    assert!(std::error::Error::source(&error).unwrap().is::<io::Error>());
}

#[test]
fn a_malformed_address_is_named_on_one_line() {
    let error = Listener::bind(&Smol::global(), "no\nport").unwrap_err();
    assert_eq!(
        error.to_string(),
        "cannot listen on no\\nport: invalid socket address"
    );
}

fn a_socket_that_is_already_listening_can_be_taken_over(on: On) {
    let executor = Executor::new(on);
    let given = std::net::TcpListener::bind("127.0.0.1:0").unwrap();
    let listener = with_runtime!(&executor, |runtime| Listener::from_std(runtime, given)).unwrap();
    let mut server = Server::on(executor, listener, App::new(1), patient());
    assert_eq!(
        Client::connect(server.address()).get("/hello").text(),
        "hello"
    );
    server.lifecycle.close();
    server.join();
}

/// Like TLS, it talks before HTTP does, and then holds output back until it is flushed.
async fn greet(mut socket: Socket) -> io::Result<BufStream<Socket>> {
    match socket.read_u8().await? {
        b'+' => socket.write_all(b"welcome\n").await?,
        b'!' => panic!("on purpose"),
        _ => return Err(io::ErrorKind::InvalidData.into()),
    }
    Ok(BufStream::new(socket))
}

fn a_slow_or_failed_handshake_holds_up_no_other(on: On) {
    let executor = Executor::new(on);
    let listener = executor.bind().handshake(greet);
    let mut server = Server::on(executor, listener, App::new(1), patient());
    let mut slow = Client::connect(server.address());
    Client::sending(server.address(), "-").assert_dropped();
    Client::sending(server.address(), "!").assert_dropped();

    let mut client = Client::sending(server.address(), "+");
    client.0.read_line(&mut String::new()).unwrap();
    assert_eq!(client.get("/hello").text(), "hello");
    assert_eq!(client.get("/large").body.len(), LARGE);
    server.lifecycle.abandon();
    server.join();
    slow.assert_dropped();
}

#[cfg(unix)]
mod unix {
    use std::io::{BufReader, ErrorKind};
    use std::os::unix::net::{UnixListener, UnixStream};
    use std::path::Path;

    use super::*;
    use crate::client::request;
    use crate::server::{GENEROUS, eventually};

    on_every_runtime!(a_unix_socket_is_served_drained_and_removed);

    fn connect(path: &Path) -> Client<UnixStream> {
        let stream = UnixStream::connect(path).unwrap();
        stream.set_read_timeout(Some(GENEROUS)).unwrap();
        Client(BufReader::new(stream))
    }

    fn a_unix_socket_is_served_drained_and_removed(on: On) {
        let (folder, executor) = (tempfile::tempdir().unwrap(), Executor::new(on));
        let path = folder.path().join("http");
        let listener = with_runtime!(&executor, |rt| Listener::bind_unix(rt, &path)).unwrap();
        assert_eq!(listener.to_string(), path.display().to_string());
        let mut server = Server::on(executor, listener, App::new(1), patient().connections(1));
        let mut first = connect(&path);
        assert_eq!(first.get("/tenant").text(), "acme");
        let mut waiting = connect(&path);
        waiting.send(request("/hello"));

        server.lifecycle.close();
        assert_eq!(waiting.reply().status, 200);
        server.join();
        assert!(!path.exists());
    }

    #[test]
    fn only_a_dead_sockets_file_is_replaced() {
        let folder = tempfile::tempdir().unwrap();
        let (socket, file) = (folder.path().join("socket"), folder.path().join("file"));
        let bind = |path| Listener::bind_unix(&Smol::global(), path);
        std::fs::write(&file, "precious").unwrap();
        let live = UnixListener::bind(&socket).unwrap();
        for taken in [&socket, &file] {
            let error = bind(taken).unwrap_err();
            assert_eq!(error.io_error().kind(), ErrorKind::AddrInUse);
            assert!(error.to_string().contains(taken.to_str().unwrap()));
        }
        assert_eq!(std::fs::read(&file).unwrap(), b"precious");

        // A child that another test is starting can share the socket for an instant.
        drop(live);
        eventually(|| bind(&socket).is_ok());
    }

    #[test]
    fn a_successors_file_is_left_alone() {
        let folder = tempfile::tempdir().unwrap();
        let path = folder.path().join("http");
        let old = Listener::bind_unix(&Smol::global(), &path).unwrap();
        std::fs::remove_file(&path).unwrap();
        let _new = UnixListener::bind(&path).unwrap();
        drop(old);
        assert!(path.exists());
    }
}
