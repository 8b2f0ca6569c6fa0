//! Service files, which hold groups of parameters under a name.

use std::fs;
use std::path::{Path, PathBuf};

use super::environment::Environment;
use super::keyword::Keyword;
use super::values::{Source, Values, is_word};
use crate::error::ConfigError;

/// libpq's folder is fixed when it is built. These are Debian's, Red Hat's, Alpine's and the
/// source's own.
const SYSTEM_FOLDERS: [&str; 4] = [
    "/etc/postgresql-common",
    "/etc/sysconfig/pgsql",
    "/etc/postgresql",
    "/usr/local/pgsql/etc",
];

/// Fills in what `values` leave out from the first file that has their service, if they name one.
pub(super) fn fill(values: &mut Values, environment: &Environment) -> Result<(), ConfigError> {
    if let Some(name) = environment.text("PGSERVICE")? {
        values.fill(Keyword::Service, name, Source::Variable("PGSERVICE"));
    }
    values.check_for_spills()?;
    let Some(name) = values.text(Keyword::Service).map(String::from) else {
        return Ok(());
    };
    let own = match environment.text("PGSERVICEFILE")? {
        Some(path) => Some(PathBuf::from(path)),
        None => environment.service_file().filter(|path| path.exists()),
    };
    let folder = environment.text("PGSYSCONFDIR")?;
    let system = folder
        .map_or(SYSTEM_FOLDERS.to_vec(), |folder| vec![folder])
        .into_iter()
        .map(|folder| Path::new(folder).join("pg_service.conf"))
        .find(|path| path.exists());
    for path in own.iter().chain(&system) {
        if read_group(path, &name, values)? {
            return Ok(());
        }
    }
    let why = format!("names {name:?}, which no service file defines");
    Err(values.refuse(Keyword::Service, why))
}

/// Says whether the file has the group. Within it, the first value of a parameter stands.
fn read_group(path: &Path, name: &str, values: &mut Values) -> Result<bool, ConfigError> {
    let bytes = fs::read(path).map_err(|error| {
        ConfigError(format!(
            "cannot read the PostgreSQL service file {path:?}: {error}"
        ))
    })?;
    let header = format!("[{name}]");
    let mut lines = (1_usize..).zip(bytes.split(|byte| *byte == b'\n').map(<[u8]>::trim_ascii));
    if !lines.any(|(_, line)| line.starts_with(header.as_bytes())) {
        return Ok(false);
    }
    for (number, line) in lines.take_while(|(_, line)| !line.starts_with(b"[")) {
        if line.is_empty() || line.starts_with(b"#") {
            continue;
        }
        let bad = |why: &str| {
            ConfigError(format!(
                "line {number} of the PostgreSQL service file {path:?} {why}"
            ))
        };
        let line = str::from_utf8(line).map_err(|_| bad("is not UTF-8"))?;
        if line.starts_with("ldap") {
            return Err(bad("asks for an LDAP look-up, which is not supported"));
        }
        let pair = line.split_once('=').filter(|(key, _)| is_word(key));
        let (key, value) = pair.ok_or_else(|| bad("is not key=value"))?;
        match Keyword::named(key) {
            Some(Keyword::Service) => return Err(bad("names another service")),
            Some(keyword) => values.fill(keyword, value, Source::Service),
            None => return Err(bad(&format!("has an unknown parameter, {key}"))),
        }
    }
    Ok(true)
}
