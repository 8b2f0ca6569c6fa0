use alloc::boxed::Box;
use alloc::sync::{Arc, Weak};
use alloc::vec;
use alloc::vec::Vec;
use core::hash::Hash;
use core::time::Duration;
use core::{fmt, mem};

use super::graph::Graph;
use super::handle::AnyService;
use super::monitor::{Monitor, Registration};
use super::status::{AnyGroup, Listed, Reporter, StopStage, SupervisorStatus};
use super::{
    Children, Events, Instance, Running, ServiceStatus, StartError, SuperviseOptions, Supervised,
    periodic,
};
use crate::BoxError;
use crate::runtime::{Runtime, RuntimeHandle};
use crate::sync::Watched;
use crate::time::Clock;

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
        let handle = Supervised::new(name, options.restart.clone());
        self.declare(&handle, options, None, run);
        handle
    }

    /// Declares a service that runs once, such as a migration or a warm-up. It is ready when `run`
    /// has succeeded, with the value that it returned, and stays so whatever its needs do later.
    ///
    /// Until then it is restarted like any other. The start deadline covers the whole run.
    pub fn once<T, F>(
        &mut self,
        name: &str,
        mut options: SuperviseOptions,
        run: impl FnOnce(Instance<T>) -> F + Clone + Send + 'static,
    ) -> Supervised<T>
    where
        T: Send + Sync + 'static,
        F: Future<Output = Result<T, BoxError>> + Send + 'static,
    {
        options.runs_once = true;
        self.supervise_with(name, options, |instance: Instance<T>| async move {
            let value = run(instance.clone()).await?;
            Ok(instance.ready(value)?)
        })
    }

    /// Declares a service that calls a clone of `run` as soon as its needs are ready, and then
    /// every `period`, which must not be zero.
    ///
    /// Runs never overlap, and a tick that passes during one is skipped. A run that fails is
    /// logged, and the next comes as usual. A stop waits for the run in progress, whose scope is
    /// cancelled only if a need is lost or the service is abandoned.
    pub fn every<F>(
        &mut self,
        name: &str,
        period: Duration,
        mut options: SuperviseOptions,
        run: impl FnOnce(Instance) -> F + Clone + Send + 'static,
    ) -> Supervised
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        options.period = Some(period);
        let handle = Supervised::new(name, options.restart.clone());
        handle.state.update(|state| state.record.is_periodic = true);
        let own = (handle.clone(), self.reporter(&options));
        let run = move |instance| periodic::keep_running(instance, period, own, run);
        self.declare(&handle, options, None, run);
        handle
    }

    /// Declares a group of [`Children`], which are added by key, before the start or after. A clone
    /// of `run` is called for each instance of each, as in [`Supervisor::supervise`]. `options`
    /// apply to every child.
    ///
    /// ```
    /// # use std::time::Duration;
    /// # use tidegate_core::runtime::{Threads, block_on};
    /// # use tidegate_core::supervisor::{SuperviseOptions, Supervisor};
    /// let mut supervisor = Supervisor::new(Threads);
    /// let workers = supervisor.children("worker", SuperviseOptions::new(), async |tenant, instance| {
    ///     instance.ready(format!("working for {tenant}"))?;
    ///     instance.stopping().await;
    ///     Ok(())
    /// });
    /// let _running = supervisor.start()?;
    ///
    /// let acme = workers.add("acme")?;
    /// assert_eq!(*block_on(acme.until_ready())?, "working for acme");
    /// assert!(block_on(workers.remove(&"acme")));
    /// # Ok::<(), tidegate_core::BoxError>(())
    /// ```
    pub fn children<K, T, F>(
        &mut self,
        name: &str,
        options: SuperviseOptions,
        run: impl FnOnce(K, Instance<T>) -> F + Clone + Send + Sync + 'static,
    ) -> Children<K, T>
    where
        K: Clone + Eq + Hash + fmt::Display + Send + Sync + 'static,
        T: Send + Sync + 'static,
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let handle = Supervised::new(name, options.restart.clone());
        let start = Box::new(move |key, instance| Box::pin(run.clone()(key, instance)) as _);
        let children = Children::new(handle.clone(), self.runtime.clone(), start);
        let reporter = Reporter {
            group: Some(name.into()),
            ..self.reporter(&options)
        };
        let (run, group) = (
            children.instances(options.clone(), reporter),
            Arc::downgrade(&children.0),
        );
        self.declare(&handle, options, Some(group), run);
        children
    }

    fn declare<T, F>(
        &mut self,
        handle: &Supervised<T>,
        options: SuperviseOptions,
        group: Option<Weak<dyn AnyGroup>>,
        run: impl FnOnce(Instance<T>) -> F + Clone + Send + 'static,
    ) where
        T: Send + Sync + 'static,
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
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
        let service: Arc<dyn AnyService> = Arc::new(handle.clone());
        let listed = Listed {
            service: Arc::downgrade(&service),
            needs: options.needs.clone(),
            is_optional: options.is_optional,
            group,
        };
        self.status.update(|status| status.listed.push(listed));
        self.declared.push(Declared {
            service,
            options,
            start,
        });
    }

    fn reporter(&self, options: &SuperviseOptions) -> Reporter {
        Reporter {
            status: self.status.clone(),
            timer: self.runtime.timer().clone(),
            is_optional: options.is_optional,
            group: None,
        }
    }

    /// What gives [`Running::services`], from now until they have stopped.
    pub(crate) fn observer(&self) -> impl Fn() -> Vec<ServiceStatus> + Send + Sync + use<> {
        let (status, timer) = (self.status.clone(), self.runtime.timer().clone());
        move || status.describe(timer.now())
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
                reporter: self.reporter(&options),
                options,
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
