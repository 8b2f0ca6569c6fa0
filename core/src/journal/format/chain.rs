//! The check that each batch follows the one before.

use super::batch::{Batch, Kind, Position};
use super::damage::Damage;
use super::decoder::Decoder;

/// Follows the hash chain: an optional snapshot from the origin, then the log.
#[derive(Clone, Copy, Debug)]
pub(in crate::journal) struct Chain {
    tail: Position,
    last: Option<Kind>,
}

impl Chain {
    pub(in crate::journal) const START: Self = Self {
        tail: Position::ORIGIN,
        last: None,
    };

    pub(in crate::journal) fn tail(&self) -> Position {
        self.tail
    }

    pub(in crate::journal) fn push(&mut self, batch: &Batch<'_>) -> Result<(), Damage> {
        let follows = match (self.last, batch.kind()) {
            (Some(Kind::Snapshot), Kind::Log) => false,
            (_, Kind::Log) => batch.parent() == self.tail,
            (None | Some(Kind::Snapshot), _) => {
                let first = Decoder::new(batch.body)
                    .next()?
                    .map_or(batch.sequence(), |record| record.sequence);
                batch.parent().head() == self.tail.head()
                    && first.min(batch.sequence()) > self.tail.sequence()
            }
            (Some(_), _) => false,
        };
        if !follows {
            return Err(Damage::BrokenChain);
        }
        *self = Self {
            tail: batch.position(),
            last: Some(batch.kind()),
        };
        Ok(())
    }

    /// Checks that the journal may end here.
    pub(in crate::journal) fn finish(&self) -> Result<(), Damage> {
        if self.last == Some(Kind::Snapshot) {
            Err(Damage::CutShort)
        } else {
            Ok(())
        }
    }
}
