//! Checks a server's certificate.
//!
//! webpki does the work wherever it can. It reads neither X.509 version 1 nor a name that is only
//! in the subject, and OpenSSL's `x509 -req` makes both, so those are checked here.

use std::io;
use std::sync::Arc;

use rustls::client::danger::{HandshakeSignatureValid, ServerCertVerified, ServerCertVerifier};
use rustls::client::{verify_server_cert_signed_by_trust_anchor, verify_server_name};
use rustls::crypto::{self, WebPkiSupportedAlgorithms};
use rustls::pki_types::{
    CertificateDer, ServerName, SignatureVerificationAlgorithm, SubjectPublicKeyInfoDer, UnixTime,
};
use rustls::server::ParsedCertificate;
use rustls::{
    CertificateError, DigitallySignedStruct, Error, OtherError, RootCertStore, SignatureScheme,
};
use webpki::RawPublicKeyEntity;
use x509_cert::der::oid::ObjectIdentifier;
use x509_cert::der::oid::db::rfc4519::COMMON_NAME;
use x509_cert::der::oid::db::rfc5280::{ID_CE_NAME_CONSTRAINTS, ID_CE_SUBJECT_ALT_NAME};
use x509_cert::der::{Decode, Encode, EncodeValue};
use x509_cert::name::Name;
use x509_cert::{Certificate, Version};

type Algorithms = &'static [&'static dyn SignatureVerificationAlgorithm];

#[derive(Debug)]
pub(super) struct Verifier {
    pub(super) trust: Option<Trust>,
    pub(super) check_name: bool,
    pub(super) algorithms: WebPkiSupportedAlgorithms,
}

#[derive(Debug)]
pub(super) struct Trust {
    roots: RootCertStore,
    certificates: Vec<CertificateDer<'static>>,
}

impl ServerCertVerifier for Verifier {
    fn verify_server_cert(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
        _ocsp: &[u8],
        now: UnixTime,
    ) -> Result<ServerCertVerified, Error> {
        let Some(trust) = &self.trust else {
            return Ok(ServerCertVerified::assertion());
        };
        if let Err(error) = trust.check_chain(leaf, intermediates, now, self.algorithms.all) {
            // `UnknownIssuer` lets `sslmode=prefer` go on in plain text, so it is kept for a chain
            // that OpenSSL could not complete either.
            return Err(match error {
                _ if trust.is_stranger(leaf, intermediates) => {
                    CertificateError::UnknownIssuer.into()
                }
                Error::InvalidCertificate(CertificateError::UnknownIssuer) => {
                    unsupported("no supported chain leads to sslrootcert")
                }
                error => error,
            });
        }
        if self.check_name {
            trust.check_name(leaf, intermediates, name)?;
        }
        Ok(ServerCertVerified::assertion())
    }

    fn verify_tls12_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if ParsedCertificate::try_from(leaf).is_ok() {
            return crypto::verify_tls12_signature(message, leaf, signed, &self.algorithms);
        }
        let key = public_key(leaf)?;
        let schemes = self.algorithms.mapping.iter();
        schemes
            .filter(|(scheme, _)| *scheme == signed.scheme)
            .flat_map(|(_, algorithms)| *algorithms)
            .any(|algorithm| has_signed(&key, *algorithm, message, signed.signature()))
            .then(HandshakeSignatureValid::assertion)
            .ok_or(CertificateError::BadSignature.into())
    }

    fn verify_tls13_signature(
        &self,
        message: &[u8],
        leaf: &CertificateDer<'_>,
        signed: &DigitallySignedStruct,
    ) -> Result<HandshakeSignatureValid, Error> {
        if ParsedCertificate::try_from(leaf).is_ok() {
            return crypto::verify_tls13_signature(message, leaf, signed, &self.algorithms);
        }
        let key = public_key(leaf)?;
        crypto::verify_tls13_signature_with_raw_key(message, &key, signed, &self.algorithms)
    }

    fn supported_verify_schemes(&self) -> Vec<SignatureScheme> {
        self.algorithms.supported_schemes()
    }
}

impl Trust {
    /// `None` if no certificate can be a root.
    pub(super) fn new(certificates: Vec<CertificateDer<'static>>) -> Option<Self> {
        let mut roots = RootCertStore::empty();
        roots.add_parsable_certificates(certificates.iter().cloned());
        (!roots.is_empty()).then_some(Self {
            roots,
            certificates,
        })
    }

    fn check_chain(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        now: UnixTime,
        algorithms: Algorithms,
    ) -> Result<(), Error> {
        let parsed = match (ParsedCertificate::try_from(leaf), parse(leaf)) {
            (Ok(parsed), _) => parsed,
            (Err(_), Ok(old)) if is_version_1(&old) => {
                return self.check_version_1(&old, now, algorithms);
            }
            (Err(error), _) => return Err(error),
        };
        let roots = &self.roots;
        match verify_server_cert_signed_by_trust_anchor(
            &parsed,
            roots,
            intermediates,
            now,
            algorithms,
        ) {
            // `openssl req -x509` marks a self-signed certificate as an authority, which rustls
            // refuses as a leaf once it has checked the dates. Here the user has named that very
            // certificate.
            Err(Error::InvalidCertificate(CertificateError::Other(_)))
                if self.certificates.iter().any(|root| root == leaf) =>
            {
                Ok(())
            }
            checked => checked,
        }
    }

    /// Version 1 has no extensions, which leaves the dates and the signature. Only a root's own
    /// signature counts, so that no rule on intermediates has to be repeated here.
    fn check_version_1(
        &self,
        leaf: &Certificate,
        now: UnixTime,
        algorithms: Algorithms,
    ) -> Result<(), Error> {
        let body = &leaf.tbs_certificate;
        if now.as_secs() < body.validity.not_before.to_unix_duration().as_secs() {
            return Err(CertificateError::NotValidYet.into());
        }
        if now.as_secs() > body.validity.not_after.to_unix_duration().as_secs() {
            return Err(CertificateError::Expired.into());
        }
        let (message, mut wanted) = (body.to_der().map_err(bad_encoding)?, Vec::new());
        leaf.signature_algorithm
            .encode_value(&mut wanted)
            .map_err(bad_encoding)?;
        let signs = |key: SubjectPublicKeyInfoDer<'_>| {
            let signature = leaf.signature.raw_bytes();
            algorithms.iter().any(|algorithm| {
                *algorithm.signature_alg_id() == *wanted
                    && has_signed(&key, *algorithm, &message, signature)
            })
        };
        let is_issuer = |root: &CertificateDer<'_>| {
            parse(root).is_ok_and(|root| {
                same_name(&root.tbs_certificate.subject, &body.issuer)
                    && !has_extension(&root, ID_CE_NAME_CONSTRAINTS)
            }) && public_key(root).is_ok_and(signs)
        };
        if self.certificates.iter().any(is_issuer) {
            return Ok(());
        }
        Err(unsupported(
            "X.509 version 1 must be signed directly by a certificate in sslrootcert that has no name constraints",
        ))
    }

    /// Whether it is certain that nothing the server sent names a root as its issuer.
    fn is_stranger(&self, leaf: &CertificateDer<'_>, intermediates: &[CertificateDer<'_>]) -> bool {
        let sent = intermediates.iter().map(parse).chain([parse(leaf)]);
        let sent: Result<Vec<_>, _> = sent.collect();
        let roots: Result<Vec<_>, _> = self.certificates.iter().map(parse).collect();
        let (Ok(sent), Ok(roots)) = (sent, roots) else {
            return false;
        };
        !sent.iter().any(|sent| {
            let issuer = &sent.tbs_certificate.issuer;
            roots
                .iter()
                .any(|root| same_name(&root.tbs_certificate.subject, issuer))
        })
    }

    fn check_name(
        &self,
        leaf: &CertificateDer<'_>,
        intermediates: &[CertificateDer<'_>],
        name: &ServerName<'_>,
    ) -> Result<(), Error> {
        // webpki holds only `subjectAltName` to an authority's name constraints.
        let is_free = |authority: &CertificateDer<'_>| {
            parse(authority).is_ok_and(|parsed| !has_extension(&parsed, ID_CE_NAME_CONSTRAINTS))
        };
        match parse(leaf) {
            Ok(parsed)
                if !has_extension(&parsed, ID_CE_SUBJECT_ALT_NAME)
                    && intermediates.iter().all(is_free)
                    && self.certificates.iter().all(is_free) =>
            {
                common_name(&parsed)
                    .filter(|pattern| name_matches(pattern, &name.to_str()))
                    .map(drop)
                    .ok_or(CertificateError::NotValidForName.into())
            }
            _ => verify_server_name(&ParsedCertificate::try_from(leaf)?, name),
        }
    }
}

/// The key of a certificate of any version.
pub(super) fn public_key(
    der: &CertificateDer<'_>,
) -> Result<SubjectPublicKeyInfoDer<'static>, Error> {
    let key = parse(der)?.tbs_certificate.subject_public_key_info;
    Ok(key.to_der().map_err(bad_encoding)?.into())
}

fn has_signed(
    key: &SubjectPublicKeyInfoDer<'_>,
    algorithm: &dyn SignatureVerificationAlgorithm,
    message: &[u8],
    signature: &[u8],
) -> bool {
    RawPublicKeyEntity::try_from(key)
        .is_ok_and(|key| key.verify_signature(algorithm, message, signature).is_ok())
}

fn parse(der: &CertificateDer<'_>) -> Result<Certificate, Error> {
    Certificate::from_der(der).map_err(bad_encoding)
}

fn is_version_1(certificate: &Certificate) -> bool {
    let body = &certificate.tbs_certificate;
    body.version == Version::V1 && body.extensions.is_none()
}

fn has_extension(certificate: &Certificate, id: ObjectIdentifier) -> bool {
    let mut extensions = certificate.tbs_certificate.extensions.iter().flatten();
    extensions.any(|extension| extension.extn_id == id)
}

/// OpenSSL disregards case and runs of spaces.
fn same_name(one: &Name, other: &Name) -> bool {
    let fold = |name: &Name| name.to_string().to_lowercase().replace([' ', '\\'], "");
    fold(one) == fold(other)
}

fn common_name(certificate: &Certificate) -> Option<&str> {
    let parts = certificate.tbs_certificate.subject.0.iter();
    let name = parts
        .flat_map(|part| part.0.iter())
        .find(|attribute| attribute.oid == COMMON_NAME)?;
    str::from_utf8(name.value.value()).ok()
}

/// A leading `*.` stands for exactly one label.
fn name_matches(pattern: &str, name: &str) -> bool {
    match (pattern.strip_prefix("*."), name.split_once('.')) {
        (Some(domain), Some((_, rest))) => !domain.is_empty() && domain.eq_ignore_ascii_case(rest),
        _ => pattern.eq_ignore_ascii_case(name),
    }
}

fn bad_encoding(_: x509_cert::der::Error) -> Error {
    CertificateError::BadEncoding.into()
}

fn unsupported(why: &'static str) -> Error {
    let why = io::Error::other(format!("cannot verify the server's certificate: {why}"));
    Error::Other(OtherError(Arc::new(why)))
}
