//! HTTP for tidegate: tower layers, probes, and a server that owns its connections. Programs
//! reach it through the `http` feature of `tidegate`.
//!
//! | To | Use |
//! |---|---|
//! | serve a tower service, with probes and a bounded drain | [`Http`] on a [`Listener`] |
//! | share capacity between tenants | [`FairLayer`] |
//! | answer a handler's error | [`error_response`] |
//! | drain and probe under another server | [`DrainLayer`], [`ProbeLayer`] |
//! | hold a connection open until the close | [`events`], [`websocket`] |
//!
//! The features `tokio`, `smol` and `async-std` each let a [`Listener`] be bound on that runtime.

#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]

/// Emits a `tracing` event, if that feature is on. Text from outside goes in with `{:?}`.
macro_rules! log {
    ($level:ident, $($message:tt)+) => {{
        #[cfg(feature = "tracing")]
        tracing::$level!($($message)+);
        #[cfg(not(feature = "tracing"))]
        let _ = format_args!($($message)+);
    }};
}

pub mod events;
pub mod websocket;

mod body;
mod call;
mod drain;
mod errors;
mod fair;
mod in_flight;
mod listener;
mod probes;
mod problem;
mod request_body;
mod server;
mod usage;

pub use body::{NoBody, ResponseAbandoned, ResponseBody};
pub use drain::{Drain, DrainFuture, DrainLayer};
pub use errors::error_response;
pub use fair::{Fair, FairFuture, FairLayer, InvalidHeaderName};
pub use in_flight::InFlight;
pub use listener::{BindError, Listener, Network, Socket};
pub use probes::{ProbeFuture, ProbeLayer, Probes};
pub use request_body::{RequestBody, RequestBodyError};
pub use server::{Http, Limits, LimitsBuilder};
pub use usage::{RequestOutcome, Usage};

use std::sync::{Mutex, MutexGuard, PoisonError};

/// Locks state that stays consistent even if a user's stream panicked while it was held.
fn lock<T>(mutex: &Mutex<T>) -> MutexGuard<'_, T> {
    mutex.lock().unwrap_or_else(PoisonError::into_inner)
}
