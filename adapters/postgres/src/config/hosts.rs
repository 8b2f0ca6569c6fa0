//! The servers that `host`, `hostaddr` and `port` list.

use std::fmt;
use std::net::IpAddr;
use std::path::Path;

use super::keyword::Keyword;
use super::values::Values;
use crate::error::{ConfigError, OneLine};

#[derive(Clone, PartialEq, Eq)]
pub(crate) struct Host {
    /// A name, an address, or the folder of a socket. Empty only beside an `address`.
    pub(crate) name: String,
    /// Where to connect, in place of looking the name up.
    pub(crate) address: Option<IpAddr>,
    pub(crate) port: u16,
}

impl Host {
    /// At least one host.
    pub(super) fn list(values: &Values) -> Result<Vec<Self>, ConfigError> {
        let split = |keyword| -> Vec<&str> {
            let list = values.text(keyword).into_iter();
            list.flat_map(|list| list.split(',')).collect()
        };
        let [names, addresses, ports] =
            [Keyword::Host, Keyword::HostAddr, Keyword::Port].map(split);
        let count = names.len().max(addresses.len()).max(1);
        if !names.is_empty() && !addresses.is_empty() && names.len() != addresses.len() {
            return Err(values.refuse(Keyword::HostAddr, "must have one address for each host"));
        }
        if ports.len() > 1 && ports.len() != count {
            return Err(values.refuse(Keyword::Port, "must be one port, or one for each host"));
        }
        (0..count)
            .map(|index| {
                let [name, address, port] = [
                    names.get(index),
                    addresses.get(index),
                    ports.get(index).or(ports.first()),
                ]
                .map(|item| item.copied().unwrap_or_default());
                Self::new(values, name, address, port)
            })
            .collect()
    }

    fn new(values: &Values, name: &str, address: &str, port: &str) -> Result<Self, ConfigError> {
        let port = match port {
            "" => Some(5432),
            port => port.trim_ascii().parse().ok().filter(|port| *port != 0),
        };
        let port = port.ok_or_else(|| values.refuse(Keyword::Port, "must be from 1 to 65535"))?;
        let address = (!address.is_empty()).then(|| address.parse()).transpose();
        let address =
            address.map_err(|_| values.refuse(Keyword::HostAddr, "must be an IP address"))?;
        let in_name = |c: char| c.is_alphanumeric() || "-_.:%".contains(c);
        if !is_folder(name) && !name.chars().all(in_name) {
            let why = "must name a host: a name, an address, or the folder of a socket";
            return Err(values.refuse(Keyword::Host, why));
        }
        let name = match (name, address) {
            ("", None) => default_name(),
            _ => name,
        };
        Ok(Self {
            name: name.into(),
            address,
            port,
        })
    }

    pub(crate) fn is_socket(&self) -> bool {
        self.address.is_none() && is_folder(&self.name)
    }

    /// What a line of the password file calls this host.
    pub(crate) fn name_in_passfile(&self) -> String {
        if self.name == default_name() {
            "localhost".into()
        } else {
            self.label()
        }
    }

    fn label(&self) -> String {
        match self.address {
            Some(address) if self.name.is_empty() => address.to_string(),
            _ => self.name.clone(),
        }
    }
}

/// As in a URL.
impl fmt::Display for Host {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let name = self.label().replace('/', "%2F").replace('@', "%40");
        if name.contains(':') {
            write!(f, "[{}]:{}", OneLine(&name), self.port)
        } else {
            write!(f, "{}:{}", OneLine(&name), self.port)
        }
    }
}

/// An `@` stands for Linux's abstract namespace.
fn is_folder(name: &str) -> bool {
    name.starts_with(['/', '@'])
}

/// libpq's default is fixed when it is built: Linux distributions choose the first folder, and the
/// source the second.
fn default_name() -> &'static str {
    match "/var/run/postgresql" {
        _ if cfg!(not(unix)) => "localhost",
        folder if Path::new(folder).is_dir() => folder,
        _ => "/tmp",
    }
}
