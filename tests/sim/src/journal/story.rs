//! The stories, and what must hold however they are interrupted.

use std::fmt;
use std::ops::AddAssign;

use fastrand::Rng;
use tidegate::Digest;
use tidegate::fencing::{Attempt, EffectKey};
use tidegate::journal::{
    Action, DispatchError, Dispatched, Event, FileStore, Finding, Inspector, Journal, JournalError,
    Outcome, Owner, Position, StoreErrorKind,
};
use tidegate::scope::Scope;
use tidegate::time::ManualClock;

use super::{Fault, SimDisk};

/// Only this many of the latest actions are ever repeated, so a small retention still covers them.
const WINDOW: usize = 3;

/// What the simulation went through.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq)]
pub struct Tally {
    /// Tellings of a story, each with a fault at another step.
    pub runs: u64,
    /// Torn tails set aside.
    pub torn_tails: u64,
    /// Unknown attempts settled after a restart.
    pub reconciled: u64,
    /// Compactions that failed while the journal went on.
    pub failed_compactions: u64,
}

impl AddAssign for Tally {
    fn add_assign(&mut self, other: Self) {
        self.runs += other.runs;
        self.torn_tails += other.torn_tails;
        self.reconciled += other.reconciled;
        self.failed_compactions += other.failed_compactions;
    }
}

/// A broken promise, and how to get there again.
#[derive(Debug)]
pub struct Breach {
    seed: u64,
    fault: Option<(usize, Fault)>,
    what: String,
}

impl fmt::Display for Breach {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        match self.fault {
            Some((step, fault)) => write!(
                f,
                "seed {}, {fault:?} at step {step}: {}",
                self.seed, self.what
            ),
            None => write!(f, "seed {}, with no fault: {}", self.seed, self.what),
        }
    }
}

impl std::error::Error for Breach {}

/// Tells the story of `seed` with every fault at every step.
pub fn check(seed: u64) -> Result<Tally, Breach> {
    let mut tally = Tally::default();
    let mut tell = |fault: Option<(usize, Fault)>| {
        let mut world = World::new(seed);
        if let Some((step, fault)) = fault {
            world.disk.plan(step, fault);
            // Half the time a second fault follows closely, which often lands in the recovery from the first.
            let mut rng = Rng::with_seed(seed ^ (step as u64) << 32 ^ fault as u64);
            if rng.bool() {
                world
                    .disk
                    .plan(step + rng.usize(1..24), Fault::ALL[rng.usize(..4)]);
            }
        }
        let opportunities = world.run().map_err(|what| Breach { seed, fault, what })?;
        tally += world.tally;
        Ok(opportunities)
    };
    for fault in tell(None)? {
        tell(Some(fault))?;
    }
    Ok(tally)
}

macro_rules! ensure {
    ($holds:expr, $($message:tt)+) => {
        let holds: bool = $holds;
        if !holds {
            return Err(format!($($message)+));
        }
    };
}

/// Everything outside the journal: the resource, and what callers have been told.
struct World {
    rng: Rng,
    disk: SimDisk,
    scope: Scope,
    retention: u32,
    compact_after: u64,
    /// Whether the journal starts with enough in it that a compaction spans several commits.
    bulky: bool,
    /// How often each action's effect has happened.
    ledger: Vec<u32>,
    /// Whether each action was acknowledged as applied.
    acknowledged: Vec<bool>,
    highest_epoch: u64,
    /// The tail that the last life believed in at its end, if it would say.
    believed_tail: Option<Position>,
    highest_sequence: u64,
    /// Whether the last life is known to have closed the journal, or known not to have tried.
    closed: Option<bool>,
    tally: Tally,
}

impl World {
    fn new(seed: u64) -> Self {
        let mut rng = Rng::with_seed(seed);
        Self {
            disk: SimDisk::new(rng.u64(..)),
            scope: Scope::root(ManualClock::new()),
            retention: if rng.bool() {
                2 * WINDOW as u32 - 1
            } else {
                1000
            },
            compact_after: [1, 2048, u64::MAX][rng.usize(..3)],
            bulky: seed % 64 == 7,
            ledger: Vec::new(),
            acknowledged: Vec::new(),
            highest_epoch: 0,
            believed_tail: None,
            highest_sequence: 0,
            closed: None,
            tally: Tally {
                runs: 1,
                ..Tally::default()
            },
            rng,
        }
    }

    fn run(&mut self) -> Result<Vec<(usize, Fault)>, String> {
        if self.bulky {
            (self.retention, self.compact_after) = (1000, 64 << 10);
        }
        for _ in 0..self.rng.usize(2..=3) {
            self.live()?;
            self.disk.stop(if self.rng.bool() {
                Fault::PowerLoss
            } else {
                Fault::Kill
            });
            self.disk.restart();
        }
        let opportunities = self.disk.opportunities();
        self.disk.stop(Fault::PowerLoss);
        self.disk.restart();
        self.disk.heal();
        self.finish().map(|()| opportunities)
    }

    /// One process, from opening to its end. It carries on through errors, as a careless program would.
    fn live(&mut self) -> Result<(), String> {
        let errors = self.disk.errors();
        let Some(journal) = self.open()? else {
            return Ok(());
        };
        let worked = self.work(&journal)?;
        ensure!(
            worked || self.disk.errors() > errors,
            "a call failed on a sound disk"
        );
        if let Ok(status) = journal.status_blocking() {
            self.believed_tail = Some(status.tail());
            self.highest_sequence = status.tail().sequence();
            self.tally.failed_compactions += u64::from(status.compaction_error().is_some());
        }
        if self.rng.u8(..3) == 0 {
            self.closed = journal.close_blocking().is_ok().then_some(true);
        }
        self.disk.stop(Fault::Kill);
        Ok(())
    }

    fn open(&mut self) -> Result<Option<Journal>, String> {
        let store = || FileStore::on_disk(self.disk.clone(), "/state/journal");
        let tail = match self.disk.aside(|| Inspector::new(store()).verify()) {
            Ok(verified) => verified.tail(),
            Err(JournalError::Store(error)) if error.kind() == StoreErrorKind::NotFound => {
                Position::ORIGIN
            }
            Err(error) => return Err(format!("the journal cannot be read: {error}")),
        };
        ensure!(
            tail.sequence() >= self.highest_sequence,
            "event {} was acknowledged, but the tail is {tail}",
            self.highest_sequence
        );
        ensure!(
            self.believed_tail
                .take()
                .is_none_or(|believed| believed == tail),
            "memory disagreed with the disk"
        );

        let (errors, closed) = (self.disk.errors(), self.closed.take());
        match Journal::options()
            .retention(self.retention)
            .compact_after(self.compact_after)
            .open_blocking(store())
        {
            Ok(journal) => {
                let unclean = journal.recovery().is_unclean();
                ensure!(
                    closed != Some(unclean),
                    "closed: {closed:?}, but reported as unclean: {unclean}"
                );
                self.tally.torn_tails += u64::from(journal.recovery().torn_tail().is_some());
                self.closed = Some(false);
                Ok(Some(journal))
            }
            Err(_) if self.disk.errors() > errors => Ok(None),
            Err(error) => Err(format!("the journal does not reopen: {error}")),
        }
    }

    /// Returns whether every call succeeded.
    fn work(&mut self, journal: &Journal) -> Result<bool, String> {
        let Ok(mut owner) = journal.claim_blocking("env") else {
            return Ok(false);
        };
        self.claimed(&owner)?;
        let mut sound = self.reconcile(&owner)?;
        if std::mem::take(&mut self.bulky) {
            sound &= load(&owner).is_ok();
        }
        for _ in 0..self.rng.usize(2..=6) {
            sound &= match self.rng.u8(..10) {
                0 => journal.compact_blocking().is_ok(),
                1 => match owner.replace_blocking() {
                    Ok(next) => {
                        owner = next;
                        self.claimed(&owner).map(|()| true)?
                    }
                    Err(_) => false,
                },
                choice => {
                    // New actions start only while nothing is unknown, which bounds what can settle after an action.
                    if self.ledger.is_empty()
                        || (choice < 7
                            && journal
                                .unknowns_blocking()
                                .is_ok_and(|left| left.is_empty()))
                    {
                        self.ledger.push(0);
                        self.acknowledged.push(false);
                    }
                    let back = if choice < 7 {
                        0
                    } else {
                        self.rng.usize(..WINDOW)
                    };
                    let fate = self.rng.u8(..8);
                    self.dispatch(&owner, (self.ledger.len() - 1).saturating_sub(back), fate)?
                }
            };
        }
        Ok(sound)
    }

    fn claimed(&mut self, owner: &Owner) -> Result<(), String> {
        let epoch = owner.epoch().get();
        ensure!(
            epoch > self.highest_epoch,
            "epoch {epoch} was issued after epoch {}",
            self.highest_epoch
        );
        self.highest_epoch = epoch;
        Ok(())
    }

    fn reconcile(&mut self, owner: &Owner) -> Result<bool, String> {
        let mut lost = None;
        let round = owner.reconcile_blocking(&self.scope, |unknown| {
            let id: usize = unknown.name().parse()?;
            lost = lost.or(self.acknowledged[id].then_some(id));
            Ok(if self.ledger[id] > 0 {
                Finding::applied(receipt(id))
            } else {
                Finding::NotFound
            })
        });
        ensure!(
            lost.is_none(),
            "the acknowledged outcome of action {lost:?} is lost"
        );
        let Ok(round) = round else { return Ok(false) };
        ensure!(
            round.unresolved().is_empty(),
            "left unresolved: {:?}",
            round.unresolved()
        );
        self.tally.reconciled += (round.applied() + round.not_applied()) as u64;
        Ok(true)
    }

    /// Fates 0 and 1 cannot tell whether they applied, 2 declines, and the rest succeed.
    fn dispatch(&mut self, owner: &Owner, id: usize, fate: u8) -> Result<bool, String> {
        let action = Action::new(id.to_string(), "").note(vec![b'n'; id * 389 % 1025]);
        let result = owner.dispatch_blocking(&self.scope, action, |_| {
            self.ledger[id] += u32::from(fate != 0 && fate != 2);
            match fate {
                0 | 1 => Err("no reply".into()),
                2 => Ok(Outcome::not_applied("")),
                _ => Ok(Outcome::applied(receipt(id))),
            }
        });
        ensure!(self.ledger[id] <= 1, "action {id} ran twice");
        match result {
            Ok(Dispatched::NotApplied(_)) => {
                ensure!(
                    self.ledger[id] == 0,
                    "action {id} was tried again after it had happened"
                );
            }
            Ok(done) => {
                ensure!(
                    self.ledger[id] == 1,
                    "action {id} is reported as applied, but never ran"
                );
                ensure!(
                    done.settlement().receipt() == receipt(id),
                    "action {id} has the wrong receipt"
                );
                self.acknowledged[id] = true;
            }
            Err(DispatchError::Unknown { .. }) => {
                ensure!(
                    !self.acknowledged[id],
                    "the acknowledged outcome of action {id} is lost"
                );
            }
            Err(_) => return Ok(false),
        }
        Ok(true)
    }

    /// With the faults over, every action that is still remembered must end up applied exactly once.
    fn finish(&mut self) -> Result<(), String> {
        let journal = self
            .open()?
            .ok_or("the journal does not reopen on a sound disk")?;
        let owner = journal
            .claim_blocking("env")
            .map_err(|error| error.to_string())?;
        self.claimed(&owner)?;
        ensure!(
            self.reconcile(&owner)?,
            "reconciling failed on a sound disk"
        );
        let remembered = if self.retention < 1000 {
            self.ledger.len().saturating_sub(WINDOW)
        } else {
            0
        };
        for id in remembered..self.ledger.len() {
            ensure!(
                self.dispatch(&owner, id, u8::MAX)? && self.acknowledged[id],
                "action {id} cannot be finished"
            );
        }
        journal
            .close_blocking()
            .map_err(|error| error.to_string())?;
        let strays = self
            .disk
            .files()
            .into_iter()
            .filter(|path| path.ends_with("journal.compacting"));
        ensure!(
            strays.count() == 0,
            "an unfinished snapshot was left behind"
        );
        Ok(())
    }
}

fn receipt(id: usize) -> Vec<u8> {
    vec![id as u8; 1 + id * 271 % 700]
}

/// Appends enough withdrawn intents that copying them takes several steps.
fn load(owner: &Owner) -> Result<(), JournalError> {
    let names: Vec<_> = (0..140)
        .map(|index| format!("{index:04}").repeat(256))
        .collect();
    for names in names.chunks(70) {
        let events = names.iter().flat_map(|name| {
            let attempt = Action::new(name, "")
                .key(owner.token().environment())
                .attempt(Attempt::FIRST);
            let key = EffectKey::new(attempt, Digest::of(b""), owner.token());
            [
                Event::Admitted {
                    key,
                    name,
                    note: name.as_bytes(),
                },
                Event::Withdrawn { attempt },
            ]
        });
        owner
            .journal()
            .append_blocking(&events.collect::<Vec<_>>())?;
    }
    Ok(())
}
