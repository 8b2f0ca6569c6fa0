//! `require_auth`: the ways in which a server may ask us to log in.

use super::keyword::Keyword;
use super::values::Values;
use crate::error::ConfigError;

/// Each method, with the code of the server's first request. OAuth shares SCRAM's, but is never
/// answered.
const METHODS: [(&str, Option<u32>); 7] = [
    ("none", Some(0)),
    ("password", Some(3)),
    ("md5", Some(5)),
    ("gss", Some(7)),
    ("sspi", Some(9)),
    ("scram-sha-256", Some(10)),
    ("oauth", None),
];

/// The names of the methods that are allowed.
#[derive(Clone)]
pub(crate) struct Methods(Vec<&'static str>);

impl Methods {
    pub(super) fn of(values: &Values) -> Result<Self, ConfigError> {
        let mut names = METHODS.map(|(name, _)| name).to_vec();
        if let Some(list) = values.text(Keyword::RequireAuth) {
            let negated = list.starts_with('!');
            let prefix = if negated { "!" } else { "" };
            let listed = list.split(',').map(|item| {
                let name = item.strip_prefix(prefix);
                name.filter(|name| names.contains(name))
            });
            let listed: Vec<_> = listed.collect::<Option<_>>().ok_or_else(|| {
                let names = names.join(", ");
                let why = format!("must list some of {names}, with a ! before all or none");
                values.refuse(Keyword::RequireAuth, why)
            })?;
            names.retain(|name| listed.contains(name) != negated);
        }
        Ok(Self(names))
    }

    /// The name of the method that a request's code asks for, if that is not allowed.
    pub(crate) fn forbidden(&self, request: u32) -> Option<&'static str> {
        let (name, _) = METHODS.iter().find(|(_, code)| *code == Some(request))?;
        (!self.0.contains(name)).then_some(name)
    }
}
