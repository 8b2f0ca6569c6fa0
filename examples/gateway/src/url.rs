//! Where the provider is.

use axum::http::Uri;

#[derive(Clone, Debug)]
pub(crate) struct Url {
    /// The host and the port.
    pub(crate) address: String,
    /// What comes before `/charges` and `/work`.
    pub(crate) prefix: String,
}

impl Url {
    pub(crate) fn parse(text: &str) -> Result<Self, &'static str> {
        const EXPECTED: &str = "expected a plain HTTP URL, such as http://127.0.0.1:9000";
        let uri: Uri = text.parse().map_err(|_| EXPECTED)?;
        let (Some("http"), Some(authority), None) =
            (uri.scheme_str(), uri.authority(), uri.query())
        else {
            return Err(EXPECTED);
        };
        let (host, port) = (authority.host(), authority.port_u16());
        let address = format!("{host}:{}", port.unwrap_or(80));
        // Anything more is a user's name or a port out of range.
        if host.is_empty() || ![host, &address].contains(&authority.as_str()) {
            return Err(EXPECTED);
        }
        let prefix = uri.path().trim_end_matches('/').into();
        Ok(Self { address, prefix })
    }
}
