//! The file of a listening Unix socket.

use std::os::unix::fs::{FileTypeExt, MetadataExt};
use std::path::{Path, PathBuf};
use std::{fs, io};

use rustix::io::{Errno, ioctl_fionbio};
use rustix::net::{self, AddressFamily, SocketAddrUnix, SocketType};

use crate::handover::Offer;

/// Removes a socket's file when dropped, unless another process serves there.
#[derive(Debug)]
pub struct SocketFile {
    path: PathBuf,
    identity: Option<(u64, u64)>,
    offer: Option<Offer>,
}

impl SocketFile {
    /// The file that is at `path` now.
    pub fn new(path: &Path, offer: Option<Offer>) -> Self {
        Self {
            path: path.into(),
            identity: identity(path),
            offer,
        }
    }

    /// Where it is.
    pub fn path(&self) -> &Path {
        &self.path
    }
}

impl Drop for SocketFile {
    fn drop(&mut self) {
        let is_shared = self.offer.as_ref().is_some_and(Offer::is_shared);
        if !is_shared && self.identity.is_some() && identity(&self.path) == self.identity {
            _ = fs::remove_file(&self.path);
        }
    }
}

/// Calls `bind`, and again if `path` was only taken by a socket that nothing listens on any more.
pub fn bind_replacing_dead(path: &Path, bind: impl Fn() -> io::Result<()>) -> io::Result<()> {
    match bind() {
        Err(error) if error.kind() == io::ErrorKind::AddrInUse && is_dead(path) => {
            fs::remove_file(path)?;
            bind()
        }
        bound => bound,
    }
}

fn is_dead(path: &Path) -> bool {
    let connect = || {
        let probe = net::socket(AddressFamily::UNIX, SocketType::STREAM, None)?;
        ioctl_fionbio(&probe, true)?;
        net::connect(&probe, &SocketAddrUnix::new(path)?)
    };
    fs::symlink_metadata(path).is_ok_and(|file| file.file_type().is_socket())
        && connect() == Err(Errno::CONNREFUSED)
}

fn identity(path: &Path) -> Option<(u64, u64)> {
    let file = fs::symlink_metadata(path).ok()?;
    Some((file.dev(), file.ino()))
}
