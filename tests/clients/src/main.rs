//! The README's service, with routes for clients to lean on. Its one argument is its address.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU32, Ordering};
use std::time::Duration;

use axum::Router;
use axum::body::{Body, Bytes};
use axum::routing::{any, get, post};
use futures_lite::stream;
use tidegate::admission::{Admission, Policy};
use tidegate::http::{FairLayer, Http, IdempotencyLayer, Listener};
use tidegate::journal::Journal;
use tidegate::lifecycle::Plan;
use tidegate::{BoxError, runtime::Tokio, service::Service};

#[tokio::main]
async fn main() -> Result<(), BoxError> {
    let mut service = Service::new(Tokio::current());
    if let Ok(millis) = std::env::var("GRACE_MS") {
        let grace = Duration::from_millis(millis.parse()?);
        service = service.with_plan(Plan::builder().drain_grace(grace).build()?);
    }
    let bank = service.supervise("bank", async |instance| {
        instance.ready("a connection")?;
        instance.stopping().await;
        Ok(())
    });
    let fair = Admission::new(Policy::builder(16).reserve(1).charge_by_time().build()?);
    let (_reporter, grpc) = tonic_health::server::health_reporter();
    let payments = Journal::memory().claim("payments").await?;
    let keys = IdempotencyLayer::new(payments, Duration::from_secs(3600));

    let app = Router::new()
        .route("/hello", any(async || "hello"))
        .route("/upload", post(async |body: Bytes| body.len().to_string()))
        .route("/pay", post(pay).route_layer(keys))
        .route("/stream", get(endless))
        .route("/never", get(std::future::pending::<()>))
        .route_service("/grpc.health.v1.Health/{method}", grpc)
        .layer(FairLayer::by_header(fair, "x-tenant")?)
        .with_state(());
    let address = std::env::args().nth(1).ok_or("no address was given")?;
    let listener = Listener::bind(service.runtime(), address)?;
    let listening = listener.to_string();
    service.serve(Http::new(listener, app)).needs(&bank);
    service.on_ready(move || println!("{listening}"));
    service.run_and_exit().await
}

/// Takes as many milliseconds as the body says, and tells which of its runs this was.
async fn pay(millis: String) -> String {
    static RUNS: AtomicU32 = AtomicU32::new(0);
    let run = RUNS.fetch_add(1, Ordering::Relaxed) + 1;
    tokio::time::sleep(Duration::from_millis(millis.parse().unwrap_or(0))).await;
    format!("run {run}")
}

async fn endless() -> Body {
    let chunk = Bytes::from(vec![b'x'; 64 << 10]);
    Body::from_stream(stream::repeat(Ok::<_, Infallible>(chunk)))
}
