//! The variables and the home folder that settings come from.

use std::collections::BTreeMap;
use std::ffi::OsString;
use std::path::PathBuf;

use crate::error::ConfigError;

const HOME: &str = if cfg!(windows) { "APPDATA" } else { "HOME" };

pub(crate) struct Environment {
    variables: BTreeMap<OsString, OsString>,
    home: Option<PathBuf>,
}

impl Environment {
    pub(crate) fn of_process() -> Self {
        let mut environment = Self::new(std::env::vars_os());
        if cfg!(unix) {
            environment.home = environment.home.or_else(std::env::home_dir);
        }
        environment
    }

    pub(crate) fn new(
        variables: impl IntoIterator<Item = (impl Into<OsString>, impl Into<OsString>)>,
    ) -> Self {
        let variables: BTreeMap<OsString, OsString> = variables
            .into_iter()
            .map(|(name, value)| (name.into(), value.into()))
            .collect();
        let home = variables.get(&OsString::from(HOME));
        let home = home.filter(|home| !home.is_empty()).map(PathBuf::from);
        Self { variables, home }
    }

    /// The same home folder, and only these variables.
    pub(super) fn only(&self, names: &[&str]) -> Self {
        let mut variables = self.variables.clone();
        variables.retain(|name, _| names.iter().any(|kept| name == kept));
        let home = self.home.clone();
        Self { variables, home }
    }

    /// A variable, unless it is empty.
    pub(super) fn text(&self, name: &str) -> Result<Option<&str>, ConfigError> {
        let value = self.variables.get(&OsString::from(name));
        let text = value.filter(|value| !value.is_empty()).map(|value| {
            let text = value.to_str().filter(|text| !text.contains('\0'));
            text.ok_or_else(|| ConfigError(format!("{name} is not UTF-8, or holds a zero byte")))
        });
        text.transpose()
    }

    pub(super) fn passfile(&self) -> Option<PathBuf> {
        self.in_home(".pgpass", "postgresql/pgpass.conf")
    }

    pub(super) fn service_file(&self) -> Option<PathBuf> {
        self.in_home(".pg_service.conf", "postgresql/.pg_service.conf")
    }

    /// The folder of the default certificates.
    pub(super) fn tls_folder(&self) -> Option<PathBuf> {
        self.in_home(".postgresql", "postgresql")
    }

    fn in_home(&self, unix: &str, windows: &str) -> Option<PathBuf> {
        let name = if cfg!(windows) { windows } else { unix };
        Some(self.home.as_ref()?.join(name))
    }
}
