//! The application that the tests serve.

use std::convert::Infallible;
use std::future::pending;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::{Body, Bytes};
use axum::extract::{Request, State};
use axum::response::IntoResponse;
use axum::routing::{any, get, post};
use axum::{Extension, Router};
use futures_lite::{StreamExt, stream};
use tidegate_core::admission::{Admission, Policy};
use tidegate_core::lifecycle::Lifecycle;
use tidegate_core::runtime::{Runtime, Threads};
use tidegate_core::scope::Scope;
use tidegate_http::events::{Event, EventStream};
use tidegate_http::websocket::{CloseCode, Message, Upgrade};
use tidegate_http::{FairLayer, InFlight, RequestOutcome};
use tokio::sync::Semaphore;

/// More than loopback's socket buffers hold.
pub(crate) const LARGE: usize = 24 << 20;

static ZEROS: [u8; LARGE] = [0; LARGE];

#[derive(Clone)]
pub(crate) struct App {
    pub(crate) lifecycle: Lifecycle,
    pub(crate) fair: Admission,
    /// Each permit lets one request to `/gated` finish.
    pub(crate) gate: Arc<Semaphore>,
    records: Arc<Mutex<Vec<(String, RequestOutcome)>>>,
    notes: Arc<Mutex<Vec<String>>>,
}

impl App {
    pub(crate) fn new(permits: usize) -> Self {
        Self::with(Admission::new(Policy::builder(permits).build().unwrap()))
    }

    pub(crate) fn with(fair: Admission) -> Self {
        Self {
            lifecycle: Lifecycle::new(),
            fair,
            gate: Arc::new(Semaphore::new(0)),
            records: Arc::default(),
            notes: Arc::default(),
        }
    }

    /// The path and outcome of each request that got a permit, sorted by path.
    pub(crate) fn records(&self) -> Vec<(String, RequestOutcome)> {
        let mut records = self.records.lock().unwrap().clone();
        records.sort_by(|a, b| a.0.cmp(&b.0));
        records
    }

    pub(crate) fn outcomes(&self) -> Vec<RequestOutcome> {
        self.records().into_iter().map(|record| record.1).collect()
    }

    /// What the WebSocket handlers have had to say.
    pub(crate) fn notes(&self) -> Vec<String> {
        self.notes.lock().unwrap().clone()
    }

    pub(crate) fn fair_layer(&self) -> FairLayer {
        let records = self.records.clone();
        FairLayer::by_header(self.fair.clone(), "x-tenant")
            .unwrap()
            .on_end(
                |request| request.uri.path().to_owned(),
                move |path, usage| records.lock().unwrap().push((path, usage.outcome())),
            )
    }

    pub(crate) fn router(&self) -> Router {
        let chunk = || Ok::<_, Infallible>(Bytes::from_static(&ZEROS[..16 * 1024]));
        Router::new()
            .route("/hello", any(async || "hello"))
            .route("/echo", post(async |body: Bytes| body))
            .route("/tenant", get(tenant))
            .route("/gated", any(gated))
            .route("/never", any(never))
            .route("/panic", get(panics))
            .route("/large", get(async || Bytes::from_static(&ZEROS)))
            .route(
                "/flood",
                get(move || async move { Body::from_stream(stream::repeat_with(chunk)) }),
            )
            .route("/endless", get(endless))
            .layer(self.fair_layer())
            .route("/about", get(about))
            .route("/events", get(events))
            .route("/ws", get(echo))
            .route("/ws/push", get(push))
            .route("/ws/raw", get(raw_upgrade))
            .with_state(self.clone())
    }
}

async fn tenant(Extension(scope): Extension<Scope>) -> String {
    scope.tenant().unwrap().to_string()
}

async fn gated(State(app): State<App>) -> &'static str {
    app.gate.acquire().await.unwrap().forget();
    "through"
}

async fn never(_unread: Request) {
    pending::<()>().await;
}

async fn panics() {
    panic!("on purpose");
}

async fn endless() -> Body {
    Body::from_stream(stream::once(Ok::<_, Infallible>("first")).chain(stream::pending()))
}

async fn about(Extension(request): Extension<InFlight>) -> String {
    let on_tokio = tokio::runtime::Handle::try_current().is_ok();
    format!("{:?} {on_tokio}", request.peer_addr())
}

async fn events(Extension(request): Extension<InFlight>) -> impl IntoResponse {
    let events = stream::once(Event::new("first")).chain(stream::pending());
    EventStream::endless(&request, events)
        .keep_alive(Duration::from_secs(600))
        .into_response()
}

async fn echo(State(app): State<App>, request: Request) -> impl IntoResponse {
    let upgrade = Upgrade::new(request).max_message_size(1 << 17);
    let upgrade = upgrade.protocols(["new", "old"]).notice(Duration::MAX);
    upgrade.accept(async move |socket| {
        let note = |note: String| app.notes.lock().unwrap().push(note);
        let noted = |error: &_| note(format!("{error}"));
        while let Some(message) = socket.recv().await.inspect_err(noted)? {
            match &message {
                Message::Text(text) if text == "return" => return Ok(()),
                Message::Text(text) if text == "fail" => return Err("on purpose".into()),
                Message::Text(text) if text == "panic" => panic!("on purpose"),
                Message::Text(text) if text == "hang" => {
                    note("hanging".into());
                    pending::<()>().await;
                }
                Message::Text(text) if text == "close" => {
                    let own = CloseCode::new(4000).unwrap();
                    _ = socket.close(own, &"x".repeat(124)).await.inspect_err(noted);
                    socket.close(own, "asked to").await?;
                }
                Message::Text(text) if text == "gated" => {
                    note("working".into());
                    socket.send(gated(State(app.clone())).await).await?;
                }
                Message::Text(text) if text == "later" => {
                    let (app, socket) = (app.clone(), socket.clone());
                    Threads.spawn(async move { socket.send(gated(State(app)).await).await });
                }
                Message::Text(text) if text == "flood" => {
                    note("flooding".into());
                    loop {
                        socket.send(Bytes::from_static(&ZEROS[..1 << 16])).await?;
                    }
                }
                _ => socket.send(message).await?,
            }
        }
        if socket.protocol() == Some("old") {
            gated(State(app.clone())).await;
        }
        note("tidied up".into());
        Ok(())
    })
}

/// Never looks at its socket again.
async fn push(request: Request) -> impl IntoResponse {
    let upgrade = Upgrade::new(request).notice(Duration::from_millis(20));
    upgrade
        .keep_alive(Duration::from_millis(20))
        .ping_timeout(Duration::from_secs(5))
        .accept(async |socket| {
            socket.send("first").await?;
            pending().await
        })
}

/// Upgrades through hyper alone, and then keeps the connection without ever polling it.
async fn raw_upgrade(Extension(this): Extension<InFlight>, request: Request) -> impl IntoResponse {
    this.runtime().spawn(async {
        let _kept = hyper::upgrade::on(request).await;
        pending::<()>().await;
    });
    let headers = [("connection", "upgrade"), ("upgrade", "raw")];
    (http::StatusCode::SWITCHING_PROTOCOLS, headers)
}
