//! Key exchange. ring checks the peer's share.

use ring::agreement::{self, Algorithm, EphemeralPrivateKey, PublicKey, UnparsedPublicKey};
use ring::rand::SystemRandom;
use rustls::crypto::{ActiveKeyExchange, SharedSecret, SupportedKxGroup};
use rustls::{Error, NamedGroup, PeerMisbehaved};

#[derive(Debug)]
pub(super) struct Group(NamedGroup, &'static Algorithm);

pub(super) static GROUPS: [Group; 3] = [
    Group(NamedGroup::X25519, &agreement::X25519),
    Group(NamedGroup::secp256r1, &agreement::ECDH_P256),
    Group(NamedGroup::secp384r1, &agreement::ECDH_P384),
];

impl SupportedKxGroup for Group {
    fn start(&self) -> Result<Box<dyn ActiveKeyExchange>, Error> {
        let secret = EphemeralPrivateKey::generate(self.1, &SystemRandom::new());
        let secret = secret.or(Err(Error::FailedToGetRandomBytes))?;
        let share = secret
            .compute_public_key()
            .or(Err(Error::FailedToGetRandomBytes))?;
        Ok(Box::new(Exchange(self.0, secret, share)))
    }

    fn name(&self) -> NamedGroup {
        self.0
    }
}

struct Exchange(NamedGroup, EphemeralPrivateKey, PublicKey);

impl ActiveKeyExchange for Exchange {
    fn complete(self: Box<Self>, peer: &[u8]) -> Result<SharedSecret, Error> {
        let peer = UnparsedPublicKey::new(self.1.algorithm(), peer);
        let agreed = agreement::agree_ephemeral(self.1, &peer, |secret| secret.into());
        agreed.or(Err(PeerMisbehaved::InvalidKeyShare.into()))
    }

    fn pub_key(&self) -> &[u8] {
        self.2.as_ref()
    }

    fn group(&self) -> NamedGroup {
        self.0
    }
}
