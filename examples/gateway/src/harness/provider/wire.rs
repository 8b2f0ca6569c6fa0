//! The provider's side of HTTP/1.1: one request to a connection, with a declared length.

use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{TcpListener, TcpStream};

use crate::PATIENCE;

pub(super) struct Connection(BufReader<TcpStream>);

pub(super) struct Request {
    pub(super) method: String,
    pub(super) path: String,
    pub(super) body: Vec<u8>,
}

/// The standard library's backlog of 128 would drop connections in a burst.
pub(super) fn listen() -> io::Result<TcpListener> {
    let listener = TcpListener::bind("127.0.0.1:0")?;
    rustix::net::listen(&listener, 4096)?;
    Ok(listener)
}

impl Connection {
    pub(super) fn new(socket: TcpStream) -> io::Result<Self> {
        socket.set_read_timeout(Some(PATIENCE))?;
        Ok(Self(BufReader::new(socket)))
    }

    pub(super) fn request(&mut self) -> io::Result<Request> {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            if self.0.read_until(b'\n', &mut head)? == 0 {
                return Err(io::ErrorKind::UnexpectedEof.into());
            }
        }
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut parsed = httparse::Request::new(&mut headers);
        parsed.parse(&head).map_err(io::Error::other)?;
        let length = (parsed.headers.iter())
            .find(|header| header.name.eq_ignore_ascii_case("content-length"))
            .map_or(Ok(0), |header| {
                String::from_utf8_lossy(header.value).parse()
            });
        let mut body = vec![0; length.map_err(io::Error::other)?];
        self.0.read_exact(&mut body)?;
        Ok(Request {
            method: parsed.method.unwrap_or_default().into(),
            path: parsed.path.unwrap_or_default().into(),
            body,
        })
    }

    /// Declares `missing` more bytes than it sends.
    pub(super) fn answer(self, status: u16, body: &[u8], missing: usize) -> io::Result<()> {
        let head = format!(
            "HTTP/1.1 {status} \r\ncontent-type: text/plain\r\ncontent-length: {}\r\n\
             connection: close\r\n\r\n",
            body.len() + missing
        );
        self.0
            .into_inner()
            .write_all(&[head.as_bytes(), body].concat())
    }

    pub(super) fn until_closed(mut self) -> io::Result<()> {
        io::copy(&mut self.0, &mut io::sink()).map(drop)
    }
}
