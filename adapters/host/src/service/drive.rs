//! The life of a [`Service`], from boot to report.

use std::io::{self, IsTerminal};
use std::mem;
use std::sync::atomic::Ordering;
use std::sync::{Arc, Mutex, OnceLock};
use std::time::Duration;

use futures_lite::FutureExt;
use futures_lite::future::Boxed;
use tidegate_core::__private::{
    begin_stop_except, log, metrics, owned_dispatches_ended, stop_except,
};
use tidegate_core::lifecycle::{Lifecycle, Phase, Plan};
use tidegate_core::runtime::{Panic, Runtime, RuntimeHandle, Task};
use tidegate_core::supervisor::{Halt, Running, StopReport};
use tidegate_core::time::{Clock, Instant, Timer};

use super::flush::{self, names};
use super::health::publish_metrics;
use super::outside::{self, Outside};
use super::server::News;
use super::serving::Servers;
use super::status::Board;
use super::systemd::Systemd;
use super::{Hook, Report, Service, StopSignal, Trigger, lock};

/// How long a log that is behind gets to catch up at the end.
const LAST_LINES: Duration = Duration::from_millis(100);

/// `runtime` is the service's own, with the timer that the bounds are to be kept by.
pub(super) async fn run(service: Service, runtime: RuntimeHandle) -> Report {
    service.begin_boot();
    let Service {
        context,
        supervisor,
        mut servers,
        hooks,
        probes,
        board,
        outside,
        background,
        mistake,
        plan,
        chosen_plan,
        signals,
        owns_process,
        on_ready,
        ..
    } = service;
    let lifecycle = context.lifecycle().clone();
    let _closes = Closes(outside.clone(), board.clone());
    let is_candidate = outside::is_candidate();
    let plan = Arc::new(Mutex::new(plan));
    let plan = move || Panic::catch(|| lock(&plan)());
    let boot = || {
        mistake.map_or(Ok(()), Err)?;
        let boot_plan = plan().map_err(|panic| format!("reading the plan {panic}"))?;
        if owns_process {
            signals
                .listen()
                .map_err(|error| format!("cannot handle signals: {error}"))?;
        }
        if !is_candidate {
            outside.write_pid()?;
        }
        Ok((
            boot_plan,
            supervisor.start().map_err(|error| error.to_string())?,
        ))
    };
    let (boot_plan, services) = match boot() {
        Ok(booted) => booted,
        Err(failure) => {
            lifecycle.close();
            return Report {
                failure: Some(failure),
                ..Report::new(Trigger::Boot)
            };
        }
    };
    metrics::describe();
    publish_metrics(&lifecycle);

    let systemd = if owns_process {
        Systemd::from_environment(&runtime)
    } else {
        Systemd::default()
    };
    let services = Arc::new(services);
    let needed_by_servers: Vec<_> = servers
        .iter()
        .flat_map(|server| server.needs.clone())
        .collect();
    let needs = servers
        .iter_mut()
        .flat_map(|server| mem::take(&mut server.ready))
        .collect();
    let servers = Servers::start(servers, &probes, board.clone());
    let background = background
        .into_iter()
        .map(|task| Aborts(context.runtime().spawn(task)));
    let _background: Vec<_> = background.collect();
    let current_plan = plan.clone();
    let bound = Box::new(move || current_plan().unwrap_or(boot_plan).total());
    let upgrades = (outside.clone()).begin_upgrades(
        board.clone(),
        servers.kept.clone(),
        systemd.clone(),
        bound,
    );
    let _upgrading = Aborts(context.runtime().spawn(upgrades));
    let failed_take_over = Arc::<OnceLock<String>>::default();
    let announcing = announce(
        all_ready(services.clone(), needs),
        lifecycle.clone(),
        systemd.clone(),
        on_ready,
        is_candidate.then(|| outside.clone()),
        failed_take_over.clone(),
    );
    let announcing = Aborts(context.runtime().spawn(announcing));
    let _feeding = systemd.feed_watchdog(outside::turn_to_serve());

    let report = Report::new(Trigger::Call);
    let mut run = Run {
        lap: runtime.now(),
        deadline: Instant::NEVER,
        runtime,
        lifecycle,
        services,
        servers,
        board: board.clone(),
        report,
        news: context.news.clone(),
    };
    let trigger = run.serve().await;
    let plan = match trigger {
        Trigger::Call | Trigger::Upgrade(_) => plan().unwrap_or(boot_plan),
        _ => boot_plan,
    };
    chosen_plan.get_or_init(|| plan);
    run.report.trigger = signals
        .first()
        .filter(|_| trigger == Trigger::Call)
        .map_or(trigger, Trigger::Signal);
    drop(announcing);
    board.note_shutdown(run.report.trigger.clone());
    // The unit goes on, under the successor.
    let _stopping =
        (board.notes().successor.is_none() && !outside::is_candidate()).then(|| systemd.stopping());
    run.report.plan = Some(plan);
    run.servers.failure = run
        .servers
        .failure
        .take()
        .or(failed_take_over.get().cloned());

    run.drain(plan).await;
    run.close(plan, &[needed_by_servers, flush::needs(&hooks)].concat())
        .await;
    run.flush(plan, hooks).await;
    outside.release();
    run.servers.end_those_kept(&run.runtime).await;
    log::flush(LAST_LINES);
    run.report
}

/// Ends what faces outward, even if the run is dropped.
struct Closes(Outside, Arc<Board>);

impl Drop for Closes {
    fn drop(&mut self) {
        self.0.close();
        self.1.let_go();
    }
}

struct Run {
    runtime: RuntimeHandle,
    lifecycle: Lifecycle,
    services: Arc<Running>,
    servers: Servers,
    board: Arc<Board>,
    report: Report,
    news: Arc<News>,
    /// When the current phase began.
    lap: Instant,
    /// Known from the close on.
    deadline: Instant,
}

impl Run {
    async fn serve(&mut self) -> Trigger {
        let called = async {
            self.lifecycle.draining().await;
            let closed_by = self.news.closed_by.get();
            let called = self
                .board
                .notes()
                .successor
                .map_or(Trigger::Call, Trigger::Upgrade);
            closed_by.map_or(called, |server| Trigger::Server(server.to_string()))
        };
        let server_ended = async { Trigger::Server(self.servers.next_ended().await) };
        let service_ended =
            async { Trigger::Service(self.services.halted().await.service().into()) };
        let trigger = called.or(server_ended).or(service_ended).await;
        self.report.timings.serving = self.lap();
        trigger
    }

    async fn drain(&mut self, plan: Plan) {
        self.lifecycle.drain();
        (self.lifecycle).set_deadline(self.lap + plan.drain_grace() + plan.deadline());
        let trigger = &self.report.trigger;
        log!(INFO, "shutting down after {trigger}; plan: {plan}");
        if *trigger == Trigger::Signal(StopSignal::Interrupt) && io::stderr().is_terminal() {
            log::emit(move || log::print(explain_interrupt(plan), &[]));
        }
        // The grace lets traffic move away, which is moot if it has moved, never came, or has
        // nothing left to take it.
        let moot = match trigger {
            Trigger::Upgrade(_) => true,
            _ if outside::is_candidate() => true,
            Trigger::Server(_) | Trigger::Service(_) => self.servers.is_empty(),
            _ => false,
        };
        if !moot {
            let grace = (self.lap + plan.drain_grace()) - self.runtime.now();
            let _either_way = self.runtime.timeout(grace, self.lifecycle.closed()).await;
        }
        self.report.timings.draining = self.lap();
    }

    async fn close(&mut self, plan: Plan, still_needed: &[String]) {
        begin_stop_except(&self.services, &names(still_needed));
        self.lifecycle.close();
        // An upgrade has no grace, and its work gets that time instead.
        let unused_grace = match self.report.trigger {
            Trigger::Upgrade(_) => plan.drain_grace(),
            _ => Duration::ZERO,
        };
        self.deadline = self.lap + unused_grace + plan.deadline();
        self.lifecycle.set_deadline(self.deadline);
        self.work_ends_within(self.deadline - self.runtime.now())
            .await;
        self.board.name_abandoned(&mut self.report.abandoned);
        self.report.timings.closing = self.lap();
    }

    async fn flush(&mut self, plan: Plan, hooks: Vec<Hook>) {
        // The flush's own budget is not touched until the deadline has passed.
        let (budget, start) = (plan.flush_timeout(), self.lap.max(self.deadline));
        if self.report.abandoned.work > 0 || !self.servers.is_empty() {
            // Services share the first half, so some of it is kept for them.
            self.abandon(budget / 8 * 3).await;
        }

        let rest_of_half = (start + budget / 2) - self.runtime.now();
        let kept = flush::needs(&hooks);
        let stopped = stop_except(&self.services, &names(&kept), &self.runtime, rest_of_half).await;
        let now = self.runtime.now();
        // The second half is the hooks' however late it is, as after a stopped process.
        let left = match budget {
            Duration::MAX => budget,
            _ => budget - (now - start).min(budget / 2),
        };
        let (hooks, stopped_later) = flush::flush(
            hooks,
            &self.board,
            &self.services,
            &self.runtime,
            left,
            self.deadline - now,
        )
        .await;

        let gave_up = futures_lite::future::poll_once(self.services.halted()).await;
        let gave_up = gave_up
            .filter(|halt| matches!(halt, Halt::GaveUp { .. }))
            .map(|halt| halt.to_string());
        self.report.failure = gave_up.or(self.servers.failure.take());
        for StopReport {
            abandoned, failed, ..
        } in [stopped].into_iter().chain(stopped_later)
        {
            self.report.abandoned.services.extend(abandoned);
            let failure = failed.first().map(|lost| format!("while stopping, {lost}"));
            self.report.failure = self.report.failure.take().or(failure);
        }
        self.report.hooks = hooks;
        self.report.timings.flushing = self.lap();
        log!(INFO, "{}", self.report);
    }

    /// Tells work to give up. Servers that have not ended half-way through `limit` are dropped,
    /// which releases the guards of their requests.
    async fn abandon(&mut self, limit: Duration) {
        let (end, has_run) = (self.runtime.now() + limit, self.runtime.spawn(async {}));
        self.lifecycle.abandon();
        self.work_ends_within(limit / 2).await;
        let abandoned = &mut self.report.abandoned;
        abandoned.servers = self.servers.abort();
        abandoned.unsettled = self
            .lifecycle
            .idle(&self.runtime, end - self.runtime.now())
            .await;

        let nothing_ended = match abandoned.work {
            0 => !abandoned.servers.is_empty(),
            held => abandoned.unsettled >= held,
        };
        self.report.executor_blocked = nothing_ended && !has_run.is_finished();
        abandoned.work += self.news.cut_short.load(Ordering::Relaxed);
        metrics::ABANDONED_WORK.update(&[], abandoned.work as f64);
    }

    /// Waits for every server to end, every guard to be dropped and every owned dispatch to end.
    async fn work_ends_within(&mut self, limit: Duration) {
        let ended = async {
            self.servers.all_ended().await;
            self.lifecycle.idle(&self.runtime, Duration::MAX).await;
            let journals = self.board.notes().journals.clone();
            for journal in &journals {
                owned_dispatches_ended(journal).await;
            }
        };
        let _the_caller_looks = self.runtime.timeout(limit, ended).await;
    }

    fn lap(&mut self) -> Duration {
        let now = self.runtime.now();
        now - mem::replace(&mut self.lap, now)
    }
}

/// Gives `false` if something never will be.
async fn all_ready(services: Arc<Running>, needs: Vec<Boxed<bool>>) -> bool {
    let mut ready = services.until_ready().await.is_ok();
    for need in needs {
        ready = ready && need.await;
    }
    ready
}

/// Says that the process is ready, once it is. A `candidate` then takes over from its predecessor.
async fn announce(
    ready: impl Future<Output = bool>,
    lifecycle: Lifecycle,
    systemd: Systemd,
    callbacks: Vec<Box<dyn FnOnce() + Send>>,
    candidate: Option<Outside>,
    failure: Arc<OnceLock<String>>,
) {
    let orphaned = async {
        if let Some(outside) = &candidate {
            outside.write_pid_if_orphaned().await;
        }
        std::future::pending().await
    };
    if !ready.or(orphaned).await || lifecycle.phase() != Phase::Serving {
        return;
    }
    let mut _sending = candidate.is_none().then(|| systemd.ready());
    for callback in callbacks {
        let _already_printed = Panic::catch(callback);
    }
    if let Some(outside) = candidate {
        match outside.take_over().await {
            Ok(()) => _sending = Some(systemd.ready()),
            Err(why) => {
                failure.get_or_init(|| why);
                lifecycle.drain();
            }
        }
    }
    lifecycle.draining().await;
}

/// A task that ends with its owner.
struct Aborts(Task<()>);

impl Drop for Aborts {
    fn drop(&mut self) {
        self.0.abort();
    }
}

/// What the person who pressed Ctrl-C is told.
fn explain_interrupt(plan: Plan) -> String {
    match plan.drain_grace() {
        Duration::ZERO => format!("shutting down: finishing the work in flight ({plan})"),
        _ => format!(
            "shutting down: serving on while traffic moves away ({plan}); press Ctrl-C again to hurry"
        ),
    }
}
