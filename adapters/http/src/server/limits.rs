use std::time::Duration;

use tidegate_core::__private::{check_count, check_nonzero};
use tidegate_core::SettingError;

/// What an [`Http`](super::Http) server allows a connection. `Duration::MAX` turns a timeout off.
///
/// ```
/// # use std::time::Duration;
/// # use tidegate_http::Limits;
/// let limits = Limits::builder().header_timeout(Duration::from_secs(5)).build()?;
///
/// let refused = Limits::builder().connections(0).build().unwrap_err();
/// assert_eq!(refused.to_string(), "connections is 0, but must be at least 1");
/// # Ok::<(), tidegate_core::SettingError>(())
/// ```
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct Limits {
    pub(super) connections: usize,
    pub(super) streams: u32,
    pub(super) header_size: u32,
    pub(super) headers: usize,
    pub(super) header_timeout: Duration,
    pub(super) idle_timeout: Duration,
    pub(super) read_stall_timeout: Duration,
    pub(super) write_stall_timeout: Duration,
    pub(super) ping_timeout: Duration,
    pub(super) linger: Duration,
}

impl Limits {
    /// hyper parses this many without allocating.
    pub(super) const HEADERS: usize = 100;

    /// Starts from the defaults.
    pub fn builder() -> LimitsBuilder {
        LimitsBuilder(Self::default())
    }
}

impl Default for Limits {
    fn default() -> Self {
        Self {
            connections: 16_384,
            streams: 256,
            header_size: 64 * 1024,
            headers: Self::HEADERS,
            header_timeout: Duration::from_secs(30),
            idle_timeout: Duration::from_secs(620),
            read_stall_timeout: Duration::from_secs(30),
            write_stall_timeout: Duration::from_secs(30),
            ping_timeout: Duration::from_secs(40),
            linger: Duration::from_millis(500),
        }
    }
}

/// Builds [`Limits`]. None of them may be zero.
#[derive(Clone, Debug)]
#[must_use]
pub struct LimitsBuilder(Limits);

impl LimitsBuilder {
    /// The most connections open at once, WebSockets included. Idle ones give way to further
    /// ones, which otherwise wait in the listener's backlog. The default is 16,384.
    pub fn connections(mut self, most: usize) -> Self {
        self.0.connections = most;
        self
    }

    /// The most requests at once on one HTTP/2 connection. The default is 256.
    pub fn streams(mut self, most: u32) -> Self {
        self.0.streams = most;
        self
    }

    /// The largest head of a request, in bytes, from 1 KiB to 256 KiB. A larger one is
    /// answered 431. The default is 64 KiB.
    pub fn header_size(mut self, bytes: u32) -> Self {
        self.0.header_size = bytes;
        self
    }

    /// The most header fields in an HTTP/1 request, up to 4,096. One with more is answered 431. The
    /// default is 100.
    pub fn headers(mut self, most: usize) -> Self {
        self.0.headers = most;
        self
    }

    /// The time for a request's head to arrive: from the accept for a connection's first,
    /// handshakes included, and from its first byte for a later one on HTTP/1. The default is 30 s.
    pub fn header_timeout(mut self, limit: Duration) -> Self {
        self.0.header_timeout = limit;
        self
    }

    /// How long a connection stays open between requests. The default is 620 s, which outlasts
    /// the common load balancers', so that they never send on a connection as it closes.
    pub fn idle_timeout(mut self, limit: Duration) -> Self {
        self.0.idle_timeout = limit;
        self
    }

    /// How long a client may send nothing of a body that is being waited for. Then reading it
    /// fails, and the request is answered 408. gRPC streams are exempt. The default is 30 s.
    pub fn read_stall_timeout(mut self, limit: Duration) -> Self {
        self.0.read_stall_timeout = limit;
        self
    }

    /// How long an HTTP/2 client has to answer a ping, which it is sent after half that long of
    /// silence. Then its connection is dropped. The default is 40 s.
    pub fn ping_timeout(mut self, limit: Duration) -> Self {
        self.0.ping_timeout = limit;
        self
    }

    /// How long a client may take nothing of a response that is waiting to be sent. Then its
    /// connection, or its HTTP/2 stream, is dropped. The default is 30 s.
    pub fn write_stall_timeout(mut self, limit: Duration) -> Self {
        self.0.write_stall_timeout = limit;
        self
    }

    /// How long a closing connection waits for its client: for a request that has not fully
    /// arrived, or to acknowledge the end. The default is 500 ms.
    pub fn linger(mut self, limit: Duration) -> Self {
        self.0.linger = limit;
        self
    }

    /// Checks the settings.
    pub fn build(self) -> Result<Limits, SettingError> {
        let limits = self.0;
        check_count("connections", limits.connections as u64, 1, u64::MAX)?;
        check_count("streams", limits.streams.into(), 1, u64::MAX)?;
        check_count("header_size", limits.header_size.into(), 1024, 256 * 1024)?;
        check_count("headers", limits.headers as u64, 1, 4096)?;
        check_nonzero("read_stall_timeout", limits.read_stall_timeout)?;
        check_nonzero("ping_timeout", limits.ping_timeout)?;
        check_nonzero("header_timeout", limits.header_timeout)?;
        check_nonzero("idle_timeout", limits.idle_timeout)?;
        check_nonzero("write_stall_timeout", limits.write_stall_timeout)?;
        check_nonzero("linger", limits.linger)?;
        Ok(limits)
    }
}
