//! The parameters of libpq 18 and of this crate, and the variables that stand in for them.

macro_rules! keywords {
    ($($variant:ident $name:literal $($variable:literal)?,)*) => {
        #[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
        pub(super) enum Keyword {
            $($variant,)*
        }

        impl Keyword {
            pub(super) const ALL: &[Self] = &[$(Self::$variant,)*];

            pub(super) fn name(self) -> &'static str {
                match self {
                    $(Self::$variant => $name,)*
                }
            }

            pub(super) fn variable(self) -> Option<&'static str> {
                match self {
                    $($(Self::$variant => Some($variable),)?)*
                    _ => None,
                }
            }
        }
    };
}

keywords! {
    AddJournal "add_journal",
    ApplicationName "application_name" "PGAPPNAME",
    ChannelBinding "channel_binding" "PGCHANNELBINDING",
    ClientEncoding "client_encoding" "PGCLIENTENCODING",
    ConnectTimeout "connect_timeout" "PGCONNECT_TIMEOUT",
    Dbname "dbname" "PGDATABASE",
    FallbackApplicationName "fallback_application_name",
    GssDelegation "gssdelegation" "PGGSSDELEGATION",
    GssEncMode "gssencmode" "PGGSSENCMODE",
    GssLib "gsslib" "PGGSSLIB",
    Host "host" "PGHOST",
    HostAddr "hostaddr" "PGHOSTADDR",
    Journal "journal",
    Keepalives "keepalives",
    KeepalivesCount "keepalives_count",
    KeepalivesIdle "keepalives_idle",
    KeepalivesInterval "keepalives_interval",
    KrbSrvName "krbsrvname" "PGKRBSRVNAME",
    LoadBalanceHosts "load_balance_hosts" "PGLOADBALANCEHOSTS",
    MaxProtocolVersion "max_protocol_version" "PGMAXPROTOCOLVERSION",
    MinProtocolVersion "min_protocol_version" "PGMINPROTOCOLVERSION",
    OauthClientId "oauth_client_id",
    OauthClientSecret "oauth_client_secret",
    OauthIssuer "oauth_issuer",
    OauthScope "oauth_scope",
    Options "options" "PGOPTIONS",
    Passfile "passfile" "PGPASSFILE",
    Password "password" "PGPASSWORD",
    Port "port" "PGPORT",
    Replication "replication",
    RequireAuth "require_auth" "PGREQUIREAUTH",
    RequirePeer "requirepeer" "PGREQUIREPEER",
    Schema "schema",
    ScramClientKey "scram_client_key",
    ScramServerKey "scram_server_key",
    Service "service" "PGSERVICE",
    SslCert "sslcert" "PGSSLCERT",
    SslCertMode "sslcertmode" "PGSSLCERTMODE",
    SslCompression "sslcompression" "PGSSLCOMPRESSION",
    SslCrl "sslcrl" "PGSSLCRL",
    SslCrlDir "sslcrldir" "PGSSLCRLDIR",
    SslKey "sslkey" "PGSSLKEY",
    SslKeyLogFile "sslkeylogfile",
    SslMaxProtocolVersion "ssl_max_protocol_version" "PGSSLMAXPROTOCOLVERSION",
    SslMinProtocolVersion "ssl_min_protocol_version" "PGSSLMINPROTOCOLVERSION",
    SslMode "sslmode" "PGSSLMODE",
    SslNegotiation "sslnegotiation" "PGSSLNEGOTIATION",
    SslPassword "sslpassword",
    SslRootCert "sslrootcert" "PGSSLROOTCERT",
    SslSni "sslsni" "PGSSLSNI",
    TargetSessionAttrs "target_session_attrs" "PGTARGETSESSIONATTRS",
    TcpUserTimeout "tcp_user_timeout",
    User "user" "PGUSER",
}

impl Keyword {
    pub(super) fn named(name: &str) -> Option<Self> {
        Self::ALL.iter().copied().find(|known| known.name() == name)
    }

    pub(super) fn is_secret(self) -> bool {
        matches!(
            self,
            Self::Password
                | Self::SslPassword
                | Self::OauthClientSecret
                | Self::ScramClientKey
                | Self::ScramServerKey
        )
    }

    /// Whether an empty value is as good as none, because libpq gives it no meaning. Any other
    /// empty value asks for the default, and hides the service file and the variable.
    pub(super) fn skips_empty(self) -> bool {
        matches!(
            self,
            Self::ChannelBinding
                | Self::ConnectTimeout
                | Self::GssEncMode
                | Self::LoadBalanceHosts
                | Self::SslCertMode
                | Self::SslMode
                | Self::SslNegotiation
                | Self::TargetSessionAttrs
        )
    }
}
