//! The settings of a connection, checked and typed.

use std::fmt;
use std::time::Duration;

use tokio_postgres::config::ChannelBinding;

use super::auth::Methods;
use super::environment::Environment;
use super::hosts::Host;
use super::keyword::Keyword;
use super::passfile::Passfile;
use super::password::Password;
use super::tcp::Tcp;
use super::tls::{Mode, Tls};
use super::values::Values;
use super::{pairs, service, url};
use crate::error::{ConfigError, OneLine};

/// The parameters that this client cannot follow in full, each with the values that it can.
const LIMITED: [(Keyword, &[&str]); 21] = [
    (
        Keyword::ClientEncoding,
        &["UTF8", "UTF-8", "UNICODE", "auto"],
    ),
    (Keyword::GssDelegation, &["0"]),
    (Keyword::GssEncMode, &["disable", "prefer"]),
    (Keyword::GssLib, &[]),
    (Keyword::KrbSrvName, &[]),
    (Keyword::MaxProtocolVersion, &["3.0", "3.2", "latest"]),
    (Keyword::MinProtocolVersion, &["3.0"]),
    (Keyword::OauthClientId, &[]),
    (Keyword::OauthClientSecret, &[]),
    (Keyword::OauthIssuer, &[]),
    (Keyword::OauthScope, &[]),
    (Keyword::Replication, &["false", "off", "no", "0"]),
    (Keyword::RequirePeer, &[]),
    (Keyword::ScramClientKey, &[]),
    (Keyword::ScramServerKey, &[]),
    (Keyword::SslCertMode, &["disable", "allow"]),
    (Keyword::SslCompression, &["0"]),
    (Keyword::SslCrl, &[]),
    (Keyword::SslCrlDir, &[]),
    (Keyword::SslKeyLogFile, &[]),
    (Keyword::SslPassword, &[]),
];

/// The variables that set one of the server's settings for the session.
const SESSION_VARIABLES: [(&str, &str); 3] = [
    ("PGDATESTYLE", "datestyle"),
    ("PGTZ", "timezone"),
    ("PGGEQO", "geqo"),
];

/// The variables that tidegate 0.1 read, and the password file's, which cannot choose a database.
const FORMER_VARIABLES: [&str; 6] = [
    "PGPASSFILE",
    "PGPASSWORD",
    "PGSSLCERT",
    "PGSSLKEY",
    "PGSSLMODE",
    "PGSSLROOTCERT",
];

/// Everything that a connection string and its environment say. It shows as a URL with no password.
#[derive(Clone)]
pub(crate) struct Conninfo {
    pub(crate) hosts: Vec<Host>,
    pub(crate) shuffle: bool,
    pub(crate) target: Option<Target>,
    pub(crate) patience: Option<Patience>,
    pub(crate) tcp: Tcp,
    pub(crate) tls: Tls,
    pub(crate) user: String,
    pub(crate) database: String,
    /// The other parameters of the startup message.
    pub(crate) startup: Vec<(&'static str, String)>,
    pub(crate) password: Option<Password>,
    pub(crate) passfile: Option<Passfile>,
    pub(crate) methods: Methods,
    pub(crate) channel_binding: ChannelBinding,
    pub(crate) schema: Option<String>,
    pub(crate) journal: Option<String>,
    pub(crate) may_add_journal: bool,
    /// What tidegate 0.1 made of the same settings, if that is another database.
    pub(crate) former: Option<Box<Self>>,
}

/// `target_session_attrs`.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Target {
    Any,
    ReadWrite,
    ReadOnly,
    Primary,
    Standby,
    PreferStandby,
}

/// `connect_timeout`: how long one address has to answer.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Patience {
    Limited(Duration),
    Endless,
}

impl Conninfo {
    pub(crate) fn parse(text: &str, environment: &Environment) -> Result<Self, ConfigError> {
        let Some(url) = url::strip_scheme(text) else {
            return Self::resolve(Values::of(pairs::parse(text)?)?, environment);
        };
        let mut conninfo = Self::resolve(Values::of(url::parse(url)?)?, environment)?;
        conninfo.former = Self::parse_as_formerly(url, environment)
            .filter(|former| former.hosts != conninfo.hosts || former.database != conninfo.database)
            .map(Box::new);
        Ok(conninfo)
    }

    pub(crate) fn set_password(&mut self, password: Password) {
        // A token is not offered to a server that it was never meant for.
        if let Some(former) = &mut self.former
            && (matches!(password, Password::Fixed(_)) || former.hosts == self.hosts)
        {
            former.password = Some(password.clone());
        }
        self.password = Some(password);
    }

    /// tidegate 0.1 took only a URL that named every host, and skipped empty parameters.
    fn parse_as_formerly(url: &str, environment: &Environment) -> Option<Self> {
        let pairs = url::parse(url).ok()?.into_iter();
        let values = Values::of(pairs.filter(|pair| !pair.value.is_empty())).ok()?;
        let refused = values.text(Keyword::Host)?.split(',').any(str::is_empty)
            || values.text(Keyword::HostAddr).is_some()
            || values.text(Keyword::Service).is_some();
        (!refused).then(|| Self::resolve(values, &environment.only(&FORMER_VARIABLES)).ok())?
    }

    fn resolve(mut values: Values, environment: &Environment) -> Result<Self, ConfigError> {
        service::fill(&mut values, environment)?;
        values.fill_from(environment)?;
        values.check_for_spills()?;
        check_limited(&values)?;

        let (hosts, tls) = (Host::list(&values)?, Tls::of(&values, environment)?);
        if tls.mode == Mode::VerifyFull && hosts.iter().any(|host| host.name.is_empty()) {
            let why = "needs a host beside it, whose name sslmode=verify-full can check";
            return Err(values.refuse(Keyword::HostAddr, why));
        }
        let user = match values.text(Keyword::User) {
            Some(user) => user.into(),
            None => whoami::username().map_err(|error| {
                let why = format!("is needed, since the system's user has no name: {error}");
                values.refuse(Keyword::User, why)
            })?,
        };
        let targets = [
            ("any", Target::Any),
            ("read-write", Target::ReadWrite),
            ("read-only", Target::ReadOnly),
            ("primary", Target::Primary),
            ("standby", Target::Standby),
            ("prefer-standby", Target::PreferStandby),
        ];
        let bindings = [
            ("disable", ChannelBinding::Disable),
            ("prefer", ChannelBinding::Prefer),
            ("require", ChannelBinding::Require),
        ];
        let orders = [("disable", false), ("random", true)];
        let booleans = [("true", true), ("false", false), ("1", true), ("0", false)];
        let patience = |seconds: i32| match seconds {
            ..=0 => Patience::Endless,
            _ => Patience::Limited(Duration::from_secs(seconds.unsigned_abs().into())),
        };
        let passfile = values.text(Keyword::Passfile).map(Into::into);
        Ok(Self {
            hosts,
            shuffle: values.choice(Keyword::LoadBalanceHosts, &orders)? == Some(true),
            target: values.choice(Keyword::TargetSessionAttrs, &targets)?,
            patience: values
                .integer(Keyword::ConnectTimeout, "a number of seconds")?
                .map(patience),
            tcp: Tcp::of(&values)?,
            tls,
            database: values.text(Keyword::Dbname).unwrap_or(&user).into(),
            user,
            startup: startup(&values, environment)?,
            password: values
                .text(Keyword::Password)
                .map(|text| Password::Fixed(text.into())),
            passfile: passfile.or_else(|| environment.passfile()).map(Passfile),
            methods: Methods::of(&values)?,
            channel_binding: values
                .choice(Keyword::ChannelBinding, &bindings)?
                .unwrap_or(ChannelBinding::Prefer),
            schema: values.given(Keyword::Schema).map(Into::into),
            journal: values.given(Keyword::Journal).map(Into::into),
            may_add_journal: values.choice(Keyword::AddJournal, &booleans)? == Some(true),
            former: None,
        })
    }
}

impl fmt::Display for Conninfo {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let (user, database) = (OneLine(&self.user), OneLine(&self.database));
        let hosts: Vec<_> = self.hosts.iter().map(Host::to_string).collect();
        write!(f, "postgres://{user}@{}/{database}", hosts.join(","))?;
        let hides_address = |host: &Host| host.address.is_some() && !host.name.is_empty();
        if self.hosts.iter().any(hides_address) {
            let address = |host: &Host| host.address.map_or(String::new(), |ip| ip.to_string());
            let addresses: Vec<_> = self.hosts.iter().map(address).collect();
            write!(f, "?hostaddr={}", addresses.join(","))?;
        }
        Ok(())
    }
}

fn check_limited(values: &Values) -> Result<(), ConfigError> {
    for (keyword, followed) in LIMITED {
        if let Some(value) = values.text(keyword)
            && !followed.iter().any(|one| one.eq_ignore_ascii_case(value))
        {
            return Err(match followed {
                [] => values.refuse(keyword, "is not supported"),
                _ => values.refuse(
                    keyword,
                    format!("is supported only as {}", followed.join(", ")),
                ),
            });
        }
    }
    Ok(())
}

/// Nothing but the application's name is sent unasked, since a pooler refuses what it cannot track.
fn startup(
    values: &Values,
    environment: &Environment,
) -> Result<Vec<(&'static str, String)>, ConfigError> {
    let application = values
        .text(Keyword::ApplicationName)
        .or(values.text(Keyword::FallbackApplicationName));
    let mut startup = vec![("application_name", application.unwrap_or("tidegate").into())];
    startup.extend(
        values
            .text(Keyword::Options)
            .map(|options| ("options", options.into())),
    );
    for (variable, setting) in SESSION_VARIABLES {
        let value = environment.text(variable)?;
        let value = value.filter(|value| !value.eq_ignore_ascii_case("default"));
        startup.extend(value.map(|value| (setting, value.into())));
    }
    Ok(startup)
}
