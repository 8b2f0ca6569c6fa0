use alloc::collections::VecDeque;
use alloc::vec::Vec;

use super::{Event, EventKind, Halt};
use crate::scope::Lost;
use crate::sync::Watched;

const EVENTS_KEPT: usize = 1024;

/// What a supervisor and its monitors tell each other.
#[derive(Default)]
pub(super) struct SupervisorStatus {
    /// `None` until the supervisor has started, or been dropped without starting.
    pub(super) services: Option<Vec<StopStage>>,
    /// The first service to end for good unasked.
    pub(super) halt: Option<Halt>,
    /// Instances that failed on their way out, and have not been reported.
    pub(super) failed_to_stop: Vec<Lost>,
    pub(super) recent: VecDeque<Event>,
    pub(super) published: u64,
}

/// How far one service is in stopping. It only moves forward.
#[derive(Clone, Copy, PartialEq, Eq, PartialOrd, Ord)]
pub(super) enum StopStage {
    Run,
    Stop,
    Abandon,
    Done,
}

impl SupervisorStatus {
    pub(super) fn stage(&self, service: usize) -> StopStage {
        self.services
            .as_ref()
            .map_or(StopStage::Run, |services| services[service])
    }

    /// Returns whether that was a step forward.
    pub(super) fn advance(&mut self, service: usize, to: StopStage) -> bool {
        let Some(stage) = self
            .services
            .as_mut()
            .map(|services| &mut services[service])
        else {
            return false;
        };
        core::mem::replace(stage, to.max(*stage)) < to
    }

    pub(super) fn is_over(&self) -> bool {
        self.services
            .as_ref()
            .is_some_and(|services| services.iter().all(|&stage| stage == StopStage::Done))
    }
}

impl Watched<SupervisorStatus> {
    pub(super) fn publish<T>(&self, instance: &crate::readiness::Readiness<T>, kind: EventKind) {
        let event = Event {
            service: instance.name().into(),
            generation: instance.generation(),
            kind,
        };
        let _a_log_must_not_stop_a_restart = crate::runtime::Panic::catch(|| event.report());
        self.update(|status| {
            if status.recent.len() == EVENTS_KEPT {
                status.recent.pop_front();
            }
            status.recent.push_back(event);
            status.published += 1;
        });
    }
}
