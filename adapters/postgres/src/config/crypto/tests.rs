//! Our provider as a client of rustls's own.

use std::io::{Read, Write};
use std::sync::Arc;

use rcgen::{CertificateParams, KeyPair};
use rustls::crypto::CryptoProvider;
use rustls::pki_types::pem::PemObject;
use rustls::pki_types::{CertificateDer, PrivateKeyDer};
use rustls::server::WebPkiClientVerifier;
use rustls::{
    ClientConfig, ClientConnection, Connection, Error, RootCertStore, ServerConfig,
    ServerConnection,
};

/// Each key as PKCS #8, and in the older form that OpenSSL also writes. They protect nothing.
const KEYS: &str = include_str!("../../../tests/fixtures/test-keys.pem");

type Identity = (CertificateDer<'static>, PrivateKeyDer<'static>);

fn identities() -> Vec<Identity> {
    let mut certificate = None;
    let identity = |key: Result<PrivateKeyDer<'static>, _>| {
        let key = key.unwrap();
        if let PrivateKeyDer::Pkcs8(key) = &key {
            let params = CertificateParams::new(["db".into()]).unwrap();
            let signed = params.self_signed(&KeyPair::try_from(key).unwrap());
            certificate = Some(signed.unwrap().der().clone());
        }
        (certificate.clone().unwrap(), key)
    };
    PrivateKeyDer::pem_slice_iter(KEYS.as_bytes())
        .map(identity)
        .collect()
}

#[allow(deprecated)]
fn theirs() -> CryptoProvider {
    rustls::crypto::ring::default_provider()
}

fn connect(ours: CryptoProvider, (certificate, key): &Identity) -> Result<[Connection; 2], Error> {
    let (mut roots, chain) = (RootCertStore::empty(), vec![certificate.clone()]);
    roots.add(certificate.clone())?;
    let clients =
        WebPkiClientVerifier::builder_with_provider(roots.clone().into(), theirs().into());
    let server = ServerConfig::builder_with_provider(theirs().into())
        .with_safe_default_protocol_versions()?
        .with_client_cert_verifier(clients.build().unwrap())
        .with_single_cert(chain.clone(), key.clone_key())?;
    let version = ours.cipher_suites[0].version();
    let client = ClientConfig::builder_with_provider(ours.into())
        .with_protocol_versions(&[version])?
        .with_root_certificates(roots)
        .with_client_auth_cert(chain, key.clone_key())?;
    let mut client = ClientConnection::new(Arc::new(client), "db".try_into().unwrap())?.into();
    let mut server = ServerConnection::new(Arc::new(server))?.into();
    for _ in 0..3 {
        pass(&mut client, &mut server, |_| {})?;
        pass(&mut server, &mut client, |_| {})?;
    }
    Ok([client, server])
}

fn pass(
    from: &mut Connection,
    to: &mut Connection,
    meddle: impl Fn(&mut Vec<u8>),
) -> Result<(), Error> {
    let mut wire = Vec::new();
    while from.wants_write() {
        from.write_tls(&mut wire).unwrap();
    }
    meddle(&mut wire);
    let mut wire = &wire[..];
    while !wire.is_empty() {
        to.read_tls(&mut wire).unwrap();
        to.process_new_packets()?;
    }
    Ok(())
}

fn send(from: &mut Connection, to: &mut Connection, text: &[u8]) {
    from.writer().write_all(text).unwrap();
    pass(from, to, |_| {}).unwrap();
    let mut heard = vec![0; text.len()];
    to.reader().read_exact(&mut heard).unwrap();
    assert_eq!(heard, text);
}

#[test]
fn every_suite_group_and_kind_of_key_carries_data_both_ways() {
    let (identities, all) = (identities(), super::provider());
    assert_eq!(identities.len(), 7);
    assert_eq!(all.cipher_suites.len(), theirs().cipher_suites.len());
    for suite in &all.cipher_suites {
        for (index, identity) in identities.iter().enumerate() {
            let kind = all.key_provider.load_private_key(identity.1.clone_key());
            if !suite.usable_for_signature_algorithm(kind.unwrap().algorithm()) {
                continue;
            }
            for group in &all.kx_groups {
                let (cipher_suites, kx_groups) = (vec![*suite], vec![*group]);
                let ours = CryptoProvider {
                    cipher_suites,
                    kx_groups,
                    ..all.clone()
                };
                let [mut client, mut server] = connect(ours, identity)
                    .unwrap_or_else(|error| panic!("{suite:?} {group:?} {index}: {error}"));
                assert_eq!(
                    server.negotiated_cipher_suite().unwrap().suite(),
                    suite.suite()
                );
                for text in [&b"a"[..], &[7; 16_384]] {
                    send(&mut client, &mut server, text);
                    send(&mut server, &mut client, text);
                }
            }
        }
    }
}

#[test]
fn a_record_that_was_changed_or_cut_is_refused() {
    let (identities, all) = (identities(), super::provider());
    let meddlers: [fn(&mut Vec<u8>); 3] = [
        |wire| wire[5] ^= 1,
        |wire| *wire.last_mut().unwrap() ^= 1,
        |wire| *wire = [&wire[..3], &[0, 3, 1, 2, 3]].concat(),
    ];
    for (suite, meddle) in all
        .cipher_suites
        .iter()
        .flat_map(|suite| meddlers.map(|it| (suite, it)))
    {
        let ours = || CryptoProvider {
            cipher_suites: vec![*suite],
            ..all.clone()
        };
        let connected = identities
            .iter()
            .find_map(|identity| connect(ours(), identity).ok());
        let [mut client, mut server] = connected.unwrap();
        server.writer().write_all(b"a row").unwrap();
        assert_eq!(
            pass(&mut server, &mut client, meddle),
            Err(Error::DecryptError),
            "{suite:?}"
        );
    }
}

#[test]
fn a_key_that_is_not_the_certificates_is_refused() {
    let identities = identities();
    let mixed = vec![identities[0].0.clone()];
    let key = identities[2].1.clone_key();
    assert!(rustls::sign::CertifiedKey::from_der(mixed, key, &super::provider()).is_err());
}
