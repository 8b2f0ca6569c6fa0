//! The five systems, wired into one service.

use std::convert::Infallible;
use std::fs;
use std::time::Duration;

use metrics_exporter_prometheus::{PrometheusBuilder, PrometheusHandle};
use tidegate::http::{FairLayer, Http, Listener, Network};
use tidegate::runtime::Runtime;
use tidegate::service::Service;
use tidegate::stable::FileOptions;
use tidegate::supervisor::{Instance, SuperviseOptions};
use tidegate::{BoxError, Live};

use crate::args::Args;
use crate::charge::Charges;
use crate::config::Config;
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
    #[cfg(unix)]
    service.allow_upgrades(Duration::from_secs(5))?;

    let whole = args
        .end_marker
        .iter()
        .fold(FileOptions::new(), FileOptions::end_marker);
    let watcher = match &args.config {
        Some(path) => Some(whole.watch(&runtime, path, Config::parse).await?),
        None => None,
    };
    let config = match &watcher {
        Some(watcher) => watcher.map(|loaded| Config {
            version: loaded.number(),
            ..Config::clone(loaded)
        }),
        None => Live::new(Config::parse("")?),
    };
    let listener = Listener::inherit_or_bind(&runtime, &args.listen)?;
    let address = listener.to_string();
    fs::create_dir_all(&args.state)
        .map_err(|error| format!("cannot create {:?}: {error}", args.state))?;
    #[cfg(unix)]
    args.admin.iter().try_for_each(|path| service.admin(path))?;
    args.pid_file.iter().for_each(|path| service.pid_file(path));

    let mut service = service.with_plan(config.map(|config| config.plan));
    let fair = service.pool("requests", config.map(|config| config.policy.clone()));
    let options = SuperviseOptions::new().restart(config.map(|config| config.restart));
    let backend = service.supervise_with("backend", options, backend);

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
    service
        .serve(Http::new(listener, app).grpc_probes())
        .needs(&backend);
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
    let chores = move || {
        metrics.run_upkeep();
        usage.hand_to_system();
    };
    let (period, options) = (Duration::from_secs(1), SuperviseOptions::new().optional());
    service.every("housekeeping", period, options, async move |_| {
        Ok(runtime.unblock(chores).await?)
    });
}
