//! The text of each parameter, and where it came from. No error quotes a value.

use std::collections::BTreeMap;
use std::fmt;

use super::environment::Environment;
use super::keyword::Keyword;
use super::malformed;
use crate::error::ConfigError;

#[derive(Clone, Default)]
pub(super) struct Values(BTreeMap<Keyword, (String, Source)>);

#[derive(Clone, Copy)]
pub(super) enum Source {
    String,
    Service,
    Variable(&'static str),
}

/// One `name=value` of a connection string, with its escapes undone.
pub(super) struct Pair {
    pub(super) name: String,
    pub(super) value: String,
    /// A password with a stray separator in it could have spilled into this name.
    pub(super) may_be_secret: bool,
}

impl Values {
    /// A later pair replaces an earlier one.
    pub(super) fn of(pairs: impl IntoIterator<Item = Pair>) -> Result<Self, ConfigError> {
        let mut values = Self::default();
        let mut previous = None;
        for pair in pairs {
            let (keyword, value) = match (&*pair.name, Keyword::named(&pair.name)) {
                (_, Some(keyword)) => (keyword, pair.value),
                ("requiressl", _) if pair.value.starts_with('1') => {
                    (Keyword::SslMode, "require".into())
                }
                ("requiressl", _) => (Keyword::SslMode, "prefer".into()),
                _ => return Err(unknown(&pair, previous)),
            };
            if !(value.is_empty() && keyword.skips_empty()) {
                values.0.insert(keyword, (value, Source::String));
            }
            previous = Some(keyword);
        }
        Ok(values)
    }

    /// Sets a parameter that has no value yet.
    pub(super) fn fill(&mut self, keyword: Keyword, value: &str, source: Source) {
        if !(value.is_empty() && keyword.skips_empty()) {
            self.0.entry(keyword).or_insert((value.into(), source));
        }
    }

    pub(super) fn fill_from(&mut self, environment: &Environment) -> Result<(), ConfigError> {
        for &keyword in Keyword::ALL {
            if let (None, Some(name)) = (self.given(keyword), keyword.variable())
                && let Some(value) = environment.text(name)?
            {
                self.fill(keyword, value, Source::Variable(name));
            }
        }
        let old = "PGREQUIRESSL";
        if environment.text(old)?.is_some_and(|on| on.starts_with('1')) {
            self.fill(Keyword::SslMode, "require", Source::Variable(old));
        }
        Ok(())
    }

    /// Refuses a password that a mistyped separator has made part of another value. Names are shown
    /// in errors, the server's too.
    pub(super) fn check_for_spills(&self) -> Result<(), ConfigError> {
        for (&keyword, (value, _)) in &self.0 {
            if value.contains('\0') {
                return Err(self.refuse(keyword, "holds a zero byte"));
            }
            let is_name = matches!(keyword, Keyword::Dbname | Keyword::User | Keyword::Service);
            let spilled = value.to_ascii_lowercase().contains("password=")
                || (is_name && value.contains("://"));
            if spilled && !keyword.is_secret() {
                let why = "seems to hold a password or a URL: check the separators around it";
                return Err(self.refuse(keyword, why));
            }
        }
        Ok(())
    }

    /// The value, even if it is empty.
    pub(super) fn given(&self, keyword: Keyword) -> Option<&str> {
        self.0.get(&keyword).map(|(value, _)| &**value)
    }

    pub(super) fn text(&self, keyword: Keyword) -> Option<&str> {
        self.given(keyword).filter(|value| !value.is_empty())
    }

    pub(super) fn integer(&self, keyword: Keyword, what: &str) -> Result<Option<i32>, ConfigError> {
        let number = self.text(keyword).map(|text| text.trim_ascii().parse());
        number.transpose().map_err(|_| {
            let limit = i32::MAX;
            self.refuse(keyword, format!("must be {what}, up to {limit}"))
        })
    }

    pub(super) fn choice<T: Copy>(
        &self,
        keyword: Keyword,
        choices: &[(&str, T)],
    ) -> Result<Option<T>, ConfigError> {
        let Some(value) = self.text(keyword) else {
            return Ok(None);
        };
        let chosen = choices
            .iter()
            .find(|(name, _)| name.eq_ignore_ascii_case(value));
        chosen.map(|(_, choice)| Some(*choice)).ok_or_else(|| {
            let names: Vec<_> = choices.iter().map(|(name, _)| *name).collect();
            self.refuse(keyword, format!("must be one of {}", names.join(", ")))
        })
    }

    pub(super) fn refuse(&self, keyword: Keyword, why: impl fmt::Display) -> ConfigError {
        let source = match self.0.get(&keyword) {
            Some((_, Source::Variable(name))) => format!(" (from {name})"),
            Some((_, Source::Service)) => " (from the service file)".into(),
            Some((_, Source::String)) | None => String::new(),
        };
        let name = keyword.name();
        ConfigError(format!("the PostgreSQL parameter {name}{source} {why}"))
    }
}

/// Whether this has the form of a parameter's name.
pub(super) fn is_word(name: &str) -> bool {
    let plain = |byte: u8| byte.is_ascii_alphanumeric() || b"_-.".contains(&byte);
    (1..=64).contains(&name.len()) && name.bytes().all(plain)
}

fn unknown(pair: &Pair, previous: Option<Keyword>) -> ConfigError {
    if is_word(&pair.name) && !pair.may_be_secret {
        return malformed(format_args!("has an unknown parameter, {}", pair.name));
    }
    let place = previous.map_or(String::new(), |known| format!(" after {}", known.name()));
    malformed(format_args!(
        "has an unknown parameter{place}, which is not shown since it may be part of a password"
    ))
}
