//! The look-ups of a standing reconciler: which are due, and which may run together.

use alloc::boxed::Box;
use alloc::collections::VecDeque;
use alloc::vec::Vec;
use core::pin::Pin;
use core::task::{Context, Poll};
use core::time::Duration;

use super::finding::{Reconciled, Unresolved, may_land};
use super::hold::Terms;
use crate::error::Chain;
use crate::hash::{HashMap, HashSet};
use crate::journal::flights::Listed;
use crate::time::Instant;

/// How many look-ups that began in one round may run at once. Older ones do not count, so those
/// that hang hold up no others.
const AT_ONCE: usize = 64;
/// The longest pause between two look-ups of one attempt.
const LONGEST_PAUSE: Duration = Duration::from_secs(60);

pub(super) struct Rounds<F> {
    /// How many attempts share a look-up.
    group: usize,
    pause: Duration,
    park_after: u8,
    round: u64,
    waiting: VecDeque<Listed>,
    /// Those that a crash has struck. They take turns, so that none is parked for another's
    /// crashes.
    struck: VecDeque<Listed>,
    running: Vec<Running<F>>,
    /// For each attempt that was left unknown, how often in a row, and when to look again.
    misses: HashMap<u64, (u32, Instant)>,
    /// The attempts that could no longer land at the last round. One that joins them is looked up
    /// at once.
    conclusive: HashSet<u64>,
}

struct Running<F> {
    look_up: Pin<Box<F>>,
    sequences: Vec<u64>,
    round: u64,
    strikes: u8,
}

impl<F: Future<Output = Reconciled>> Rounds<F> {
    pub(super) fn new(group: usize, pause: Duration, park_after: u8) -> Self {
        Self {
            group,
            pause,
            park_after,
            round: 0,
            waiting: VecDeque::new(),
            struck: VecDeque::new(),
            running: Vec::new(),
            misses: HashMap::default(),
            conclusive: HashSet::default(),
        }
    }

    /// Queues those of `unknowns` that are due. With `all`, none is kept waiting by an earlier
    /// miss. Returns the pause until the next round.
    pub(super) fn begin(
        &mut self,
        unknowns: Vec<Listed>,
        terms: Terms,
        now: Instant,
        all: bool,
    ) -> Duration {
        let mut pause = self.pause;
        let before = core::mem::take(&mut self.conclusive);
        for listed in &unknowns {
            let sequence = listed.unknown.sequence();
            match may_land(listed, terms, now) {
                Some(Unresolved::MayStillLand { left }) => {
                    pause = pause.min(left.max(self.pause / 10));
                }
                Some(_) => {}
                None => {
                    self.conclusive.insert(sequence);
                    if !before.contains(&sequence) {
                        self.misses.remove(&sequence);
                    }
                }
            }
        }
        let listed: HashSet<_> = unknowns
            .iter()
            .map(|listed| listed.unknown.sequence())
            .collect();
        self.misses.retain(|sequence, _| listed.contains(sequence));
        let taken: HashSet<_> = self
            .running
            .iter()
            .flat_map(|running| &running.sequences)
            .collect();
        let mut due: Vec<_> = unknowns
            .into_iter()
            .filter_map(|listed| {
                let sequence = listed.unknown.sequence();
                let due_at = self
                    .misses
                    .get(&sequence)
                    .map_or(Instant::ZERO, |(_, at)| *at);
                let is_free =
                    !listed.is_in_hand && !listed.unknown.is_parked() && !taken.contains(&sequence);
                (is_free && (all || due_at <= now)).then_some((due_at, listed))
            })
            .collect();
        // Those never looked at come first, so a backlog that keeps failing starves none.
        due.sort_by_key(|(due_at, _)| *due_at);
        let due = due.into_iter().map(|(_, listed)| listed);
        (self.struck, self.waiting) =
            due.partition(|listed| listed.unknown.0.strikes > 0 || self.park_after == 1);
        self.round += 1;
        pause
    }

    /// Drives the look-ups, and starts those that there is room for.
    pub(super) fn poll(
        &mut self,
        cx: &mut Context<'_>,
        now: Instant,
        start: &mut impl FnMut(Vec<Listed>) -> F,
    ) {
        self.poll_from(0, cx, now);
        let polled = self.running.len();
        while let Some(group) = self.next_group() {
            self.running.push(Running {
                sequences: group
                    .iter()
                    .map(|listed| listed.unknown.sequence())
                    .collect(),
                round: self.round,
                strikes: group.first().map_or(0, |listed| listed.unknown.0.strikes),
                look_up: Box::pin(start(group)),
            });
        }
        let started = self.running.len();
        self.poll_from(polled, cx, now);
        if self.running.len() < started {
            // There is room for more, but look-ups that never wait must not hog the executor.
            cx.waker().wake_by_ref();
        }
    }

    fn poll_from(&mut self, mut next: usize, cx: &mut Context<'_>, now: Instant) {
        while let Some(running) = self.running.get_mut(next) {
            match running.look_up.as_mut().poll(cx) {
                Poll::Pending => next += 1,
                Poll::Ready(report) => {
                    self.running.swap_remove(next);
                    self.note(report, now);
                }
            }
        }
    }

    fn next_group(&mut self) -> Option<Vec<Listed>> {
        let is_young = |running: &&Running<F>| running.round == self.round;
        let is_last_chance = |strikes: u8| strikes.saturating_add(1) >= self.park_after;
        // A crash counts against every look-up that is running. So one that it would park waits for
        // every other suspect to end, and keeps them waiting in turn.
        let blocks = |next: &Listed, running: &Running<F>| {
            let is_suspect = running.strikes > 0 || self.park_after == 1;
            is_suspect
                && (is_young(&running)
                    || is_last_chance(running.strikes)
                    || is_last_chance(next.unknown.0.strikes))
        };
        let may_start = |next: &Listed| !self.running.iter().any(|running| blocks(next, running));
        if self.struck.front().is_some_and(may_start) {
            return self.struck.pop_front().map(|listed| alloc::vec![listed]);
        }
        let has_room =
            !self.waiting.is_empty() && self.running.iter().filter(is_young).count() < AT_ONCE;
        has_room.then(|| {
            self.waiting
                .drain(..self.group.min(self.waiting.len()))
                .collect()
        })
    }

    fn note(&mut self, report: Reconciled, now: Instant) {
        for (unknown, why) in report.unresolved {
            let (misses, due_at) = self.misses.entry(unknown.sequence()).or_insert((0, now));
            let mut pause = self
                .pause
                .saturating_mul(1 << (*misses).min(16))
                .min(LONGEST_PAUSE.max(self.pause));
            match &why {
                Unresolved::MayStillLand { left } => pause = pause.min(*left),
                // Said once, and then about three times an hour.
                _ if misses.is_multiple_of(20)
                    || matches!(why, Unresolved::Parked | Unresolved::Panicked(_)) =>
                {
                    unknown.0.warn_of("is still unknown", &Chain(&why));
                }
                _ => {}
            }
            (*misses, *due_at) = (misses.saturating_add(1), now + pause);
        }
    }
}
