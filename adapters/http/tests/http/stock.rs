//! The layers under other people's servers.

use std::future::IntoFuture;

use hyper_util::rt::{TokioExecutor, TokioIo};
use tidegate_core::admission::{Admission, Policy};
use tidegate_core::time::ManualClock;
use tidegate_host::service::{Health, Server, ServerContext};
use tidegate_http::RequestOutcome::{Abandoned, Cancelled, Completed};
use tidegate_http::{DrainLayer, Http, Listener, ProbeLayer};
use tidegate_tokio::Tokio;
use tokio::net::TcpListener;
use tonic::Code;
use tonic::transport::{Channel, server::TcpIncoming};
use tonic_health::pb::HealthCheckRequest;
use tonic_health::pb::health_client::HealthClient;
use tower::Layer;

use crate::app::App;
use crate::client::{Client, request};
use crate::server::{GENEROUS, eventually};
use crate::websockets;

fn layers(runtime: &tokio::runtime::Runtime, app: &App) -> (ProbeLayer, DrainLayer) {
    (
        ProbeLayer::new(Health::new(app.lifecycle.clone())),
        DrainLayer::new(Tokio::from(runtime.handle().clone()), app.lifecycle.clone()),
    )
}

#[test]
fn the_layers_work_under_axum_serve() {
    let (runtime, app) = (tokio::runtime::Runtime::new().unwrap(), App::new(2));
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    let (probes, drain) = layers(&runtime, &app);
    runtime.spawn(axum::serve(listener, app.router().layer(drain).layer(probes)).into_future());
    let get = |path| Client::connect(address).get(path);

    assert_eq!(get("/tenant").text(), "acme");
    let mut unanswered = Client::sending(address, request("/never"));
    let leaving = Client::sending(address, request("/gated"));
    eventually(|| app.permits() == (2, 0));
    assert_eq!(get("/readyz").status, 200);
    drop(leaving);
    let [mut streaming, mut events] = ["/endless", "/events"].map(|path| {
        let mut client = Client::sending(address, request(path));
        client.head().and_then(|_| client.chunk()).unwrap();
        client
    });
    let socket = websockets::open(address, "/ws", None);

    app.lifecycle.drain();
    assert_eq!(get("/readyz").status, 503);
    assert_eq!(get("/about").header("connection"), Some("close"));
    app.lifecycle.close();
    assert_eq!(get("/hello").problem(), (503, "closed".into()));
    assert_eq!(get("/healthz").status, 200);
    assert_eq!(events.chunk().unwrap(), None);
    assert_eq!(websockets::close_code(socket), 1001);
    app.lifecycle.abandon();
    assert_eq!(unanswered.reply().problem(), (503, "abandoned".into()));
    assert!(streaming.chunk().is_err());
    assert_eq!(app.lifecycle.idle_blocking(GENEROUS), 0);
    assert_eq!(app.outcomes(), [Abandoned, Cancelled, Abandoned, Completed]);
}

fn one_permit_and_no_queue() -> App {
    App::with(Admission::new(
        Policy::builder(1).queue_per_tenant(0).build().unwrap(),
    ))
}

fn ask(tenant: Option<&'static str>) -> tonic::Request<HealthCheckRequest> {
    let mut request = tonic::Request::new(HealthCheckRequest::default());
    if let Some(tenant) = tenant {
        request
            .metadata_mut()
            .insert("x-tenant", tenant.parse().unwrap());
    }
    request
}

/// Ends by abandoning a stream, after calling `closed` between the close and the deadline.
async fn call_grpc(
    address: std::net::SocketAddr,
    app: &App,
    closed: impl AsyncFnOnce(&mut HealthClient<Channel>),
) {
    let calls = async {
        let channel = Channel::from_shared(format!("http://{address}")).unwrap();
        let mut client = HealthClient::new(channel.connect().await.unwrap());
        assert_eq!(
            client
                .check(ask(Some("acme")))
                .await
                .unwrap()
                .get_ref()
                .status,
            1
        );
        let missing = client.check(ask(None)).await.unwrap_err();
        assert_eq!(missing.code(), Code::InvalidArgument);
        assert_eq!(missing.message(), "the x-tenant header is missing");

        let mut watch = client.watch(ask(Some("acme"))).await.unwrap().into_inner();
        watch.message().await.unwrap().unwrap();
        let over = client.check(ask(Some("acme"))).await.unwrap_err();
        assert_eq!(over.code(), Code::ResourceExhausted);
        assert_eq!(over.metadata().get("retry-after").unwrap(), "1");

        app.lifecycle.close();
        closed(&mut client).await;
        app.lifecycle.abandon();
        watch.message().await.unwrap_err();
    };
    tokio::time::timeout(GENEROUS, calls).await.unwrap();
    assert_eq!(app.outcomes(), [Completed, Abandoned]);
}

#[test]
fn the_layers_work_under_tonic() {
    let (runtime, app) = (
        tokio::runtime::Runtime::new().unwrap(),
        one_permit_and_no_queue(),
    );
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    let (probes, drain) = layers(&runtime, &app);
    let (_reporter, health) = tonic_health::server::health_reporter();
    let server = tonic::transport::Server::builder()
        .accept_http1(true)
        .layer(probes)
        .layer(drain)
        .layer(app.fair_layer())
        .add_service(health);
    runtime.spawn(server.serve_with_incoming(TcpIncoming::from(listener)));

    assert_eq!(Client::connect(address).get("/readyz").status, 200);
    runtime.block_on(call_grpc(address, &app, async |client| {
        let closed = client.check(ask(Some("other"))).await.unwrap_err();
        assert_eq!(closed.code(), Code::Unavailable);
        assert_eq!(closed.message(), "the server is shutting down");
    }));
}

#[test]
fn a_tonic_service_works_under_our_server() {
    let (runtime, app) = (
        tokio::runtime::Runtime::new().unwrap(),
        one_permit_and_no_queue(),
    );
    let tokio = Tokio::from(runtime.handle().clone());
    let listener = Listener::bind(&tokio, "127.0.0.1:0").unwrap();
    let address = listener.local_addr().unwrap();
    let (_reporter, health) = tonic_health::server::health_reporter();
    let http = Http::new(listener, app.fair_layer().layer(health));
    let serving = runtime.spawn(http.serve(ServerContext::new(tokio, app.lifecycle.clone())));

    runtime.block_on(call_grpc(address, &app, async |_| {}));
    runtime.block_on(serving).unwrap().unwrap();
}

#[test]
fn a_plain_service_is_served_and_its_error_is_a_500() {
    let (runtime, app) = (tidegate_smol::Smol::global(), App::new(1));
    let service = tower::service_fn(
        async |request: http::Request<_>| match request.uri().path() {
            "/error" => Err("a secret"),
            path => Ok(http::Response::new(path.to_owned())),
        },
    );
    let serve = |configure: fn(Http<_>) -> Http<_>| {
        use tidegate_core::runtime::Runtime;
        let listener = Listener::bind(&runtime, "127.0.0.1:0").unwrap();
        let client = Client::connect(listener.local_addr().unwrap());
        let context = ServerContext::new(runtime.clone(), app.lifecycle.clone());
        runtime.spawn(configure(Http::new(listener, service)).serve(context));
        client
    };

    let mut moved = serve(|http| http.live_path("/live").ready_path("/ready"));
    assert_eq!(moved.get("/ready").text(), r#"{"status":"ready"}"#);
    assert_eq!(moved.get("/readyz").text(), "/readyz");
    let mut bare = serve(Http::without_probes);
    assert_eq!(bare.get("/healthz").text(), "/healthz");
    let failed = bare.get("/error");
    assert_eq!(failed.problem(), (500, "internal".into()));
    assert!(!failed.text().contains("secret"));
    app.lifecycle.close();
}

/// 64 uploads on one connection, 15 at a time. The handler starts reading only once all have come.
async fn upload_many(address: std::net::SocketAddr, app: &App) -> Vec<u16> {
    let stream = tokio::net::TcpStream::connect(address).await.unwrap();
    let handshake =
        hyper::client::conn::http2::handshake(TokioExecutor::new(), TokioIo::new(stream));
    let (mut sender, connection) = handshake.await.unwrap();
    tokio::spawn(connection);
    let occupants: Vec<_> = (0..15)
        .map(|_| app.fair.try_acquire_owned(&"acme".parse().unwrap()))
        .collect();
    let mut upload = |tenant| {
        tokio::spawn(sender.send_request(crate::rig::post(tenant, "/echo", vec![0; 64 << 10])))
    };
    let queued: Vec<_> = (0..64).map(|_| upload("acme")).collect();
    while app.permits().1 < 64 && !queued.iter().all(|it| it.is_finished()) {
        tokio::task::yield_now().await;
    }
    let mut statuses = vec![upload("other").await.unwrap().unwrap().status().as_u16()];
    drop(occupants);
    for reply in queued {
        statuses.push(reply.await.unwrap().unwrap().status().as_u16());
    }
    statuses
}

fn readme_app() -> App {
    App::with(Admission::new(crate::rig::readme_policy().build().unwrap()))
}

#[test]
fn queued_bodies_hold_up_nobody_under_axum_serve() {
    for with_drain in [true, false] {
        let (runtime, app) = (tokio::runtime::Runtime::new().unwrap(), readme_app());
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let routes = match with_drain {
            true => app.router().layer(layers(&runtime, &app).1),
            false => app.router(),
        };
        runtime.spawn(axum::serve(listener, routes).into_future());
        let uploads = async { tokio::time::timeout(GENEROUS, upload_many(address, &app)).await };
        assert_eq!(runtime.block_on(uploads).unwrap(), [200; 65]);
    }
}

#[test]
fn under_hyper_a_body_can_queue_only_behind_the_drain_layer() {
    async fn serve<S, B>(listener: TcpListener, service: S)
    where
        S: tower::Service<
                http::Request<hyper::body::Incoming>,
                Response = http::Response<B>,
                Error = std::convert::Infallible,
            >,
        S: Clone + Send + 'static,
        S::Future: Send,
        B: http_body::Body<Data: Send, Error: Into<tidegate_core::BoxError>> + Send + 'static,
    {
        let io = TokioIo::new(listener.accept().await.unwrap().0);
        let service = hyper::service::service_fn(move |request| {
            tower::ServiceExt::oneshot(service.clone(), request)
        });
        _ = hyper::server::conn::http2::Builder::new(TokioExecutor::new())
            .serve_connection(io, service)
            .await;
    }

    for (with_drain, queued) in [(true, 200), (false, 503)] {
        let (runtime, app) = (tokio::runtime::Runtime::new().unwrap(), readme_app());
        let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
        let address = listener.local_addr().unwrap();
        let fair = app.fair_layer().layer(App::new(100).router());
        match with_drain {
            true => runtime.spawn(serve(listener, layers(&runtime, &app).1.layer(fair))),
            false => runtime.spawn(serve(listener, fair)),
        };
        let uploads = async { tokio::time::timeout(GENEROUS, upload_many(address, &app)).await };
        let statuses = runtime.block_on(uploads).unwrap();
        assert_eq!((statuses[0], &statuses[1..]), (200, &[queued; 64][..]));
    }
}

#[test]
fn a_fair_layer_alone_lends_the_permit_of_a_stalled_client() {
    let (runtime, clock) = (tokio::runtime::Runtime::new().unwrap(), ManualClock::new());
    let app = App::with(Admission::with_timer(
        Policy::builder(1).build().unwrap(),
        clock.clone(),
    ));
    let listener = runtime.block_on(TcpListener::bind("127.0.0.1:0")).unwrap();
    let address = listener.local_addr().unwrap();
    runtime.spawn(axum::serve(listener, app.router()).into_future());
    for stalled in [crate::lending::half_upload("one"), request("/flood")] {
        let _stalled = Client::sending(address, stalled);
        eventually(|| app.permits() == (1, 0));
        let mut other = Client::sending(address, crate::lending::ask("other", "/gated"));
        eventually(|| app.permits() == (1, 1));
        eventually(|| {
            clock.advance(std::time::Duration::from_millis(10));
            let tenants = app.fair.snapshot().tenants;
            tenants
                .iter()
                .any(|of| of.tenant.as_str() == "other" && of.load.in_flight == 1)
        });
        app.gate.add_permits(1);
        assert_eq!(other.reply().text(), "through");
        drop(_stalled);
        eventually(|| app.permits() == (0, 0));
    }
}
