//! Where the parts of a service leave word of themselves. No lock here is held for long, or while
//! the program's code runs.

use std::sync::{Arc, Mutex, MutexGuard};

use tidegate_core::journal::{Journal, Owner};
use tidegate_core::supervisor::ServiceStatus;
use tidegate_core::time::{Clock, Instant};

use crate::lock;
use crate::service::health::Health;
use crate::service::report::{AbandonedReport, Trigger};
use crate::service::server::ServerContext;
use tidegate_core::__private::shut_entrances;

pub(in crate::service) struct Board {
    pub(in crate::service) context: ServerContext,
    pub(super) services: Box<dyn Fn() -> Vec<ServiceStatus> + Send + Sync>,
    pub(super) began: Instant,
    notes: Mutex<Notes>,
}

#[derive(Clone, Default)]
pub(in crate::service) struct Notes {
    /// It covers every server's needs, and is there once the service runs.
    pub(in crate::service) health: Option<Health>,
    pub(in crate::service) journals: Vec<Journal>,
    pub(in crate::service) owners: Vec<Owner>,
    pub(in crate::service) servers: Vec<String>,
    pub(in crate::service) successor: Option<u32>,
    pub(super) shutdown: Option<(Trigger, Instant)>,
    pub(super) hooks: Vec<(String, Instant)>,
    pub(super) failed_upgrade: Option<String>,
    pub(in crate::service) is_upgrading: bool,
}

impl Board {
    pub(in crate::service) fn new(
        context: ServerContext,
        services: impl Fn() -> Vec<ServiceStatus> + Send + Sync + 'static,
    ) -> Arc<Self> {
        Arc::new(Self {
            began: context.runtime().now(),
            context,
            services: Box::new(services),
            notes: Mutex::default(),
        })
    }

    pub(in crate::service) fn notes(&self) -> MutexGuard<'_, Notes> {
        lock(&self.notes)
    }

    /// Puts what is in flight now into a report.
    pub(in crate::service) fn name_abandoned(&self, abandoned: &mut AbandonedReport) {
        let lifecycle = self.context.lifecycle();
        abandoned.named = lifecycle.named_work(self.context.runtime());
        shut_entrances(lifecycle);
        abandoned.work = lifecycle.in_flight();
        abandoned.named.truncate(abandoned.work.min(100));
    }

    pub(in crate::service) fn note_shutdown(&self, trigger: Trigger) {
        self.notes().shutdown = Some((trigger, self.context.runtime().now()));
    }

    pub(in crate::service) fn note_hook(&self, name: &str) {
        let now = self.context.runtime().now();
        self.notes().hooks.push((name.into(), now));
    }

    /// With no `name`, their stage is over.
    pub(in crate::service) fn note_hook_ended(&self, name: Option<&str>) {
        let hooks = &mut self.notes().hooks;
        match name {
            Some(name) => drop(hooks.extract_if(.., |hook| hook.0 == name).next()),
            None => hooks.clear(),
        }
    }

    #[cfg(unix)]
    pub(in crate::service) fn note_failed_upgrade(&self, why: String) {
        self.notes().failed_upgrade = Some(why);
    }

    #[cfg(unix)]
    pub(in crate::service) fn note_successor(&self, pid: u32) {
        let mut notes = self.notes();
        (notes.successor, notes.failed_upgrade) = (Some(pid), None);
    }

    /// An observer may outlive the service, and must not keep its journals open.
    pub(in crate::service) fn let_go(&self) {
        let mut notes = self.notes();
        let held = (
            notes.health.replace(self.context.health().clone()),
            std::mem::take(&mut notes.journals),
            std::mem::take(&mut notes.owners),
        );
        drop(notes);
        drop(held);
    }
}
