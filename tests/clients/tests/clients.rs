//! h2load, nginx, wrk, curl and grpcurl against the README's service. The `clients` CI stage
//! installs them and runs these.

#![cfg(target_os = "linux")]

use std::io::{BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpListener, TcpStream};
use std::process::{Child, Command, Stdio};
use std::time::{Duration, Instant};
use std::{fs, thread};

use rustix::process::{Pid, Signal, kill_process};

/// A child process, which is killed when dropped.
struct Process(Child);

impl Process {
    fn start(command: &mut Command) -> Self {
        let child = command.stdout(Stdio::piped()).spawn();
        Self(child.unwrap_or_else(|error| panic!("{command:?}: {error}")))
    }

    fn signal(&self, signal: Signal) {
        kill_process(Pid::from_child(&self.0), signal).unwrap();
    }

    /// Its exit code and the rest of its output.
    fn finish(mut self) -> (Option<i32>, String) {
        let mut output = String::new();
        if let Some(mut stdout) = self.0.stdout.take() {
            stdout.read_to_string(&mut output).unwrap();
        }
        (self.0.wait().unwrap().code(), output)
    }
}

impl Drop for Process {
    fn drop(&mut self) {
        _ = self.0.kill().and_then(|()| self.0.wait());
    }
}

/// Runs a command line whose arguments have no spaces, for at most two minutes.
fn client(line: &str) -> Process {
    Process::start(Command::new("timeout").arg("120").args(line.split(' ')))
}

fn serve(address: &str, grace_ms: Option<u32>) -> (Process, SocketAddr) {
    let mut command = Command::new(env!("CARGO_BIN_EXE_tidegate-clients"));
    command
        .arg(address)
        .envs(grace_ms.map(|ms| ("GRACE_MS", ms.to_string())));
    let (mut service, mut line) = (Process::start(&mut command), String::new());
    BufReader::new(service.0.stdout.as_mut().unwrap())
        .read_line(&mut line)
        .unwrap();
    (service, line.trim().parse().unwrap())
}

fn stop(service: Process) {
    service.signal(Signal::TERM);
    assert_eq!(service.finish().0, Some(0));
}

fn send(address: SocketAddr, tenant: &str, request: &str, rest: &str) -> TcpStream {
    let mut stream = TcpStream::connect(address).unwrap();
    write!(
        stream,
        "{request} HTTP/1.1\r\nhost: test\r\nx-tenant: {tenant}\r\n{rest}"
    )
    .unwrap();
    stream
}

#[track_caller]
fn eventually(mut holds: impl FnMut() -> bool) {
    let began = Instant::now();
    while !holds() {
        assert!(began.elapsed() < Duration::from_secs(60));
        thread::sleep(Duration::from_millis(20));
    }
}

/// The number in front of `word`.
#[track_caller]
fn count(output: &str, word: &str) -> u64 {
    let before = output.split_once(&format!(" {word}")).expect(output).0;
    before
        .split_whitespace()
        .last()
        .unwrap()
        .parse()
        .expect(output)
}

#[test]
#[ignore = "needs h2load"]
fn h2load_uploads_on_one_connection_are_all_served() {
    let (folder, (_service, address)) = (tempfile::tempdir().unwrap(), serve("127.0.0.1:0", None));
    let file = folder.path().join("body");
    for (size, path) in [
        (64 << 10, "upload"),
        (900 << 10, "upload"),
        (900 << 10, "hello"),
    ] {
        fs::write(&file, vec![b'x'; size]).unwrap();
        let load = format!(
            "h2load -n 64 -c 1 -m 64 -N 20 -d {} -H x-tenant:acme http://{address}/{path}",
            file.display()
        );
        let output = client(&load).finish().1;
        assert_eq!(
            [count(&output, "succeeded"), count(&output, "2xx")],
            [64; 2],
            "{output}"
        );
    }
}

#[test]
#[ignore = "needs h2load"]
fn no_request_of_h2loads_fails_at_a_sigterm() {
    for grace_ms in [None, Some(0)] {
        let (service, address) = serve("127.0.0.1:0", grace_ms);
        let load = client(&format!(
            "h2load -n 100000000 -c 8 -m 32 -H x-tenant:acme http://{address}/hello"
        ));
        thread::sleep(Duration::from_secs(1));
        stop(service);
        // After a GOAWAY it does not connect again, and counts what it never sent as failed.
        let output = load.finish().1;
        assert!(count(&output, "2xx") > 0, "{output}");
        assert_eq!(
            [count(&output, "2xx"), count(&output, "5xx")],
            [count(&output, "succeeded"), 0],
            "{output}"
        );
        assert!(
            count(&output, "started") - count(&output, "succeeded") <= 8 * 32,
            "{output}"
        );
    }
}

#[test]
#[ignore = "needs nginx and wrk"]
fn no_request_through_nginx_fails_while_two_services_restart_in_turn() {
    // By default nginx opens a connection for each request, and sends no POST twice.
    let keep_alive = (
        "keepalive 32;",
        r#"proxy_http_version 1.1; proxy_set_header Connection "";"#,
    );
    for (method, (pooling, version)) in
        [("GET", ("", "")), ("POST", ("", "")), ("POST", keep_alive)]
    {
        let mut services = [(); 2].map(|()| serve("127.0.0.1:0", Some(300))).map(Some);
        let [a, b] = [0, 1].map(|index| services[index].as_ref().unwrap().1);
        let proxy = TcpListener::bind("127.0.0.1:0")
            .unwrap()
            .local_addr()
            .unwrap();
        let folder = tempfile::tempdir().unwrap();
        let home = folder.path().display();
        let temporary = ["client_body", "proxy", "fastcgi", "uwsgi", "scgi"]
            .map(|kind| format!("{kind}_temp_path {home};"));
        // It would not try a server that has refused once for 10 s, which is longer than these
        // restarts are apart.
        let config = format!(
            "daemon off; master_process off; pid {home}/pid; events {{}}
             http {{ access_log off; {}
                 upstream both {{ server {a} max_fails=0; server {b} max_fails=0; {pooling} }}
                 server {{ listen {proxy}; location / {{ proxy_pass http://both; {version} }} }} }}",
            temporary.concat()
        );
        fs::write(folder.path().join("nginx.conf"), config).unwrap();
        fs::write(
            folder.path().join("wrk.lua"),
            format!("wrk.method = '{method}'"),
        )
        .unwrap();
        let _nginx = Process::start(
            Command::new("nginx").args(format!("-e {home}/log -c {home}/nginx.conf").split(' ')),
        );
        eventually(|| TcpStream::connect(proxy).is_ok());

        let wrk = format!("-t 1 -c 32 -d 600 --timeout 60 -s {home}/wrk.lua http://{proxy}/hello");
        let load = Process::start(
            Command::new("wrk")
                .args(["-H", "x-tenant: acme"])
                .args(wrk.split(' ')),
        );
        for turn in 0..6 {
            thread::sleep(Duration::from_millis(400));
            let (service, address) = services[turn % 2].take().unwrap();
            stop(service);
            services[turn % 2] = Some(serve(&address.to_string(), Some(300)));
        }
        load.signal(Signal::INT);
        let output = load.finish().1;
        let log = fs::read_to_string(folder.path().join("log")).unwrap();
        let other: Vec<_> = log
            .lines()
            .filter(|line| !line.contains("Connection refused"))
            .collect();
        assert!(count(&output, "requests in") > 100, "{output}");
        assert!(
            !output.contains("Non-2xx") && !output.contains("Socket errors"),
            "{method} {pooling}: {output}{other:#?}"
        );
    }
}

#[test]
#[ignore = "needs grpcurl"]
fn grpcurl_gets_the_documented_codes() {
    let (_service, address) = serve("127.0.0.1:0", None);
    // It exits with 64 more than the code.
    let check = |header: &str| {
        let proto = concat!(
            "-import-path ",
            env!("CARGO_MANIFEST_DIR"),
            " -proto health.proto"
        );
        let line = format!(
            "grpcurl -plaintext -max-time 1 {proto} -H {header} {address} grpc.health.v1.Health/Check"
        );
        client(&line).finish().0.unwrap()
    };
    const INVALID_ARGUMENT: i32 = 64 + 3;
    const RESOURCE_EXHAUSTED: i32 = 64 + 8;
    eventually(|| check("x-tenant:acme") == 0);
    eventually(|| check("x-other:acme") == INVALID_ARGUMENT);
    let _at_its_bound = client(&format!(
        "h2load -n 1250 -c 5 -m 250 -H x-tenant:loud http://{address}/never"
    ));
    // A check that came too early has queued, and left a place free when it gave up.
    let mut more = Vec::new();
    eventually(|| {
        more.push(send(address, "loud", "GET /never", "\r\n"));
        check("x-tenant:loud") == RESOURCE_EXHAUSTED
    });
}

#[test]
#[ignore = "needs curl"]
fn curl_gets_a_reply_that_was_sent_before_its_upload_ended() {
    let (folder, (_service, address)) = (tempfile::tempdir().unwrap(), serve("127.0.0.1:0", None));
    let file = folder.path().join("body");
    fs::write(&file, vec![b'x'; 2_000_000]).unwrap();
    for protocol in ["--http1.1", "--http2-prior-knowledge"] {
        let options = format!(
            "-sS {protocol} --limit-rate 1M -H Expect: -H x-tenant:acme --data-binary @{}",
            file.display()
        );
        let ended = client(&format!("curl {options} http://{address}/hello")).finish();
        assert_eq!(ended, (Some(0), "hello".into()), "{protocol}");
        let nobody = options.replace("x-tenant", "x-other");
        let (code, refusal) = client(&format!("curl {nobody} http://{address}/hello")).finish();
        assert!(
            code == Some(0) && refusal.contains("missing_tenant"),
            "{protocol}: {code:?} {refusal}"
        );
    }

    // Many clients read nothing until they have sent everything.
    let mut stream = send(
        address,
        "acme",
        "POST /hello",
        "content-length: 2000000\r\n\r\n",
    );
    for _ in 0..20 {
        thread::sleep(Duration::from_millis(100));
        stream.write_all(&[0; 100_000]).unwrap();
    }
    let mut reply = String::new();
    stream.read_to_string(&mut reply).unwrap();
    assert!(reply.ends_with("hello"));
}

#[test]
#[ignore = "needs curl"]
fn curl_gives_up_on_a_payment_and_its_repeat_gets_the_first_response() {
    for protocol in ["--http1.1", "--http2-prior-knowledge"] {
        let (_service, address) = serve("127.0.0.1:0", None);
        let pay = |options: &str| {
            let curl = format!("curl -si {protocol} -H x-tenant:acme {options}");
            client(&format!("{curl} http://{address}/pay")).finish()
        };
        const TIMED_OUT: Option<i32> = Some(28);
        assert_eq!(pay("-H Idempotency-Key:k -d 3000 -m 1").0, TIMED_OUT);

        let mut repeat = String::new();
        eventually(|| {
            repeat = pay("-H Idempotency-Key:\"k\" -d 3000").1;
            !repeat.contains("in_progress")
        });
        assert!(repeat.ends_with("run 1"), "{protocol}: {repeat}");
        let repeat = pay("-H Idempotency-Key:k -d 3000").1;
        assert!(repeat.contains("idempotent-replayed: true") && repeat.ends_with("run 1"));
        for (options, status) in [("-H Idempotency-Key:k -d 0", "422"), ("-d 0", "400")] {
            assert_eq!(pay(options).1.split(' ').nth(1), Some(status), "{protocol}");
        }
    }
}

#[test]
#[ignore = "needs curl"]
fn clients_that_stall_do_not_keep_curl_waiting() {
    for (request, rest) in [
        ("POST /upload", "content-length: 1000\r\n\r\nhalf"),
        ("GET /stream", "\r\n"),
    ] {
        let (_service, address) = serve("127.0.0.1:0", None);
        let _stalled: Vec<_> = (0..32)
            .map(|n| send(address, &format!("t{}", n / 16), request, rest))
            .collect();
        thread::sleep(Duration::from_millis(500));
        // Sooner than any limit would drop them.
        let ended = client(&format!(
            "curl -sS -m 20 -H x-tenant:other http://{address}/hello"
        ))
        .finish();
        assert_eq!(ended, (Some(0), "hello".into()), "{request}");
    }
}

#[test]
#[ignore = "takes 50 s, on the kernel's own clock"]
fn a_client_that_reads_16_kb_a_second_is_not_cut() {
    let (_service, address) = serve("127.0.0.1:0", None);
    let mut stream = TcpStream::connect(address).unwrap();
    rustix::net::sockopt::set_socket_recv_buffer_size(&stream, 128 << 10).unwrap();
    write!(
        stream,
        "GET /stream HTTP/1.1\r\nhost: test\r\nx-tenant: acme\r\n\r\n"
    )
    .unwrap();
    for _ in 0..500 {
        stream.read_exact(&mut [0; 1600]).unwrap();
        thread::sleep(Duration::from_millis(100));
    }
    // More than the kernel's buffers could still hold of a connection that was closed.
    stream.read_exact(&mut vec![0; 32 << 20]).unwrap();
}
