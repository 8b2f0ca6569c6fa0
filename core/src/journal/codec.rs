//! Records to bytes and back, as `docs/journal-format.md` lays them out.
//!
//! A record leaves out each field that repeats the last one written in its batch, so batches decode on their own.

#[cfg(feature = "std")]
use alloc::vec::Vec;
use core::num::NonZeroU32;

use super::{Damage, Event, MAX_TEXT_LEN, Record, Verdict, Witness};
use crate::Digest;
use crate::fencing::{
    ActionId, ActionKey, Attempt, AttemptKey, EffectKey, EnvironmentId, Epoch, NO_REVISION, RunId,
    Token,
};

mod tag {
    pub(super) const CLAIMED: u8 = 1;
    pub(super) const CLOSED: u8 = 2;
    pub(super) const ADMITTED: u8 = 3;
    pub(super) const WITHDRAWN: u8 = 4;
    pub(super) const PREPARED: u8 = 5;
    pub(super) const OBSERVED: u8 = 6;
    pub(super) const EXAMINING: u8 = 7;
    pub(super) const INCONCLUSIVE: u8 = 8;
    pub(super) const PARKED: u8 = 9;
    pub(super) const RETENTION: u8 = 10;
    pub(super) const BARRIER: u8 = 11;
}

mod has {
    pub(super) const SKIP: u8 = 1;
    pub(super) const TIME: u8 = 2;
    pub(super) const RUN: u8 = 4;
    pub(super) const ACTION: u8 = 8;
    pub(super) const TOKEN: u8 = 16;
    pub(super) const REVISION: u8 = 32;
    pub(super) const ANY: u8 = 63;
}

/// The fields that a record may inherit from those before it.
#[derive(Clone, Copy, Debug)]
struct Carried {
    sequence: u64,
    millis: u64,
    run: Option<RunId>,
    action: Option<ActionId>,
    token: Option<Token>,
    revision: Digest,
}

impl Carried {
    const START: Self = Self {
        sequence: 0,
        millis: 0,
        run: None,
        action: None,
        token: None,
        revision: NO_REVISION,
    };
}

/// Reads the records of one batch.
///
/// Its methods are always inlined: moving a record through memory costs more than decoding it.
#[derive(Clone, Debug)]
pub(super) struct Decoder<'a> {
    rest: &'a [u8],
    carried: Carried,
}

impl<'a> Decoder<'a> {
    pub(super) fn new(bytes: &'a [u8]) -> Self {
        Self {
            rest: bytes,
            carried: Carried::START,
        }
    }

    /// The next record, or `None` at the end of the bytes.
    #[inline(always)]
    pub(super) fn next(&mut self) -> Result<Option<Record<'a>>, Damage> {
        if self.rest.is_empty() {
            return Ok(None);
        }
        self.record().map(Some).ok_or(Damage::Malformed)
    }

    #[inline(always)]
    fn record(&mut self) -> Option<Record<'a>> {
        let [tag, fields] = self.array()?;
        self.carry(fields)?;
        let event = match tag {
            tag::CLAIMED => Event::Claimed {
                token: self.carried.token?,
                name: self.text()?,
            },
            tag::CLOSED => Event::Closed {
                token: self.carried.token?,
            },
            tag::ADMITTED => {
                let attempt = self.attempt()?;
                let digest = Digest::from_bytes(self.array()?);
                let key = EffectKey::new(attempt, digest, self.carried.token?)
                    .with_revision(self.carried.revision);
                Event::Admitted {
                    key,
                    name: self.text()?,
                    note: self.bytes()?,
                }
            }
            tag::WITHDRAWN => Event::Withdrawn {
                attempt: self.attempt()?,
            },
            tag::PREPARED => Event::Prepared {
                attempt: self.attempt()?,
            },
            tag::OBSERVED => {
                let attempt = self.attempt()?;
                let [verdict, witness] = self.array()?;
                let verdict = match verdict {
                    0 => Verdict::NotApplied,
                    1 => Verdict::Applied,
                    _ => return None,
                };
                let witness = match witness {
                    0 => Witness::Effect,
                    1 => Witness::Dispatcher,
                    2 => Witness::Reconciler,
                    3 => Witness::Operator,
                    _ => return None,
                };
                Event::Observed {
                    attempt,
                    verdict,
                    witness,
                    receipt: self.bytes()?,
                }
            }
            tag::EXAMINING => Event::Examining {
                attempt: self.attempt()?,
            },
            tag::INCONCLUSIVE => Event::Inconclusive {
                attempt: self.attempt()?,
            },
            tag::PARKED => Event::Parked {
                attempt: self.attempt()?,
            },
            tag::RETENTION => Event::Retention {
                actions: NonZeroU32::new(self.number()?.try_into().ok()?)?,
            },
            tag::BARRIER => Event::Barrier,
            _ => return None,
        };
        Some(Record {
            sequence: self.carried.sequence,
            millis: self.carried.millis,
            event,
        })
    }

    #[inline(always)]
    fn carry(&mut self, fields: u8) -> Option<()> {
        if fields & !has::ANY != 0 {
            return None;
        }
        let skip = if fields & has::SKIP != 0 {
            self.number()?
        } else {
            0
        };
        self.carried.sequence = self.carried.sequence.checked_add(skip)?.checked_add(1)?;
        if fields & has::TIME != 0 {
            self.carried.millis = self.number()?;
        }
        if fields & has::RUN != 0 {
            self.carried.run = Some(RunId::new(self.id()?)?);
        }
        if fields & has::ACTION != 0 {
            self.carried.action = Some(ActionId::new(self.id()?)?);
        }
        if fields & has::TOKEN != 0 {
            self.carried.token = Some(Token::new(
                EnvironmentId::new(self.id()?)?,
                Epoch::new(self.number()?)?,
            ));
        }
        if fields & has::REVISION != 0 {
            self.carried.revision = Digest::from_bytes(self.array()?);
        }
        Some(())
    }

    #[inline(always)]
    fn attempt(&mut self) -> Option<AttemptKey> {
        let number = Attempt::new(self.number()?.try_into().ok()?)?;
        Some(ActionKey::new(self.carried.run?, self.carried.action?).attempt(number))
    }

    #[inline(always)]
    fn id(&mut self) -> Option<u128> {
        self.array().map(u128::from_be_bytes)
    }

    #[inline(always)]
    fn text(&mut self) -> Option<&'a str> {
        core::str::from_utf8(self.bytes()?).ok()
    }

    #[inline(always)]
    fn bytes(&mut self) -> Option<&'a [u8]> {
        let len = usize::try_from(self.number()?)
            .ok()
            .filter(|len| *len <= MAX_TEXT_LEN)?;
        let (bytes, rest) = self.rest.split_at_checked(len)?;
        self.rest = rest;
        Some(bytes)
    }

    /// An unsigned LEB128 number in its shortest form.
    #[inline(always)]
    fn number(&mut self) -> Option<u64> {
        let [first] = self.array()?;
        let mut value = u64::from(first & 0x7f);
        if first < 0x80 {
            return Some(value);
        }
        for shift in (7..64).step_by(7) {
            let [byte] = self.array()?;
            if byte == 0 || (shift == 63 && byte > 1) {
                return None;
            }
            value |= u64::from(byte & 0x7f) << shift;
            if byte < 0x80 {
                return Some(value);
            }
        }
        None
    }

    #[inline(always)]
    fn array<const N: usize>(&mut self) -> Option<[u8; N]> {
        let (bytes, rest) = self.rest.split_first_chunk()?;
        self.rest = rest;
        Some(*bytes)
    }
}

/// Writes the records of one batch, whose sequence numbers must rise.
#[cfg(feature = "std")]
#[derive(Clone, Copy, Debug)]
pub(super) struct Encoder(Carried);

#[cfg(feature = "std")]
impl Default for Encoder {
    fn default() -> Self {
        Self(Carried::START)
    }
}

#[cfg(feature = "std")]
impl Encoder {
    pub(super) fn push(&mut self, out: &mut Vec<u8>, record: &Record<'_>) {
        let start = out.len();
        out.extend([0, 0]);
        out[start + 1] = self.carry(out, record);
        if let Some(attempt) = record.event.attempt() {
            number(out, attempt.number().get().into());
        }
        out[start] = match record.event {
            Event::Claimed { name, .. } => {
                bytes(out, name.as_bytes());
                tag::CLAIMED
            }
            Event::Closed { .. } => tag::CLOSED,
            Event::Admitted { key, name, note } => {
                out.extend(key.digest().as_bytes());
                bytes(out, name.as_bytes());
                bytes(out, note);
                tag::ADMITTED
            }
            Event::Withdrawn { .. } => tag::WITHDRAWN,
            Event::Prepared { .. } => tag::PREPARED,
            Event::Observed {
                verdict,
                witness,
                receipt,
                ..
            } => {
                out.push(u8::from(verdict == Verdict::Applied));
                out.push(match witness {
                    Witness::Effect => 0,
                    Witness::Dispatcher => 1,
                    Witness::Reconciler => 2,
                    Witness::Operator => 3,
                });
                bytes(out, receipt);
                tag::OBSERVED
            }
            Event::Examining { .. } => tag::EXAMINING,
            Event::Inconclusive { .. } => tag::INCONCLUSIVE,
            Event::Parked { .. } => tag::PARKED,
            Event::Retention { actions } => {
                number(out, actions.get().into());
                tag::RETENTION
            }
            Event::Barrier => tag::BARRIER,
        };
    }

    /// Writes the inheritable fields that differ, and returns their flags.
    fn carry(&mut self, out: &mut Vec<u8>, record: &Record<'_>) -> u8 {
        let carried = &mut self.0;
        let mut fields = 0;
        let skip = record.sequence - carried.sequence - 1;
        carried.sequence = record.sequence;
        if skip != 0 {
            fields |= has::SKIP;
            number(out, skip);
        }
        if core::mem::replace(&mut carried.millis, record.millis) != record.millis {
            fields |= has::TIME;
            number(out, record.millis);
        }
        if let Some(action) = record.event.attempt().map(AttemptKey::action) {
            if carried.run.replace(action.run()) != Some(action.run()) {
                fields |= has::RUN;
                out.extend(action.run().get().to_be_bytes());
            }
            if carried.action.replace(action.id()) != Some(action.id()) {
                fields |= has::ACTION;
                out.extend(action.id().get().to_be_bytes());
            }
        }
        let (token, revision) = match record.event {
            Event::Claimed { token, .. } | Event::Closed { token } => (token, carried.revision),
            Event::Admitted { key, .. } => (key.token(), key.revision()),
            _ => return fields,
        };
        if carried.token.replace(token) != Some(token) {
            fields |= has::TOKEN;
            out.extend(token.environment().get().to_be_bytes());
            number(out, token.epoch().get());
        }
        if core::mem::replace(&mut carried.revision, revision) != revision {
            fields |= has::REVISION;
            out.extend(revision.as_bytes());
        }
        fields
    }
}

#[cfg(feature = "std")]
fn bytes(out: &mut Vec<u8>, bytes: &[u8]) {
    number(out, bytes.len() as u64);
    out.extend_from_slice(bytes);
}

#[cfg(feature = "std")]
fn number(out: &mut Vec<u8>, mut value: u64) {
    while value >= 0x80 {
        out.push(value as u8 | 0x80);
        value >>= 7;
    }
    out.push(value as u8);
}
