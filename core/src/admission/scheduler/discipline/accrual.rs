use core::mem::take;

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
    pub(in crate::admission::scheduler) typical_turn: u64,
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

    #[inline]
    pub(super) fn next_round(&mut self, shortfall: u64) {
        let last_round = HitRate::of(take(&mut self.grants), take(&mut self.misses));
        self.start_round(shortfall, last_round);
    }

    /// Pays for one round, and for the `shortfall` of empty rounds before it.
    ///
    /// A round pays half a typical job for each unit of weight, so that a grant takes two visits
    /// whatever the scale of the jobs. After a round with a low hit rate it
    /// pays double: one tenant's short jobs must not cost a pass over all the others each.
    #[inline]
    pub(super) fn start_round(&mut self, shortfall: u64, last_round: HitRate) {
        let [last, _] = self.quanta;
        let least = match last_round {
            HitRate::Low => last.saturating_mul(2),
            HitRate::Middling => last,
            HitRate::High => 0,
        };
        let quantum = least.max(self.typical_turn / 2 + 1);
        self.quanta = [quantum, last];
        self.pay(shortfall.saturating_add(quantum));
    }

    /// Gives `None` if the tenant at the front, which is `lacking` so much, may start a job.
    ///
    /// A turn that has run long ends whatever credit is left, or deposits that come back when jobs
    /// get shorter could keep a newcomer out. The bound grows with the tenants, so that it never
    /// costs a pass over them for each grant.
    #[inline]
    pub(super) fn visit(
        &mut self,
        (tenant, weight): (Slot, u32),
        active_weight: u32,
        lacking: Option<u64>,
    ) -> Option<u64> {
        let own_turn = self.turn.take().filter(|turn| turn.0 == tenant);
        let so_far = own_turn.map_or(0, |turn| turn.1);
        let too_long = so_far >= active_weight.saturating_mul(16 * weight);
        let lacking = lacking.or(too_long.then_some(0));
        match lacking {
            None => {
                self.turn = Some((tenant, so_far + 1));
                self.grants = self.grants.saturating_add(1);
            }
            Some(_) => self.misses += 1,
        }
        lacking
    }

    #[inline]
    pub(super) fn pay(&mut self, amount: u64) {
        self.paid_out = self.paid_out.wrapping_add(amount.min(1 << 62));
    }
}

/// How a round's grants compare with the visits that found a tenant out of credit.
#[derive(Clone, Copy)]
pub(super) enum HitRate {
    Low,
    Middling,
    High,
}

impl HitRate {
    #[inline]
    pub(super) fn of(grants: usize, misses: usize) -> Self {
        match misses / grants.saturating_add(2) {
            0..8 => Self::High,
            8..16 => Self::Middling,
            _ => Self::Low,
        }
    }
}

#[inline]
pub(super) fn average(so_far: u64, sample: u64) -> u64 {
    so_far - so_far / 8 + sample / 8
}
