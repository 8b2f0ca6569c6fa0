//! A service's process in a folder of its own, and its clients.

use std::fs::{self, File};
use std::io::{Read, Write};
use std::net::{Ipv4Addr, SocketAddr, TcpListener, TcpStream};
use std::path::PathBuf;
use std::process::{Child, Command};
use std::thread;
use std::time::{Duration, Instant};

use crate::provider::Provider;

const PATIENCE: Duration = Duration::from_secs(120);

pub(crate) struct Site {
    pub(crate) provider: Provider,
    pub(crate) process: Option<Child>,
    program: &'static str,
    folder: tempfile::TempDir,
    address: SocketAddr,
}

pub(crate) fn until<T>(what: &str, mut look: impl FnMut() -> Option<T>) -> T {
    let began = Instant::now();
    loop {
        if let Some(seen) = look() {
            return seen;
        }
        assert!(began.elapsed() < PATIENCE, "it never came to this: {what}");
        thread::sleep(Duration::from_millis(20));
    }
}

impl Site {
    pub(crate) fn new(program: &'static str) -> Self {
        let (provider, folder) = (Provider::start(), tempfile::tempdir().unwrap());
        Self {
            provider,
            process: None,
            program,
            folder,
            address: ([127, 0, 0, 1], 0).into(),
        }
    }

    pub(crate) fn path(&self, name: &str) -> PathBuf {
        self.folder.path().join(name)
    }

    pub(crate) fn log(&self) -> String {
        fs::read_to_string(self.path("log")).unwrap()
    }

    /// Kills the process if there is one, and starts another. It gives the log if that one fails.
    pub(crate) fn restart(&mut self) -> Result<(), String> {
        self.kill();
        // An address of its own, so that no other socket can take the port meanwhile.
        let host = Ipv4Addr::from(0x7f01_0000 | u32::from(self.provider.port));
        self.address = TcpListener::bind((host, 0))
            .and_then(|it| it.local_addr())
            .unwrap();
        // A write beyond a limit on the size of files then fails, and does not end the process.
        let mut command = Command::new("/bin/sh");
        command
            .args(["-c", "trap '' XFSZ; exec \"$0\"", self.program])
            .current_dir(&self.folder)
            .env_clear();
        command
            .env("LISTEN", self.address.to_string())
            .env("PROVIDER", &self.provider.url);
        self.process = Some(
            command
                .stderr(File::create(self.path("log")).unwrap())
                .spawn()
                .unwrap(),
        );
        until("it listens, or fails", || {
            match self.process.as_mut()?.try_wait().unwrap() {
                Some(_) => Some(Err(self.log())),
                None => TcpStream::connect(self.address).ok().map(|_| Ok(())),
            }
        })
    }

    pub(crate) fn kill(&mut self) {
        if let Some(mut process) = self.process.take() {
            process.kill().and_then(|()| process.wait()).unwrap();
        }
    }

    /// Dropping the connection hangs up.
    pub(crate) fn send(&self, tenant: &str, order: &str, body: &str) -> TcpStream {
        let headers = format!("x-tenant: {tenant}\r\nidempotency-key: {order}");
        match self.program == env!("CARGO_BIN_EXE_released") {
            true => self.request(&format!("POST /charge/{order}"), &headers, body),
            false => self.request("POST /pay", &headers, body),
        }
    }

    pub(crate) fn charge(&self, tenant: &str, order: &str, body: &str) -> (u16, String) {
        reply(self.send(tenant, order, body))
    }

    /// Retries as a client would, until the answer is final.
    pub(crate) fn insist(&self, tenant: &str, order: &str, body: &str) -> (u16, String) {
        until(order, || {
            Some(self.charge(tenant, order, body))
                .filter(|(status, _)| ![409, 429, 503].contains(status))
        })
    }

    pub(crate) fn probe(&self, path: &str) -> u16 {
        reply(self.request(&format!("GET {path}"), "x-tenant: probe", "")).0
    }

    fn request(&self, line: &str, headers: &str, body: &str) -> TcpStream {
        let (mut stream, len) = (TcpStream::connect(self.address).unwrap(), body.len());
        let head = format!("host: test\r\nconnection: close\r\n{headers}\r\ncontent-length: {len}");
        stream
            .write_all(format!("{line} HTTP/1.1\r\n{head}\r\n\r\n{body}").as_bytes())
            .unwrap();
        stream
    }
}

impl Drop for Site {
    fn drop(&mut self) {
        self.kill();
    }
}

fn reply(mut stream: TcpStream) -> (u16, String) {
    let mut text = String::new();
    stream
        .set_read_timeout(Some(PATIENCE))
        .and_then(|()| stream.read_to_string(&mut text))
        .unwrap();
    (
        text[9..12].parse().unwrap(),
        text.split_once("\r\n\r\n").unwrap().1.into(),
    )
}
