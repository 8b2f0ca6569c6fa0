//! What the admitted requests call. Times are in mean jobs.

use std::cmp::Reverse;
use std::collections::{BinaryHeap, VecDeque};

/// What a backend does with more jobs than its capacity. Neither kind notices that a caller has
/// left.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Backend {
    /// They wait their turn.
    Queues,
    /// All of them slow down.
    Shares,
    /// They fail at once.
    Refuses,
}

pub(super) struct Server {
    kind: Backend,
    capacity: usize,
    /// By the `progress` at which each ends. The bits of a positive float sort as it does.
    running: BinaryHeap<Reverse<(u64, u64)>>,
    waiting: VecDeque<(u64, f64)>,
    /// The work that a job would have had done if it had always been running.
    progress: f64,
    now: f64,
}

impl Server {
    pub(super) fn new(kind: Backend, capacity: usize) -> Self {
        Self {
            kind,
            capacity,
            running: BinaryHeap::new(),
            waiting: VecDeque::new(),
            progress: 0.0,
            now: 0.0,
        }
    }

    pub(super) fn advance_to(&mut self, now: f64) {
        self.progress += (now - self.now) * self.speed();
        self.now = now;
    }

    pub(super) fn set_capacity(&mut self, capacity: usize) {
        self.capacity = capacity;
        self.start_waiting();
    }

    pub(super) fn would_refuse(&self) -> bool {
        self.kind == Backend::Refuses && self.running.len() >= self.capacity
    }

    pub(super) fn submit(&mut self, request: u64, length: f64) {
        self.waiting.push_back((request, length));
        self.start_waiting();
    }

    pub(super) fn next_end(&self) -> f64 {
        self.running
            .peek()
            .map_or(f64::INFINITY, |&Reverse((end, _))| {
                self.now + (f64::from_bits(end) - self.progress).max(0.0) / self.speed()
            })
    }

    pub(super) fn finish_one(&mut self) -> Option<u64> {
        let Reverse((_, request)) = self.running.pop()?;
        self.start_waiting();
        Some(request)
    }

    fn start_waiting(&mut self) {
        while (self.kind == Backend::Shares || self.running.len() < self.capacity)
            && let Some((request, length)) = self.waiting.pop_front()
        {
            self.running
                .push(Reverse(((self.progress + length).to_bits(), request)));
        }
    }

    fn speed(&self) -> f64 {
        match self.kind {
            Backend::Shares => (self.capacity as f64 / self.running.len() as f64).min(1.0),
            Backend::Queues | Backend::Refuses => 1.0,
        }
    }
}
