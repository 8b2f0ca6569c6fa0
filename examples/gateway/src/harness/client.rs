use std::io::{self, BufRead, BufReader, Read, Write};
use std::net::{SocketAddr, TcpStream};

use serde_json::Value;

use super::PATIENCE;

/// One HTTP/1.1 connection, with each step of an exchange in the caller's hands.
#[derive(Debug)]
pub struct Client(BufReader<TcpStream>);

/// A response.
#[derive(Debug)]
pub struct Reply {
    /// The status code.
    pub status: u16,
    /// The headers, with names in lower case.
    pub headers: Vec<(String, String)>,
    /// The body, or nothing if only the head has been read.
    pub body: Vec<u8>,
}

impl Client {
    /// Connects.
    pub fn connect(address: SocketAddr) -> io::Result<Self> {
        let socket = TcpStream::connect_timeout(&address, PATIENCE)?;
        socket.set_read_timeout(Some(PATIENCE))?;
        socket.set_nodelay(true)?;
        Ok(Self(BufReader::new(socket)))
    }

    /// The socket, for sending what is not a whole request.
    pub fn socket(&mut self) -> &mut TcpStream {
        self.0.get_mut()
    }

    /// Sends `request`, such as `GET /work`, and reads the whole response.
    pub fn call(&mut self, request: &str, headers: &[(&str, &str)]) -> io::Result<Reply> {
        self.send(request, headers)?;
        self.reply()
    }

    /// Sends `POST /pay` for `tenant`, and reads the whole response.
    pub fn pay(&mut self, tenant: &str, key: &str, body: impl AsRef<[u8]>) -> io::Result<Reply> {
        self.send_pay(tenant, key, body)?;
        self.reply()
    }

    /// Only sends `POST /pay`.
    pub fn send_pay(&mut self, tenant: &str, key: &str, body: impl AsRef<[u8]>) -> io::Result<()> {
        let headers = [("x-tenant", tenant), ("idempotency-key", key)];
        self.send_body("POST /pay", &headers, body)
    }

    /// Only sends.
    pub fn send(&mut self, request: &str, headers: &[(&str, &str)]) -> io::Result<()> {
        self.write(request, headers, &[])
    }

    /// Only sends, with a body and its length.
    pub fn send_body(
        &mut self,
        request: &str,
        headers: &[(&str, &str)],
        body: impl AsRef<[u8]>,
    ) -> io::Result<()> {
        let length = body.as_ref().len().to_string();
        let headers = [headers, &[("content-length", &length)]].concat();
        self.write(request, &headers, body.as_ref())
    }

    /// Reads a whole response.
    pub fn reply(&mut self) -> io::Result<Reply> {
        let mut reply = self.head()?;
        self.body(&mut reply)?;
        Ok(reply)
    }

    /// Reads a response up to its body.
    pub fn head(&mut self) -> io::Result<Reply> {
        let mut head = Vec::new();
        while !head.ends_with(b"\r\n\r\n") {
            head.extend(self.line()?);
        }
        let mut headers = [httparse::EMPTY_HEADER; 32];
        let mut parsed = httparse::Response::new(&mut headers);
        parsed.parse(&head).map_err(io::Error::other)?;
        let text = |header: &httparse::Header| {
            (
                header.name.to_lowercase(),
                String::from_utf8_lossy(header.value).into(),
            )
        };
        Ok(Reply {
            status: parsed.code.unwrap_or(0),
            headers: parsed.headers.iter().map(text).collect(),
            body: Vec::new(),
        })
    }

    /// Reads the body that follows `reply`. One that is cut short is an error.
    pub fn body(&mut self, reply: &mut Reply) -> io::Result<()> {
        if let Some(length) = reply.header("content-length") {
            reply.body = vec![0; length.parse().map_err(io::Error::other)?];
            return self.0.read_exact(&mut reply.body);
        }
        loop {
            let size = match httparse::parse_chunk_size(&self.line()?) {
                Ok(httparse::Status::Complete((_, size))) => size,
                _ => return Err(io::Error::other("a chunk has no size")),
            };
            (&mut self.0).take(size).read_to_end(&mut reply.body)?;
            self.line()?;
            if size == 0 {
                return Ok(());
            }
        }
    }

    fn write(&mut self, request: &str, headers: &[(&str, &str)], body: &[u8]) -> io::Result<()> {
        let headers: String = headers
            .iter()
            .flat_map(|(name, value)| [name, ": ", value, "\r\n"])
            .collect();
        let head = format!("{request} HTTP/1.1\r\nhost: gateway\r\n{headers}\r\n");
        self.socket().write_all(&[head.as_bytes(), body].concat())
    }

    fn line(&mut self) -> io::Result<Vec<u8>> {
        let mut line = Vec::new();
        self.0.read_until(b'\n', &mut line)?;
        if line.ends_with(b"\n") {
            Ok(line)
        } else {
            Err(io::ErrorKind::UnexpectedEof.into())
        }
    }
}

impl Reply {
    /// The value of the header `name`.
    pub fn header(&self, name: &str) -> Option<&str> {
        self.headers
            .iter()
            .find(|(found, _)| found == name)
            .map(|(_, value)| value.as_str())
    }

    /// The body as JSON, or null.
    pub fn json(&self) -> Value {
        serde_json::from_slice(&self.body).unwrap_or_default()
    }
}
