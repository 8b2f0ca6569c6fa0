//! The stories, and what must hold however they are interrupted.

use std::time::Duration;

use fastrand::Rng;
use tidegate::Digest;
use tidegate::fencing::{Attempt, EffectKey};
use tidegate::journal::{
    Action, DispatchError, Dispatched, Event, FileStore, Inspector, Journal, JournalError, Lands,
    Outcome, Owner, Position, StoreErrorKind,
};
use tidegate::runtime::block_on;
use tidegate::scope::Scope;

use super::provider::{LANDS_WITHIN, Provider, receipt};
use super::tally::{Breach, Tally, ensure};
use tidegate::test::__private::{DiskFault, SimDisk};

/// Only this many of the latest actions are ever repeated, so a small retention still covers them.
const WINDOW: usize = 3;
const PATH: &str = "/state/journal";
/// Long enough that only the journey to the end of a story passes it.
const AGE: Duration = Duration::from_secs(86_400);

macro_rules! version_1 {
    ($($name:literal),+) => {
        [$(include_bytes!(concat!("../../../../adapters/host/tests/journal/version-1/", $name, ".journal"))),+]
    };
}

/// Written by the first release. Each has applied `order-0` to `order-9` in `payments`.
const VERSION_1: [&[u8]; 4] =
    version_1!("closed", "crashed", "compacted-closed", "compacted-crashed");

#[derive(Clone, Copy, PartialEq, Eq)]
enum Retention {
    Count(u32),
    Age,
    All,
}

/// Tells the story of `seed` with every fault at every step.
pub fn check(seed: u64) -> Result<Tally, Breach> {
    check_sample(seed, 1)
}

/// Tells it with one in `stride` of those faults.
pub fn check_sample(seed: u64, stride: usize) -> Result<Tally, Breach> {
    let mut tally = Tally::default();
    let mut tell = |fault: Option<(usize, DiskFault)>| {
        let mut world = World::new(seed);
        if let Some((step, fault)) = fault {
            world.disk.plan(step, fault);
            // Half the time a second fault follows closely, which often lands in the recovery from
            // the first.
            let mut rng = Rng::with_seed(seed ^ (step as u64) << 32 ^ fault as u64);
            if rng.bool() {
                world
                    .disk
                    .plan(step + rng.usize(1..24), DiskFault::ALL[rng.usize(..4)]);
            }
        }
        let opportunities = world.run().map_err(|what| Breach { seed, fault, what })?;
        tally += world.tally;
        Ok(opportunities)
    };
    for fault in tell(None)?.into_iter().step_by(stride) {
        tell(Some(fault))?;
    }
    Ok(tally)
}

/// Everything outside the journal: the resource, and what callers have been told.
struct World {
    rng: Rng,
    disk: SimDisk,
    scope: Scope,
    retention: Retention,
    is_migrating: bool,
    compact_after: u64,
    /// Whether the journal starts with enough in it that a compaction spans several commits.
    bulky: bool,
    provider: Provider,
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
        let (mut disk, provider, is_migrating) = (
            SimDisk::new(rng.u64(..)),
            Provider::default(),
            seed % 4 == 2,
        );
        if is_migrating {
            disk = disk.with_file(PATH, VERSION_1[rng.usize(..4)]);
        }
        // A story that reaches the index costs as much as a hundred others.
        let retention = match (seed % 64, rng.bool()) {
            (1 | 2, true) => Retention::All,
            (1 | 2, false) => Retention::Age,
            (_, true) if !is_migrating => Retention::Count(2 * WINDOW as u32 - 1),
            _ => Retention::Count(1000),
        };
        Self {
            disk,
            scope: Scope::root(provider.clock.clone()),
            retention,
            is_migrating,
            compact_after: [1, 2048, u64::MAX][rng.usize(..3)],
            bulky: seed % 64 == 7 || seed % 256 == 65,
            provider,
            acknowledged: Vec::new(),
            highest_epoch: 0,
            believed_tail: None,
            highest_sequence: 0,
            closed: None,
            tally: Tally {
                runs: 1,
                migrations: is_migrating.into(),
                ..Tally::default()
            },
            rng,
        }
    }

    fn run(&mut self) -> Result<Vec<(usize, DiskFault)>, String> {
        if self.bulky {
            self.compact_after = 64 << 10;
            if let Retention::Count(count) = &mut self.retention {
                *count = 1000;
            }
        }
        for _ in 0..self.rng.usize(2..=3) {
            self.live()?;
            self.disk.stop(if self.rng.bool() {
                DiskFault::PowerLoss
            } else {
                DiskFault::Kill
            });
            self.disk.restart();
            self.tally.crashes += 1;
        }
        let opportunities = self.disk.opportunities();
        self.disk.stop(DiskFault::PowerLoss);
        self.disk.restart();
        self.disk.heal();
        self.finish()?;
        self.tally.late_landings += self.provider.late_landings;
        Ok(opportunities)
    }

    /// One process, from opening to its end. It carries on through errors, as a careless program
    /// would.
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
        if journal.trouble().is_some() && self.rng.bool() && self.disk.calm_down() {
            let written = journal.append_blocking(&[Event::Barrier]);
            ensure!(
                written.is_ok() && journal.trouble().is_none(),
                "it did not recover on a sound disk: {written:?}"
            );
            self.tally.recoveries += 1;
        }
        // If the first call is the one that recovers, what the journal owes is written after it.
        if let Ok(status) = journal
            .status_blocking()
            .and_then(|_| journal.status_blocking())
        {
            self.believed_tail = Some(status.tail());
            self.highest_sequence = status.tail().sequence();
            self.tally.failed_compactions += u64::from(status.compaction_error().is_some());
        }
        if self.rng.u8(..3) == 0 {
            // The close tries once more to write what the journal owes.
            self.believed_tail.take_if(|_| journal.trouble().is_some());
            self.closed = journal.close_blocking().is_ok().then_some(true);
        }
        self.disk.stop(DiskFault::Kill);
        Ok(())
    }

    fn open(&mut self) -> Result<Option<Journal>, String> {
        let store = || FileStore::on_disk(self.disk.clone(), PATH);
        let tail = match self.disk.aside(|| Inspector::new(store()).verify()) {
            Ok(verified) => {
                self.tally.indexed = u64::from(verified.indexed() > 0);
                verified.tail()
            }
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
        let believed = self.believed_tail.take().unwrap_or(tail);
        ensure!(
            believed == tail,
            "memory ended at {believed}, and the disk at {tail}"
        );

        let (errors, closed) = (self.disk.errors(), self.closed.take());
        let mut options = self
            .provider
            .options(self.rng.u64(..))
            .compact_after(self.compact_after);
        if let Retention::Count(count) = self.retention {
            options = options.retention(count);
        }
        match options.open_blocking(store()) {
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
        let mut sound =
            self.retention != Retention::Age || block_on(owner.forget_after(AGE)).is_ok();
        // Half the time, what the last life sent may still be on its way.
        sound &= self.reconcile(&owner)?.is_some();
        if self.rng.bool() {
            sound &= self.settle(&owner)?;
        }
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
                    // New actions start only while nothing is unknown, which bounds what can settle
                    // after an action.
                    if self.provider.charges.is_empty()
                        || (choice < 7
                            && journal
                                .unknowns_blocking()
                                .is_ok_and(|left| left.is_empty()))
                    {
                        self.provider.charges.push(0);
                        self.acknowledged.push(false);
                    }
                    let back = if choice < 7 {
                        0
                    } else {
                        self.rng.usize(..WINDOW)
                    };
                    let fate = self.rng.u8(..10);
                    self.dispatch(
                        &owner,
                        (self.provider.charges.len() - 1).saturating_sub(back),
                        fate,
                    )?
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
        owner
            .declare(Lands::within(LANDS_WITHIN))
            .map_err(|error| error.to_string())
    }

    /// Looks, lets the time to land pass, and looks again, which must leave nothing unknown.
    fn settle(&mut self, owner: &Owner) -> Result<bool, String> {
        let has_seen_all = self.reconcile(owner)?.is_some();
        self.provider.pass(LANDS_WITHIN)?;
        let left = self.reconcile(owner)?.filter(|_| has_seen_all);
        ensure!(
            left.is_none_or(|left| left == 0),
            "{left:?} attempts were left unresolved"
        );
        Ok(left.is_some())
    }

    /// Gives how many attempts are left unknown, unless the journal failed.
    fn reconcile(&mut self, owner: &Owner) -> Result<Option<usize>, String> {
        let mut lost = None;
        let round = owner.reconcile_blocking(&self.scope, |unknown| {
            let id: usize = unknown.name().parse()?;
            lost = lost.or(self.acknowledged[id].then_some(id));
            Ok(self.provider.look_up(id))
        });
        ensure!(
            lost.is_none(),
            "the acknowledged outcome of action {lost:?} is lost"
        );
        let Ok(round) = round else { return Ok(None) };
        self.tally.reconciled += (round.applied() + round.not_applied()) as u64;
        Ok(Some(round.unresolved().len()))
    }

    /// Fate 0 is a lost request, 1 a lost reply, 2 a refusal, 3 and 4 a request that lands late,
    /// and the rest succeed.
    fn dispatch(&mut self, owner: &Owner, id: usize, fate: u8) -> Result<bool, String> {
        let action = Action::new(id.to_string(), "").note(vec![b'n'; id * 389 % 1025]);
        let result = owner.dispatch_blocking(&self.scope, action, |_| {
            match fate {
                0 | 2 => {}
                3 | 4 => self.provider.send(id, LANDS_WITHIN / u32::from(fate - 2)),
                _ => self.provider.charges[id] += 1,
            }
            match fate {
                0 | 1 | 3 | 4 => Err("no reply".into()),
                2 => Ok(Outcome::not_applied("")),
                _ => Ok(Outcome::applied(receipt(id))),
            }
        });
        ensure!(self.provider.charges[id] <= 1, "action {id} ran twice");
        match result {
            Ok(Dispatched::NotApplied(_)) => {
                ensure!(
                    self.provider.charges[id] == 0,
                    "action {id} was tried again after it had happened"
                );
            }
            Ok(done) => {
                ensure!(
                    self.provider.charges[id] == 1,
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

    /// With the faults over, every action that is still remembered must end up applied exactly
    /// once.
    fn finish(&mut self) -> Result<(), String> {
        let journal = self
            .open()?
            .ok_or("the journal does not reopen on a sound disk")?;
        let owner = journal
            .claim_blocking("env")
            .map_err(|error| error.to_string())?;
        self.claimed(&owner)?;
        ensure!(self.settle(&owner)?, "reconciling failed on a sound disk");
        let remembered = if matches!(self.retention, Retention::Count(..1000)) {
            self.provider.charges.len().saturating_sub(WINDOW)
        } else {
            0
        };
        for id in remembered..self.provider.charges.len() {
            ensure!(
                self.dispatch(&owner, id, u8::MAX)? && self.acknowledged[id],
                "action {id} cannot be finished"
            );
        }
        self.provider.pass(2 * AGE)?;
        // By now an age has passed, which must not touch another environment.
        journal
            .compact_blocking()
            .map_err(|error| error.to_string())?;
        if self.is_migrating {
            check_migrated(&journal, &self.scope)?;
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

fn check_migrated(journal: &Journal, scope: &Scope) -> Result<(), String> {
    let payments = journal
        .adopt_blocking("payments")
        .map_err(|error| error.to_string())?;
    ensure!(payments.epoch().get() == 3, "the old epochs are lost");
    for name in (0..10).map(|n| format!("order-{n}")) {
        let again = payments.dispatch_blocking(scope, Action::new(&name, "payload"), |_| {
            Err("it ran again".into())
        });
        let receipt = format!("receipt of {name}");
        ensure!(
            again.is_ok_and(|done| done.receipt() == receipt.as_bytes()),
            "{name} was lost in the migration"
        );
    }
    Ok(())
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
