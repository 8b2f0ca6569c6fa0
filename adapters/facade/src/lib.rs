//! The operating skeleton of a long-running program.

#![no_std]
#![forbid(unsafe_code)]
#![cfg_attr(docsrs, feature(doc_cfg))]

#[cfg(feature = "alloc")]
pub use tidegate_core::BoxError;
#[cfg(feature = "critical-section")]
pub use tidegate_core::fixed;
pub use tidegate_core::{
    Digest, Generation, ParseDigestError, SettingError, admission, checked, fencing, lifecycle,
    readiness, storage, time,
};
#[cfg(feature = "http")]
#[doc(inline)]
pub use tidegate_http as http;
#[cfg(feature = "postgres")]
#[doc(inline)]
pub use tidegate_postgres as postgres;
#[cfg(feature = "std")]
pub use {
    tidegate_core::{scope, supervisor},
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
