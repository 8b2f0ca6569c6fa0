//! TLS, with libpq's meanings for `sslmode` and `sslrootcert`.

use std::fmt;
use std::path::{Path, PathBuf};
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer, ServerName, UnixTime};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, ClientConfig, DigitallySignedStruct, RootCertStore, SignatureScheme,
};
use tidegate_core::journal::StoreErrorKind;
use tokio_postgres::config::SslMode;
use tokio_postgres_rustls::MakeRustlsConnect;

use crate::fault::Fault;

#[derive(Clone, Default)]
pub(crate) struct Tls {
    pub(crate) mode: Mode,
    pub(crate) roots: Roots,
    pub(crate) certificate: Option<PathBuf>,
    pub(crate) key: Option<PathBuf>,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) enum Mode {
    Disable,
    Allow,
    #[default]
    Prefer,
    Require,
    VerifyCa,
    VerifyFull,
}

#[derive(Clone, Default, PartialEq, Eq)]
pub(crate) enum Roots {
    /// `~/.postgresql/root.crt`, if there is one.
    #[default]
    Home,
    File(PathBuf),
    System,
}

impl Mode {
    /// How to connect, and how to try again if that is denied.
    pub(crate) fn attempts(self) -> (SslMode, Option<SslMode>) {
        match self {
            Self::Disable => (SslMode::Disable, None),
            Self::Allow => (SslMode::Disable, Some(SslMode::Require)),
            Self::Prefer => (SslMode::Prefer, Some(SslMode::Disable)),
            Self::Require | Self::VerifyCa | Self::VerifyFull => (SslMode::Require, None),
        }
    }
}

impl Tls {
    /// Reads the files. It is done for each connection, so that renewed certificates are picked up.
    pub(crate) fn connector(&self) -> Result<MakeRustlsConnect, Fault> {
        let provider = Arc::new(crate::config::crypto::provider());
        let verifier = Verifier {
            trust: self.trust()?,
            check_name: self.mode == Mode::VerifyFull,
            algorithms: provider.signature_verification_algorithms,
        };
        let builder = ClientConfig::builder_with_provider(provider)
            .with_safe_default_protocol_versions()
            .map_err(denied)?
            .dangerous()
            .with_custom_certificate_verifier(Arc::new(verifier));
        let config = match (&self.certificate, &self.key) {
            (Some(chain), Some(key)) if self.mode != Mode::Disable => {
                let chain = certificates("sslcert", chain)?;
                // The parser's errors can quote the file.
                let secret = PrivateKeyDer::from_pem_slice(&read("sslkey", key)?)
                    .map_err(|_| denied(format_args!("sslkey {key:?} holds no plain PEM key")))?;
                builder
                    .with_client_auth_cert(chain, secret)
                    .map_err(|error| denied(format_args!("cannot use sslcert: {error}")))?
            }
            _ => builder.with_no_client_auth(),
        };
        Ok(MakeRustlsConnect::new(config))
    }

    /// As in libpq, the server's chain is checked whenever there are roots, whatever the mode.
    fn trust(&self) -> Result<Option<Trust>, Fault> {
        let home = || Some(std::env::home_dir()?.join(".postgresql/root.crt"));
        let certificates = match &self.roots {
            _ if self.mode == Mode::Disable => return Ok(None),
            Roots::System => rustls_native_certs::load_native_certs().certs,
            Roots::File(path) => certificates("sslrootcert", path)?,
            Roots::Home => match home().filter(|path| path.exists()) {
                Some(path) => certificates("sslrootcert", &path)?,
                None if self.mode < Mode::VerifyCa => return Ok(None),
                None => {
                    return Err(denied(
                        "there are no roots to verify the server against: set sslrootcert to a file or to \"system\"",
                    ));
                }
            },
        };
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        if roots.is_empty() {
            return Err(denied("sslrootcert holds no usable certificate"));
        }
        Ok(Some(Trust {
            roots,
            certificates,
        }))
    }
}

#[derive(Debug)]
struct Trust {
    roots: RootCertStore,
    certificates: Vec<CertificateDer<'static>>,
}

#[derive(Debug)]
struct Verifier {
    trust: Option<Trust>,
    check_name: bool,
    algorithms: WebPkiSupportedAlgorithms,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, rustls::Error> {
        let Some(trust) = &self.trust else {
            return Ok(ServerCertVerified::assertion());
        };
        let parsed = ParsedCertificate::try_from(leaf)?;
        let signed = verify_server_cert_signed_by_trust_anchor(
            &parsed,
            &trust.roots,
            intermediates,
            now,
            self.algorithms.all,
        );
        match signed {
            // `openssl req -x509` marks a self-signed certificate as an authority, which rustls
            // refuses as a leaf once it has checked the dates. Here the user has named that very
            // certificate.
            Err(rustls::Error::InvalidCertificate(CertificateError::Other(_)))
                if trust.certificates.iter().any(|root| root == leaf) => {}
            signed => signed?,
        }
        if self.check_name {
            verify_server_name(&parsed, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls12_signature(message, leaf, signature, &self.algorithms)
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signature: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, rustls::Error> {
        crypto::verify_tls13_signature(message, leaf, signature, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

fn certificates(parameter: &str, path: &Path) -> Result<Vec<CertificateDer<'static>>, Fault> {
    CertificateDer::pem_slice_iter(&read(parameter, path)?)
        .collect::<Result<Vec<_>, _>>()
        .ok()
        .filter(|certificates| !certificates.is_empty())
        .ok_or_else(|| {
            denied(format_args!(
                "{parameter} {path:?} holds no PEM certificate"
            ))
        })
}

fn read(parameter: &str, path: &Path) -> Result<Vec<u8>, Fault> {
    std::fs::read(path)
        .map_err(|error| denied(format_args!("cannot read {parameter} {path:?}: {error}")))
}

fn denied(why: impl fmt::Display) -> Fault {
    Fault::Known(StoreErrorKind::Denied, why.to_string())
}
