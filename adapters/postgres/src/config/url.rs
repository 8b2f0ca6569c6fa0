//! Connection URLs, as libpq reads them.

use std::fmt;
use std::path::PathBuf;
use std::time::Duration;

use percent_encoding::percent_decode_str;
use tokio_postgres::Config;
use tokio_postgres::config::{ChannelBinding, TargetSessionAttrs};

use crate::config::tls::{Mode, Roots, Tls};
use crate::error::{ConfigError, OneLine};

const PARAMETERS: [&str; 16] = [
    "application_name",
    "channel_binding",
    "connect_timeout",
    "dbname",
    "host",
    "journal",
    "options",
    "password",
    "port",
    "schema",
    "sslcert",
    "sslkey",
    "sslmode",
    "sslrootcert",
    "target_session_attrs",
    "user",
];

/// The variables that stand in for a parameter. Ignoring those of TLS would silently weaken it.
const VARIABLES: [(&str, &str); 5] = [
    ("password", "PGPASSWORD"),
    ("sslcert", "PGSSLCERT"),
    ("sslkey", "PGSSLKEY"),
    ("sslmode", "PGSSLMODE"),
    ("sslrootcert", "PGSSLROOTCERT"),
];

/// Everything that a URL says. It shows as the URL with no password and no parameters.
#[derive(Clone, Default)]
pub(crate) struct Url {
    pub(crate) hosts: Vec<Host>,
    /// All but the host and TLS.
    pub(crate) login: Config,
    pub(crate) tls: Tls,
    pub(crate) session: Option<TargetSessionAttrs>,
    pub(crate) connect_timeout: Option<Duration>,
    pub(crate) schema: Option<String>,
    pub(crate) journal: Option<String>,
    pub(crate) may_add_journal: bool,
}

#[derive(Clone)]
pub(crate) struct Host {
    pub(crate) name: String,
    pub(crate) port: u16,
}

impl Host {
    pub(crate) fn is_socket(&self) -> bool {
        self.name.starts_with('/')
    }
}

impl Url {
    pub(crate) fn parse(
        text: &str,
        variable: impl Fn(&str) -> Option<String>,
    ) -> Result<Self, ConfigError> {
        let rest = text
            .strip_prefix("postgres://")
            .or_else(|| text.strip_prefix("postgresql://"))
            .ok_or_else(|| bad("must begin with postgres:// or postgresql://"))?;
        let (rest, query) = rest.split_once('?').unwrap_or((rest, ""));
        let (login, rest) = rest.rsplit_once('@').unwrap_or(("", rest));
        if login.contains('/') {
            return Err(bad(
                "has a / before an @: write them as %2F and %40 in a password or a name",
            ));
        }
        let (user, password) = login.split_once(':').unwrap_or((login, ""));
        let (authority, database) = rest.split_once('/').unwrap_or((rest, ""));
        let (hosts, ports): (Vec<_>, Vec<_>) = authority.split(',').map(split_port).unzip();

        let mut parts = Parts::default();
        for (key, name) in VARIABLES {
            parts.set(key, variable(name).unwrap_or_default())?;
        }
        for (key, value) in [
            ("user", user),
            ("password", password),
            ("dbname", database),
            ("host", &hosts.join(",")),
            ("port", &ports.join(",")),
        ] {
            parts.set(key, decode_value(key, value)?)?;
        }
        for pair in query.split('&').filter(|pair| !pair.is_empty()) {
            let (key, value) = pair.split_once('=').ok_or_else(|| {
                bad("has a parameter with no =: write ? and & as %3F and %26 in a password")
            })?;
            parts.set(key, decode_value(key, value)?)?;
        }
        parts.finish()
    }
}

impl fmt::Display for Url {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str("postgres://")?;
        if let Some(user) = self.login.get_user() {
            write!(f, "{}@", OneLine(user))?;
        }
        for (index, Host { name, port }) in self.hosts.iter().enumerate() {
            let comma = if index == 0 { "" } else { "," };
            let (open, close) = if name.contains(':') {
                ("[", "]")
            } else {
                ("", "")
            };
            let name = name.replace('/', "%2F");
            write!(f, "{comma}{open}{}{close}:{port}", OneLine(&name))?;
        }
        match self.login.get_dbname() {
            Some(database) => write!(f, "/{}", OneLine(database)),
            None => Ok(()),
        }
    }
}

/// A URL being read. A later value replaces an earlier one.
#[derive(Default)]
struct Parts {
    url: Url,
    hosts: String,
    ports: String,
    mode: Option<String>,
}

impl Parts {
    fn set(&mut self, key: &str, value: String) -> Result<(), ConfigError> {
        if !PARAMETERS.contains(&key) {
            let known = PARAMETERS.join(", ");
            return Err(bad(format_args!("has a parameter other than {known}")));
        }
        if value.is_empty() && !matches!(key, "schema" | "journal") {
            return Ok(());
        }
        let url = &mut self.url;
        match key {
            "host" => self.hosts = value,
            "port" => self.ports = value,
            "sslmode" => self.mode = Some(value),
            "user" => _ = url.login.user(value),
            "password" => _ = url.login.password(value),
            "dbname" => _ = url.login.dbname(value),
            "options" => _ = url.login.options(value),
            "application_name" => _ = url.login.application_name(value),
            "schema" => url.schema = Some(value),
            "journal" => url.journal = Some(value),
            "sslcert" => url.tls.certificate = Some(value.into()),
            "sslkey" => url.tls.key = Some(value.into()),
            "sslrootcert" if value == "system" => url.tls.roots = Roots::System,
            "sslrootcert" => url.tls.roots = Roots::File(PathBuf::from(value)),
            "channel_binding" => {
                let choices = [
                    ("disable", ChannelBinding::Disable),
                    ("prefer", ChannelBinding::Prefer),
                    ("require", ChannelBinding::Require),
                ];
                url.login.channel_binding(choose(key, &value, &choices)?);
            }
            "target_session_attrs" => {
                let choices = [
                    ("any", TargetSessionAttrs::Any),
                    ("read-write", TargetSessionAttrs::ReadWrite),
                    ("read-only", TargetSessionAttrs::ReadOnly),
                ];
                url.session = Some(choose(key, &value, &choices)?);
            }
            _connect_timeout => {
                let seconds = value
                    .parse()
                    .map_err(|_| bad("has a connect_timeout that is not a number of seconds"))?;
                url.connect_timeout = Some(Duration::from_secs(seconds));
            }
        }
        Ok(())
    }

    fn finish(self) -> Result<Url, ConfigError> {
        let mut url = self.url;
        let names: Vec<_> = self.hosts.split(',').collect();
        let ports: Vec<_> = self.ports.split(',').collect();
        if ports.len() != 1 && ports.len() != names.len() {
            return Err(bad("must have one port, or one for each host"));
        }
        for (name, port) in names.into_iter().zip(ports.into_iter().cycle()) {
            let port = match port {
                "" => Some(5432),
                port => port.parse().ok().filter(|port| *port != 0),
            };
            let port = port.ok_or_else(|| bad("has a port that is not from 1 to 65535"))?;
            let is_name = |c: char| c.is_alphanumeric() || "-_.:%".contains(c);
            if name.is_empty() || !(name.starts_with('/') || name.chars().all(is_name)) {
                return Err(bad(
                    "must name a host: a name, an address, or the directory of a socket",
                ));
            }
            let name = name.into();
            url.hosts.push(Host { name, port });
        }

        let modes = [
            ("disable", Mode::Disable),
            ("allow", Mode::Allow),
            ("prefer", Mode::Prefer),
            ("require", Mode::Require),
            ("verify-ca", Mode::VerifyCa),
            ("verify-full", Mode::VerifyFull),
        ];
        let system = url.tls.roots == Roots::System;
        url.tls.mode = match self.mode {
            Some(mode) => choose("sslmode", &mode, &modes)?,
            None if system => Mode::VerifyFull,
            None => Mode::Prefer,
        };
        if system && url.tls.mode != Mode::VerifyFull {
            return Err(bad(
                "has sslrootcert=system, which needs sslmode=verify-full",
            ));
        }
        if url.tls.certificate.is_some() != url.tls.key.is_some() {
            return Err(bad("must have both sslcert and sslkey, or neither"));
        }
        if url.login.get_application_name().is_none() {
            url.login.application_name("tidegate");
        }
        Ok(url)
    }
}

fn split_port(host: &str) -> (&str, &str) {
    match host.strip_prefix('[').and_then(|rest| rest.split_once(']')) {
        Some((address, port)) => (address, port.strip_prefix(':').unwrap_or(port)),
        None => host.split_once(':').unwrap_or((host, "")),
    }
}

/// A mistyped separator would make a password part of a name, which is shown in errors, the
/// server's too.
fn decode_value(key: &str, text: &str) -> Result<String, ConfigError> {
    let swallowed = match key {
        "password" => false,
        "options" => text.to_ascii_lowercase().contains("password="),
        _ => text.contains('='),
    };
    if swallowed {
        return Err(bad(
            "has a stray =: put ? before the first parameter and & before the others, and write = as %3D in a value",
        ));
    }
    decode(text)
}

fn decode(text: &str) -> Result<String, ConfigError> {
    match percent_decode_str(text).decode_utf8() {
        Ok(text) if !text.contains('\0') => Ok(text.into()),
        _ => Err(bad("has a % escape that is zero or is not UTF-8")),
    }
}

fn choose<T: Copy>(key: &str, value: &str, choices: &[(&str, T)]) -> Result<T, ConfigError> {
    let chosen = choices.iter().find(|(name, _)| *name == value);
    chosen.map(|(_, choice)| *choice).ok_or_else(|| {
        let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
        bad(format_args!(
            "must have as {key} one of {}",
            names.join(", ")
        ))
    })
}

fn bad(what: impl fmt::Display) -> ConfigError {
    ConfigError(format!("the PostgreSQL URL {what}"))
}

#[cfg(test)]
mod tests {
    use super::*;

    fn parse(text: &str) -> Url {
        Url::parse(text, |_| None).unwrap()
    }

    #[test]
    fn the_password_is_decoded_and_never_shown() {
        for (text, password) in [
            ("postgres://app:a%2Fb%20c@db/shop", "a/b c"),
            ("postgres://app:a@b:c#d@db/shop", "a@b:c#d"),
            ("postgresql://db/shop?user=app&password=a@b/c", "a@b/c"),
        ] {
            let url = parse(text);
            assert_eq!(url.login.get_password(), Some(password.as_bytes()));
            assert_eq!(url.to_string(), "postgres://app@db:5432/shop");
        }
    }

    #[test]
    fn hosts_take_every_form() {
        for (text, shown) in [
            ("postgres://a:1,b,[::1]:3", "postgres://a:1,b:5432,[::1]:3"),
            ("postgres://?host=a,b&port=7", "postgres://a:7,b:7"),
            (
                "postgres:///x?host=/run/pg",
                "postgres://%2Frun%2Fpg:5432/x",
            ),
            ("postgres://%2Frun%2Fpg/x", "postgres://%2Frun%2Fpg:5432/x"),
        ] {
            assert_eq!(parse(text).to_string(), shown);
        }
    }

    #[test]
    fn variables_fill_in_what_the_url_leaves_out() {
        let variable = |name: &str| match name {
            "PGPASSWORD" => Some("outer".into()),
            "PGSSLMODE" => Some("verify-ca".into()),
            _ => None,
        };
        let url = Url::parse("postgres://app@db", variable).unwrap();
        assert_eq!(url.login.get_password(), Some(&b"outer"[..]));
        assert_eq!(url.tls.mode, Mode::VerifyCa);
        let url = Url::parse("postgres://app:inner@db?sslmode=require", variable).unwrap();
        assert_eq!(url.login.get_password(), Some(&b"inner"[..]));
        assert_eq!(url.tls.mode, Mode::Require);
    }

    #[test]
    fn the_systems_roots_imply_checking_the_name() {
        assert_eq!(parse("postgres://db").tls.mode, Mode::Prefer);
        assert_eq!(
            parse("postgres://db?sslrootcert=system").tls.mode,
            Mode::VerifyFull
        );
    }
}
