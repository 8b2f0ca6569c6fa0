//! What a connection string and the environment say.
//!
//! The two syntaxes ([`url`] and [`pairs`]), a [`service`] file and the [`environment`] fill one
//! table of [`values`], in that order of precedence. [`conninfo`] then gives each value its type.

pub(crate) mod auth;
pub(crate) mod conninfo;
mod crypto;
pub(crate) mod environment;
pub(crate) mod hosts;
mod keyword;
mod pairs;
pub(crate) mod passfile;
pub(crate) mod password;
mod service;
pub(crate) mod tcp;
#[cfg(test)]
mod tests;
pub(crate) mod tls;
mod url;
mod values;
mod verify;

use crate::error::ConfigError;

fn malformed(what: impl std::fmt::Display) -> ConfigError {
    ConfigError(format!("the PostgreSQL connection string {what}"))
}
