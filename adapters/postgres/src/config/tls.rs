//! The TLS parameters, and the files that they name.

use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::sign::{CertifiedKey, SingleCertAndKey};
use rustls::version::{TLS12, TLS13};
use rustls::{ClientConfig, SupportedProtocolVersion};
use tidegate_core::journal::StoreErrorKind::Denied;
use tokio_postgres_rustls::MakeRustlsConnect;

use super::environment::Environment;
use super::keyword::Keyword;
use super::values::Values;
use super::verify::{Trust, Verifier, public_key};
use crate::error::ConfigError;
use crate::fault::Fault;

#[derive(Clone)]
pub(crate) struct Tls {
    pub(crate) mode: Mode,
    /// The handshake begins at once, without asking whether the server has TLS.
    pub(crate) direct: bool,
    roots: Roots,
    certificate: Option<PathBuf>,
    key: Option<PathBuf>,
    sends_certificate: bool,
    sends_name: bool,
    versions: Vec<&'static SupportedProtocolVersion>,
    /// Holds the files that are not named.
    folder: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mode {
    Disable,
    Allow,
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone, PartialEq, Eq)]
enum Roots {
    /// `~/.postgresql/root.crt`, if there is one.
    Home,
    File(PathBuf),
    System,
}

impl Tls {
    pub(super) fn of(values: &Values, environment: &Environment) -> Result<Self, ConfigError> {
        let roots = match values.text(Keyword::SslRootCert) {
            None => Roots::Home,
            Some("system") => Roots::System,
            Some(path) => Roots::File(path.into()),
        };
        let modes = [
            ("disable", Mode::Disable),
            ("allow", Mode::Allow),
            ("prefer", Mode::Prefer),
            ("require", Mode::Require),
            ("verify-ca", Mode::VerifyCa),
            ("verify-full", Mode::VerifyFull),
        ];
        let mode = match (values.choice(Keyword::SslMode, &modes)?, &roots) {
            (None | Some(Mode::VerifyFull), Roots::System) => Mode::VerifyFull,
            (Some(_), Roots::System) => {
                let why = "is system, which needs sslmode=verify-full";
                return Err(values.refuse(Keyword::SslRootCert, why));
            }
            (mode, _) => mode.unwrap_or(Mode::Prefer),
        };
        let negotiations = [("postgres", false), ("direct", true)];
        let direct = values.choice(Keyword::SslNegotiation, &negotiations)? == Some(true);
        if direct && mode < Mode::Require {
            let why = "is direct, which needs sslmode=require, verify-ca or verify-full";
            return Err(values.refuse(Keyword::SslNegotiation, why));
        }
        let sending = [("disable", false), ("allow", true)];
        Ok(Self {
            mode,
            direct,
            roots,
            certificate: values.text(Keyword::SslCert).map(Into::into),
            key: values.text(Keyword::SslKey).map(Into::into),
            sends_certificate: values.choice(Keyword::SslCertMode, &sending)? != Some(false),
            sends_name: values.choice(Keyword::SslSni, &[("0", false), ("1", true)])?
                != Some(false),
            versions: versions(values)?,
            folder: environment.tls_folder(),
        })
    }

    /// Reads the files. It is done for each connection, so that renewed certificates are picked up.
    pub(crate) fn connector(&self) -> Result<MakeRustlsConnect, Fault> {
        let provider = Arc::new(super::crypto::provider());
        let verifier = Verifier {
            trust: self.trust()?,
            check_name: self.mode == Mode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        let identity = self.identity(&provider)?;
        let builder = ClientConfig::builder_with_provider(provider)
            .with_protocol_versions(&self.versions)
            .map_err(|error| Fault::caused(Denied, "cannot set TLS up", error))?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let mut config = match identity {
            Some(key) => builder.with_client_cert_resolver(Arc::new(SingleCertAndKey::from(key))),
            None => builder.with_no_client_auth(),
        };
        config.enable_sni = self.sends_name;
        config.alpn_protocols = vec![b"postgresql".into()];
        Ok(MakeRustlsConnect::new(config))
    }

    /// As in libpq, the server's chain is checked whenever there are roots, whatever the mode.
    fn trust(&self) -> Result<Option<Trust>, Fault> {
        let certificates = match (&self.roots, self.default_file("root.crt")) {
            (Roots::System, _) => system_roots()?,
            (Roots::File(path), _) => certificates("sslrootcert", path)?,
            (Roots::Home, Some(path)) => certificates("sslrootcert", &path)?,
            (Roots::Home, None) if self.mode < Mode::VerifyCa => return Ok(None),
            (Roots::Home, None) => {
                return Err(denied(
                    "there are no roots to verify the server against: set sslrootcert to a file or to \"system\"",
                ));
            }
        };
        if let Some(path) = self.default_file("root.crl")
            && self.roots != Roots::System
        {
            return Err(denied(format!(
                "{path:?} stands for sslcrl, and revocation lists are not supported"
            )));
        }
        let trust = Trust::new(certificates);
        trust
            .map(Some)
            .ok_or_else(|| denied("sslrootcert holds no usable certificate"))
    }

    /// The client's certificate and key. rustls's own loader would refuse X.509 version 1.
    fn identity(&self, provider: &CryptoProvider) -> Result<Option<CertifiedKey>, Fault> {
        let named = self.certificate.clone();
        let path = named.or_else(|| self.default_file("postgresql.crt"));
        let Some(path) = path.filter(|_| self.sends_certificate) else {
            return Ok(None);
        };
        let chain = certificates("sslcert", &path)?;
        let key = self.key.clone();
        let key = key
            .or_else(|| self.default_file("postgresql.key"))
            .ok_or_else(|| denied(format!("sslcert {path:?} has no sslkey")))?;
        let bytes = read("sslkey", &key)?;
        // The parser's errors can quote the file.
        let secret = PrivateKeyDer::from_pem_slice(&bytes)
            .or_else(|_| PrivateKeyDer::try_from(bytes))
            .map_err(|_| denied(format!("sslkey {key:?} holds no plain PEM key")))?;
        let signer = provider.key_provider.load_private_key(secret);
        let signer = signer.map_err(|error| Fault::caused(Denied, "cannot use sslkey", error))?;
        if signer.public_key() != chain.first().and_then(|leaf| public_key(leaf).ok()) {
            return Err(denied(format!(
                "sslkey {key:?} is not the key of sslcert {path:?}"
            )));
        }
        Ok(Some(CertifiedKey::new(chain, signer)))
    }

    /// Looking needs no descriptor, so a shortage of them cannot hide a file.
    fn default_file(&self, name: &str) -> Option<PathBuf> {
        Some(self.folder.as_ref()?.join(name)).filter(|path| path.exists())
    }
}

fn versions(values: &Values) -> Result<Vec<&'static SupportedProtocolVersion>, ConfigError> {
    let minors = [("TLSv1", 0), ("TLSv1.1", 1), ("TLSv1.2", 2), ("TLSv1.3", 3)];
    let least = values.choice(Keyword::SslMinProtocolVersion, &minors)?;
    let most = values.choice(Keyword::SslMaxProtocolVersion, &minors)?;
    let allowed = least.unwrap_or(2)..=most.unwrap_or(3);
    let versions: Vec<_> = [(3, &TLS13), (2, &TLS12)]
        .into_iter()
        .filter_map(|(minor, version)| allowed.contains(&minor).then_some(version))
        .collect();
    if versions.is_empty() {
        let why = "must be at least TLSv1.2, and at least ssl_min_protocol_version";
        return Err(values.refuse(Keyword::SslMaxProtocolVersion, why));
    }
    Ok(versions)
}

fn system_roots() -> Result<Vec<CertificateDer<'static>>, Fault> {
    let found = rustls_native_certs::load_native_certs();
    match found.errors.into_iter().next() {
        Some(error) if found.certs.is_empty() => Err(Fault::caused(
            Denied,
            "cannot read the system's roots",
            error,
        )),
        _ => Ok(found.certs),
    }
}

fn certificates(parameter: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, Fault> {
    CertificateDer::pem_slice_iter(&read(parameter, path)?)
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|certificates| !certificates.is_empty())
        .ok_or_else(|| denied(format!("{parameter} {path:?} holds no PEM certificate")))
}

fn read(parameter: &str, path: &Path) -> Result<Vec<u8>, Fault> {
    std::fs::read(path)
        .map_err(|error| Fault::caused(Denied, format!("cannot read {parameter} {path:?}"), error))
}

fn denied(why: impl Into<String>) -> Fault {
    Fault::Known(Denied, why.into())
}
