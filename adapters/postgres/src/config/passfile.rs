//! The password file, whose lines are `host:port:database:user:password`.

use std::path::PathBuf;
use std::{fs, io};

#[derive(Clone)]
pub(crate) struct Passfile(pub(super) PathBuf);

impl Passfile {
    /// The password on the first line that matches a host, port, database and user, or else a
    /// sentence on why there is none. It blocks.
    pub(crate) fn find(&self, wanted: [&str; 4]) -> Result<Vec<u8>, String> {
        let path = &self.0;
        let bytes = self
            .read()
            .map_err(|error| format!("the password file {path:?} is not used: {error}"))?;
        bytes
            .split(|byte| *byte == b'\n')
            .filter(|line| !line.starts_with(b"#"))
            .find_map(|line| password_in(line.strip_suffix(b"\r").unwrap_or(line), wanted))
            .filter(|password| !password.is_empty())
            .ok_or_else(|| format!("the password file {path:?} has none for this login"))
    }

    fn read(&self) -> io::Result<Vec<u8>> {
        let metadata = fs::metadata(&self.0)?;
        if !metadata.is_file() {
            return Err(io::Error::other("it is not a plain file"));
        }
        #[cfg(unix)]
        if std::os::unix::fs::MetadataExt::mode(&metadata) & 0o077 != 0 {
            return Err(io::Error::other(
                "others have access to it, so its mode must be 0600 or less",
            ));
        }
        fs::read(&self.0)
    }
}

fn password_in(line: &[u8], wanted: [&str; 4]) -> Option<Vec<u8>> {
    let mut rest = line;
    for wanted in wanted {
        let (text, tail) = field(rest);
        if !rest.starts_with(b"*:") && text != wanted.as_bytes() {
            return None;
        }
        rest = tail?;
    }
    Some(field(rest).0)
}

/// The text up to the first colon that has no backslash, and what follows if there is one.
fn field(line: &[u8]) -> (Vec<u8>, Option<&[u8]>) {
    let (mut text, mut rest) = (Vec::new(), line.iter());
    while let Some(byte) = rest.next() {
        match byte {
            b':' => return (text, Some(rest.as_slice())),
            b'\\' => text.push(*rest.next().unwrap_or(byte)),
            _ => text.push(*byte),
        }
    }
    (text, None)
}
