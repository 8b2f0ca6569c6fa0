//! Reads the `Idempotency-Key` header.

use std::fmt::Display;

use http::{HeaderMap, StatusCode};

use crate::problem::Problem;

const MAX_LEN: usize = 255;

/// The client's key. The IETF draft makes it a structured field's string, which is quoted, and
/// most clients send it bare. Both name the same key.
pub(super) fn read(headers: &HeaderMap) -> Result<String, Problem> {
    let mut values = headers.get_all("idempotency-key").iter();
    let value = match (values.next(), values.next()) {
        (Some(value), None) => value.as_bytes().trim_ascii(),
        (Some(_), Some(_)) => return Err(bad("is repeated")),
        (None, _) => {
            let why = "the Idempotency-Key header is missing";
            let status = StatusCode::BAD_REQUEST;
            return Err(Problem::new(status, "missing_idempotency_key", why));
        }
    };
    let is_bare = |byte: &u8| byte.is_ascii_graphic() && *byte != b'"';
    let key = match value {
        [b'"', rest @ ..] => unquote(rest),
        bare if bare.iter().all(is_bare) => Some(String::from_utf8_lossy(bare).into()),
        _ => None,
    };
    let key = key.ok_or_else(|| bad("must be visible ASCII, bare or as one quoted string"))?;
    match key.len() {
        0 => Err(bad("is empty")),
        1..=MAX_LEN => Ok(key),
        len => Err(bad(format!("is {len} bytes long (limit {MAX_LEN})")).count_limit(MAX_LEN)),
    }
}

/// Reads on from the opening quote. Parameters may follow the closing one, and mean nothing.
fn unquote(rest: &[u8]) -> Option<String> {
    let (mut key, mut bytes) = (String::new(), rest.iter().copied());
    loop {
        key.push(char::from(match bytes.next()? {
            b'"' => return matches!(bytes.next(), None | Some(b';')).then_some(key),
            b'\\' => bytes.next().filter(|byte| matches!(byte, b'"' | b'\\'))?,
            byte @ b' '..=b'~' => byte,
            _ => return None,
        }));
    }
}

fn bad(why: impl Display) -> Problem {
    let why = format!("the Idempotency-Key header {why}");
    Problem::new(StatusCode::BAD_REQUEST, "bad_idempotency_key", why)
}
