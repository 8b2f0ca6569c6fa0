//! Text as editors save it, turned into text as parsers expect it.

use std::borrow::Cow;

use crate::stable::FileErrorKind;

/// Decodes UTF-8, or whatever a byte-order mark names, and turns CRLF into LF.
pub(super) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, FileErrorKind> {
    let (text, _, malformed) = encoding_rs::UTF_8.decode(bytes);
    // No text has a NUL, but UTF-16 without its mark does, and so does a file zeroed by a crash.
    if malformed || text.contains('\0') {
        let sound = text.split([char::REPLACEMENT_CHARACTER, '\0']).next();
        let line = sound.unwrap_or_default().split('\n').count();
        return Err(FileErrorKind::NotUtf8 { line });
    }
    Ok(match text.contains("\r\n") {
        true => text.replace("\r\n", "\n").into(),
        false => text,
    })
}
