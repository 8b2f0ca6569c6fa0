use alloc::collections::VecDeque;
use alloc::string::String;
use alloc::sync::{Arc, Weak};
use alloc::vec::Vec;

use super::handle::AnyService;
use super::record::ServiceStatus;
use super::{Event, EventKind, Halt, Supervised};
use crate::Generation;
use crate::readiness::Readiness;
use crate::runtime::Panic;
use crate::scope::Lost;
use crate::sync::Watched;
use crate::time::{Clock, Instant, TimerHandle};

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
    /// Every service that has been declared.
    pub(super) listed: Vec<Listed>,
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

/// A declared service, as an operator is shown it.
#[derive(Clone)]
pub(super) struct Listed {
    /// Weak, so that whoever can read the status keeps no service's value alive.
    pub(super) service: Weak<dyn AnyService>,
    pub(super) needs: Vec<String>,
    pub(super) is_optional: bool,
    pub(super) group: Option<Weak<dyn AnyGroup>>,
}

/// A group of children, of any type.
pub(super) trait AnyGroup: Send + Sync {
    fn describe(&self, group: &mut ServiceStatus, now: Instant);
}

impl Watched<SupervisorStatus> {
    pub(super) fn describe(&self, now: Instant) -> Vec<ServiceStatus> {
        let describe = |listed: Listed| {
            let mut status = listed.service.upgrade()?.status(now);
            (status.needs, status.is_optional) = (listed.needs, listed.is_optional);
            if let Some(group) = listed.group.and_then(|group| group.upgrade()) {
                group.describe(&mut status, now);
            }
            Some(status)
        };
        let listed = self.read(|status| status.listed.clone());
        listed.into_iter().filter_map(describe).collect()
    }
}

/// Tells what happens to one service, or to the children of one group.
#[derive(Clone)]
pub(super) struct Reporter {
    pub(super) status: Arc<Watched<SupervisorStatus>>,
    pub(super) timer: TimerHandle,
    pub(super) is_optional: bool,
    pub(super) group: Option<Arc<str>>,
}

impl Reporter {
    pub(super) fn publish<T>(
        &self,
        service: &Supervised<T>,
        generation: Generation,
        kind: EventKind,
    ) {
        let now = self.timer.now();
        let is_repeat = service.state.update_if(
            |_| false,
            |state| {
                state.record.note(&kind, now);
                state.record.is_repeat(&kind, now)
            },
        );
        let event = Event {
            service: service.name.clone(),
            generation,
            kind,
        };
        let report = || event.report(self.group.as_deref(), is_repeat);
        let _a_log_must_not_stop_a_restart = Panic::catch(report);
        self.status.update(|status| {
            if status.recent.len() == EVENTS_KEPT {
                status.recent.pop_front();
            }
            status.recent.push_back(event);
            status.published += 1;
        });
    }

    pub(super) fn failed_to_stop<T>(&self, instance: &Readiness<T>, reason: Arc<str>) {
        let lost = Lost::new(instance.name().into(), instance.generation(), Some(reason));
        (self.status).update(|status| status.failed_to_stop.push(lost));
    }
}
