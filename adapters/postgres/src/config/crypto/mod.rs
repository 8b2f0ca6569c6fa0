//! Connects rustls to ring, which builds with a C compiler alone and runs on every processor.
//!
//! rustls has a feature for that, but it would change the user's program: rustls picks a provider
//! by itself only while exactly one of its features `ring` and `aws_lc_rs` is on, and otherwise
//! `ServerConfig::builder()` panics. So this crate turns on neither. All that is here passes calls
//! on; the tests hold it to rustls's own provider.

mod agreement;
mod digests;
mod records;
mod signatures;
#[cfg(test)]
mod tests;

use ring::aead::{AES_128_GCM, AES_256_GCM, CHACHA20_POLY1305};
use ring::rand::{SecureRandom as _, SystemRandom};
use rustls::crypto::tls12::PrfUsingHmac;
use rustls::crypto::tls13::HkdfUsingHmac;
use rustls::crypto::{
    CipherSuiteCommon, CryptoProvider, GetRandomFailed, KeyExchangeAlgorithm, SecureRandom,
};
use rustls::{CipherSuite, SupportedCipherSuite, Tls12CipherSuite, Tls13CipherSuite};

use self::digests::{SHA256, SHA384};
use self::records::Cipher;
use self::signatures::{BY_CURVE, BY_RSA};

/// How many records one AES-GCM key may protect (RFC 8446, 5.5). The other cipher has no such
/// limit.
const GCM_RECORDS: u64 = 1 << 24;

macro_rules! suite {
    (common $name:ident $hash:ident $records:expr) => {
        CipherSuiteCommon {
            suite: CipherSuite::$name,
            hash_provider: &$hash,
            confidentiality_limit: $records,
        }
    };
    ($name:ident: $cipher:ident, $hash:ident, $records:expr) => {{
        static SUITE: Tls13CipherSuite = Tls13CipherSuite {
        common: suite!(common $name $hash $records),
            hkdf_provider: &HkdfUsingHmac(&$hash),
            aead_alg: &Cipher(&$cipher),
            quic: None,
        };
        SupportedCipherSuite::Tls13(&SUITE)
    }};
    ($name:ident: $cipher:ident, $hash:ident, $records:expr, $schemes:ident) => {{
        static SUITE: Tls12CipherSuite = Tls12CipherSuite {
        common: suite!(common $name $hash $records),
            prf_provider: &PrfUsingHmac(&$hash),
            kx: KeyExchangeAlgorithm::ECDHE,
            sign: $schemes,
            aead_alg: &Cipher(&$cipher),
        };
        SupportedCipherSuite::Tls12(&SUITE)
    }};
}

pub(crate) fn provider() -> CryptoProvider {
    CryptoProvider {
        cipher_suites: vec![
            suite!(TLS13_AES_256_GCM_SHA384: AES_256_GCM, SHA384, GCM_RECORDS),
            suite!(TLS13_AES_128_GCM_SHA256: AES_128_GCM, SHA256, GCM_RECORDS),
            suite!(TLS13_CHACHA20_POLY1305_SHA256: CHACHA20_POLY1305, SHA256, u64::MAX),
            suite!(TLS_ECDHE_ECDSA_WITH_AES_256_GCM_SHA384: AES_256_GCM, SHA384, GCM_RECORDS, BY_CURVE),
            suite!(TLS_ECDHE_ECDSA_WITH_AES_128_GCM_SHA256: AES_128_GCM, SHA256, GCM_RECORDS, BY_CURVE),
            suite!(TLS_ECDHE_ECDSA_WITH_CHACHA20_POLY1305_SHA256: CHACHA20_POLY1305, SHA256, u64::MAX, BY_CURVE),
            suite!(TLS_ECDHE_RSA_WITH_AES_256_GCM_SHA384: AES_256_GCM, SHA384, GCM_RECORDS, BY_RSA),
            suite!(TLS_ECDHE_RSA_WITH_AES_128_GCM_SHA256: AES_128_GCM, SHA256, GCM_RECORDS, BY_RSA),
            suite!(TLS_ECDHE_RSA_WITH_CHACHA20_POLY1305_SHA256: CHACHA20_POLY1305, SHA256, u64::MAX, BY_RSA),
        ],
        kx_groups: agreement::GROUPS.iter().map(|group| group as _).collect(),
        signature_verification_algorithms: signatures::VERIFIERS,
        secure_random: &Random,
        key_provider: &signatures::Keys,
    }
}

#[derive(Debug)]
struct Random;

impl SecureRandom for Random {
    fn fill(&self, bytes: &mut [u8]) -> Result<(), GetRandomFailed> {
        SystemRandom::new().fill(bytes).or(Err(GetRandomFailed))
    }
}
