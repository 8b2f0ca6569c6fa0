//! Logs and metrics. Each test has a process to itself.

use std::sync::{Mutex, mpsc};
use std::{fs, thread};

use metrics_exporter_prometheus_018::PrometheusBuilder;
use tidegate_core::__private::block_on_timeout;
use tidegate_core::Generation;
use tidegate_core::admission::{Admission, Policy};
use tidegate_core::fencing::{Broker, EnvironmentId, Fence};
use tidegate_core::lifecycle::Plan;
use tidegate_core::readiness::Readiness;
use tidegate_core::runtime::{Runtime, Threads};
use tidegate_core::storage::Growable;
use tidegate_host::service::{FlushStage, Health, Service};
use tracing::{Event, Metadata, span};

use crate::log::{Log, logged};
use crate::rig::Rig;
use crate::support::{Folder, PATIENCE, Process, alone, child_argument, eventually, ms, this_test};

struct Blocks;

impl tracing::Subscriber for Blocks {
    fn enabled(&self, _: &Metadata<'_>) -> bool {
        true
    }
    fn event(&self, _: &Event<'_>) {
        loop {
            thread::park();
        }
    }
    fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
        span::Id::from_u64(1)
    }
    fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
    fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
    fn enter(&self, _: &span::Id) {}
    fn exit(&self, _: &span::Id) {}
}

#[test]
fn a_subscriber_that_blocks_costs_only_the_log() {
    alone(|| {
        tracing::subscriber::set_global_default(Blocks).unwrap();
        let plan = Plan::builder().drain_grace(ms(0)).flush_timeout(PATIENCE);
        let mut service = Service::new(Threads).with_plan(plan.build().unwrap());
        service.supervise("db", async |instance| {
            instance.ready(())?;
            instance.stopping().await;
            Ok(())
        });
        let (flushed, hooks) = mpsc::channel();
        for stage in [FlushStage::Sinks, FlushStage::Close] {
            let flushed = flushed.clone();
            service
                .on_flush("usage", async move |_| Ok(flushed.send(stage)?))
                .stage(stage);
        }
        service.on_ready(|| signal_hook::low_level::raise(signal_hook::consts::SIGTERM).unwrap());
        let report = block_on_timeout(PATIENCE, Threads.spawn(service.run()))
            .unwrap()
            .unwrap();
        assert_eq!((report.exit_code(), hooks.try_iter().count()), (0, 2));
    });
}

#[test]
fn with_no_subscriber_failures_go_to_stderr() {
    if child_argument().is_some() {
        let mut service = Service::new(Threads);
        service.supervise("db", async |instance| match instance.generation().get() {
            1 => Err("no route\nforged".into()),
            _ => Ok(instance.ready(())?),
        });
        service.run_and_exit_blocking();
    }
    let folder = Folder::new();
    let mut command = this_test("child");
    command
        .stdout(std::process::Stdio::null())
        .stderr(fs::File::create(folder.path("log")).unwrap());
    assert_eq!(Process::spawn(&mut command).exit_code(), Some(0));
    let said = fs::read_to_string(folder.path("log")).unwrap();
    assert_eq!(
        said,
        "tidegate: service \"db\" (generation 1) failed: \"no route\\nforged\"\n"
    );
}

#[test]
fn the_plan_stale_signals_and_fenced_tokens_are_logged() {
    alone(|| {
        tracing::subscriber::set_global_default(Log).unwrap();
        let (rig, service) = Rig::new();
        rig.drain_at(0, &service);
        let report = serde_json::to_value(rig.run(service)).unwrap();
        assert_eq!(report["plan"]["deadline_ms"], 100_000);

        let db = Readiness::new("db", Generation::new(2).unwrap()).unwrap();
        db.ready(Generation::FIRST, ()).unwrap_err();
        let (mut broker, id) = (
            Broker::<Growable>::new(),
            EnvironmentId::from_name("ledger"),
        );
        let (fence, old) = (Fence::new(id, ()), broker.register(id).unwrap());
        fence.raise(broker.replace(id).unwrap()).unwrap();
        fence.raise(old).unwrap_err();

        for (level, words) in [
            ("INFO", "plan: grace 10s, deadline 100s, flush timeout 80s"),
            ("DEBUG", r#"service "db": stale signal from generation 1"#),
            ("DEBUG", "is superseded by epoch 2"),
        ] {
            eventually(words, || {
                logged(words).iter().any(|line| line.starts_with(level))
            });
        }
    });
}

#[test]
fn a_recorder_on_metrics_0_24_gets_every_series_described_and_again_after_an_idle_spell() {
    alone(|| {
        let exporter = PrometheusBuilder::new()
            .idle_timeout(metrics_util_020::MetricKindMask::ALL, Some(ms(1)));
        let page = exporter.install_recorder().unwrap();
        let pool = Admission::new(Policy::builder(2).queue_total(0).build().unwrap());
        pool.report_metrics("api");
        let _held = pool.try_acquire(&"acme").unwrap();

        let (rig, mut service) = Rig::new();
        let health = Health::new(service.lifecycle().clone());
        service.supervise("db", rig.steady("db"));
        rig.drain_at(1, &service);
        assert_eq!(rig.run(service).exit_code(), 0);
        assert!(
            page.render()
                .contains("# HELP tidegate_service_restarts_total Restarts")
        );
        eventually("the exporter to forget", || {
            !page.render().contains("tidegate_")
        });

        let _second = pool.try_acquire(&"acme").unwrap();
        pool.try_acquire(&"acme").unwrap_err();
        health.check().unwrap_err();
        let page = page.render();
        assert!(
            page.contains(r#"tidegate_admission_in_flight{pool="api",tenant="acme"} 2"#),
            "{page}"
        );
        assert!(page.contains("tidegate_lifecycle_phase 2"), "{page}");
        for series in [
            "admission_queued",
            "admission_wait_seconds",
            "admission_refusals_total",
            "abandoned_work_total",
        ] {
            assert!(
                page.contains(&format!("# HELP tidegate_{series} ")),
                "{series}: {page}"
            );
        }
    });
}

#[test]
fn numbers_and_text_reach_a_subscriber_with_their_types() {
    static SEEN: Mutex<Vec<String>> = Mutex::new(Vec::new());
    struct Typed;
    impl tracing::field::Visit for Typed {
        fn record_u64(&mut self, field: &tracing::field::Field, value: u64) {
            SEEN.lock()
                .unwrap()
                .push(format!("{field}: number {value}"));
        }
        fn record_str(&mut self, field: &tracing::field::Field, value: &str) {
            SEEN.lock().unwrap().push(format!("{field}: text {value}"));
        }
        fn record_debug(&mut self, _: &tracing::field::Field, _: &dyn std::fmt::Debug) {}
    }
    impl tracing::Subscriber for Typed {
        fn enabled(&self, _: &Metadata<'_>) -> bool {
            true
        }
        fn event(&self, event: &Event<'_>) {
            event.record(&mut Self);
        }
        fn new_span(&self, _: &span::Attributes<'_>) -> span::Id {
            span::Id::from_u64(1)
        }
        fn record(&self, _: &span::Id, _: &span::Record<'_>) {}
        fn record_follows_from(&self, _: &span::Id, _: &span::Id) {}
        fn enter(&self, _: &span::Id) {}
        fn exit(&self, _: &span::Id) {}
    }
    alone(|| {
        tracing::subscriber::set_global_default(Typed).unwrap();
        let lifecycle = tidegate_core::lifecycle::Lifecycle::new();
        let _guard = lifecycle.admit().unwrap();
        lifecycle.drain();
        for field in ["in_flight: number 1", "phase: text draining"] {
            eventually(field, || {
                SEEN.lock().unwrap().iter().any(|seen| seen == field)
            });
        }
    });
}

#[test]
fn a_panic_in_a_pools_task_is_logged_though_nobody_awaits_it() {
    alone(|| {
        tracing::subscriber::set_global_default(Log).unwrap();
        let service = Service::new(Threads).embedded();
        let pool = service.task_pool(Admission::new(Policy::builder(1).build().unwrap()));
        let boom = async |_| std::panic::resume_unwind(Box::new("boom"));
        drop::<tidegate_core::admission::PoolTask<()>>(
            pool.spawn("acme".parse().unwrap(), boom).unwrap(),
        );
        eventually("the panic", || {
            logged("boom").iter().any(|line| line.starts_with("ERROR"))
        });
    });
}
