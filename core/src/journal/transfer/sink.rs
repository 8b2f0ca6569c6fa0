//! The copy, on a log or in a table.

use alloc::boxed::Box;
use alloc::sync::Arc;

use super::writer::Writer;
use crate::journal::contents::Contents;
use crate::journal::engine::Fold;
use crate::journal::handles::JournalOptions;
use crate::journal::model::{Event, Seal, Violation};
use crate::journal::rows::table::Table;
use crate::journal::rows::{Import, Location, Place, random};
use crate::journal::store::{Access, Store, StoreErrorKind};
use crate::journal::values::{ActionStatus, JournalError};
use crate::runtime::block_on;

pub(super) struct Sink {
    kind: Kind,
    /// The number that both ends of the transfer are sealed with.
    pub(super) transfer: u64,
    /// How many have been copied.
    pub(super) actions: u64,
}

enum Kind {
    Log(Box<Writer>),
    Table(Import),
}

impl Sink {
    /// Opens the copy and marks it as arriving, unless it is that already for the move `resumed`.
    pub(super) fn begin(
        to: Location,
        resumed: Option<u64>,
        as_of: u64,
    ) -> Result<Self, JournalError> {
        let access = resumed.map_or(Access::Create, |_| Access::Write);
        let begun = match to.0 {
            Place::Log(store) => begin_log(store, access, resumed, as_of),
            Place::Table(table) => block_on(begin_table(table, access, resumed)),
        };
        match begun {
            Ok((kind, transfer)) => Ok(Self {
                kind,
                transfer,
                actions: 0,
            }),
            Err(JournalError::Store(error))
                if resumed.is_some() && error.kind() == StoreErrorKind::NotFound =>
            {
                Err(Violation::Sealed(Seal::MovedAway).into())
            }
            Err(error) => Err(error),
        }
    }

    /// Unsettled actions must come in the order of their epochs.
    pub(super) fn push(
        &mut self,
        status: ActionStatus,
        contents: &Contents,
    ) -> Result<(), JournalError> {
        self.actions += 1;
        match &mut self.kind {
            Kind::Log(writer) => writer.push(status, contents),
            Kind::Table(import) => import.push(status),
        }
    }

    /// Writes the rest of `contents`, and makes the copy a backup or the live journal.
    pub(super) fn end(self, contents: &Contents, seal: Seal) -> Result<(), JournalError> {
        let transfer = self.transfer;
        match self.kind {
            Kind::Log(mut writer) => {
                writer.finish(contents)?;
                writer.seal(Event::Sealed { seal, transfer })?;
                writer.engine.close().0
            }
            Kind::Table(import) => import.finish(contents, seal),
        }
    }
}

fn begin_log(
    mut to: Box<dyn Store>,
    access: Access,
    resumed: Option<u64>,
    as_of: u64,
) -> Result<(Kind, u64), JournalError> {
    let (fold, _) = Fold::load(&mut *to, access)?;
    let arriving = fold
        .seal
        .filter(|(_, seal, _)| *seal == Seal::Arriving)
        .map(|(.., transfer)| transfer);
    // One that holds only its mark is what a transfer leaves that was cut off before it began.
    let is_empty = fold.tail().sequence() <= 2 * u64::from(arriving.is_some());
    let mut writer = Box::new(Writer::new(JournalOptions::default().engine(to, fold)));
    writer.backdate(as_of);
    let refusal = match (resumed, arriving) {
        (Some(resumed), Some(arriving)) if resumed == arriving => {
            return Ok((Kind::Log(writer), resumed));
        }
        (Some(_), _) => Violation::Sealed(Seal::MovedAway).into(),
        (None, _) if is_empty => {
            let transfer = writer.unique()?;
            if arriving.is_none() {
                let seal = Seal::Arriving;
                writer.seal(Event::Sealed { seal, transfer })?;
            }
            return Ok((Kind::Log(writer), arriving.unwrap_or(transfer)));
        }
        (None, _) => JournalError::NotEmpty,
    };
    let _the_refusal_is_the_news = writer.engine.close();
    Err(refusal)
}

async fn begin_table(
    to: Arc<dyn Table>,
    access: Access,
    resumed: Option<u64>,
) -> Result<(Kind, u64), JournalError> {
    // Opening a log in an earlier format for writing would take it from its owner.
    if Place::holds_log(&to).await? {
        return Err(JournalError::NotEmpty);
    }
    let header = Place::open_table(&to, access, None).await?;
    let arriving = header.seal.filter(|(seal, _)| *seal == Seal::Arriving);
    let arriving = arriving.map(|(_, transfer)| transfer);
    if resumed.is_some() && resumed != arriving {
        return Err(Violation::Sealed(Seal::MovedAway).into());
    }
    let transfer = arriving.unwrap_or_else(|| random(None));
    if resumed.is_none() {
        to.seal(Seal::Arriving, transfer).await?;
    }
    Ok((Kind::Table(Import::new(to)), transfer))
}
