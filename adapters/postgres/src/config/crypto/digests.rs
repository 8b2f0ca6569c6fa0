//! Hashes, and HMAC over them.

use ring::{digest, hmac};
use rustls::crypto::hash::{Context, Hash, HashAlgorithm, Output};
use rustls::crypto::hmac::{Hmac, Key, Tag};

pub(super) struct Sha2(HashAlgorithm, &'static hmac::Algorithm);

pub(super) static SHA256: Sha2 = Sha2(HashAlgorithm::SHA256, &hmac::HMAC_SHA256);
pub(super) static SHA384: Sha2 = Sha2(HashAlgorithm::SHA384, &hmac::HMAC_SHA384);

impl Hash for Sha2 {
    fn start(&self) -> Box<dyn Context> {
        Box::new(Hashing(digest::Context::new(self.1.digest_algorithm())))
    }

    fn hash(&self, data: &[u8]) -> Output {
        Output::new(digest::digest(self.1.digest_algorithm(), data).as_ref())
    }

    fn output_len(&self) -> usize {
        self.1.digest_algorithm().output_len()
    }

    fn algorithm(&self) -> HashAlgorithm {
        self.0
    }
}

#[derive(Clone)]
struct Hashing(digest::Context);

impl Context for Hashing {
    fn fork_finish(&self) -> Output {
        self.fork().finish()
    }

    fn fork(&self) -> Box<dyn Context> {
        Box::new(self.clone())
    }

    fn finish(self: Box<Self>) -> Output {
        Output::new(self.0.finish().as_ref())
    }

    fn update(&mut self, data: &[u8]) {
        self.0.update(data);
    }
}

impl Hmac for Sha2 {
    fn with_key(&self, key: &[u8]) -> Box<dyn Key> {
        Box::new(Keyed(hmac::Key::new(*self.1, key)))
    }

    fn hash_output_len(&self) -> usize {
        self.output_len()
    }
}

struct Keyed(hmac::Key);

impl Key for Keyed {
    fn sign_concat(&self, first: &[u8], middle: &[&[u8]], last: &[u8]) -> Tag {
        let mut mac = hmac::Context::with_key(&self.0);
        let parts = [first]
            .into_iter()
            .chain(middle.iter().copied())
            .chain([last]);
        parts.for_each(|part| mac.update(part));
        Tag::new(mac.sign().as_ref())
    }

    fn tag_len(&self) -> usize {
        self.0.algorithm().digest_algorithm().output_len()
    }
}
