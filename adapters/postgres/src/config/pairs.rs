//! The `key=value` form of a connection string.

use super::keyword::Keyword;
use super::malformed;
use super::values::{Pair, is_word};
use crate::error::ConfigError;

pub(super) fn parse(text: &str) -> Result<Vec<Pair>, ConfigError> {
    let mut pairs = Vec::new();
    let mut rest = text.trim_start_matches(is_space);
    let mut after_bare_secret = false;
    while !rest.is_empty() {
        let split = rest
            .split_once('=')
            .map(|(name, tail)| (name.trim_end_matches(is_space), tail));
        let Some((name, tail)) = split.filter(|(name, _)| is_word(name)) else {
            return Err(malformed(if pairs.is_empty() {
                "must begin with postgres:// or postgresql://, or be key=value pairs"
            } else {
                "has a word that is not key=value: put a value with spaces in single quotes"
            }));
        };
        let tail = tail.trim_start_matches(is_space);
        let (value, tail_after) = value(tail)?;
        pairs.push(Pair {
            name: name.into(),
            value,
            may_be_secret: after_bare_secret,
        });
        after_bare_secret =
            Keyword::named(name).is_some_and(Keyword::is_secret) && !tail.starts_with('\'');
        rest = tail_after.trim_start_matches(is_space);
    }
    Ok(pairs)
}

/// Splits off one value, quoted or bare. In both, a backslash takes the next character as it is.
fn value(text: &str) -> Result<(String, &str), ConfigError> {
    let inside = text.strip_prefix('\'');
    let (quoted, mut rest) = (inside.is_some(), inside.unwrap_or(text).chars());
    let mut value = String::new();
    loop {
        match rest.next() {
            Some('\\') => value.extend(rest.next()),
            Some('\'') if quoted => break,
            Some(c) if quoted || !is_space(c) => value.push(c),
            None if quoted => return Err(malformed("has a quote that is never closed")),
            _ => break,
        }
    }
    Ok((value, rest.as_str()))
}

/// C's `isspace`, which unlike Rust's test takes the vertical tab.
fn is_space(c: char) -> bool {
    c.is_ascii_whitespace() || c == '\x0b'
}
