//! Rolling deploys on a shared store, which loses some requests and replies of its own.

use std::sync::atomic::{AtomicBool, Ordering};
use std::sync::{Arc, Mutex, MutexGuard};
use std::time::Duration;

use fastrand::Rng;
use tidegate::journal::{
    Access, Action, Batch, DispatchError, Dispatched, Durability, Journal, Lands, MemoryStore,
    Outcome, Owner, Position, Recovery, Store, StoreError, StoreErrorKind, Visitor, WriteError,
};
use tidegate::runtime::{ManualRuntime, Runtime, Task};
use tidegate::scope::Scope;
use tidegate::time::Timer;

use super::provider::{LANDS_WITHIN, Provider, receipt};
use super::tally::{Breach, Tally, ensure};

const STORIES: u64 = 40;
const ACTIONS: usize = 12;

/// Tells a few dozen stories that follow from `seed`.
pub fn check_rivals(seed: u64) -> Result<Tally, Breach> {
    let (mut rng, mut tally) = (Rng::with_seed(seed), Tally::default());
    for _ in 0..STORIES {
        let told = World::new(rng.fork()).run();
        tally += told.map_err(|what| Breach {
            seed,
            fault: None,
            what: format!("among rivals, {what}"),
        })?;
    }
    Ok(tally)
}

struct World {
    rng: Rng,
    store: MemoryStore,
    is_stormy: Arc<AtomicBool>,
    runtime: ManualRuntime,
    provider: Shared<Provider>,
    scope: Scope,
    /// Every process's owner, the latest last. The others live on, and clients still reach them.
    owners: Vec<Owner>,
    calls: Vec<Task<()>>,
    /// Those that have not been checked, in the order in which they came.
    answers: Shared<Vec<Call>>,
    acknowledged: [bool; ACTIONS],
    /// How often each action's effect has told its own process that it applied.
    heard: [u32; ACTIONS],
    tally: Tally,
}

struct Call {
    id: usize,
    owner: Owner,
    answer: Result<Dispatched, DispatchError>,
}

type Shared<T> = Arc<Mutex<T>>;

fn lock<T>(shared: &Shared<T>) -> MutexGuard<'_, T> {
    shared.lock().expect("nothing has panicked")
}

impl World {
    fn new(mut rng: Rng) -> Self {
        let (runtime, mut provider) = (ManualRuntime::with_seed(rng.u64(..)), Provider::default());
        provider.clock = runtime.clock().clone();
        provider.charges = vec![0; ACTIONS];
        Self {
            rng,
            store: MemoryStore::new(),
            is_stormy: Arc::new(AtomicBool::new(true)),
            scope: Scope::root(provider.clock.clone()),
            provider: Arc::new(Mutex::new(provider)),
            runtime,
            answers: Shared::default(),
            owners: Vec::new(),
            calls: Vec::new(),
            acknowledged: [false; ACTIONS],
            heard: [0; ACTIONS],
            tally: Tally {
                runs: 1,
                ..Tally::default()
            },
        }
    }

    fn run(mut self) -> Result<Tally, String> {
        for _ in 0..120 {
            let latest = self
                .owners
                .len()
                .saturating_sub(1 + usize::from(self.rng.u8(..5) == 0));
            match (self.owners.get(latest).cloned(), self.rng.u8(..20)) {
                (None, _) | (_, 0) => self.take_over(),
                (Some(owner), 1..=8) => {
                    let (id, fate) = (self.rng.usize(..ACTIONS), self.rng.u8(..6));
                    self.dispatch(owner, id, fate);
                }
                (Some(owner), 9..=12) => self.reconcile(&owner),
                (Some(owner), 13) => _ = owner.journal().compact_blocking(),
                (Some(owner), 14) if self.rng.u8(..3) == 0 => self.settle_wrongly(owner.journal()),
                (_, 15) if !self.calls.is_empty() => {
                    self.calls
                        .swap_remove(self.rng.usize(..self.calls.len()))
                        .abort();
                }
                _ => lock(&self.provider).pass(LANDS_WITHIN.mul_f32(self.rng.f32()))?,
            }
            self.poll_calls()?;
        }
        let finished = self.finish();
        // A task that is left holds its runtime.
        self.calls.iter().for_each(Task::abort);
        self.runtime.run_until_stalled();
        finished.map(|()| self.tally)
    }

    fn take_over(&mut self) {
        let store = Lossy {
            memory: self.store.clone(),
            rng: self.rng.fork(),
            is_stormy: self.is_stormy.clone(),
        };
        let journal = lock(&self.provider)
            .options(self.rng.u64(..))
            .open_blocking(store);
        let owner = journal
            .and_then(|journal| journal.claim_blocking("env"))
            .ok();
        self.owners
            .extend(owner.filter(|owner| owner.declare(Lands::within(LANDS_WITHIN)).is_ok()));
    }

    /// Fate 0 is a lost request, 1 a lost reply, and 2 a reply that takes longer than the time to
    /// land.
    fn dispatch(&mut self, owner: Owner, id: usize, fate: u8) {
        let (scope, provider, dispatcher) =
            (self.scope.clone(), self.provider.clone(), owner.clone());
        let lands_in = LANDS_WITHIN.mul_f32(self.rng.f32());
        let answers = self.answers.clone();
        let call = self.runtime.spawn(async move {
            let effect = async |_| {
                if fate != 0 {
                    lock(&provider).send(id, lands_in);
                }
                let extra = if fate == 2 {
                    2 * LANDS_WITHIN
                } else {
                    Duration::from_millis(1)
                };
                scope.timer().sleep(lands_in + extra).await;
                if fate < 2 {
                    Err("no reply".into())
                } else {
                    Ok(Outcome::applied(receipt(id)))
                }
            };
            let answer = dispatcher
                .dispatch(&scope, Action::new(id.to_string(), ""), effect)
                .await;
            lock(&answers).push(Call { id, owner, answer });
        });
        self.calls.push(call);
    }

    fn poll_calls(&mut self) -> Result<(), String> {
        self.runtime.run_until_stalled();
        self.calls.retain(|call| !call.is_finished());
        for call in std::mem::take(&mut *lock(&self.answers)) {
            let (id, provider) = (call.id, lock(&self.provider));
            match call.answer {
                Ok(done) => {
                    ensure!(
                        provider.charges[id] > 0 && done.receipt() == receipt(id),
                        "action {id} is wrongly answered"
                    );
                    let ran = matches!(done, Dispatched::Applied(_));
                    self.tally.late_outcomes += u64::from(ran && call.owner.authorize().is_err());
                    self.heard[id] += u32::from(ran);
                    self.acknowledged[id] = true;
                }
                Err(DispatchError::Unknown { cause: None, .. }) => {
                    ensure!(
                        !self.acknowledged[id],
                        "the acknowledged outcome of action {id} is lost"
                    );
                }
                Err(_) => {}
            }
        }
        Ok(())
    }

    fn reconcile(&mut self, owner: &Owner) {
        let provider = lock(&self.provider);
        if let Ok(round) = owner.reconcile_blocking(&self.scope, |unknown| {
            Ok(provider.look_up(unknown.name().parse()?))
        }) {
            self.tally.reconciled += (round.applied() + round.not_applied()) as u64;
        }
    }

    /// An operator says, without looking, that an attempt was not applied.
    fn settle_wrongly(&mut self, journal: &Journal) {
        if let Some(unknown) = journal.unknowns_blocking().unwrap_or_default().last() {
            lock(&self.provider)
                .excused
                .extend(unknown.name().parse::<usize>());
            _ = journal.resolve_blocking(unknown.key().attempt(), Outcome::not_applied(""));
        }
    }

    /// With the faults over, every action must end up applied, and a second run that was heard of
    /// must be reported.
    fn finish(&mut self) -> Result<(), String> {
        self.is_stormy.store(false, Ordering::Relaxed);
        self.take_over();
        let owner = self
            .owners
            .last()
            .cloned()
            .ok_or("nobody could take over")?;
        for round in 0..6 {
            lock(&self.provider).pass(4 * LANDS_WITHIN)?;
            self.poll_calls()?;
            self.reconcile(&owner);
            if round > 2 {
                (0..ACTIONS).for_each(|id| self.dispatch(owner.clone(), id, u8::MAX));
                self.poll_calls()?;
            }
        }
        ensure!(
            self.acknowledged == [true; ACTIONS],
            "not all could be finished: {:?}",
            self.acknowledged
        );
        let status = owner
            .journal()
            .status_blocking()
            .map_err(|error| error.to_string())?;
        for id in 0..ACTIONS {
            let is_reported = status
                .ran_twice()
                .contains(&Action::new(id.to_string(), "").key(owner.token().environment()));
            ensure!(
                is_reported || self.heard[id] < 2,
                "action {id} ran twice, and that is not reported"
            );
            ensure!(
                !is_reported || lock(&self.provider).excused.contains(&id),
                "action {id} is wrongly reported"
            );
            self.tally.ran_twice += u64::from(self.heard[id] > 1);
        }
        Ok(())
    }
}

/// A store at the far end of a network.
struct Lossy {
    memory: MemoryStore,
    rng: Rng,
    is_stormy: Arc<AtomicBool>,
}

impl Store for Lossy {
    fn open(&mut self, access: Access, visit: &mut Visitor<'_>) -> Result<Recovery, StoreError> {
        self.memory.open(access, visit)
    }

    fn read(&mut self, after: u64, visit: &mut Visitor<'_>) -> Result<(), StoreError> {
        self.memory.read(after, visit)
    }

    fn append(&mut self, batch: Batch<'_>) -> Result<Durability, WriteError> {
        let error = StoreError::new(StoreErrorKind::Unavailable, "the connection was lost");
        match self
            .is_stormy
            .load(Ordering::Relaxed)
            .then(|| self.rng.u8(..10))
        {
            Some(0) => Err(WriteError::Refused(error)),
            Some(1) => Err(WriteError::InDoubt(error)),
            Some(2) => self
                .memory
                .append(batch)
                .and(Err(WriteError::InDoubt(error))),
            _ => self.memory.append(batch),
        }
    }

    fn stage_snapshot(&mut self, batch: Batch<'_>) -> Result<(), StoreError> {
        self.memory.stage_snapshot(batch)
    }

    fn install_snapshot(&mut self, through: Position) -> Result<(), WriteError> {
        self.memory.install_snapshot(through)
    }

    fn discard_snapshot(&mut self) {
        self.memory.discard_snapshot();
    }

    fn is_blocking(&self) -> bool {
        false
    }
}
