//! A message is a kind, a 32-bit length and that many bytes, and can carry one descriptor.
//!
//! Two different builds speak this to each other. So a kind that is not known is skipped, and any
//! other change needs a new [`GREETING`].

use std::io::{self, IoSlice, IoSliceMut, Read, Write};
use std::mem::MaybeUninit;
use std::os::fd::{AsFd, BorrowedFd, OwnedFd};
use std::os::unix::net::UnixStream;

use rustix::io::{FdFlags, fcntl_setfd, retry_on_intr};
use rustix::net::{
    RecvAncillaryBuffer, RecvAncillaryMessage, RecvFlags, SendAncillaryBuffer,
    SendAncillaryMessage, SendFlags, recv, recvmsg, sendmsg,
};

/// A successor's own children inherit its variable, so only this is proof.
pub(super) const GREETING: &[u8] = b"tidegate hand-over 1\n";

/// The predecessor's standard input.
pub(super) const STDIN: u8 = b's';
/// A key, with a socket unless it stands for a journal. Items are numbered from 0.
pub(super) const ITEM: u8 = b'i';
/// The predecessor's process id.
pub(super) const END: u8 = b'e';
/// The numbers of the items that were taken.
pub(super) const READY: u8 = b'r';
/// For how many more seconds the predecessor may run.
pub(super) const GO: u8 = b'g';
pub(super) const ABORT: u8 = b'a';
/// The number of the item that it was accepted on.
pub(super) const CONNECTION: u8 = b'c';
pub(super) const RELEASED: u8 = b'l';

const MAX_LEN: u32 = 1 << 16;

pub(super) struct Message {
    pub(super) kind: u8,
    pub(super) body: Vec<u8>,
    pub(super) socket: Option<OwnedFd>,
}

impl Message {
    pub(super) fn numbers(&self) -> impl Iterator<Item = u32> {
        (self.body.as_chunks().0.iter()).map(|&bytes| u32::from_le_bytes(bytes))
    }
}

pub(super) fn send(
    mut channel: &UnixStream,
    kind: u8,
    body: &[u8],
    socket: Option<BorrowedFd<'_>>,
) -> io::Result<()> {
    let bytes = [&[kind][..], &(body.len() as u32).to_le_bytes(), body].concat();
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = SendAncillaryBuffer::new(&mut space);
    if socket.is_some() {
        control.push(SendAncillaryMessage::ScmRights(socket.as_slice()));
    }
    #[cfg(not(target_vendor = "apple"))]
    let flags = SendFlags::NOSIGNAL;
    #[cfg(target_vendor = "apple")]
    let flags = SendFlags::empty();
    let sent = retry_on_intr(|| sendmsg(channel, &[IoSlice::new(&bytes)], &mut control, flags))?;
    channel.write_all(&bytes[sent..])
}

/// A read that times out before a message has begun can be repeated.
pub(super) fn receive(mut channel: &UnixStream) -> io::Result<Message> {
    let mut head = [0; 5];
    let mut space = [MaybeUninit::uninit(); rustix::cmsg_space!(ScmRights(1))];
    let mut control = RecvAncillaryBuffer::new(&mut space);
    #[cfg(target_os = "linux")]
    let flags = RecvFlags::CMSG_CLOEXEC;
    #[cfg(not(target_os = "linux"))]
    let flags = RecvFlags::empty();
    let read = retry_on_intr(|| {
        recvmsg(
            channel,
            &mut [IoSliceMut::new(&mut head)],
            &mut control,
            flags,
        )
    })?;
    let socket = control.drain().find_map(|message| match message {
        RecvAncillaryMessage::ScmRights(mut sockets) => sockets.next(),
        _ => None,
    });
    if let Some(socket) = &socket {
        fcntl_setfd(socket, FdFlags::CLOEXEC)?;
    }
    channel.read_exact(&mut head[read.bytes..])?;
    let [kind, len @ ..] = head;
    let len = u32::from_le_bytes(len);
    if len > MAX_LEN {
        return Err(io::ErrorKind::InvalidData.into());
    }
    let mut body = vec![0; len as usize];
    channel.read_exact(&mut body)?;
    Ok(Message { kind, body, socket })
}

/// Whether the greeting is the next thing to be read. It reads nothing.
pub(super) fn is_greeted(channel: impl AsFd) -> bool {
    let (mut first, flags) = ([0; GREETING.len()], RecvFlags::PEEK | RecvFlags::DONTWAIT);
    recv(channel, &mut first, flags).is_ok() && first == GREETING
}

pub(super) fn is_timeout(error: &io::Error) -> bool {
    matches!(
        error.kind(),
        io::ErrorKind::WouldBlock | io::ErrorKind::TimedOut
    )
}
