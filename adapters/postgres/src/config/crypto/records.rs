//! Seals and opens records.
//!
//! Every nonce that is sent is the key's IV with the record's number mixed in by XOR. In TLS 1.2
//! with AES-GCM (RFC 5288) its last eight bytes also go in front of the record, and the peer's are
//! read from there. In TLS 1.3 (RFC 8446, 5.2) the record's type is sealed with it.

use ring::aead::{self, Aad, Algorithm, LessSafeKey, MAX_TAG_LEN as TAG_LEN, UnboundKey};
use rustls::crypto::cipher::{
    AeadKey, InboundOpaqueMessage, InboundPlainMessage, Iv, KeyBlockShape, MessageDecrypter,
    MessageEncrypter, NONCE_LEN, Nonce, OutboundOpaqueMessage, OutboundPlainMessage,
    PrefixedPayload, Tls12AeadAlgorithm, Tls13AeadAlgorithm, UnsupportedOperationError,
    make_tls12_aad, make_tls13_aad,
};
use rustls::{ConnectionTrafficSecrets, ContentType, Error, ProtocolVersion};

const LONGEST_RECORD: usize = 1 << 14;

pub(super) struct Cipher(pub(super) &'static Algorithm);

struct Records {
    key: LessSafeKey,
    iv: Iv,
    framing: Framing,
}

#[derive(Clone, Copy)]
enum Framing {
    Tls12 { nonce_sent: usize },
    Tls13,
}

impl Cipher {
    fn records(&self, key: &AeadKey, iv: Iv, framing: Framing) -> Box<Records> {
        let key = UnboundKey::new(self.0, key.as_ref());
        let key = LessSafeKey::new(key.expect("rustls derives a key of the length asked for"));
        Box::new(Records { key, iv, framing })
    }

    fn tls12(&self, key: &AeadKey, iv: &[&[u8]]) -> Box<Records> {
        let mut whole = iv.concat();
        whole.resize(NONCE_LEN, 0);
        let nonce_sent = self.key_block_shape().explicit_nonce_len;
        self.records(key, Iv::copy(&whole), Framing::Tls12 { nonce_sent })
    }
}

impl Tls13AeadAlgorithm for Cipher {
    fn encrypter(&self, key: AeadKey, iv: Iv) -> Box<dyn MessageEncrypter> {
        self.records(&key, iv, Framing::Tls13)
    }

    fn decrypter(&self, key: AeadKey, iv: Iv) -> Box<dyn MessageDecrypter> {
        self.records(&key, iv, Framing::Tls13)
    }

    fn key_len(&self) -> usize {
        self.0.key_len()
    }

    fn extract_keys(
        &self,
        _: AeadKey,
        _: Iv,
    ) -> Result<ConnectionTrafficSecrets, UnsupportedOperationError> {
        Err(UnsupportedOperationError)
    }
}

impl Tls12AeadAlgorithm for Cipher {
    fn encrypter(&self, key: AeadKey, iv: &[u8], rest: &[u8]) -> Box<dyn MessageEncrypter> {
        self.tls12(&key, &[iv, rest])
    }

    fn decrypter(&self, key: AeadKey, iv: &[u8]) -> Box<dyn MessageDecrypter> {
        self.tls12(&key, &[iv])
    }

    fn key_block_shape(&self) -> KeyBlockShape {
        let explicit_nonce_len = if *self.0 == aead::CHACHA20_POLY1305 {
            0
        } else {
            8
        };
        KeyBlockShape {
            enc_key_len: self.0.key_len(),
            fixed_iv_len: NONCE_LEN - explicit_nonce_len,
            explicit_nonce_len,
        }
    }

    fn extract_keys(
        &self,
        _: AeadKey,
        _: &[u8],
        _: &[u8],
    ) -> Result<ConnectionTrafficSecrets, UnsupportedOperationError> {
        Err(UnsupportedOperationError)
    }
}

impl MessageEncrypter for Records {
    fn encrypt(
        &mut self,
        record: OutboundPlainMessage<'_>,
        number: u64,
    ) -> Result<OutboundOpaqueMessage, Error> {
        let (Nonce(nonce), length) = (Nonce::new(&self.iv, number), record.payload.len());
        let sealed_length = self.encrypted_payload_len(length);
        let (mut text, mut sealed) = (
            record.payload.to_vec(),
            PrefixedPayload::with_capacity(sealed_length),
        );
        let (kind, version, header) = match self.framing {
            Framing::Tls12 { nonce_sent } => {
                sealed.extend_from_slice(&nonce[NONCE_LEN - nonce_sent..]);
                let header = make_tls12_aad(number, record.typ, record.version, length);
                (record.typ, record.version, header.to_vec())
            }
            Framing::Tls13 => {
                text.push(record.typ.into());
                let header = make_tls13_aad(sealed_length);
                (
                    ContentType::ApplicationData,
                    ProtocolVersion::TLSv1_2,
                    header.to_vec(),
                )
            }
        };
        let nonce = aead::Nonce::assume_unique_for_key(nonce);
        (self
            .key
            .seal_in_place_append_tag(nonce, Aad::from(header), &mut text))
        .or(Err(Error::EncryptError))?;
        sealed.extend_from_slice(&text);
        Ok(OutboundOpaqueMessage::new(kind, version, sealed))
    }

    fn encrypted_payload_len(&self, length: usize) -> usize {
        match self.framing {
            Framing::Tls12 { nonce_sent } => nonce_sent + length + TAG_LEN,
            Framing::Tls13 => length + 1 + TAG_LEN,
        }
    }
}

impl MessageDecrypter for Records {
    fn decrypt<'a>(
        &mut self,
        mut record: InboundOpaqueMessage<'a>,
        number: u64,
    ) -> Result<InboundPlainMessage<'a>, Error> {
        let (Nonce(mut nonce), sealed_length) =
            (Nonce::new(&self.iv, number), record.payload.len());
        let (start, header) = match self.framing {
            Framing::Tls12 { nonce_sent } => {
                let length = sealed_length
                    .checked_sub(nonce_sent + TAG_LEN)
                    .ok_or(Error::DecryptError)?;
                if length > LONGEST_RECORD {
                    return Err(Error::PeerSentOversizedRecord);
                }
                nonce[NONCE_LEN - nonce_sent..].copy_from_slice(&record.payload[..nonce_sent]);
                (
                    nonce_sent,
                    make_tls12_aad(number, record.typ, record.version, length).to_vec(),
                )
            }
            Framing::Tls13 => (0, make_tls13_aad(sealed_length).to_vec()),
        };
        let nonce = aead::Nonce::assume_unique_for_key(nonce);
        let opened = self
            .key
            .open_within(nonce, Aad::from(header), &mut record.payload, start..);
        let length = opened.or(Err(Error::DecryptError))?.len();
        record.payload.truncate(length);
        match self.framing {
            Framing::Tls12 { .. } => Ok(record.into_plain_message()),
            Framing::Tls13 => record.into_tls13_unpadded_message(),
        }
    }
}
