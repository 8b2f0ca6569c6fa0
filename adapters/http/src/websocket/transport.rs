//! The connection as the codec wants it: `WouldBlock` stands for `Pending`.
//!
//! It gives the codec one frame at a time. So the codec never has unparsed input, and can be
//! replaced between messages; and a close frame can be kept back.

use std::io::{self, Cursor, Read, Write};
use std::pin::Pin;
use std::task::{Context, Poll, Waker};

use hyper::rt::{Read as _, ReadBuf, Write as _};
use hyper::upgrade::Upgraded;
use tungstenite::protocol::frame::FrameHeader;
use tungstenite::protocol::frame::coding::{Control, OpCode};

pub(super) const READ_SIZE: usize = 4096;

pub(super) struct Transport {
    io: Upgraded,
    waker: Waker,
    /// What has been read from the connection, and not yet by the codec.
    input: Cursor<Vec<u8>>,
    frame_left: u64,
    mid_message: bool,
    write_blocked: bool,
    /// Whether the client has shown life since this was cleared.
    pub(super) heard: bool,
    pub(super) hold_close: bool,
    pub(super) close_is_held: bool,
}

impl Transport {
    pub(super) fn new(io: Upgraded, waker: Waker) -> Self {
        Self {
            io,
            waker,
            input: Cursor::default(),
            frame_left: 0,
            mid_message: false,
            write_blocked: false,
            heard: false,
            hold_close: false,
            close_is_held: false,
        }
    }

    pub(super) fn is_between_messages(&self) -> bool {
        self.frame_left == 0 && !self.mid_message
    }

    /// Throws input away until the client closes its side.
    pub(super) fn discard(&mut self) -> io::Result<()> {
        self.frame_left = u64::MAX;
        io::copy(self, &mut io::sink()).map(drop)
    }

    fn unread(&self) -> &[u8] {
        &self.input.get_ref()[self.input.position() as usize..]
    }

    /// Adds to the input. Returns whether there was more.
    fn fill(&mut self) -> io::Result<bool> {
        let mut space = [0; READ_SIZE];
        let mut buf = ReadBuf::new(&mut space);
        self.poll(|io, cx| io.poll_read(cx, buf.unfilled()))?;
        self.input = Cursor::new([self.unread(), buf.filled()].concat());
        self.heard = true;
        Ok(!buf.filled().is_empty())
    }

    /// Finds how long the next frame is. What is no frame is left to the codec to refuse.
    fn begin_frame(&mut self) -> io::Result<()> {
        loop {
            let mut unread = Cursor::new(self.unread());
            let (parsed, header_length) = (FrameHeader::parse(&mut unread), unread.position());
            self.frame_left = match parsed {
                Ok(None) if self.fill()? => continue,
                Ok(None) | Err(_) => u64::MAX,
                Ok(Some((header, length))) => {
                    match header.opcode {
                        OpCode::Control(Control::Close) if self.hold_close => {
                            self.close_is_held = true;
                            return Err(io::ErrorKind::WouldBlock.into());
                        }
                        OpCode::Control(_) => {}
                        OpCode::Data(_) => self.mid_message = !header.is_final,
                    }
                    length.saturating_add(header_length)
                }
            };
            return Ok(());
        }
    }

    fn poll<T>(
        &mut self,
        operation: impl FnOnce(Pin<&mut Upgraded>, &mut Context<'_>) -> Poll<io::Result<T>>,
    ) -> io::Result<T> {
        let cx = &mut Context::from_waker(&self.waker);
        match operation(Pin::new(&mut self.io), cx) {
            Poll::Ready(result) => result,
            Poll::Pending => Err(io::ErrorKind::WouldBlock.into()),
        }
    }
}

impl Read for Transport {
    fn read(&mut self, buf: &mut [u8]) -> io::Result<usize> {
        if self.frame_left == 0 {
            self.begin_frame()?;
        }
        if self.unread().is_empty() {
            self.fill()?;
        }
        let read = (&mut self.input).take(self.frame_left).read(buf)?;
        self.frame_left -= read as u64;
        Ok(read)
    }
}

impl Write for Transport {
    fn write(&mut self, buf: &[u8]) -> io::Result<usize> {
        let written = self.poll(|io, cx| io.poll_write(cx, buf));
        // Only a client that reads makes room in a connection that was full.
        self.heard |= self.write_blocked && written.is_ok();
        self.write_blocked = written.is_err();
        written
    }

    fn flush(&mut self) -> io::Result<()> {
        self.poll(|io, cx| io.poll_flush(cx))
    }
}
