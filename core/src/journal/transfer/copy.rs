//! The three kinds of copy.

use alloc::boxed::Box;
use alloc::vec::Vec;
use core::ops::ControlFlow;
use core::time::Duration;

use super::contents::{Contents, Gap};
use super::writer::Writer;
use crate::fencing::{Epoch, JournalId};
use crate::journal::engine::{Fold, damaged, id_in_index, scan_index};
use crate::journal::format::Position;
use crate::journal::handles::JournalOptions;
use crate::journal::model::{Event, Seal, Violation};
use crate::journal::store::{Access, Index, Store, StoreError, StoreErrorKind};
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
pub struct Transfer<From, To> {
    from: From,
    to: To,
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

impl<From: Store, To: Store> Transfer<From, To> {
    /// A copy of the journal in `from`, to be made in `to`.
    pub fn new(from: From, to: To) -> Self {
        Self { from, to }
    }

    /// Makes a backup, beside the running owner if there is one. It lacks whatever is done later,
    /// so it can only be read, or [salvaged](Self::salvage).
    pub fn back_up(mut self) -> Result<Copied, JournalError> {
        let mut contents = read(&mut self.from, false)?;
        if let Some((seal @ Seal::Arriving, _)) = contents.seal {
            return Err(Violation::Sealed(seal).into());
        }
        let (mut writer, transfer) = begin(self.to, None, contents.last.1)?;
        let copied = copy(&mut self.from, &mut contents, &mut writer)?;
        end(writer, &contents, Seal::Backup, transfer, copied.whole()?)
    }

    /// Closes the source for good, and makes the copy the live journal. Stop the owner first. A
    /// move that is cut off leaves neither in use, and is finished by running it again.
    pub fn move_for_good(mut self) -> Result<Copied, JournalError> {
        let (fold, _) = Fold::load(&mut self.from, Access::Write)?;
        let mut source = Writer::new(JournalOptions::default().engine(Box::new(self.from), fold));
        let moved = move_from(&mut source, self.to);
        let (closed, _) = source.engine.close();
        moved.and_then(|copied| closed.map(|()| copied))
    }

    /// Makes a live journal of whatever can be read of a damaged one or a backup. The store must be
    /// one that reads past damage, if there is any.
    ///
    /// The source may have issued epochs that it no longer shows. So every environment goes on from
    /// the present time in seconds, or from its last known epoch if that is higher.
    pub fn salvage(mut self) -> Result<Copied, JournalError> {
        let mut contents = read(&mut self.from, true)?;
        let (mut writer, transfer) = begin(self.to, None, contents.last.1)?;
        let copied = copy(&mut self.from, &mut contents, &mut writer)?;
        for owned in contents.environments.values_mut() {
            let above =
                Epoch::new(writer.unix_seconds()).map_or(owned.epoch, |now| now.max(owned.epoch));
            (owned.epoch, owned.is_open) = (above.next().unwrap_or(above), false);
        }
        end(writer, &contents, Seal::Arrived, transfer, copied)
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

    /// Why a salvage could not read all of the index, which holds the older settled actions.
    pub fn index_error(&self) -> Option<&StoreError> {
        self.index_error.as_ref()
    }

    fn whole(mut self) -> Result<Self, StoreError> {
        self.index_error.take().map_or(Ok(self), Err)
    }
}

/// The copy is marked first, with a number that the source then names. So a moved journal can only
/// ever be finished into that one copy.
fn move_from(source: &mut Writer, to: impl Store) -> Result<Copied, JournalError> {
    let resumed = match source.engine.fold.seal {
        Some((_, Seal::MovedAway, transfer)) => Some(transfer),
        Some((_, seal @ (Seal::Backup | Seal::Arriving), _)) => {
            return Err(Violation::Sealed(seal).into());
        }
        _ => None,
    };
    let (mut writer, transfer) = begin(to, resumed, 0)?;
    if resumed.is_none() {
        source.seal(Event::Sealed {
            seal: Seal::MovedAway,
            transfer,
        })?;
    }
    let mut contents = Contents::new(false);
    let copied = source.engine.read(|lookup| {
        lookup.store.read(0, &mut |batch| {
            contents.push(&batch).map(ControlFlow::Continue)
        })?;
        copy(lookup.store, &mut contents, &mut writer)
    })?;
    end(writer, &contents, Seal::Arrived, transfer, copied.whole()?)
}

fn read(store: &mut dyn Store, allows_gaps: bool) -> Result<Contents, JournalError> {
    let mut contents = Contents::new(allows_gaps);
    store.open(Access::Read, &mut |batch| {
        contents.push(&batch).map(ControlFlow::Continue)
    })?;
    contents
        .finish()
        .map_err(|damage| damaged(Position::ORIGIN, damage))?;
    Ok(contents)
}

/// Opens the copy and marks it as arriving, unless it is that already for the move `resumed`.
fn begin(
    mut to: impl Store,
    resumed: Option<u64>,
    as_of: u64,
) -> Result<(Writer, u64), JournalError> {
    let access = if resumed.is_some() {
        Access::Write
    } else {
        Access::Create
    };
    let (fold, _) = Fold::load(&mut to, access).map_err(|error| match (error.kind(), resumed) {
        (StoreErrorKind::NotFound, Some(_)) => Violation::Sealed(Seal::MovedAway).into(),
        _ => JournalError::from(error),
    })?;
    let arriving = fold
        .seal
        .filter(|(_, seal, _)| *seal == Seal::Arriving)
        .map(|(.., transfer)| transfer);
    // One that holds only its mark is what a transfer leaves that was cut off before it began.
    let is_empty = fold.tail().sequence() <= 2 * u64::from(arriving.is_some());
    let mut writer = Writer::new(JournalOptions::default().engine(Box::new(to), fold));
    writer.backdate(as_of);
    let refusal = match (resumed, arriving) {
        (Some(resumed), Some(arriving)) if resumed == arriving => return Ok((writer, resumed)),
        (Some(_), _) => Violation::Sealed(Seal::MovedAway).into(),
        (None, _) if is_empty => {
            let transfer = writer.unique()?;
            if arriving.is_none() {
                writer.seal(Event::Sealed {
                    seal: Seal::Arriving,
                    transfer,
                })?;
            }
            return Ok((writer, arriving.unwrap_or(transfer)));
        }
        (None, _) => JournalError::NotEmpty,
    };
    let _the_refusal_is_the_news = writer.engine.close();
    Err(refusal)
}

/// Copies every action: the index's, and then the log's, which are newer.
fn copy(
    from: &mut dyn Store,
    contents: &mut Contents,
    writer: &mut Writer,
) -> Result<Copied, JournalError> {
    let index_error = match from.index() {
        Some(index) => copy_index(index, contents, writer)?,
        None => None,
    };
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
        .try_for_each(|status| writer.push(status, contents))?;
    Ok(Copied {
        actions: writer.actions,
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

/// Gives the first error in reading. A salvage goes on beyond it.
fn copy_index(
    index: &mut dyn Index,
    contents: &mut Contents,
    writer: &mut Writer,
) -> Result<Option<StoreError>, JournalError> {
    contents.id = contents.id.or_else(|| id_in_index(index));
    let (mut last, mut skip, mut first_error) = (0, 0, None);
    loop {
        let mut written = Ok(());
        let scanned = scan_index(index, last + skip, |record| {
            (last, skip) = (record.sequence, 0);
            // Beside a running owner, the index may be ahead of the log that was read.
            let status = ActionStatus::begun_by(record).filter(|status| {
                let in_log = contents.actions.get(&status.key.action());
                in_log.is_none_or(|other| other.sequence < status.sequence)
            });
            if let Some(status) = status {
                contents.actions.remove(&status.key.action());
                contents.see(status.key.token());
                written = writer.push(status, contents);
            }
            if written.is_ok() {
                ControlFlow::Continue(())
            } else {
                ControlFlow::Break(())
            }
        });
        written?;
        // Each try skips an eighth more, so little that is readable is passed over.
        skip += 1 + skip / 8;
        let goes_on = scanned.is_err() && contents.allows_gaps() && last + skip < contents.last.0;
        first_error = first_error.or(scanned.err());
        if !goes_on {
            return Ok(first_error);
        }
    }
}

fn end(
    mut writer: Writer,
    contents: &Contents,
    seal: Seal,
    transfer: u64,
    copied: Copied,
) -> Result<Copied, JournalError> {
    writer.finish(contents)?;
    writer.seal(Event::Sealed { seal, transfer })?;
    writer.engine.close().0.map(|()| copied)
}
