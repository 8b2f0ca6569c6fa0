use alloc::boxed::Box;
use alloc::sync::Arc;
use alloc::vec;
use alloc::vec::Vec;
use core::{fmt, mem};

use super::graph::Graph;
use super::handle::AnyService;
use super::monitor::{Monitor, Registration};
use super::status::{StopStage, SupervisorStatus};
use super::{Events, Instance, Running, StartError, SuperviseOptions, Supervised};
use crate::BoxError;
use crate::runtime::{Runtime, RuntimeHandle};
use crate::sync::Watched;

/// Services that have been declared and not yet started.
pub struct Supervisor {
    runtime: RuntimeHandle,
    status: Arc<Watched<SupervisorStatus>>,
    declared: Vec<Declared>,
}

struct Declared {
    service: Arc<dyn AnyService>,
    options: SuperviseOptions,
    start: Box<dyn FnOnce(Registration) + Send>,
}

impl Supervisor {
    /// A supervisor with no services, which will run them on `runtime`.
    pub fn new(runtime: impl Runtime) -> Self {
        let status = Arc::new(Watched::new(SupervisorStatus::default()));
        Self {
            runtime: RuntimeHandle::new(runtime),
            status,
            declared: Vec::new(),
        }
    }

    /// Declares a service. A clone of `run` is called for each instance, which should call
    /// [`Instance::ready`] and go on until [`Instance::stopping`].
    ///
    /// An error, a panic or a missed start deadline restarts it at the next generation. Returning
    /// `Ok` unasked ends it for good, and [`Running::halted`] says so.
    pub fn supervise<T, F>(
        &mut self,
        name: &str,
        run: impl FnOnce(Instance<T>) -> F + Clone + Send + 'static,
    ) -> Supervised<T>
    where
        T: Send + Sync + 'static,
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.supervise_with(name, SuperviseOptions::new(), run)
    }

    /// [`Supervisor::supervise`], with needs or other options.
    pub fn supervise_with<T, F>(
        &mut self,
        name: &str,
        options: SuperviseOptions,
        run: impl FnOnce(Instance<T>) -> F + Clone + Send + 'static,
    ) -> Supervised<T>
    where
        T: Send + Sync + 'static,
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let handle = Supervised::new(name, options.restart);
        let service = handle.clone();
        let start = Box::new(|registration: Registration| {
            let runtime = registration.runtime.clone();
            runtime.spawn(
                Monitor {
                    registration,
                    service,
                }
                .run(run),
            );
        });
        self.declared.push(Declared {
            service: Arc::new(handle.clone()),
            options,
            start,
        });
        handle
    }

    /// Every event from the start on.
    pub fn events(&self) -> Events {
        Events::new(self.status.clone())
    }

    /// Checks the declarations, and then starts each service as its needs become ready.
    pub fn start(mut self) -> Result<Running, StartError> {
        let declared: Vec<_> = self
            .declared
            .iter()
            .map(|it| (it.service.name(), &it.options))
            .collect();
        let graph = Graph::new(&declared)?;
        let services: Vec<_> = self.declared.iter().map(|it| it.service.clone()).collect();
        self.status
            .update(|status| status.services = Some(vec![StopStage::Run; services.len()]));
        for (
            index,
            Declared {
                service,
                options,
                start,
            },
        ) in mem::take(&mut self.declared).into_iter().enumerate()
        {
            let needs = graph.needs[index]
                .iter()
                .map(|&need| services[need].clone())
                .collect();
            start(Registration {
                index,
                service,
                needs,
                options,
                status: self.status.clone(),
                runtime: self.runtime.clone(),
            });
        }
        Ok(Running {
            runtime: self.runtime.clone(),
            status: self.status.clone(),
            services,
            graph,
        })
    }
}

/// Services that never started are ended, so that nobody waits for them.
impl Drop for Supervisor {
    fn drop(&mut self) {
        for declared in &self.declared {
            declared.service.end(None);
        }
        self.status
            .update(|status| status.services = Some(status.services.take().unwrap_or_default()));
    }
}

impl fmt::Debug for Supervisor {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        let names: Vec<_> = self.declared.iter().map(|it| it.service.name()).collect();
        f.debug_struct("Supervisor")
            .field("services", &names)
            .finish_non_exhaustive()
    }
}
