//! A store whose appends can be made to fail or to wait, and shorthand for the tests.

use std::collections::VecDeque;
use std::ops::ControlFlow;
use std::sync::{Arc, Mutex, mpsc};
use std::time::{Duration, UNIX_EPOCH};

use tidegate_core::Digest;
use tidegate_core::fencing::*;
use tidegate_core::journal::*;
use tidegate_core::runtime::Threads;
use tidegate_core::scope::Scope;

const PATIENCE: Duration = Duration::from_secs(60);

/// What the next append does.
pub(crate) enum Step {
    Pass,
    Refuse(StoreErrorKind),
    /// Reports doubt, having written nothing.
    LoseRequest(StoreErrorKind),
    /// Reports doubt, having written the batch.
    LoseReply(StoreErrorKind),
    /// Runs this first.
    After(Box<dyn FnOnce() + Send>),
}

#[derive(Clone, Default)]
pub(crate) struct Rig {
    pub(crate) memory: MemoryStore,
    state: Arc<Mutex<State>>,
    threaded: bool,
    /// Counts the open stores that claim an exclusive lock.
    lock: Option<Arc<()>>,
}

#[derive(Default)]
struct State {
    script: VecDeque<Step>,
    /// Where each batch that was offered would end.
    offers: Vec<Position>,
    tail_locks: usize,
    /// The most bytes that one read has gone through.
    longest_read: usize,
    snapshot_fault: Option<StoreErrorKind>,
    read_fault: Option<StoreErrorKind>,
    can_recover: bool,
}

/// An append that is being held up.
pub(crate) struct Held(mpsc::Receiver<()>, mpsc::Sender<()>);

impl Held {
    pub(crate) fn reached(&self) {
        self.0.recv_timeout(PATIENCE).unwrap();
    }

    pub(crate) fn release(self) {
        self.1.send(()).unwrap();
    }
}

impl Rig {
    pub(crate) fn threaded(&self) -> Self {
        Self {
            threaded: true,
            ..self.clone()
        }
    }

    pub(crate) fn exclusive(&self, lock: &Arc<()>) -> Self {
        Self {
            lock: Some(lock.clone()),
            ..self.clone()
        }
    }

    pub(crate) fn owner(&self) -> Owner {
        claim(Journal::open_blocking(self.clone()).unwrap())
    }

    pub(crate) fn script(&self, steps: impl IntoIterator<Item = Step>) {
        self.state.lock().unwrap().script.extend(steps);
    }

    pub(crate) fn hold(&self) -> Held {
        let ((arrive, arrived), (release, released)) = (mpsc::channel(), mpsc::channel());
        self.script([Step::After(Box::new(move || {
            let _unless_already_released = arrive.send(());
            released.recv_timeout(PATIENCE).unwrap();
        }))]);
        Held(arrived, release)
    }

    pub(crate) fn fail_snapshots(&self, kind: Option<StoreErrorKind>) {
        self.state.lock().unwrap().snapshot_fault = kind;
    }

    pub(crate) fn fail_reads(&self, kind: Option<StoreErrorKind>) {
        self.state.lock().unwrap().read_fault = kind;
    }

    pub(crate) fn let_recover(&self) {
        self.state.lock().unwrap().can_recover = true;
    }

    pub(crate) fn appends(&self) -> usize {
        self.offers().len()
    }

    pub(crate) fn offers(&self) -> Vec<Position> {
        self.state.lock().unwrap().offers.clone()
    }

    pub(crate) fn longest_read(&self) -> usize {
        self.state.lock().unwrap().longest_read
    }

    pub(crate) fn tail_locks(&self) -> usize {
        self.state.lock().unwrap().tail_locks
    }

    /// The labels of the stored events, but for the one that gives the journal its id.
    pub(crate) fn log(&self) -> Vec<&'static str> {
        let mut labels = Vec::new();
        let read = Inspector::new(self.memory.clone()).for_each(|record| {
            labels.push(record.event().label());
            ControlFlow::Continue(())
        });
        read.unwrap();
        labels.retain(|label| *label != "identified");
        labels
    }
}

impl Store for Rig {
    fn open(&mut self, access: Access, visit: &mut Visitor<'_>) -> Result<Recovery, StoreError> {
        let recovery = self.memory.open(access, visit)?;
        Ok(if self.lock.is_some() {
            recovery.with_exclusive_lock()
        } else {
            recovery
        })
    }

    fn read(&mut self, after: u64, visit: &mut Visitor<'_>) -> Result<(), StoreError> {
        if let Some(kind) = self.state.lock().unwrap().read_fault {
            return Err(StoreError::new(kind, "a scripted fault"));
        }
        let mut bytes = 0;
        self.memory.read(after, &mut |batch| {
            bytes += batch.as_bytes().len();
            let longest = &mut self.state.lock().unwrap().longest_read;
            *longest = bytes.max(*longest);
            visit(batch)
        })
    }

    fn append(&mut self, batch: Batch<'_>) -> Result<Durability, WriteError> {
        let step = {
            let mut state = self.state.lock().unwrap();
            state.offers.push(batch.position());
            state.script.pop_front().unwrap_or(Step::Pass)
        };
        let error = |kind| StoreError::new(kind, "a scripted fault");
        match step {
            Step::Pass => {}
            Step::After(first) => first(),
            Step::Refuse(kind) => return Err(WriteError::Refused(error(kind))),
            Step::LoseRequest(kind) => return Err(WriteError::InDoubt(error(kind))),
            Step::LoseReply(kind) => {
                return self
                    .memory
                    .append(batch)
                    .and(Err(WriteError::InDoubt(error(kind))));
            }
        }
        self.memory.append(batch)
    }

    fn stage_snapshot(&mut self, batch: Batch<'_>) -> Result<(), StoreError> {
        match self.state.lock().unwrap().snapshot_fault {
            Some(kind) => Err(StoreError::new(kind, "a scripted fault")),
            None => self.memory.stage_snapshot(batch),
        }
    }

    fn install_snapshot(&mut self, through: Position) -> Result<(), WriteError> {
        self.memory.install_snapshot(through)
    }

    fn discard_snapshot(&mut self) {
        self.memory.discard_snapshot();
    }

    fn lock_tail(&mut self) -> Result<(), StoreError> {
        self.state.lock().unwrap().tail_locks += 1;
        Ok(())
    }

    fn recover(&mut self) -> Result<(), StoreError> {
        match self.state.lock().unwrap().can_recover {
            true => Ok(()),
            false => Err(StoreError::new(StoreErrorKind::Other, "not yet")),
        }
    }

    fn is_blocking(&self) -> bool {
        self.threaded
    }
}

pub(crate) fn scope() -> Scope {
    Scope::root(Threads)
}

pub(crate) fn scope_of(tenant: &str) -> Scope {
    scope()
        .child_for("request", tenant.parse().unwrap())
        .unwrap()
}

/// The time of day, moved by hand.
#[derive(Clone, Default)]
pub(crate) struct Calendar(Arc<Mutex<Duration>>);

impl Calendar {
    pub(crate) fn advance(&self, by: Duration) {
        *self.0.lock().unwrap() += by;
    }

    pub(crate) fn open(&self, store: impl Store) -> Journal {
        let (elapsed, start) = (
            self.0.clone(),
            UNIX_EPOCH + Duration::from_secs(1_800_000_000),
        );
        let options = Journal::options().wall_clock(move || start + *elapsed.lock().unwrap());
        options.open_blocking(store).unwrap()
    }
}

/// An owner that has declared `lands`.
pub(crate) fn declaring(owner: Owner, lands: Lands) -> Owner {
    owner.declare(lands).unwrap();
    owner
}

pub(crate) fn claim(journal: Journal) -> Owner {
    journal.claim_blocking("env").unwrap()
}

pub(crate) fn owner() -> Owner {
    claim(Journal::memory())
}

pub(crate) fn action(name: &str) -> Action {
    Action::new(name, "payload")
}

/// Dispatches an effect that succeeds, with its name for a receipt.
pub(crate) fn apply(owner: &Owner, name: &str) -> Result<Dispatched, DispatchError> {
    owner.dispatch_blocking(&scope(), action(name), |_| Ok(Outcome::applied(name)))
}

/// Dispatches an effect that must not run.
pub(crate) fn probe(owner: &Owner, name: &str) -> Result<Dispatched, DispatchError> {
    let mut ran = false;
    let result = owner.dispatch_blocking(&scope(), action(name), |_| {
        ran = true;
        Ok(Outcome::applied(""))
    });
    assert!(!ran, "{name} was run");
    result
}

/// Leaves an unknown attempt behind.
pub(crate) fn lose(owner: &Owner, name: &str) -> AttemptKey {
    match owner.dispatch_blocking(&scope(), action(name).note("a note"), |_| {
        Err("no reply".into())
    }) {
        Err(DispatchError::Unknown {
            attempt,
            cause: Some(_),
            ..
        }) => attempt,
        other => panic!("{other:?}"),
    }
}

pub(crate) fn status(owner: &Owner) -> Status {
    owner.journal().status_blocking().unwrap()
}

pub(crate) fn unknowns(owner: &Owner) -> Vec<String> {
    owner
        .journal()
        .unknowns_blocking()
        .unwrap()
        .iter()
        .map(|unknown| unknown.name().into())
        .collect()
}

pub(crate) fn token(epoch: u64) -> Token {
    Token::new(EnvironmentId::from_name("env"), Epoch::new(epoch).unwrap())
}

pub(crate) fn attempt(name: &str, number: u32) -> AttemptKey {
    action(name)
        .key(token(1).environment())
        .attempt(Attempt::new(number).unwrap())
}

pub(crate) fn admitted(name: &str, number: u32, epoch: u64) -> Event<'_> {
    Event::Admitted {
        key: EffectKey::new(attempt(name, number), Digest::of(b"payload"), token(epoch)),
        name,
        note: b"",
    }
}

pub(crate) fn prepared(name: &str, number: u32) -> Event<'static> {
    Event::Prepared {
        attempt: attempt(name, number),
    }
}

pub(crate) fn observed(name: &str, number: u32, verdict: Verdict) -> Event<'static> {
    Event::Observed {
        attempt: attempt(name, number),
        verdict,
        witness: Witness::Effect,
        receipt: b"",
    }
}

/// Polls once, which is enough to queue a request.
pub(crate) fn start<F: Future>(future: F) -> std::pin::Pin<Box<F>> {
    let mut future = Box::pin(future);
    let mut cx = std::task::Context::from_waker(std::task::Waker::noop());
    assert!(
        future.as_mut().poll(&mut cx).is_pending(),
        "it was expected to wait"
    );
    future
}

macro_rules! assert_is {
    ($value:expr, $pattern:pat $(if $guard:expr)?) => {
        match $value {
            $pattern $(if $guard)? => {}
            other => panic!("expected {}, got {other:?}", stringify!($pattern)),
        }
    };
}
pub(crate) use assert_is;
