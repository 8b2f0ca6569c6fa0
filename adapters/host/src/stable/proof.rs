//! Proofs, from its contents, that a file is complete.

use tidegate_core::BoxError;
use tidegate_core::runtime::Panic;

use super::{FileErrorKind, FileOptions};

/// Seeks the end marker in `text`, and gives the validator `bytes`, which it was decoded from.
pub(super) fn check(bytes: &[u8], text: &[u8], options: &FileOptions) -> Result<(), FileErrorKind> {
    if let Some(marker) = &options.end_marker
        && !ends_with(text, marker.as_bytes())
    {
        let marker = marker.clone();
        return Err(FileErrorKind::NoEndMarker { marker });
    }
    match &options.validator {
        Some(validator) => contained(|| (validator.0)(bytes)),
        None => Ok(()),
    }
}

/// Runs a user's parser or validator.
pub(super) fn contained<T>(run: impl FnOnce() -> Result<T, BoxError>) -> Result<T, FileErrorKind> {
    Panic::catch(run)
        .map_err(FileErrorKind::Panicked)?
        .map_err(FileErrorKind::Invalid)
}

fn ends_with(bytes: &[u8], marker: &[u8]) -> bool {
    fn backwards(text: &[u8]) -> impl Iterator<Item = &u8> {
        let text = text.trim_ascii_end();
        text.iter().rev().filter(|&&byte| byte != b'\r')
    }
    let mut bytes = backwards(bytes);
    backwards(marker).all(|byte| bytes.next() == Some(byte))
}
