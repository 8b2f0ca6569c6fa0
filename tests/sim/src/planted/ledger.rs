//! A shop whose one owner writes to a ledger behind a fence. Each new process takes over.

use axum::extract::{Extension, Path, State};
use axum::response::{IntoResponse, Response};
use axum::{Router, routing::post};
use tidegate::BoxError;
use tidegate::admission::Admission;
use tidegate::http::{FairLayer, Http, Listener, error_response};
use tidegate::journal::{
    Action, Dispatched, Environment, Finding, Handoff, IntoOwner, Journal, Lands, Owner,
    Reconciler, Unknown,
};
use tidegate::scope::Scope;
use tidegate::service::Service;
use tidegate::test::{Node, Resource};

use super::Mistake;
use super::cards::outcome;

/// Claims the environment, and so replaces its last owner.
struct Sole(Journal);

impl IntoOwner for Sole {
    async fn into_owner(self, environment: Environment) -> Result<Owner, BoxError> {
        Ok(self.0.claim(environment).await?)
    }
}

fn ledger() -> Resource {
    Resource::new("ledger")
}

pub(super) async fn build(node: Node, mistake: Option<Mistake>) -> Result<Service, BoxError> {
    let mut service = Service::new(node.runtime());
    let journal = Sole(Journal::open(node.database()).await?);
    let owner = service
        .effects(journal, "ledger", Lands::behind_fence())
        .await?;
    let raise = async |token| Ok::<_, BoxError>(ledger().raise_fence(token).await?);
    owner.raise_fence(raise).await?;
    service.reconcile(
        Reconciler::new(&owner).fence(raise),
        async |unknown: Unknown| {
            let found = ledger().look_up(unknown.idempotency_key()).await?;
            Ok(found.map_or(Finding::NotFound, |reply| Finding::Certain(outcome(reply))))
        },
    );

    let routes = Router::new().route("/charge/{order}", post(charge));
    let fair = FairLayer::by_header(Admission::adaptive(), "x-tenant")?;
    let listener = Listener::bind(service.runtime(), "127.0.0.1:8080")?;
    service.serve(Http::new(
        listener,
        routes.layer(fair).with_state((owner, mistake)),
    ));
    Ok(service)
}

async fn charge(
    State((owner, mistake)): State<(Owner, Option<Mistake>)>,
    Extension(scope): Extension<Scope>,
    Path(order): Path<String>,
    body: String,
) -> Response {
    let action = Action::new(order, &body).per_tenant();
    let write = async |handoff: Handoff| {
        let key = handoff.idempotency_key();
        Ok(outcome(match mistake {
            Some(Mistake::SkipsTheFence) => ledger().write(key, body).await?,
            _ => ledger().write_fenced(handoff.token(), key, body).await?,
        }))
    };
    match owner
        .dispatch(&scope, action, write)
        .await
        .and_then(Dispatched::applied)
    {
        Ok(done) => done.receipt().to_vec().into_response(),
        Err(error) => error_response(error).into_response(),
    }
}
