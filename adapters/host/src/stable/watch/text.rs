//! Text as editors save it, turned into text as parsers expect it.

use std::borrow::Cow;

use crate::stable::FileErrorKind;

/// Checks that `bytes` are UTF-8, drops a byte-order mark, and turns CRLF into LF.
pub(super) fn decode(bytes: &[u8]) -> Result<Cow<'_, str>, FileErrorKind> {
    let text = str::from_utf8(bytes).map_err(|error| {
        let lines = bytes[..error.valid_up_to()].split(|&byte| byte == b'\n');
        FileErrorKind::NotUtf8 {
            line: lines.count(),
        }
    })?;
    let text = text.strip_prefix('\u{feff}').unwrap_or(text);
    Ok(if text.contains("\r\n") {
        text.replace("\r\n", "\n").into()
    } else {
        text.into()
    })
}
