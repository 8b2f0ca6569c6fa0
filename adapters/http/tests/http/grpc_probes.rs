//! The probes as gRPC's health service, asked by tonic's client.

use axum::Router;
use tidegate_core::Generation;
use tidegate_core::lifecycle::Lifecycle;
use tidegate_core::readiness::Readiness;
use tidegate_host::service::{Health, Server, ServerContext};
use tidegate_http::{Http, Listener};
use tidegate_tokio::Tokio;
use tonic::Code;
use tonic::transport::Channel;
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_check_response::ServingStatus::{self, NotServing, Serving};
use tonic_health::pb::health_client::HealthClient;

#[tokio::test]
async fn check_and_watch_follow_readiness_and_the_drain() {
    let (lifecycle, db) = (
        Lifecycle::new(),
        Readiness::new("db", Generation::FIRST).unwrap(),
    );
    let listener = Listener::bind(&Tokio::current(), "127.0.0.1:0").unwrap();
    let channel = Channel::from_shared(format!("http://{listener}")).unwrap();
    let context = ServerContext::new(Tokio::current(), lifecycle.clone());
    let context = context.with_health(Health::new(lifecycle.clone()).needs(&db));
    tokio::spawn(
        Http::new(listener, Router::new())
            .grpc_probes()
            .serve(context),
    );

    let client = HealthClient::new(channel.connect().await.unwrap());
    let about = |name: &str| HealthCheckRequest {
        service: name.into(),
    };
    let check = async |name: &str| -> Result<ServingStatus, Code> {
        let reply = client.clone().check(about(name)).await;
        reply
            .map(|it| it.get_ref().status())
            .map_err(|it| it.code())
    };
    let mut watch = client.clone().watch(about("")).await.unwrap().into_inner();
    let mut next = async || match watch.message().await {
        Ok(message) => Ok(message.unwrap().status()),
        Err(status) => Err(status.code()),
    };
    assert_eq!([check("").await, next().await], [Ok(NotServing); 2]);
    assert_eq!(check("liveness").await, Ok(Serving));
    for unknown in ["shop.Orders", &"x".repeat(300)] {
        assert_eq!(check(unknown).await, Err(Code::NotFound));
    }

    db.ready(db.generation(), ()).unwrap();
    assert_eq!([check("readiness").await, next().await], [Ok(Serving); 2]);
    lifecycle.drain();
    assert_eq!(
        [next().await, next().await],
        [Ok(NotServing), Err(Code::Unavailable)]
    );
}
