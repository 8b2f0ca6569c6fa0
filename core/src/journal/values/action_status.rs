//! All that a journal knows of one action, and the records that say it.

use alloc::string::{String, ToString};
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::fmt::Display;
use core::time::Duration;

use super::action::Action;
use super::idempotency::IdempotencyKey;
use super::outcome::{Outcome, Settlement};
use crate::fencing::EffectKey;
use crate::journal::model::{
    AttemptStage, Audience, Declared, Details, Event, Lands, MAX_RECEIPT_LEN, Record, Verdict,
    Witness,
};
use crate::telemetry::log;

/// Where an action stands: its latest attempt, and that attempt's outcome if it has one.
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ActionStatus {
    pub(in crate::journal) key: EffectKey,
    pub(in crate::journal) name: String,
    pub(in crate::journal) note: Vec<u8>,
    pub(in crate::journal) audience: Audience<String>,
    pub(in crate::journal) declared: Declared,
    /// For how many milliseconds it is remembered once settled, or 0 to leave that to its
    /// environment.
    pub(in crate::journal) lifetime: u64,
    pub(in crate::journal) incarnation: u64,
    /// When the action's first attempt was prepared.
    pub(in crate::journal) first_millis: u64,
    pub(in crate::journal) stage: AttemptStage,
    /// Examinations begun since one last returned.
    pub(in crate::journal) strikes: u8,
    /// The number and the time of the event that settled the attempt or, until then, admitted it.
    pub(in crate::journal) sequence: u64,
    pub(in crate::journal) millis: u64,
    pub(in crate::journal) outcome: Option<(Witness, Arc<[u8]>)>,
    pub(in crate::journal) lost_receipt: u64,
    pub(in crate::journal) ran_twice: bool,
    /// That of the row that it was read from or written to. On a log it is 0.
    pub(in crate::journal) version: u64,
}

impl ActionStatus {
    /// The latest attempt, and the owner that made it.
    pub fn key(&self) -> &EffectKey {
        &self.key
    }

    /// The action's name, which is empty if it was made from ids.
    pub fn name(&self) -> &str {
        &self.name
    }

    /// The note stored with the intent.
    pub fn note(&self) -> &[u8] {
        &self.note
    }

    /// The tenant that the action belongs to, if it belongs to one.
    pub fn tenant(&self) -> Option<&str> {
        match &self.audience {
            Audience::Tenant(tenant) => Some(tenant),
            Audience::Anyone | Audience::NoTenant => None,
        }
    }

    /// The key that its effect is given.
    pub fn idempotency_key(&self) -> IdempotencyKey {
        IdempotencyKey::of(self.key.action(), self.incarnation)
    }

    /// How far the attempt has climbed.
    pub fn stage(&self) -> AttemptStage {
        self.stage
    }

    /// When the attempt was settled or, until then, admitted, since the Unix epoch.
    pub fn unix_time(&self) -> Duration {
        Duration::from_millis(self.millis)
    }

    /// Who observed the outcome, if there is one.
    pub fn witness(&self) -> Option<Witness> {
        self.outcome.as_ref().map(|(witness, _)| *witness)
    }

    /// The outcome's receipt, unless there is no outcome or the receipt was too long to keep.
    pub fn receipt(&self) -> Option<&[u8]> {
        let kept = self.outcome.as_ref().filter(|_| self.lost_receipt == 0);
        kept.map(|(_, receipt)| &**receipt)
    }

    /// Whether it is [known to have run twice](super::Status::ran_twice).
    pub fn ran_twice(&self) -> bool {
        self.ran_twice
    }

    /// Logs that the attempt is unknown, with all that it takes to look it up.
    pub(in crate::journal) fn warn_of(&self, state: &str, cause: &dyn Display) {
        log!(
            WARN,
            action = self.name(),
            tenant = self.tenant().unwrap_or_default(),
            idempotency_key = self.idempotency_key().to_string(),
            cause = cause.to_string(),
            "{} {state}",
            self.key.attempt()
        );
    }

    /// An intent with no name, which anyone may repeat.
    pub(in crate::journal) fn bare(key: EffectKey, sequence: u64, millis: u64) -> Self {
        Self {
            key,
            name: String::new(),
            note: Vec::new(),
            audience: Audience::Anyone,
            declared: Declared::Inherited,
            lifetime: 0,
            incarnation: 0,
            first_millis: millis,
            stage: AttemptStage::Admitted,
            strikes: 0,
            sequence,
            millis,
            outcome: None,
            lost_receipt: 0,
            ran_twice: false,
            version: 0,
        }
    }

    /// The intent to make the attempt `key` at `action`.
    pub(in crate::journal) fn of(action: &Action, key: EffectKey, millis: u64) -> Self {
        Self {
            name: action.name.clone(),
            note: action.note.clone(),
            audience: action.audience().map(|tenant| String::from(*tenant)),
            lifetime: action.lifetime.map_or(0, |age| {
                u64::try_from(age.as_nanos().div_ceil(1_000_000)).unwrap_or(u64::MAX)
            }),
            ..Self::bare(key.with_revision(action.revision), 0, millis)
        }
    }

    /// The status that an `Admitted` or `Settled` record starts.
    pub(in crate::journal) fn begun_by(record: &Record<'_>) -> Option<Self> {
        let (Event::Admitted { key, name, note }
        | Event::Settled {
            key, name, note, ..
        }) = record.event
        else {
            return None;
        };
        let details = &record.details;
        let mut status = Self {
            name: name.into(),
            note: note.into(),
            audience: details.audience.map(|tenant| String::from(*tenant)),
            declared: details.declared,
            lifetime: details.lifetime,
            incarnation: details.incarnation,
            ..Self::bare(key, record.sequence, record.millis)
        };
        if details.first_millis != 0 {
            status.first_millis = details.first_millis;
        }
        status.advance(record);
        Some(status)
    }

    /// Takes in a later record of the same attempt.
    pub(in crate::journal) fn advance(&mut self, record: &Record<'_>) {
        let details = &record.details;
        self.stage = match record.event {
            Event::Prepared { .. } => AttemptStage::Prepared,
            Event::Parked { .. } => AttemptStage::Parked,
            Event::Withdrawn { .. } => AttemptStage::Withdrawn,
            Event::Settled { .. } if details.withdrawn => AttemptStage::Withdrawn,
            Event::Observed {
                verdict,
                witness,
                receipt,
                ..
            }
            | Event::Settled {
                verdict,
                witness,
                receipt,
                ..
            } => {
                self.outcome = Some((witness, receipt.into()));
                (self.lost_receipt, self.ran_twice) = (details.lost_receipt, details.ran_twice);
                verdict.into()
            }
            _ => return,
        };
        if self.stage.is_settled() {
            (self.sequence, self.millis) = (record.sequence, record.millis);
        }
    }

    /// Gives it an outcome, without the receipt if that is too long.
    pub(in crate::journal) fn settle(&mut self, outcome: &Outcome, witness: Witness) {
        let len = outcome.receipt.len();
        let receipt;
        (receipt, self.lost_receipt) = match len > MAX_RECEIPT_LEN {
            true => (Arc::default(), len as u64),
            false => (outcome.receipt.clone(), 0),
        };
        (self.stage, self.outcome) = (outcome.verdict.into(), Some((witness, receipt)));
    }

    /// The one record that says all of it: `Settled` if it is, and else `Admitted`.
    pub(in crate::journal) fn record(&self) -> Record<'_> {
        let (key, name, note) = (self.key, &*self.name, &*self.note);
        let event = match self.stage.is_settled() {
            false => Event::Admitted { key, name, note },
            true => Event::Settled {
                key,
                name,
                note,
                verdict: self.verdict().unwrap_or(Verdict::NotApplied),
                witness: self.witness().unwrap_or(Witness::Dispatcher),
                receipt: self.receipt().unwrap_or_default(),
            },
        };
        let is_first = self.first_millis == self.millis && key.attempt().number().get() == 1;
        let details = Details {
            audience: self.audience.map(String::as_str),
            declared: self.declared,
            lifetime: self.lifetime,
            incarnation: self.incarnation,
            first_millis: if is_first { 0 } else { self.first_millis },
            lost_receipt: self.lost_receipt,
            ran_twice: self.ran_twice,
            withdrawn: self.stage == AttemptStage::Withdrawn,
        };
        Record {
            sequence: self.sequence,
            millis: self.millis,
            event,
            details,
        }
    }

    pub(in crate::journal) fn verdict(&self) -> Option<Verdict> {
        match self.stage {
            AttemptStage::Applied => Some(Verdict::Applied),
            AttemptStage::NotApplied => Some(Verdict::NotApplied),
            AttemptStage::Rejected => Some(Verdict::Rejected),
            _ => None,
        }
    }

    pub(in crate::journal) fn settlement(&self) -> Option<Settlement> {
        let (witness, receipt) = self.outcome.clone()?;
        Some(Settlement {
            key: self.key,
            witness,
            receipt,
        })
    }

    /// What was declared for the attempt, given its environment's declaration.
    pub(in crate::journal) fn lands_or(&self, inherited: Option<Lands>) -> Option<Lands> {
        match self.declared {
            Declared::Inherited => inherited,
            Declared::Nothing => None,
            Declared::As(lands) => Some(lands),
        }
    }

    /// Whether work for this audience may repeat the action and see its receipt.
    pub(in crate::journal) fn is_open_to(&self, audience: Audience<&str>) -> bool {
        let own = self.audience.map(String::as_str);
        own == Audience::Anyone || own == audience
    }
}
