//! The manual's way to have several effects for one request, under a crash test.

use std::time::Duration;

use axum::{Extension, Router, routing::post};
use tidegate::BoxError;
use tidegate::http::{Http, IdempotencyLayer, KeyedRequest, Listener, error_response};
use tidegate::journal::{
    Action, FileStore, Finding, Handoff, Journal, Lands, Outcome, Owner, Unknown,
};
use tidegate::scope::Scope;
use tidegate::service::Service;
use tidegate::test::{CrashTest, Node, Request, Resource};

const MINUTE: Duration = Duration::from_secs(60);

async fn open(
    service: &mut Service,
    journal: &Journal,
    name: &'static str,
) -> Result<Owner, BoxError> {
    let owner = service
        .effects(journal, name, Lands::within(MINUTE))
        .await?;
    service.reconcile(&owner, async move |unknown: Unknown| {
        let found = Resource::new(name)
            .look_up(unknown.idempotency_key())
            .await?;
        Ok(found.map_or(Finding::NotFound, |_| Finding::applied("")))
    });
    Ok(owner)
}

async fn write(name: &'static str, handoff: Handoff, what: String) -> Result<Outcome, BoxError> {
    Resource::new(name)
        .write(handoff.idempotency_key(), what)
        .await?;
    Ok(Outcome::applied(""))
}

async fn shop(node: Node) -> Result<Service, BoxError> {
    let mut service = Service::new(node.runtime());
    let journal = Journal::open(FileStore::new("journal")).await?;
    let payments = open(&mut service, &journal, "bank").await?;
    let parcels = open(&mut service, &journal, "depot").await?;
    let orders = service
        .effects(payments.journal(), "orders", Lands::within(MINUTE))
        .await?;
    service.reconcile(&orders, async |_| Ok(Finding::NotFound));

    let order = async move |Extension(request): Extension<KeyedRequest>,
                            Extension(scope): Extension<Scope>,
                            what: String| {
        let step = || Action::new(request.idempotency_key().to_string(), &what);
        let done = async {
            let charge = |handoff| write("bank", handoff, what.clone());
            payments.dispatch(&scope, step(), charge).await?.applied()?;
            let ship = |handoff| write("depot", handoff, what.clone());
            parcels.dispatch(&scope, step(), ship).await?.applied()?;
            Ok::<_, BoxError>("ordered")
        };
        done.await.map_err(error_response)
    };
    let keys = IdempotencyLayer::new(orders, 24 * 60 * MINUTE).shared();
    let app = Router::new().route("/order", post(order)).route_layer(keys);
    let listener = Listener::bind(service.runtime(), "127.0.0.1:8080")?;
    service.serve(Http::new(listener, app));
    Ok(service)
}

#[test]
fn an_order_is_charged_once_and_shipped_once() {
    let order = Request::post("/order", "order-1").header("idempotency-key", "order-1");
    let test = CrashTest::new(shop).client([order]);
    test.lands_at(&Resource::new("bank"))
        .lands_at(&Resource::new("depot"))
        .run();
}
