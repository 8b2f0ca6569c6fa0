//! The three kinds of copy.

use alloc::vec::Vec;
use core::time::Duration;

use super::sink::Sink;
use super::source::{Departing, Source};
use crate::fencing::{Epoch, JournalId};
use crate::journal::backend::WallClock;
use crate::journal::contents::{Contents, Gap};
use crate::journal::model::{Seal, Violation};
use crate::journal::rows::Location;
use crate::journal::store::StoreError;
use crate::journal::values::{ActionStatus, JournalError};

/// Copies one journal into another, which must be empty. Its calls block.
///
/// ```
/// use tidegate_core::journal::{Journal, MemoryStore, Transfer};
///
/// let (old, new) = (MemoryStore::new(), MemoryStore::new());
/// Journal::open_blocking(old.clone())?.claim_blocking("payments")?;
///
/// Transfer::new(old.clone(), new.clone()).move_for_good()?;
/// assert!(Journal::open_blocking(old).is_err());
/// assert_eq!(Journal::open_blocking(new)?.claim_blocking("payments")?.epoch().get(), 2);
/// # Ok::<(), tidegate_core::journal::JournalError>(())
/// ```
#[derive(Debug)]
pub struct Transfer {
    from: Location,
    to: Location,
}

/// What a [`Transfer`] copied, and what it could not.
#[derive(Clone, Debug)]
pub struct Copied {
    actions: u64,
    unknowns: u64,
    last_event: (u64, u64),
    gaps: Vec<Gap>,
    id: Option<JournalId>,
    source_seal: Option<Seal>,
    index_error: Option<StoreError>,
}

impl Transfer {
    /// A copy of the journal in `from`, to be made in `to`.
    pub fn new(from: impl Into<Location>, to: impl Into<Location>) -> Self {
        let (from, to) = (from.into(), to.into());
        Self { from, to }
    }

    /// Makes a backup, beside the running owner if there is one. It lacks whatever is done later,
    /// so it can only be read, or [salvaged](Self::salvage).
    pub fn back_up(self) -> Result<Copied, JournalError> {
        let mut from = self.from.readable()?;
        let (source, mut contents) = Source::open(&mut from, false)?;
        if let Some((seal @ Seal::Arriving, _)) = contents.seal {
            return Err(Violation::Sealed(seal).into());
        }
        let mut sink = Sink::begin(self.to, None, contents.last.1)?;
        let copied = copy(source, &mut contents, &mut sink)?.whole()?;
        sink.end(&contents, Seal::Backup).map(|()| copied)
    }

    /// Closes the source for good, and makes the copy the live journal. Stop the owner first. A
    /// move that is cut off leaves neither in use, and is finished by running it again.
    pub fn move_for_good(self) -> Result<Copied, JournalError> {
        let mut source = Departing::open(self.from)?;
        let moved = move_from(&mut source, self.to);
        let closed = source.close();
        moved.and_then(|copied| closed.map(|()| copied))
    }

    /// Makes a live journal of whatever can be read of a damaged one or a backup. The store must be
    /// one that reads past damage, if there is any.
    ///
    /// The source may have issued epochs that it no longer shows. So every environment goes on from
    /// the present time in seconds, or from its last known epoch if that is higher.
    pub fn salvage(self) -> Result<Copied, JournalError> {
        let mut from = self.from.readable()?;
        let (source, mut contents) = Source::open(&mut from, true)?;
        let mut sink = Sink::begin(self.to, None, contents.last.1)?;
        let copied = copy(source, &mut contents, &mut sink)?;
        let now = Epoch::new(WallClock::system().now().wall / 1000);
        for owned in contents.environments.values_mut() {
            let above = now.map_or(owned.epoch, |now| now.max(owned.epoch));
            (owned.epoch, owned.is_open) = (above.next().unwrap_or(above), false);
        }
        sink.end(&contents, Seal::Arrived).map(|()| copied)
    }
}

impl Copied {
    /// How many actions were copied.
    pub fn actions(&self) -> u64 {
        self.actions
    }

    /// How many of them are unknown.
    pub fn unknowns(&self) -> u64 {
        self.unknowns
    }

    /// The number of the source's last readable event.
    pub fn last_sequence(&self) -> u64 {
        self.last_event.0
    }

    /// When that was written, since the Unix epoch. Anything done later is missing.
    pub fn last_unix_time(&self) -> Duration {
        Duration::from_millis(self.last_event.1)
    }

    /// The journal's id, if the source had one that could be read. Otherwise the copy gets a new
    /// one with its first claim.
    pub fn id(&self) -> Option<JournalId> {
        self.id
    }

    /// Whether the source was itself a backup, had been moved, or was an
    /// [unfinished copy](Seal::Arriving), which lacks actions of any age.
    pub fn source_seal(&self) -> Option<Seal> {
        self.source_seal
    }

    /// The earlier events that a salvage could not read.
    pub fn gaps(&self) -> &[Gap] {
        &self.gaps
    }

    /// Why a salvage could not read all of the index, which holds the older settled actions, or all
    /// of the rows. An action whose row is damaged is copied as unknown.
    pub fn index_error(&self) -> Option<&StoreError> {
        self.index_error.as_ref()
    }

    fn whole(mut self) -> Result<Self, StoreError> {
        self.index_error.take().map_or(Ok(self), Err)
    }
}

/// The copy is marked first, with a number that the source then names. So a moved journal can only
/// ever be finished into that one copy.
fn move_from(source: &mut Departing, to: Location) -> Result<Copied, JournalError> {
    let resumed = match source.seal() {
        Some((Seal::MovedAway, transfer)) => Some(transfer),
        Some((seal @ (Seal::Backup | Seal::Arriving), _)) => {
            return Err(Violation::Sealed(seal).into());
        }
        _ => None,
    };
    let mut sink = Sink::begin(to, resumed, 0)?;
    if resumed.is_none() {
        source.move_away(sink.transfer)?;
    }
    let (contents, copied) = source.read(|source, mut contents| {
        let copied = copy(source, &mut contents, &mut sink)?;
        Ok((contents, copied.whole()?))
    })?;
    sink.end(&contents, Seal::Arrived).map(|()| copied)
}

/// Copies every action: the settled ones that are streamed, and then those held in `contents`.
fn copy(
    source: Source<'_>,
    contents: &mut Contents,
    sink: &mut Sink,
) -> Result<Copied, JournalError> {
    let index_error = source.stream(contents, sink)?;
    let mut actions: Vec<_> = contents.actions.drain().map(|(_, status)| status).collect();
    let epoch_if_unsettled =
        |status: &ActionStatus| (!status.stage.is_settled()).then(|| status.key.epoch());
    actions.sort_unstable_by_key(|status| (epoch_if_unsettled(status), status.sequence));
    let unknowns = actions
        .iter()
        .filter(|status| status.stage.is_unknown())
        .count() as u64;
    actions
        .into_iter()
        .try_for_each(|status| sink.push(status, contents))?;
    Ok(Copied {
        actions: sink.actions,
        unknowns,
        last_event: contents.last,
        gaps: contents.gaps.clone(),
        id: contents.id,
        source_seal: contents
            .seal
            .map(|(seal, _)| seal)
            .filter(|seal| *seal != Seal::Arrived),
        index_error,
    })
}
