use std::fmt;
use std::hash::Hash;
use std::sync::{Arc, OnceLock};
use std::time::Duration;

use futures_lite::FutureExt;
use futures_lite::future::Boxed;
use tidegate_core::__private::ambient::is_simulated;
use tidegate_core::__private::predecessor;
use tidegate_core::__private::{log, observe_services};
use tidegate_core::journal::Owner;
use tidegate_core::lifecycle::{Lifecycle, Plan};
use tidegate_core::runtime::{Runtime, RuntimeHandle};
use tidegate_core::scope::Scope;
use tidegate_core::supervisor::{
    Children, Events, Instance, SuperviseOptions, Supervised, Supervisor,
};
use tidegate_core::{BoxError, Live};

use super::outside::{self, Outside};
use super::reload::ReloadHook;
use super::signals::{self, Listener};
use super::status::Board;
use super::{Flush, FlushStage, Health, Hook, Probe, Report, Server, ServerContext, Serving, lock};

/// A long-running process: what it runs, and how it stops.
///
/// It serves until the first SIGTERM or SIGINT, or a call to [`Lifecycle::drain`]. Then it follows
/// its [`Plan`]: drains, closes, abandons what is left at the deadline, stops its services in
/// reverse order, and runs its flush hooks.
///
/// ```no_run
/// # use tidegate_core::runtime::{Threads, block_on};
/// # use tidegate_host::service::Service;
/// # async fn next_job() {}
/// # async fn handle(_: ()) {}
/// # block_on(async {
/// let mut service = Service::new(Threads);
/// let lifecycle = service.lifecycle().clone();
/// service.supervise("worker", async move |instance| {
///     instance.ready(())?;
///     loop {
///         let (_guard, job) = lifecycle.admit_next(instance.scope(), next_job()).await?;
///         handle(job).await;
///     }
/// });
/// service.run_and_exit().await
/// # });
/// ```
#[must_use = "nothing starts until it is run"]
pub struct Service {
    pub(super) context: ServerContext,
    pub(super) supervisor: Supervisor,
    pub(super) servers: Vec<Serving>,
    pub(super) hooks: Vec<Hook>,
    /// What every server's readiness covers.
    pub(super) probes: Vec<Arc<dyn Probe>>,
    pub(super) board: Arc<Board>,
    pub(super) outside: Outside,
    /// Tasks that start with the servers, and end by themselves at the close.
    pub(super) background: Vec<Boxed<()>>,
    /// The owners that have a reconciler.
    pub(super) reconciled: Vec<Owner>,
    /// The first declaration that cannot be honoured, which fails the boot.
    pub(super) mistake: Option<String>,
    pub(super) plan: Box<dyn Fn() -> Plan + Send>,
    /// The plan, once the shutdown has read it.
    pub(super) chosen_plan: Arc<OnceLock<Plan>>,
    pub(super) signals: Arc<Listener>,
    pub(super) owns_process: bool,
    pub(super) on_ready: Vec<Box<dyn FnOnce() + Send>>,
    pub(super) on_exit: Vec<OnExit>,
}

pub(super) type OnExit = Box<dyn FnOnce(&Report) + Send>;

impl Service {
    /// A process with nothing to run yet, and the default [`Plan`].
    pub fn new(runtime: impl Runtime) -> Self {
        let context = ServerContext::new(runtime, Lifecycle::new());
        let supervisor = Supervisor::new(context.runtime().clone());
        // The journals must know of a predecessor before they are opened.
        outside::is_candidate();
        Self {
            board: Board::new(context.clone(), observe_services(&supervisor)),
            supervisor,
            signals: Listener::new(context.lifecycle().clone()),
            context,
            servers: Vec::new(),
            hooks: Vec::new(),
            probes: Vec::new(),
            outside: Outside::default(),
            background: Vec::new(),
            reconciled: Vec::new(),
            mistake: None,
            plan: Box::new(Plan::default),
            chosen_plan: Arc::default(),
            owns_process: !is_simulated(),
            on_ready: Vec::new(),
            on_exit: Vec::new(),
        }
    }

    /// Sets the shutdown plan. One that is [`Live`] is read as by [`Service::set_plan_with`].
    pub fn with_plan(mut self, plan: impl Into<Live<Plan>>) -> Self {
        let plan = plan.into();
        self.set_plan_with(move || *plan.get());
        self
    }

    /// Leaves signals, systemd and stderr alone, for a test or a program that handles them itself.
    /// The shutdown then begins with a call on [`Service::lifecycle`].
    pub fn embedded(self) -> Self {
        signals::leave_to_program();
        Self {
            owns_process: false,
            ..self
        }
    }

    /// Takes the plan from `plan` when the first signal or call arrives, so that a reloaded one
    /// applies. A shutdown with any other trigger follows the plan that it gave at boot.
    pub fn set_plan_with(&mut self, plan: impl Fn() -> Plan + Send + 'static) {
        self.plan = Box::new(plan);
    }

    /// The runtime.
    pub fn runtime(&self) -> &RuntimeHandle {
        self.context.runtime()
    }

    /// The gate that work must pass for the shutdown to wait for it.
    pub fn lifecycle(&self) -> &Lifecycle {
        self.context.lifecycle()
    }

    /// The parent for the scopes of admitted work. It is cancelled when work is abandoned, and by
    /// nothing else: a wait under it does not make it a dependant.
    pub fn scope(&self) -> &Scope {
        self.context.scope()
    }

    /// Declares a service, as [`Supervisor::supervise`] does. If it spends its restart budget the
    /// process drains and fails; if it returns `Ok` unasked the process drains and completes.
    pub fn supervise<T, F>(
        &mut self,
        name: &str,
        run: impl FnOnce(Instance<T>) -> F + Clone + Send + 'static,
    ) -> Supervised<T>
    where
        T: Send + Sync + 'static,
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.supervisor.supervise(name, run)
    }

    /// [`Service::supervise`], with needs or other options.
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
        self.supervisor.supervise_with(name, options, run)
    }

    /// Declares a service that runs once, as [`Supervisor::once`] does.
    pub fn once<T, F>(
        &mut self,
        name: &str,
        options: SuperviseOptions,
        run: impl FnOnce(Instance<T>) -> F + Clone + Send + 'static,
    ) -> Supervised<T>
    where
        T: Send + Sync + 'static,
        F: Future<Output = Result<T, BoxError>> + Send + 'static,
    {
        self.supervisor.once(name, options, run)
    }

    /// Declares a periodic service, as [`Supervisor::every`] does. In an upgrade, its first run
    /// waits until the last process has finished.
    pub fn every<F>(
        &mut self,
        name: &str,
        period: Duration,
        options: SuperviseOptions,
        run: impl FnOnce(Instance) -> F + Clone + Send + 'static,
    ) -> Supervised
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let lifecycle = self.lifecycle().clone();
        let run = move |instance| async move {
            if predecessor::is_present() {
                lifecycle.closed().or(outside::outlast_predecessor()).await;
            }
            match predecessor::is_present() {
                true => Ok(()),
                false => run(instance).await,
            }
        };
        self.supervisor.every(name, period, options, run)
    }

    /// Declares a group of services that come and go by key, as [`Supervisor::children`] does.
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
        self.supervisor.children(name, options, run)
    }

    /// Every event of the supervised services.
    pub fn events(&self) -> Events {
        self.supervisor.events()
    }

    /// Runs `server` from the start until the close, or [until the exit](Serving::until_exit).
    pub fn serve(&mut self, server: impl Server) -> &mut Serving {
        let serving = Serving::new(server, Health::new(self.lifecycle().clone()));
        push(&mut self.servers, serving)
    }

    /// Runs `hook` at the end of the shutdown, on a thread of its own, which it may block.
    pub fn on_flush<F>(
        &mut self,
        name: &str,
        hook: impl FnOnce(Flush) -> F + Send + 'static,
    ) -> &mut Hook
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let run = Box::new(|flush| Box::pin(hook(flush)) as _);
        push(
            &mut self.hooks,
            Hook {
                name: name.into(),
                stage: FlushStage::Sinks,
                needs: Vec::new(),
                run,
            },
        )
    }

    /// Runs a clone of `hook` after each SIGHUP, once watched files have been read again. It runs
    /// on a thread of its own, never twice at once. An error is logged, and the process goes on.
    /// A run is work in flight, which the shutdown waits for; none begins after the close.
    pub fn on_reload<F>(&mut self, name: &str, hook: impl FnOnce() -> F + Clone + Send + 'static)
    where
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        self.begin_boot();
        let start = Box::new(move || {
            let hook = hook.clone();
            Box::pin(async move { hook().await }) as _
        });
        let hook = ReloadHook::new(name, self.context.clone(), start);
        lock(&self.signals.reload_hooks).push(hook);
    }

    /// Calls `callback` once signals are being handled and all that is needed is ready. It is not
    /// called if the shutdown comes first.
    pub fn on_ready(&mut self, callback: impl FnOnce() + Send + 'static) {
        self.on_ready.push(Box::new(callback));
    }

    /// Calls `callback` with the report, just before [`Service::run_and_exit`] ends the process.
    /// It has 300 ms.
    pub fn on_exit(&mut self, callback: impl FnOnce(&Report) + Send + 'static) {
        self.on_exit.push(Box::new(callback));
    }

    /// What [`Service::new`] cannot do, since the service may yet turn out to be embedded.
    pub(super) fn begin_boot(&self) {
        if self.owns_process {
            log::fall_back_to_stderr();
            signals::survive_hangup();
        }
    }
}

impl fmt::Debug for Service {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_struct("Service")
            .field("supervisor", &self.supervisor)
            .field("servers", &self.servers)
            .field("hooks", &self.hooks)
            .finish_non_exhaustive()
    }
}

fn push<T>(list: &mut Vec<T>, item: T) -> &mut T {
    let index = list.len();
    list.push(item);
    &mut list[index]
}
