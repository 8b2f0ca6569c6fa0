//! Tables and JSON, in which text from a journal stays text.

use std::fmt::Display;
use std::io::{self, BufWriter, StdoutLock, Write};
use std::time::{Duration, UNIX_EPOCH};

use serde_json::Value;
use tidegate::fencing::{AttemptKey, EffectKey, Token};

pub(crate) struct Output {
    stdout: BufWriter<StdoutLock<'static>>,
    pub(crate) json: bool,
    items: u64,
}

impl Output {
    pub(crate) fn new(json: bool) -> Self {
        Self {
            stdout: BufWriter::new(io::stdout().lock()),
            json,
            items: 0,
        }
    }

    pub(crate) fn line(&mut self, line: impl Display) -> io::Result<()> {
        writeln!(self.stdout, "{line}")
    }

    /// Prints whichever was asked for.
    pub(crate) fn either(&mut self, json: &Value, text: impl Display) -> io::Result<()> {
        if self.json {
            self.line(json)
        } else {
            self.line(text)
        }
    }

    /// Adds to a JSON array that is printed as it goes, one item a line.
    pub(crate) fn item(&mut self, item: &Value) -> io::Result<()> {
        self.items += 1;
        write!(
            self.stdout,
            "{}\n{item}",
            if self.items == 1 { "[" } else { "," }
        )
    }

    pub(crate) fn end_items(&mut self) -> io::Result<()> {
        self.line(if self.items == 0 { "[]" } else { "\n]" })
    }

    pub(crate) fn flush(&mut self) -> io::Result<()> {
        self.stdout.flush()
    }
}

pub(crate) fn warn(message: impl Display) {
    _ = writeln!(io::stderr(), "tidegate: {message}");
}

/// Rows with their columns lined up.
pub(crate) fn table<const N: usize>(rows: impl IntoIterator<Item = [String; N]>) -> String {
    let rows: Vec<_> = rows.into_iter().collect();
    let width = |column: usize| {
        rows.iter()
            .map(|row| row[column].chars().count())
            .max()
            .unwrap_or(0)
    };
    let widths: [usize; N] = std::array::from_fn(width);
    let line = |row: &[String; N]| {
        let cells: String = row
            .iter()
            .zip(widths)
            .map(|(cell, width)| format!("{cell:width$}  "))
            .collect();
        cells.trim_end().to_owned()
    };
    rows.iter().map(line).collect::<Vec<_>>().join("\n")
}

/// Stored bytes on one line, with nothing in them that a terminal would act on.
pub(crate) fn printable(bytes: impl AsRef<[u8]>) -> String {
    let mut text = String::new();
    for chunk in bytes.as_ref().utf8_chunks() {
        for letter in chunk.valid().chars() {
            if matches!(letter, '"' | '\'') {
                text.push(letter);
            } else {
                text.extend(letter.escape_debug());
            }
        }
        text.extend(chunk.invalid().escape_ascii().map(char::from));
    }
    text
}

/// A name, or the id of something that has none.
pub(crate) fn name_or(name: &str, id: impl Display) -> String {
    if name.is_empty() {
        id.to_string()
    } else {
        printable(name)
    }
}

/// Sets `field` to the bytes if they are UTF-8, and `field_hex` if they are not.
pub(crate) fn put_bytes(object: &mut Value, field: &str, bytes: &[u8]) {
    match std::str::from_utf8(bytes) {
        Ok(text) => object[field] = text.into(),
        Err(_) => {
            object[format!("{field}_hex")] = bytes
                .iter()
                .map(|byte| format!("{byte:02x}"))
                .collect::<String>()
                .into();
        }
    }
}

pub(crate) fn put_key(json: &mut Value, key: &EffectKey) {
    put_attempt(json, key.attempt());
    put_token(json, key.token());
    (json["digest"], json["revision"]) = (
        key.digest().to_string().into(),
        key.revision().to_string().into(),
    );
}

pub(crate) fn put_attempt(json: &mut Value, attempt: AttemptKey) {
    json["run"] = attempt.action().run().to_string().into();
    json["action"] = attempt.action().id().to_string().into();
    json["attempt"] = attempt.number().get().into();
}

pub(crate) fn put_token(json: &mut Value, token: Token) {
    (json["environment"], json["epoch"]) = (
        token.environment().to_string().into(),
        token.epoch().get().into(),
    );
}

/// RFC 3339, in UTC. A time that it cannot express is shown as the last that it can.
pub(crate) fn timestamp(unix_time: Duration) -> String {
    const END_OF_9999: Duration = Duration::from_millis(253_402_300_799_999);
    humantime::format_rfc3339_millis(UNIX_EPOCH + unix_time.min(END_OF_9999)).to_string()
}

pub(crate) fn size(bytes: u64) -> String {
    match bytes {
        0..1_000 => format!("{bytes} bytes"),
        1_000..1_000_000 => format!("{:.1} kB", bytes as f64 / 1e3),
        _ => format!("{:.1} MB", bytes as f64 / 1e6),
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn any_stored_time_can_be_shown() {
        assert_eq!(
            timestamp(Duration::from_millis(1_500)),
            "1970-01-01T00:00:01.500Z"
        );
        assert_eq!(
            timestamp(Duration::from_millis(u64::MAX)),
            "9999-12-31T23:59:59.999Z"
        );
    }
}
