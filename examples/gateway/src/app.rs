//! The five systems, wired into one service.

use std::convert::Infallible;
use std::fs;
use std::time::Duration;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tidegate::BoxError;
use tidegate::admission::Admission;
use tidegate::http::{FairLayer, Http, Listener, Network};
use tidegate::runtime::Runtime;
use tidegate::service::Service;
use tidegate::stable::{FileOptions, Watcher};
use tidegate::supervisor::{Instance, SuperviseOptions};

use crate::args::Args;
use crate::charge::Charges;
use crate::config::{Config, InForce};
use crate::output::say;
use crate::pay;
use crate::provider::Provider;
use crate::routes::{self, App};
use crate::usage::UsageLog;

/// Returns only if the boot fails.
pub(crate) async fn run(
    runtime: impl Runtime + Network,
    args: Args,
) -> Result<Infallible, BoxError> {
    let metrics = PrometheusBuilder::new()
        .set_buckets(&[0.001, 0.005, 0.025, 0.1, 0.5, 2.5, 10.0])?
        .install_recorder()?;
    let mut service = Service::new(runtime.clone());

    let whole = args
        .end_marker
        .iter()
        .fold(FileOptions::new(), FileOptions::end_marker);
    let watcher = match &args.config {
        Some(path) => Some(whole.watch(&runtime, path, Config::parse).await?),
        None => None,
    };
    let listener = Listener::bind(&runtime, &args.listen)?;
    let address = listener.local_addr().ok_or("the listener has no address")?;
    fs::create_dir_all(&args.state)
        .map_err(|error| format!("cannot create {:?}: {error}", args.state))?;

    let config = match watcher.as_ref().map(Watcher::current) {
        Some(loaded) => InForce::new(loaded.number(), Config::clone(&loaded)),
        None => InForce::new(1, Config::parse("")?),
    };
    let fair = Admission::with_timer(config.get().policy.clone(), runtime.clone());
    fair.report_metrics("requests");
    let backend = service.supervise_with(
        "backend",
        SuperviseOptions::new().restart(config.get().restart),
        backend,
    );
    if let Some(watcher) = &watcher {
        let (config, fair, backend) = (config.clone(), fair.clone(), backend.clone());
        watcher.on_version(move |version| {
            fair.set_policy(version.policy.clone());
            backend.set_restart(version.restart);
            config.set(version.number(), Config::clone(version));
        });
    }
    let plan = config.clone();
    service.set_plan_with(move || plan.get().plan);

    let charges = Charges::open(&mut service, &args).await?;
    let provider = Provider::new(&args, service.runtime());
    let pay = pay::open(&mut service, charges.journal(), provider.clone(), &args).await?;
    let usage = UsageLog::open(&args.state.join("usage.jsonl"))?;
    keep_house(&mut service, usage.clone(), metrics.clone());
    let records = usage.clone();
    service.on_flush("usage", async move |flush| {
        Ok(records.write_out(|left| flush.set_unwritten(left))?)
    });

    let begun = usage.clone();
    let fair = FairLayer::by_header(fair, "x-tenant")?
        .work_from_headers()
        .on_end(
            move |request| begun.begin(request),
            move |entry, ended| usage.end(entry, ended.outcome()),
        );
    let app = routes::router(
        App {
            config,
            watcher,
            backend: backend.clone(),
            charges,
            provider,
            metrics,
        },
        pay,
        fair,
    );
    service.serve(Http::new(listener, app)).needs(&backend);
    service.on_ready(move || say(format_args!("listening on {address}")));
    service.on_exit(|report| say(serde_json::json!(report)));
    service.run_and_exit().await
}

/// Stands for a database client or any other dependency that can go away.
async fn backend(instance: Instance) -> Result<(), BoxError> {
    instance.ready(())?;
    instance.stopping().await;
    // A real client may reconnect just as it is replaced. That must not make the service ready.
    let _refused = instance.ready(());
    Ok(())
}

/// Once a second, writes out buffered usage records and folds metric samples into their buckets.
fn keep_house(service: &mut Service, usage: UsageLog, metrics: PrometheusHandle) {
    let runtime = service.runtime().clone();
    service.supervise("housekeeping", async move |instance| {
        instance.ready(())?;
        loop {
            instance.scope().sleep(Duration::from_secs(1)).await?;
            let (usage, metrics) = (usage.clone(), metrics.clone());
            let chores = runtime.unblock(move || {
                metrics.run_upkeep();
                usage.hand_to_system();
            });
            chores.await?;
        }
    });
}
