//! Putting a batch together.

use super::batch::{Batch, Kind, Position};
use super::damage::Damage;
use super::decoder::Decoder;
use super::encoder::{Buffer, Encoder};
use super::layout::{HEADER_LEN, VERSION};
use crate::Digest;
use crate::journal::model::Record;

/// Builds batches, one after another, in one buffer.
#[derive(Debug)]
pub(in crate::journal) struct Builder<B> {
    bytes: B,
    encoder: Encoder,
    count: u32,
    /// Tells this writer's batch from another's with the same events, when a commit is in doubt.
    writer: u64,
}

impl<B: Buffer> Builder<B> {
    pub(in crate::journal) fn new(bytes: B, writer: u64) -> Self {
        let mut builder = Self {
            bytes,
            encoder: Encoder::default(),
            count: 0,
            writer,
        };
        builder.clear();
        builder
    }

    pub(in crate::journal) fn clear(&mut self) {
        self.bytes.empty();
        self.bytes.put(&[0; HEADER_LEN]);
        self.encoder = Encoder::default();
        self.count = 0;
    }

    pub(in crate::journal) fn push(&mut self, record: &Record<'_>) {
        self.encoder.push(&mut self.bytes, record);
        self.count += 1;
    }

    pub(in crate::journal) fn count(&self) -> u32 {
        self.count
    }

    pub(in crate::journal) fn len(&self) -> usize {
        self.bytes.len()
    }

    /// The records so far.
    pub(in crate::journal) fn records(&self) -> Decoder<'_> {
        Decoder::new(&self.bytes[HEADER_LEN..])
    }

    /// Finishes a batch that follows the hash `link` and ends at `end`. Only the end of a snapshot
    /// uses `end.head`.
    pub(in crate::journal) fn seal(
        &mut self,
        kind: Kind,
        link: Digest,
        end: Position,
    ) -> Result<Batch<'_>, Damage> {
        self.bytes[..2].copy_from_slice(&[VERSION, kind as u8]);
        self.bytes[2..6].copy_from_slice(&self.count.to_le_bytes());
        self.bytes[6..14].copy_from_slice(&end.sequence().to_le_bytes());
        self.bytes[14..22].copy_from_slice(&self.writer.to_le_bytes());
        self.bytes[22..HEADER_LEN].copy_from_slice(link.as_bytes());
        if kind == Kind::SnapshotEnd {
            self.bytes.put(end.head().as_bytes());
        }
        let hash = blake3::hash(&self.bytes);
        self.bytes.put(hash.as_bytes());
        Batch::split(&self.bytes).ok_or(Damage::Malformed)
    }
}

#[cfg(test)]
mod tests {
    use super::super::Chain;
    use super::*;
    use crate::journal::model::{Details, Event};

    impl Buffer for heapless::Vec<u8, 128> {
        fn put(&mut self, bytes: &[u8]) {
            self.extend_from_slice(bytes).unwrap();
        }

        fn empty(&mut self) {
            self.clear();
        }
    }

    #[test]
    fn batches_are_built_read_and_chained_in_a_fixed_buffer() {
        let (mut builder, mut chain) = (Builder::new(heapless::Vec::new(), 7), Chain::START);
        for sequence in 1..=2 {
            let written = Record {
                sequence,
                millis: 5,
                event: Event::Barrier,
                details: Details::NONE,
            };
            builder.clear();
            builder.push(&written);
            let link = chain.tail().head();
            let sealed = builder.seal(Kind::Log, link, Position::new(sequence, link));
            let batch = Batch::parse(sealed.unwrap().as_bytes()).unwrap();
            let mut read = None;
            let visit = |record| {
                read = Some(record);
                Ok::<_, Damage>(())
            };
            batch.try_for_each(visit).unwrap();
            assert_eq!(read, Some(written));
            assert_eq!(chain.push(&batch), Ok(()));
            assert_eq!(chain.push(&batch), Err(Damage::BrokenChain));
        }
    }
}
