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
    idle_connections_give_up_their_descriptors,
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
    let mut server = Server::on(executor, listener, App::new(CLIENTS), patient());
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
    /// Each client has sent `request`, and more are waiting than the server can open.
    fn start(on: On, request: &str) -> Self {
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
        let clients = (0..CLIENTS)
            .map(|_| Client::sending(address, request))
            .collect();
        Self {
            child,
            _output: output,
            clients,
        }
    }
}

/// It keeps its connection busy until the client sends one more byte.
const UPLOAD: &str =
    "POST /echo HTTP/1.1\r\nhost: test\r\nx-tenant: acme\r\ncontent-length: 2\r\n\r\nh";

fn the_server_recovers_once_descriptors_are_free(on: On) {
    let mut server = Starved::start(on, UPLOAD);
    for mut client in server.clients.drain(..) {
        client.send("i");
        assert_eq!(client.reply().text(), "hi");
    }
    assert!(server.child.wait().unwrap().success());
}

fn the_backlog_is_answered_with_no_descriptor_to_spare(on: On) {
    let mut server = Starved::start(on, UPLOAD);
    drop(server.child.stdin.take());
    for client in &mut server.clients {
        client.send("i");
        assert_eq!(client.reply().text(), "hi");
    }
    assert!(server.child.wait().unwrap().success());
}

fn idle_connections_give_up_their_descriptors(on: On) {
    let mut server = Starved::start(on, &request("/hello"));
    for client in &mut server.clients {
        assert_eq!(client.reply().text(), "hello");
    }
    assert!(server.child.wait().unwrap().success());
}
