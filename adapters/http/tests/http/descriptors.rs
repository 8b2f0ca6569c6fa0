//! Running out of descriptors. The limit is per process, so the server runs in a child.

use std::io::{BufRead, BufReader, Lines, Read};
use std::net::SocketAddr;
use std::process::{Child, ChildStdout, Command, Stdio};

use rustix::process::{Resource, getrlimit, setrlimit};

use crate::app::App;
use crate::client::{Client, request};
use crate::server::{Executor, On, Server, patient};

on_every_runtime!(
    the_server_recovers_once_descriptors_are_free,
    the_backlog_is_answered_with_no_descriptor_to_spare,
);

const LIMIT: u64 = 48;
const CLIENTS: usize = 120;

#[test]
#[ignore = "the child process of the other tests here"]
fn child() {
    let name = std::env::var("TIDEGATE_TEST_RUNTIME").unwrap();
    let all = [
        On::TokioCurrentThread,
        On::TokioMultiThread,
        On::Smol,
        On::AsyncStd,
    ];
    let on = all.into_iter().find(|on| format!("{on:?}") == name);
    let executor = Executor::new(on.unwrap());
    let listener = executor.bind();
    let mut server = Server::on(executor, listener, App::new(16), patient());
    assert_eq!(Client::connect(server.address()).get("/hello").status, 200);

    let mut limit = getrlimit(Resource::Nofile);
    limit.current = Some(LIMIT);
    setrlimit(Resource::Nofile, limit).unwrap();
    println!("\nlistening on {}", server.address());
    std::io::stdin().read_to_end(&mut Vec::new()).unwrap();
    server.lifecycle.close();
    server.join();
}

/// A server that closes when its standard input does.
struct Starved {
    child: Child,
    _output: Lines<BufReader<ChildStdout>>,
    clients: Vec<Client>,
}

impl Starved {
    /// Each client has sent a request, and more are waiting than the server can open.
    fn start(on: On) -> Self {
        let mut child = Command::new(std::env::current_exe().unwrap())
            .args(["descriptors::child", "--exact", "--ignored", "--nocapture"])
            .env("TIDEGATE_TEST_RUNTIME", format!("{on:?}"))
            .stdin(Stdio::piped())
            .stdout(Stdio::piped())
            .spawn()
            .unwrap();
        let mut output = BufReader::new(child.stdout.take().unwrap()).lines();
        let address =
            output.find_map(|line| line.ok()?.strip_prefix("listening on ")?.parse().ok());
        let address: SocketAddr = address.unwrap();
        let mut clients: Vec<_> = (0..CLIENTS)
            .map(|_| Client::sending(address, request("/hello")))
            .collect();

        assert_eq!(clients[0].reply().status, 200);
        std::thread::sleep(std::time::Duration::from_millis(100));
        assert_eq!(clients[0].get("/hello").status, 200);
        let last = clients[CLIENTS - 1].0.get_ref();
        last.set_nonblocking(true).unwrap();
        assert_eq!(
            last.peek(&mut [0]).unwrap_err().kind(),
            std::io::ErrorKind::WouldBlock
        );
        last.set_nonblocking(false).unwrap();
        clients.remove(0);
        Self {
            child,
            _output: output,
            clients,
        }
    }
}

fn the_server_recovers_once_descriptors_are_free(on: On) {
    let mut server = Starved::start(on);
    for mut client in server.clients.drain(..) {
        assert_eq!(client.reply().text(), "hello");
    }
    assert!(server.child.wait().unwrap().success());
}

fn the_backlog_is_answered_with_no_descriptor_to_spare(on: On) {
    let mut server = Starved::start(on);
    drop(server.child.stdin.take());
    let statuses: Vec<_> = server
        .clients
        .iter_mut()
        .map(|c| c.reply().status)
        .collect();
    assert!(statuses.iter().all(|status| [200, 503].contains(status)));
    assert_eq!(statuses.last(), Some(&503));
    assert!(server.child.wait().unwrap().success());
}
