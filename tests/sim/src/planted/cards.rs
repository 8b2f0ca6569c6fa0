//! A shop that charges cards, mails a confirmation, and keeps usage records.

use std::collections::HashSet;
use std::io::ErrorKind;
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::extract::{Extension, Path, State};
use axum::response::{IntoResponse, Response};
use axum::{Router, http::StatusCode, routing::post};
use tidegate::BoxError;
use tidegate::admission::Policy;
use tidegate::http::{FairLayer, Http, InFlight, Listener, error_response};
use tidegate::journal::{
    Action, DispatchError, Dispatched, FileStore, Finding, Handoff, Journal, Lands, Outcome, Owner,
    Unknown,
};
use tidegate::runtime::{Runtime, RuntimeHandle};
use tidegate::scope::Scope;
use tidegate::service::Service;
use tidegate::supervisor::SuperviseOptions;
use tidegate::test::{Node, Reply, Resource};
use tidegate::time::Clock;

use super::Mistake::{self, *};
use super::{Shop, provider, usage};

const MINUTE: Duration = Duration::from_secs(60);

#[derive(Clone)]
struct App {
    mistake: Option<Mistake>,
    runtime: RuntimeHandle,
    payments: Owner,
    records: Arc<Mutex<Vec<String>>>,
    charged: Arc<Mutex<HashSet<String>>>,
}

pub(super) async fn build(
    node: Node,
    shop: Shop,
    mistake: Option<Mistake>,
) -> Result<Service, BoxError> {
    let mut service = Service::new(node.runtime());
    let journal = match (shop, mistake) {
        (_, Some(MemoryJournal)) => Journal::memory(),
        (Shop::Single, _) | (_, Some(FileForEachReplica)) => {
            Journal::open(FileStore::new("journal")).await?
        }
        _ => Journal::open(node.database()).await?,
    };
    let flight = if mistake == Some(ShortFlightLimit) {
        MINUTE / 4
    } else {
        MINUTE
    };
    let payments = service
        .effects(journal, "payments", Lands::within(flight))
        .await?;
    if mistake == Some(ForgetsTooSoon) {
        payments.forget_after(2 * MINUTE).await?;
    }
    if mistake != Some(NoReconciler) {
        service.reconcile(&payments, move |unknown| look_up(unknown, mistake));
    }

    let app = App {
        mistake,
        runtime: node.runtime(),
        payments,
        records: Arc::default(),
        charged: Arc::default(),
    };
    let (periodic, last) = (app.clone(), app.clone());
    let optional = SuperviseOptions::new().optional();
    service.every("usage", Duration::from_secs(2), optional, |_| {
        periodic.write_records()
    });
    if mistake != Some(NoFlushHook) {
        service.on_flush("usage", |_| last.write_records());
    }

    let policy = |text: &str| Ok::<_, BoxError>(Policy::builder(text.parse()?).build()?);
    let config = service.watch("shop.toml", policy).await?;
    let pool = service.pool("requests", config.live());
    let routes = Router::new().route("/charge/{order}", post(charge));
    let routes = routes
        .layer(FairLayer::by_header(pool, "x-tenant")?)
        .with_state(app);
    let listener = Listener::bind(service.runtime(), "127.0.0.1:8080")?;
    service.serve(Http::new(listener, routes));
    Ok(service)
}

async fn charge(
    State(app): State<App>,
    Extension(scope): Extension<Scope>,
    Extension(request): Extension<InFlight>,
    Path(order): Path<String>,
    body: String,
) -> Response {
    let mistake = app.mistake;
    let name = match mistake {
        Some(KeyChanges) => format!("{order} at {:?}", app.runtime.now()),
        _ => order,
    };
    let (action, sent) = (Action::new(name, &body).per_tenant(), body.clone());
    let effect = move |handoff| pay(handoff, sent, mistake);
    match mistake {
        Some(OutsideTheJournal) => {
            if !app.charged.lock().unwrap().contains(&body) {
                match provider().write(&body, &body).await {
                    Ok(Reply::Applied(_)) => app.charged.lock().unwrap().insert(body.clone()),
                    Ok(_) => return StatusCode::PAYMENT_REQUIRED.into_response(),
                    Err(_) => return StatusCode::BAD_GATEWAY.into_response(),
                };
            }
        }
        Some(AnswersFirst) if !body.ends_with("402") => {
            drop(
                app.payments
                    .dispatch_owned(&app.runtime, &scope, action, effect),
            );
        }
        _ => match app
            .payments
            .dispatch(&scope, action, effect)
            .await
            .and_then(Dispatched::applied)
        {
            Ok(_) => {}
            Err(DispatchError::Rejected { .. }) => {
                return StatusCode::PAYMENT_REQUIRED.into_response();
            }
            Err(_) if mistake == Some(UnknownIsDeclined) => {
                return StatusCode::PAYMENT_REQUIRED.into_response();
            }
            Err(error) => return error_response(error).into_response(),
        },
    }

    app.records.lock().unwrap().push(body.clone());
    let guard = (mistake != Some(NoGuard)).then(|| request.follow_up());
    app.runtime.spawn(async move {
        let (renderer, _guard) = (
            Resource::log("renderer").latency(Duration::from_secs(2)),
            guard,
        );
        renderer.look_up("template").await?;
        Resource::log("mailer").write("confirmation", body).await
    });
    StatusCode::OK.into_response()
}

async fn pay(
    handoff: Handoff,
    body: String,
    mistake: Option<Mistake>,
) -> Result<Outcome, BoxError> {
    let mut reply = provider().write(handoff.idempotency_key(), &body).await;
    if reply.is_err() && mistake == Some(RetriesInsideTheEffect) {
        reply = provider().write(handoff.idempotency_key(), &body).await;
    }
    match reply {
        Err(error) if error.kind() == ErrorKind::ConnectionRefused => {
            Ok(Outcome::not_applied("it is down"))
        }
        Err(error)
            if error.kind() == ErrorKind::TimedOut && mistake == Some(TimeoutIsNotApplied) =>
        {
            Ok(Outcome::not_applied("it timed out"))
        }
        reply => Ok(outcome(reply?)),
    }
}

async fn look_up(unknown: Unknown, mistake: Option<Mistake>) -> Result<Finding, BoxError> {
    let key = match mistake {
        Some(LooksUpByName) => unknown.name().into(),
        _ => unknown.idempotency_key().to_string(),
    };
    Ok(match (provider().look_up(key).await, mistake) {
        (Ok(Some(reply)), _) => Finding::Certain(outcome(reply)),
        (Ok(None), Some(CertainTooEarly)) => Finding::Certain(Outcome::not_applied("not found")),
        (Ok(None), _) | (Err(_), Some(FailedLookUpIsNotFound)) => Finding::NotFound,
        (Err(error), _) => return Err(error.into()),
    })
}

pub(super) fn outcome(reply: Reply) -> Outcome {
    match reply {
        Reply::Applied(receipt) => Outcome::applied(receipt),
        Reply::Declined(receipt) => Outcome::rejected(receipt),
        Reply::Fenced => Outcome::not_applied("fenced"),
    }
}

impl App {
    async fn write_records(self) -> Result<(), BoxError> {
        let records = std::mem::take(&mut *self.records.lock().unwrap());
        if !records.is_empty() {
            usage().write("batch", records.join("\n")).await?;
        }
        Ok(())
    }
}
