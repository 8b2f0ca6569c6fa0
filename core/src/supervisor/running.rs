use alloc::collections::BTreeMap;
use alloc::string::String;
use alloc::sync::Arc;
use alloc::vec::Vec;
use core::time::Duration;
use core::{fmt, mem};

use super::graph::Graph;
use super::handle::{AnyService, join_all};
use super::status::{StopStage, SupervisorStatus};
use super::{Events, Halt, ServiceStatus};
use crate::runtime::{RuntimeHandle, block_on, block_on_timeout};
use crate::scope::Lost;
use crate::sync::Watched;
use crate::time::{Clock, Elapsed, Timer};

/// A supervisor that has started. Dropping it tells every service to stop at once, in no order.
#[must_use = "dropping it stops the services"]
pub struct Running {
    pub(super) runtime: RuntimeHandle,
    pub(super) status: Arc<Watched<SupervisorStatus>>,
    pub(super) services: Vec<Arc<dyn AnyService>>,
    pub(super) graph: Graph,
}

/// What went wrong while services were stopping, if anything.
#[derive(Clone, Debug, Default, PartialEq, Eq)]
#[non_exhaustive]
#[must_use = "it names the services that did not stop"]
pub struct StopReport {
    /// The services that did not stop in time, and were dropped.
    pub abandoned: Vec<String>,
    /// The instances that panicked, or returned an error other than their own cancellation.
    pub failed: Vec<Lost>,
}

impl Running {
    /// Every event from now on.
    pub fn events(&self) -> Events {
        Events::new(self.status.clone())
    }

    /// How each service stands, in the order in which they were declared.
    pub fn services(&self) -> Vec<ServiceStatus> {
        self.status.describe(self.runtime.now())
    }

    /// Waits until all services but the optional ones are ready at once, or one never will be.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn until_ready(&self) -> Result<(), Halt> {
        let required: Vec<_> = self.status.read(|status| {
            let all = self.services.iter().zip(&status.listed);
            all.filter(|it| !it.1.is_optional)
                .map(|it| it.0.clone())
                .collect()
        });
        join_all(&required, self.runtime.timer()).await.map(drop)
    }

    /// [`Running::until_ready`] for a plain thread, for at most `limit`.
    pub fn until_ready_blocking(&self, limit: Duration) -> Result<Result<(), Halt>, Elapsed> {
        block_on_timeout(limit, self.until_ready())
    }

    /// Waits for a service that is not optional to end for good without being told to. Its
    /// dependants then stop, and the rest go on.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn halted(&self) -> Halt {
        self.status.until(|status| status.halt.clone()).await
    }

    /// [`Running::halted`] for a plain thread, for at most `limit`.
    pub fn halted_blocking(&self, limit: Duration) -> Result<Halt, Elapsed> {
        block_on_timeout(limit, self.halted())
    }

    /// Stops every service, dependants before what they need, within `limit`.
    ///
    /// Each level gets the time left divided by the levels left, so a service that will not stop is
    /// abandoned and the rest still get their turn.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves the later levels running.
    pub async fn stop(self, limit: Duration) -> StopReport {
        self.stop_except(&[], self.runtime.timer(), limit).await
    }

    /// [`Running::stop`] for a plain thread.
    pub fn stop_blocking(self, limit: Duration) -> StopReport {
        block_on(self.stop(limit))
    }

    /// Tells the services that nothing needs or has waited for to stop, apart from those in
    /// `keep`, without waiting.
    pub(crate) fn begin_stop_except(&self, keep: &[&str]) {
        let waited_for = self.services.iter().filter(|it| it.was_waited_for());
        let keep: Vec<_> = waited_for
            .map(|it| it.name())
            .chain(keep.iter().copied())
            .collect();
        let unneeded = self.levels(&keep).remove(&0).unwrap_or_default();
        self.stage(&unneeded, StopStage::Stop);
    }

    /// [`Running::stop`] on `timer`, sparing the services in `keep` and all that they need.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future leaves the later levels running.
    pub(crate) async fn stop_except(
        &self,
        keep: &[&str],
        timer: &impl Timer,
        limit: Duration,
    ) -> StopReport {
        let end = timer.now() + limit;
        let mut abandoned = Vec::new();
        let levels = self.levels(keep);
        for (levels_left, level) in (1..=levels.len() as u32).rev().zip(levels.into_values()) {
            self.stage(&level, StopStage::Stop);
            let done = |status: &SupervisorStatus| {
                level
                    .iter()
                    .all(|&service| status.stage(service) == StopStage::Done)
                    .then_some(())
            };
            let share = (end - timer.now()) / levels_left;
            if timer.timeout(share, self.status.until(done)).await.is_err() {
                abandoned.extend(self.stage(&level, StopStage::Abandon));
            }
        }
        StopReport {
            abandoned,
            failed: self
                .status
                .update(|status| mem::take(&mut status.failed_to_stop)),
        }
    }

    /// The services still to be stopped, by their height.
    fn levels(&self, keep: &[&str]) -> BTreeMap<usize, Vec<usize>> {
        let all = 0..self.services.len();
        let kept = self.graph.reachable(
            all.clone()
                .filter(|&index| keep.contains(&self.services[index].name())),
        );
        let mut levels = BTreeMap::<_, Vec<_>>::new();
        self.status.read(|status| {
            for service in
                all.filter(|&service| !kept[service] && status.stage(service) < StopStage::Abandon)
            {
                levels
                    .entry(self.graph.height[service])
                    .or_default()
                    .push(service);
            }
        });
        levels
    }

    /// Gives the names of the services that had not yet got as far as `stage`.
    fn stage(&self, services: &[usize], stage: StopStage) -> Vec<String> {
        self.status.update(|status| {
            let moved = services
                .iter()
                .filter(|&&service| status.advance(service, stage));
            moved
                .map(|&service| self.services[service].name().into())
                .collect()
        })
    }
}

impl Drop for Running {
    fn drop(&mut self) {
        self.stage(&Vec::from_iter(0..self.services.len()), StopStage::Stop);
    }
}

impl fmt::Debug for Running {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.services.iter().map(|service| service.name()).collect();
        f.debug_struct("Running")
            .field("services", &names)
            .finish_non_exhaustive()
    }
}
