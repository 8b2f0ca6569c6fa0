//! Blocking clients: HTTP/1.1 and HTTP/2 by hand, to misbehave with, and hyper's HTTP/2.

use std::collections::HashMap;
use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use bytes::Bytes;
use http::{Request, Response};
use http_body_util::{BodyExt, Full};
use hyper::body::Incoming;
use hyper::client::conn::http2::{self, SendRequest};
use hyper_util::rt::{TokioExecutor, TokioIo};

use crate::server::GENEROUS;

pub(crate) const PREFACE: &[u8] = b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n";
pub(crate) const SETTINGS: &[u8] = &[0, 0, 0, 4, 0, 0, 0, 0, 0];
pub(crate) const GOAWAY: u8 = 7;

pub(crate) fn request(path: &str) -> String {
    format!("GET {path} HTTP/1.1\r\nhost: test\r\nx-tenant: acme\r\n\r\n")
}

/// An HTTP/2 `GET` on `stream`, with the tenant `acme`.
pub(crate) fn headers_frame(stream: u8, path: &str) -> Vec<u8> {
    let mut block = vec![0x82, 0x86, 0x04, path.len() as u8];
    block.extend(path.bytes());
    block.extend(b"\x01\x04test\x00\x08x-tenant\x04acme");
    [
        &[0, 0, block.len() as u8, 1, 5, 0, 0, 0, stream],
        &block[..],
    ]
    .concat()
}

pub(crate) fn connect(address: SocketAddr) -> TcpStream {
    let stream = TcpStream::connect(address).unwrap();
    stream.set_read_timeout(Some(GENEROUS)).unwrap();
    stream.set_write_timeout(Some(GENEROUS)).unwrap();
    stream
}

pub(crate) struct Client<S = TcpStream>(pub(crate) BufReader<S>);

#[derive(Debug)]
pub(crate) struct Reply {
    pub(crate) status: u16,
    headers: HashMap<String, String>,
    pub(crate) body: Vec<u8>,
}

impl Reply {
    pub(crate) fn header(&self, name: &str) -> Option<&str> {
        self.headers.get(name).map(String::as_str)
    }

    pub(crate) fn text(&self) -> &str {
        str::from_utf8(&self.body).unwrap()
    }

    /// The status, and the cause that the JSON names.
    pub(crate) fn problem(&self) -> (u16, String) {
        let json: serde_json::Value = serde_json::from_slice(&self.body).unwrap();
        (self.status, json["error"].as_str().unwrap().to_owned())
    }
}

impl Client {
    pub(crate) fn connect(address: SocketAddr) -> Self {
        Self(BufReader::new(connect(address)))
    }

    /// Connects and sends `bytes`.
    pub(crate) fn sending(address: SocketAddr, bytes: impl AsRef<[u8]>) -> Self {
        let mut client = Self::connect(address);
        client.send(bytes);
        client
    }
}

impl<S: Read + Write> Client<S> {
    pub(crate) fn send(&mut self, bytes: impl AsRef<[u8]>) {
        self.0.get_mut().write_all(bytes.as_ref()).unwrap();
    }

    #[track_caller]
    pub(crate) fn get(&mut self, path: &str) -> Reply {
        self.send(request(path));
        self.reply()
    }

    #[track_caller]
    pub(crate) fn reply(&mut self) -> Reply {
        let mut reply = self.head().unwrap();
        if let Some(len) = reply.header("content-length") {
            reply.body = vec![0; len.parse().unwrap()];
            self.0.read_exact(&mut reply.body).unwrap();
        } else {
            while let Some(chunk) = self.chunk().unwrap() {
                reply.body.extend(chunk);
            }
        }
        reply
    }

    pub(crate) fn head(&mut self) -> io::Result<Reply> {
        let status = self.line()?[9..12].parse().unwrap();
        let mut headers = HashMap::new();
        while let Some((name, value)) = self.line()?.split_once(": ") {
            headers.insert(name.to_owned(), value.to_owned());
        }
        let body = Vec::new();
        Ok(Reply {
            status,
            headers,
            body,
        })
    }

    /// The next chunk of a body, or `None` at its proper end.
    pub(crate) fn chunk(&mut self) -> io::Result<Option<Vec<u8>>> {
        let mut chunk = vec![0; usize::from_str_radix(&self.line()?, 16).unwrap()];
        self.0.read_exact(&mut chunk)?;
        self.line()?;
        Ok(Some(chunk).filter(|chunk| !chunk.is_empty()))
    }

    /// The type of the next HTTP/2 frame.
    pub(crate) fn frame(&mut self) -> io::Result<u8> {
        let mut head = [0; 9];
        self.0.read_exact(&mut head)?;
        let len = u32::from_be_bytes([0, head[0], head[1], head[2]]);
        self.0.read_exact(&mut vec![0; len as usize])?;
        Ok(head[3])
    }

    /// Reads on until the server has closed or reset the connection.
    #[track_caller]
    pub(crate) fn assert_dropped(&mut self) {
        if let Err(error) = io::copy(&mut self.0, &mut io::sink()) {
            assert_eq!(error.kind(), io::ErrorKind::ConnectionReset);
        }
    }

    #[track_caller]
    pub(crate) fn assert_closed_cleanly(&mut self) {
        assert_eq!(self.0.fill_buf().unwrap(), b"");
    }

    fn line(&mut self) -> io::Result<String> {
        let mut line = String::new();
        self.0.read_line(&mut line)?;
        let line = line.strip_suffix("\r\n").map(str::to_owned);
        line.ok_or(io::ErrorKind::UnexpectedEof.into())
    }
}

/// hyper's client on one prior-knowledge HTTP/2 connection, with the protocol's default windows.
pub(crate) struct Http2 {
    sender: SendRequest<Full<Bytes>>,
    runtime: tokio::runtime::Runtime,
}

pub(crate) type Started = tokio::task::JoinHandle<hyper::Result<Response<Incoming>>>;

impl Http2 {
    pub(crate) fn connect(address: SocketAddr) -> Self {
        let mut builder = tokio::runtime::Builder::new_multi_thread();
        let runtime = builder.worker_threads(1).enable_all().build().unwrap();
        let sender = runtime.block_on(async {
            let stream = tokio::net::TcpStream::connect(address).await.unwrap();
            stream.set_nodelay(true).unwrap();
            let mut builder = http2::Builder::new(TokioExecutor::new());
            let handshake = builder
                .initial_stream_window_size(65_535)
                .handshake(TokioIo::new(stream));
            let (sender, connection) = handshake.await.unwrap();
            tokio::spawn(connection);
            sender
        });
        Self { sender, runtime }
    }

    pub(crate) fn start(&mut self, path: &str) -> Started {
        let request = Request::get(format!("http://test{path}")).header("x-tenant", "acme");
        let request = request.body(Full::default()).unwrap();
        self.runtime.spawn(self.sender.send_request(request))
    }

    pub(crate) fn head(&self, started: Started) -> Response<Incoming> {
        self.wait(started).unwrap().unwrap()
    }

    pub(crate) fn open(&mut self, path: &str) -> Response<Incoming> {
        let started = self.start(path);
        self.head(started)
    }

    pub(crate) fn body(&self, response: Response<Incoming>) -> hyper::Result<Bytes> {
        Ok(self.wait(response.collect())?.to_bytes())
    }

    pub(crate) fn get(&mut self, path: &str) -> (u16, Bytes) {
        let response = self.open(path);
        (response.status().as_u16(), self.body(response).unwrap())
    }

    fn wait<F: Future>(&self, future: F) -> F::Output {
        let bounded = async { tokio::time::timeout(GENEROUS, future).await };
        self.runtime.block_on(bounded).unwrap()
    }
}
