//! The operating skeleton of a long-running program: five systems, each useful alone.
//!
//! | To | Start at |
//! |---|---|
//! | start when what you need is really up | [`readiness`], and `supervisor` to restart it |
//! | stop within a bound and lose nothing | [`lifecycle`], and `service::Service` for a process |
//! | never act on half a file | [`stable`] |
//! | share capacity fairly | [`admission`] |
//! | never act twice, or as a replaced owner | [`journal`] and [`fencing`] |
//!
//! They share one clock ([`time`]) and one cancellation tree (`scope`). Whatever needs an executor
//! is passed a value from [`runtime`]; nothing is detected.
//!
//! # Features
//!
//! Features only add. With none, the crate is `no_std` and needs no allocator.
//!
//! | Feature | Adds |
//! |---|---|
//! | `std` (default) | shared handles, scopes, the supervisor, `Service`, file reads and journals |
//! | `alloc`, `critical-section` | growable machines; the `fixed` handles for a `static` |
//! | `tokio`, `smol`, `async-std`, `embassy` | that runtime |
//! | `http` | tower layers, probes, and a server that owns its connections |
//! | `axum` | `http`, with axum's `ConnectInfo` and extractors for our types |
//! | `admin` | the socket for `tidegate status` and `tidegate why` |
//! | `watch` | the file watcher |
//! | `postgres` | the journal and the fence across machines |
//! | `serde`, `tracing`, `metrics`, `defmt` | support for that crate |
//! | `test-util` | crash tests, a deterministic runtime, and the suite for journal stores |

#![no_std]
#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "alloc")]
pub use tidegate_core::BoxError;
#[cfg(feature = "critical-section")]
pub use tidegate_core::fixed;
pub use tidegate_core::{
    Digest, Generation, ParseDigestError, SettingError, SettingValue, admission, checked, fencing,
    lifecycle, readiness, storage, time,
};
#[cfg(feature = "http")]
#[doc(inline)]
pub use tidegate_http as http;
#[cfg(feature = "postgres")]
#[doc(inline)]
pub use tidegate_postgres as postgres;
#[cfg(feature = "test-util")]
#[doc(inline)]
pub use tidegate_test as test;
#[cfg(feature = "std")]
pub use {
    tidegate_core::{Live, scope, supervisor},
    tidegate_host::service,
};

/// The effect journal: never act twice.
pub mod journal {
    pub use tidegate_core::journal::*;
    #[cfg(feature = "std")]
    pub use tidegate_host::journal::*;
}

/// The runtimes, and what tidegate asks of one.
pub mod runtime {
    #[cfg(feature = "async-std")]
    pub use tidegate_async_std::AsyncStd;
    #[cfg(feature = "alloc")]
    pub use tidegate_core::runtime::*;
    #[cfg(feature = "embassy")]
    pub use tidegate_embassy::Embassy;
    #[cfg(feature = "smol")]
    pub use tidegate_smol::Smol;
    #[cfg(feature = "tokio")]
    pub use tidegate_tokio::Tokio;
}

/// Stable reads: never act on half a file.
pub mod stable {
    pub use tidegate_core::stable::*;
    #[cfg(feature = "std")]
    pub use tidegate_host::stable::*;
}
