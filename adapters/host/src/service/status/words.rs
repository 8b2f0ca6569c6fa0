//! Small pieces of sentences.

use std::fmt::{self, Write};
use std::time::Duration;

/// Text on one line, with nothing in it that a terminal would act on, and no longer than a screen.
pub(super) struct Printable<'a>(pub(super) &'a str);

impl fmt::Display for Printable<'_> {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let mut letters = self.0.chars();
        for letter in letters.by_ref().take(2_000) {
            match letter {
                '"' | '\'' | '\\' => f.write_char(letter)?,
                _ => write!(f, "{}", letter.escape_debug())?,
            }
        }
        letters.next().map_or(Ok(()), |_| f.write_str("…"))
    }
}

/// A duration, to about three digits.
pub(super) struct Span(pub(super) Duration);

impl fmt::Display for Span {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.0.as_secs() {
            0 => write!(f, "{}ms", self.0.as_millis()),
            1..60 => write!(f, "{:.1}s", self.0.as_secs_f64()),
            seconds @ 60..3_600 => write!(f, "{}m{}s", seconds / 60, seconds % 60),
            seconds => write!(f, "{}h{}m", seconds / 3_600, seconds / 60 % 60),
        }
    }
}

/// Such as "1 request" or "2 requests".
pub(super) fn count(number: usize, noun: &str) -> String {
    format!("{number} {noun}{}", if number == 1 { "" } else { "s" })
}
