use crate::admission::scheduler::account::Meter;
use crate::storage::Slot;
use crate::time::Instant;

/// What a job is taken to cost until one has finished, in nanoseconds.
pub(super) const FIRST_GUESS: u64 = 1_000_000;

/// What every tenant earns, for each unit of weight. It outlives a change of discipline.
#[derive(Debug)]
pub(in crate::admission::scheduler) struct Accrual {
    /// All that has ever been paid out. It wraps, and only differences are used.
    pub(super) paid_out: u64,
    /// The moving average of all jobs.
    pub(super) typical_job: u64,
    /// The moving average of job length over weight, which sizes a round.
    pub(super) typical_turn: u64,
    /// What this round and the one before paid. Between them they bound what a tenant in line has
    /// yet to collect.
    pub(super) quanta: [u64; 2],
    /// Who had the latest grants in a row, and how many.
    pub(super) turn: Option<(Slot, u32)>,
    /// This round's visits that found credit, and that found none.
    pub(super) grants: usize,
    pub(super) misses: usize,
    pub(super) now: Instant,
}

impl Accrual {
    pub(in crate::admission::scheduler) const fn new() -> Self {
        Self {
            paid_out: 0,
            typical_job: FIRST_GUESS,
            typical_turn: FIRST_GUESS,
            quanta: [0; 2],
            turn: None,
            grants: 0,
            misses: 0,
            now: Instant::ZERO,
        }
    }

    /// A meter that has earned and spent nothing so far.
    pub(in crate::admission::scheduler) fn open_meter(&self) -> Meter {
        Meter {
            balance: 0,
            typical_job: 0,
            paid_out: self.paid_out,
            settled_at: self.now,
        }
    }
}
