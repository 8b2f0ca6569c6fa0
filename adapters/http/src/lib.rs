//! HTTP for tidegate: tower layers, probes, and a server that owns its connections. Programs
//! reach it through the `http` feature of `tidegate`.
//!
//! | To | Use |
//! |---|---|
//! | serve a tower service, with probes and a bounded drain | [`Http`] on a [`Listener`] |
//! | share capacity between tenants | [`FairLayer`] |
//! | run a handler once for each `Idempotency-Key` | [`IdempotencyLayer`] |
//! | answer a handler's error | [`error_response`] |
//! | drain and probe under another server | [`DrainLayer`], [`ProbeLayer`] |
//! | hold a connection open until the close | [`events`], [`websocket`] |
//!
//! The features `tokio`, `smol` and `async-std` each let a [`Listener`] be bound on that runtime.
//! The feature `axum` supplies `ConnectInfo`, and makes [`InFlight`], [`RequestPermit`] and
//! [`KeyedRequest`] extractors.

#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod events;
pub mod websocket;

mod alarm;
mod answer;
mod errors;
#[cfg(feature = "axum")]
mod extract;
mod layers;
mod listener;
mod problem;
mod rate_limit;
mod request;
mod server;

/// What the other tidegate crates need and programs do not. Nothing here is stable.
#[doc(hidden)]
pub mod __private {
    pub use crate::listener::SimulatedNetwork;
}

pub use answer::NotApplied;
pub use errors::error_response;
pub use layers::{
    Drain, DrainFuture, DrainLayer, Fair, FairFuture, FairLayer, Idempotency, IdempotencyBody,
    IdempotencyFuture, IdempotencyLayer, InvalidHeaderName, KeyedRequest, ProbeFuture, ProbeLayer,
    Probes, finding_of,
};
pub use listener::{BindError, Listener, Network, Socket};
pub use problem::Problem;
pub use request::{
    FairLimits, FairLimitsBuilder, InFlight, NoBody, RequestBody, RequestBodyError, RequestOutcome,
    RequestPermit, ResponseAbandoned, ResponseBody, Usage,
};
pub use server::{Http, Limits, LimitsBuilder};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks state that stays consistent even if a user's stream panicked while it was held.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
