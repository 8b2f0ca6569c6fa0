//! `POST /charge`: an effect that must happen once, whatever crashes or is retried.

mod file;
mod ledger;

use std::time::Duration;

use axum::extract::{Query, State};
use axum::http::StatusCode;
use axum::response::{IntoResponse, Response};
use axum::{Extension, Json};
use futures_lite::future;
use serde::Deserialize;
use serde_json::json;
use tidegate::BoxError;
use tidegate::admission::Tenant;
use tidegate::http::{Problem, error_response};
use tidegate::journal::{
    Action, DispatchError, Dispatched, Journal, Outcome, Owner, ReconcileError,
};
use tidegate::scope::{Cause, Scope};
use tidegate::service::Service;
use tidegate::time::Timer;

use self::ledger::Ledger;
use crate::args::Args;

#[derive(Clone)]
pub(crate) struct Charges {
    owner: Owner,
    ledger: Ledger,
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
    /// Takes a new epoch, settles what earlier owners left unknown, and goes on reconciling.
    pub(crate) async fn open(service: &mut Service, args: &Args) -> Result<Self, BoxError> {
        let (ledger, owner) = Ledger::open(service, args).await?;
        // In an upgrade, the reconciler does this once the last process has finished.
        if !owner.is_waiting() {
            match settle_earlier_charges(service.scope(), &owner, &ledger).await {
                Err(ReconcileError::Fenced(why)) => {
                    tracing::warn!("replaced while starting: {why}");
                }
                settled => settled?,
            }
        }
        let read = ledger.clone();
        service.reconcile_in_groups(ledger.reconciler(&owner), async move |unknowns| {
            read.look_up(&unknowns).await
        });
        Ok(Self { owner, ledger })
    }

    pub(crate) fn journal(&self) -> &Journal {
        self.owner.journal()
    }

    async fn dispatch(&self, scope: &Scope, charge: Charge) -> Result<Dispatched, DispatchError> {
        let action = Action::new(&charge.id, "").shared();
        let dispatched = self.owner.dispatch(scope, action, async |handoff| {
            if pause(scope, charge.before_ms).await.is_err() {
                return Ok(Outcome::not_applied("abandoned"));
            }
            let outcome = self
                .ledger
                .append(charge.id.clone(), handoff.token())
                .await?;
            let _settled_either_way = pause(scope, charge.ms).await;
            Ok(outcome)
        });
        dispatched.await
    }
}

/// A charge that has begun outlasts its request's deadline, but not the shutdown's.
async fn pause(scope: &Scope, ms: u64) -> Result<(), Cause> {
    let paused = async {
        scope.timer().sleep(Duration::from_millis(ms)).await;
        Ok(())
    };
    future::or(async { Err(scope.cancelled().await) }, paused).await
}

async fn settle_earlier_charges(
    scope: &Scope,
    owner: &Owner,
    ledger: &Ledger,
) -> Result<(), ReconcileError> {
    let look_up = async |unknowns: Vec<_>| ledger.look_up(&unknowns).await;
    let settled = owner.reconcile_in_groups(scope, look_up).await?;
    if settled.applied() + settled.not_applied() > 0 {
        tracing::info!(epoch = %owner.epoch(), applied = settled.applied(), not_applied = settled.not_applied(), "reconciled");
    }
    Ok(())
}

pub(crate) async fn handle(
    State(charges): State<Charges>,
    Extension(scope): Extension<Scope>,
    Query(charge): Query<Charge>,
) -> Response {
    if let Err(error) = Tenant::new(&charge.id) {
        return Problem::new(StatusCode::BAD_REQUEST, "bad_id", format!("id: {error}"))
            .into_response();
    }
    let (code, status) = match charges.dispatch(&scope, charge).await {
        Ok(Dispatched::Applied(_)) => (StatusCode::OK, "applied"),
        Ok(Dispatched::AlreadyApplied(_)) => (StatusCode::OK, "already-applied"),
        Ok(Dispatched::NotApplied(settlement)) => {
            tracing::warn!(
                "a charge was not applied: {}",
                String::from_utf8_lossy(settlement.receipt())
            );
            let why = "the charge was not applied, and can be sent again";
            return Problem::new(StatusCode::SERVICE_UNAVAILABLE, "unavailable", why)
                .into_response();
        }
        Err(DispatchError::InProgress { .. }) => (StatusCode::CONFLICT, "in-progress"),
        Err(DispatchError::Unknown { .. } | DispatchError::Unrecorded { .. }) => {
            (StatusCode::CONFLICT, "unknown")
        }
        Err(DispatchError::Fenced(_)) => (StatusCode::SERVICE_UNAVAILABLE, "fenced"),
        Err(error) => return error_response(error).into_response(),
    };
    (
        code,
        Json(json!({ "status": status, "epoch": charges.owner.epoch().get() })),
    )
        .into_response()
}
