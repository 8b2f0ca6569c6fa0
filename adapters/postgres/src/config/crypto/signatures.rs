//! Checks the server's signatures, and makes those of a client certificate.

use std::sync::Arc;

use ring::rand::SystemRandom;
use ring::signature::{self, EcdsaKeyPair, Ed25519KeyPair, KeyPair, RsaEncoding, RsaKeyPair};
use rustls::SignatureScheme::{self, *};
use rustls::crypto::{KeyProvider, WebPkiSupportedAlgorithms};
use rustls::pki_types::{AlgorithmIdentifier, PrivateKeyDer, SubjectPublicKeyInfoDer, alg_id};
use rustls::sign::{Signer, SigningKey, public_key_to_spki};
use rustls::{Error, SignatureAlgorithm};
use webpki::ring as verify;

pub(super) const BY_CURVE: &[SignatureScheme] =
    &[ED25519, ECDSA_NISTP384_SHA384, ECDSA_NISTP256_SHA256];
pub(super) const BY_RSA: &[SignatureScheme] = &[
    RSA_PSS_SHA512,
    RSA_PSS_SHA384,
    RSA_PSS_SHA256,
    RSA_PKCS1_SHA512,
    RSA_PKCS1_SHA384,
    RSA_PKCS1_SHA256,
];

pub(super) static VERIFIERS: WebPkiSupportedAlgorithms = WebPkiSupportedAlgorithms {
    all: webpki::ALL_VERIFICATION_ALGS,
    // TLS 1.3 uses only the first of each. In TLS 1.2 a scheme does not fix the curve.
    mapping: &[
        (ED25519, &[verify::ED25519]),
        (
            ECDSA_NISTP256_SHA256,
            &[verify::ECDSA_P256_SHA256, verify::ECDSA_P384_SHA256],
        ),
        (
            ECDSA_NISTP384_SHA384,
            &[verify::ECDSA_P384_SHA384, verify::ECDSA_P256_SHA384],
        ),
        (
            RSA_PSS_SHA256,
            &[verify::RSA_PSS_2048_8192_SHA256_LEGACY_KEY],
        ),
        (
            RSA_PSS_SHA384,
            &[verify::RSA_PSS_2048_8192_SHA384_LEGACY_KEY],
        ),
        (
            RSA_PSS_SHA512,
            &[verify::RSA_PSS_2048_8192_SHA512_LEGACY_KEY],
        ),
        (RSA_PKCS1_SHA256, &[verify::RSA_PKCS1_2048_8192_SHA256]),
        (RSA_PKCS1_SHA384, &[verify::RSA_PKCS1_2048_8192_SHA384]),
        (RSA_PKCS1_SHA512, &[verify::RSA_PKCS1_2048_8192_SHA512]),
    ],
};

#[derive(Debug)]
pub(super) struct Keys;

#[derive(Debug)]
enum Secret {
    Rsa(RsaKeyPair),
    Ecdsa(EcdsaKeyPair),
    Ed25519(Ed25519KeyPair),
}

#[derive(Clone, Debug)]
struct ClientKey {
    secret: Arc<Secret>,
    kind: AlgorithmIdentifier,
    /// What it can sign with, the best first.
    schemes: &'static [SignatureScheme],
}

impl KeyProvider for Keys {
    fn load_private_key(&self, der: PrivateKeyDer<'static>) -> Result<Arc<dyn SigningKey>, Error> {
        let bytes = der.secret_der();
        let key = |secret, kind, schemes| ClientKey {
            secret: Arc::new(secret),
            kind,
            schemes,
        };
        let ecdsa = |curve, kind: AlgorithmIdentifier, schemes| {
            let pkcs8 = match der {
                PrivateKeyDer::Sec1(_) => &as_pkcs8(bytes, &kind)?,
                _ => bytes,
            };
            let pair = EcdsaKeyPair::from_pkcs8(curve, pkcs8, &SystemRandom::new()).ok()?;
            Some(key(Secret::Ecdsa(pair), kind, schemes))
        };
        let rsa = RsaKeyPair::from_pkcs8(bytes)
            .or_else(|_| RsaKeyPair::from_der(bytes))
            .ok();
        let loaded = (rsa.map(|pair| key(Secret::Rsa(pair), alg_id::RSA_ENCRYPTION, BY_RSA)))
            .or_else(|| {
                ecdsa(
                    &signature::ECDSA_P256_SHA256_ASN1_SIGNING,
                    alg_id::ECDSA_P256,
                    &[ECDSA_NISTP256_SHA256],
                )
            })
            .or_else(|| {
                ecdsa(
                    &signature::ECDSA_P384_SHA384_ASN1_SIGNING,
                    alg_id::ECDSA_P384,
                    &[ECDSA_NISTP384_SHA384],
                )
            })
            .or_else(|| {
                let pair = Ed25519KeyPair::from_pkcs8_maybe_unchecked(bytes).ok()?;
                Some(key(Secret::Ed25519(pair), alg_id::ED25519, &[ED25519]))
            });
        let unknown = || Error::General("the key is not RSA, P-256, P-384 or Ed25519".into());
        Ok(Arc::new(loaded.ok_or_else(unknown)?))
    }
}

/// Wraps an `EC PRIVATE KEY` in the form that ring reads (RFC 5208).
fn as_pkcs8(sec1: &[u8], kind: &[u8]) -> Option<Vec<u8>> {
    const INTEGER: u8 = 0x02;
    const OCTET_STRING: u8 = 0x04;
    const SEQUENCE: u8 = 0x30;
    let der = |tag, value: &[u8]| match u8::try_from(value.len()).ok()? {
        length @ ..0x80 => Some([&[tag, length], value].concat()),
        length => Some([&[tag, 0x81, length], value].concat()),
    };
    let fields = [
        der(INTEGER, &[0])?,
        der(SEQUENCE, kind)?,
        der(OCTET_STRING, sec1)?,
    ];
    der(SEQUENCE, &fields.concat())
}

impl SigningKey for ClientKey {
    fn choose_scheme(&self, offered: &[SignatureScheme]) -> Option<Box<dyn Signer>> {
        let scheme = *self
            .schemes
            .iter()
            .find(|scheme| offered.contains(scheme))?;
        Some(Box::new(Signing(self.secret.clone(), scheme)))
    }

    fn public_key(&self) -> Option<SubjectPublicKeyInfoDer<'_>> {
        let public: &[u8] = match &*self.secret {
            Secret::Rsa(pair) => pair.public_key().as_ref(),
            Secret::Ecdsa(pair) => pair.public_key().as_ref(),
            Secret::Ed25519(pair) => pair.public_key().as_ref(),
        };
        Some(public_key_to_spki(&self.kind, public))
    }

    fn algorithm(&self) -> SignatureAlgorithm {
        match *self.secret {
            Secret::Rsa(_) => SignatureAlgorithm::RSA,
            Secret::Ecdsa(_) => SignatureAlgorithm::ECDSA,
            Secret::Ed25519(_) => SignatureAlgorithm::ED25519,
        }
    }
}

#[derive(Debug)]
struct Signing(Arc<Secret>, SignatureScheme);

impl Signer for Signing {
    fn sign(&self, message: &[u8]) -> Result<Vec<u8>, Error> {
        let random = SystemRandom::new();
        let signed = match &*self.0 {
            Secret::Rsa(pair) => {
                let mut signed = vec![0; pair.public().modulus_len()];
                pair.sign(padding(self.1), &random, message, &mut signed)
                    .map(|()| signed)
            }
            Secret::Ecdsa(pair) => pair
                .sign(&random, message)
                .map(|signed| signed.as_ref().into()),
            Secret::Ed25519(pair) => Ok(pair.sign(message).as_ref().into()),
        };
        signed.or(Err(Error::General(
            "the client's key could not sign".into(),
        )))
    }

    fn scheme(&self) -> SignatureScheme {
        self.1
    }
}

fn padding(scheme: SignatureScheme) -> &'static dyn RsaEncoding {
    match scheme {
        RSA_PSS_SHA512 => &signature::RSA_PSS_SHA512,
        RSA_PSS_SHA384 => &signature::RSA_PSS_SHA384,
        RSA_PSS_SHA256 => &signature::RSA_PSS_SHA256,
        RSA_PKCS1_SHA512 => &signature::RSA_PKCS1_SHA512,
        RSA_PKCS1_SHA384 => &signature::RSA_PKCS1_SHA384,
        _ => &signature::RSA_PKCS1_SHA256,
    }
}
