use alloc::collections::VecDeque;
use alloc::vec::Vec;

use super::{Event, EventKind, Halt};
use crate::scope::Lost;
use crate::sync::Watched;

const EVENTS_KEPT: usize = 1024;

/// What a supervisor and its keepers tell each other.
#[derive(Default)]
pub(super) struct Board {
    /// `None` until the supervisor has started, or been dropped without starting.
    pub(super) services: Option<Vec<Order>>,
    /// The first service to end for good unasked.
    pub(super) halt: Option<Halt>,
    /// Instances that failed on their way out, and have not been reported.
    pub(super) failed_to_stop: Vec<Lost>,
    pub(super) recent: VecDeque<Event>,
    pub(super) published: u64,
}

/// How far one service is in stopping. It only moves forward.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum Order {
    Run,
    Stop,
    Abandon,
    Done,
}

impl Board {
    pub(super) fn order(&self, service: usize) -> Order {
        self.services
            .as_ref()
            .map_or(Order::Run, |services| services[service])
    }

    /// Returns whether that was a step forward.
    pub(super) fn advance(&mut self, service: usize, to: Order) -> bool {
        let Some(order) = self
            .services
            .as_mut()
            .map(|services| &mut services[service])
        else {
            return false;
        };
        core::mem::replace(order, to.max(*order)) < to
    }

    pub(super) fn is_over(&self) -> bool {
        self.services
            .as_ref()
            .is_some_and(|services| services.iter().all(|&order| order == Order::Done))
    }
}

impl Watched<Board> {
    pub(super) fn publish<T>(&self, instance: &crate::readiness::Readiness<T>, kind: EventKind) {
        let event = Event {
            service: instance.name().into(),
            generation: instance.generation(),
            kind,
        };
        let _a_log_must_not_stop_a_restart = crate::runtime::Panic::catch(|| event.report());
        self.update(|board| {
            if board.recent.len() == EVENTS_KEPT {
                board.recent.pop_front();
            }
            board.recent.push_back(event);
            board.published += 1;
        });
    }
}
