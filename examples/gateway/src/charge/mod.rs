//! `POST /charge`: an effect that must happen once, whatever crashes or is retried.

mod file;
mod ledger;
mod ownership;

use std::time::Duration;

use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use serde::Deserialize;
use serde_json::json;
use tidegate::BoxError;
use tidegate::admission::{Admission, Policy, TaskPool, Tenant};
use tidegate::http::InFlight;
use tidegate::journal::{
    Action, DispatchError, Dispatched, Finding, Outcome, Owner, ReconcileError,
};
use tidegate::scope::Scope;
use tidegate::service::{Probe, Service};

use self::ledger::Ledger;
use self::ownership::Ownership;
use crate::args::Args;
use crate::problem::problem;

/// How many charges may be running, counting those whose clients have gone.
const MAX_RUNNING: usize = 10_000;

#[derive(Clone)]
pub(crate) struct Charges {
    owner: Owner,
    ledger: Ledger,
    tasks: TaskPool,
}

#[derive(Deserialize)]
pub(crate) struct Charge {
    id: String,
    #[serde(default)]
    ms: u64,
    #[serde(default)]
    before_ms: u64,
}

impl Charges {
    /// Takes the next epoch, and settles what earlier owners left unknown.
    pub(crate) async fn open(service: &mut Service, args: &Args) -> Result<Self, BoxError> {
        let (ledger, owner) = Ledger::take_over(service, args).await?;

        let look_up = async |id| {
            Ok(if ledger.contains(id).await? {
                Finding::applied("")
            } else {
                Finding::NotFound
            })
        };
        let settled = owner.reconcile(service.scope(), |unknown| {
            look_up(unknown.name().to_owned())
        });
        match settled.await {
            Ok(settled) => {
                if settled.applied() + settled.not_applied() > 0 {
                    tracing::info!(epoch = %owner.epoch(), applied = settled.applied(), not_applied = settled.not_applied(), "reconciled");
                }
                for (unknown, why) in settled.unresolved() {
                    tracing::warn!(id = unknown.name(), "still unknown: {why}");
                }
            }
            Err(ReconcileError::Fenced(why)) => tracing::warn!("replaced while starting: {why}"),
            Err(error) => return Err(error.into()),
        }

        if let Ledger::Table(database, _) = &ledger {
            ownership::look_for_a_successor(service, database.clone(), owner.clone());
        }

        let running = Admission::new(Policy::builder(MAX_RUNNING).queue_total(0).build()?);
        Ok(Self {
            owner,
            ledger,
            tasks: TaskPool::new(service.runtime().clone(), service.scope(), running)?,
        })
    }

    /// Ready until this gateway is replaced.
    pub(crate) fn ownership(&self) -> impl Probe + use<> {
        Ownership(self.owner.clone())
    }

    async fn dispatch(&self, scope: &Scope, charge: Charge) -> Result<Dispatched, DispatchError> {
        let action = Action::new(&charge.id, "");
        let dispatched = self.owner.dispatch(scope, action, async |handoff| {
            if scope
                .sleep(Duration::from_millis(charge.before_ms))
                .await
                .is_err()
            {
                return Ok(Outcome::not_applied("abandoned"));
            }
            let outcome = self
                .ledger
                .append(charge.id.clone(), handoff.token())
                .await?;
            let _settled_either_way = scope.sleep(Duration::from_millis(charge.ms)).await;
            Ok(outcome)
        });
        dispatched.await
    }
}

pub(crate) async fn handle(
    State(charges): State<Charges>,
    Extension(request): Extension<InFlight>,
    Query(charge): Query<Charge>,
) -> Response {
    let id = match Tenant::new(&charge.id) {
        Ok(id) => id,
        Err(error) => return problem(StatusCode::BAD_REQUEST, "bad_id", format!("id: {error}")),
    };
    // In a task, under a guard of its own: a client that leaves must not leave the outcome unknown.
    let (in_task, guard) = (charges.clone(), request.follow_up());
    let task = charges.tasks.spawn(id, async move |scope| {
        let _guard = guard;
        in_task.dispatch(&scope, charge).await
    });
    let unavailable = |error: &dyn ToString| {
        problem(
            StatusCode::SERVICE_UNAVAILABLE,
            "unavailable",
            error.to_string(),
        )
    };
    let dispatched = match async { task?.await }.await {
        Ok(dispatched) => dispatched,
        Err(error) => return unavailable(&error),
    };
    let (code, status) = match dispatched {
        Ok(Dispatched::Applied(_)) => (StatusCode::OK, "applied"),
        Ok(Dispatched::AlreadyApplied(_)) => (StatusCode::OK, "already-applied"),
        Ok(Dispatched::NotApplied(settlement)) => {
            tracing::warn!(
                "a charge was not applied: {}",
                String::from_utf8_lossy(settlement.receipt())
            );
            return unavailable(&"the charge was not applied, and can be sent again");
        }
        Err(DispatchError::InProgress { .. }) => (StatusCode::CONFLICT, "in-progress"),
        Err(DispatchError::Unknown { .. } | DispatchError::Unrecorded { .. }) => {
            (StatusCode::CONFLICT, "unknown")
        }
        Err(DispatchError::Fenced(_)) => (StatusCode::SERVICE_UNAVAILABLE, "fenced"),
        Err(error) => return unavailable(&error),
    };
    (
        code,
        Json(json!({ "status": status, "epoch": charges.owner.epoch().get() })),
    )
        .into_response()
}
