//! The URL form of a connection string.

use percent_encoding::percent_decode_str;

use super::keyword::Keyword;
use super::malformed;
use super::values::Pair;
use crate::error::ConfigError;

/// What follows the scheme, if this is a URL.
pub(super) fn strip_scheme(text: &str) -> Option<&str> {
    text.strip_prefix("postgres://")
        .or_else(|| text.strip_prefix("postgresql://"))
}

/// Reads what follows the scheme. A part that is empty gives no pair, and a parameter always does.
pub(super) fn parse(text: &str) -> Result<Vec<Pair>, ConfigError> {
    let (login, rest) = split_login(text);
    let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
    // libpq would take the tail of a password for the database's name, which errors show.
    if rest.contains('@') {
        return Err(malformed(
            "has a / before an @: write them as %2F and %40 in a password or a name",
        ));
    }
    let (user, password) = login.split_once(':').unwrap_or((login, ""));
    let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
    let places = authority.split(',').map(split_port);
    let (hosts, ports): (Vec<_>, Vec<_>) = places.collect::<Result<_, _>>()?;

    let mut pairs = Vec::new();
    for (name, value) in [
        ("user", user),
        ("password", password),
        ("dbname", database),
        ("host", &hosts.join(",")),
        ("port", &ports.join(",")),
    ] {
        if !value.is_empty() {
            pairs.push(pair(name, value, false)?);
        }
    }
    let (mut rest, mut after_secret) = (query, false);
    while !rest.is_empty() {
        let may_be_secret = after_secret || (login.is_empty() && rest.contains('@'));
        let parameter;
        (parameter, rest) = rest.split_once('&').unwrap_or((rest, ""));
        let (name, value) = match parameter.split_once('=') {
            Some(("ssl", "true")) => ("sslmode", "require"),
            Some(both) => both,
            None if parameter.is_empty() => continue,
            None => {
                return Err(malformed(
                    "has a parameter with no =: write ? and & as %3F and %26 in a password",
                ));
            }
        };
        let pair = pair(name, value, may_be_secret)?;
        after_secret = Keyword::named(&pair.name).is_some_and(Keyword::is_secret);
        pairs.push(pair);
    }
    Ok(pairs)
}

/// The login ends at the last `@` before the path or the parameters. A `?` can be part of a
/// password, so before any `@` it begins the parameters only if a parameter's name follows.
fn split_login(text: &str) -> (&str, &str) {
    let path = text.find('/').unwrap_or(text.len());
    let first_at = text.find('@').unwrap_or(text.len());
    let query = text[..path].match_indices('?').find(|(at, _)| {
        let name = text[at + 1..].split_once('=').map(|(name, _)| name);
        *at > first_at || name.and_then(Keyword::named).is_some()
    });
    match text[..query.map_or(path, |(at, _)| at)].rfind('@') {
        Some(at) => (&text[..at], &text[at + 1..]),
        None => ("", text),
    }
}

fn split_port(place: &str) -> Result<(&str, &str), ConfigError> {
    let Some(bracketed) = place.strip_prefix('[') else {
        return Ok(place.split_once(':').unwrap_or((place, "")));
    };
    let split = match bracketed.split_once(']') {
        Some(("", _)) | None => None,
        Some((address, "")) => Some((address, "")),
        Some((address, port)) => port.strip_prefix(':').map(|port| (address, port)),
    };
    split.ok_or_else(|| malformed("has a host with a [ that is not [address] or [address]:port"))
}

fn pair(name: &str, value: &str, may_be_secret: bool) -> Result<Pair, ConfigError> {
    let name = decode(name)?;
    // A mistyped separator would make a password part of a name.
    let stray = match Keyword::named(&name) {
        Some(Keyword::Options) => value.to_ascii_lowercase().contains("password="),
        Some(keyword) => !keyword.is_secret() && value.contains('='),
        None => false,
    };
    if stray {
        return Err(malformed(
            "has a stray =: put ? before the first parameter and & before the others, and write = as %3D in a value",
        ));
    }
    Ok(Pair {
        name,
        value: decode(value)?,
        may_be_secret,
    })
}

fn decode(text: &str) -> Result<String, ConfigError> {
    match percent_decode_str(text).decode_utf8() {
        Ok(text) if !text.contains('\0') => Ok(text.into()),
        _ => Err(malformed("has a % escape that is zero or is not UTF-8")),
    }
}
