//! One suite that every runtime must pass.
//!
//! A case is an `async fn` that takes the runtime. `on_every_runtime!` turns it into one test for
//! each runtime that is switched on.

#![cfg(test)]

/// Defines the tests `on_tokio_current_thread::case`, `on_smol::case` and so on.
macro_rules! on_every_runtime {
    ($($case:ident),+ $(,)?) => {
        on_every_runtime!(@ "tokio", on_tokio_current_thread, $($case),+);
        on_every_runtime!(@ "tokio", on_tokio_multi_thread, $($case),+);
        on_every_runtime!(@ "smol", on_smol, $($case),+);
        on_every_runtime!(@ "async-std", on_async_std, $($case),+);
        mod on_threads {
            $(#[test] fn $case() { crate::runners::on_threads(super::$case) })+
        }
    };
    (@ $feature:literal, $runner:ident, $($case:ident),+) => {
        #[cfg(feature = $feature)]
        mod $runner {
            $(#[test] fn $case() { crate::runners::$runner(super::$case) })+
        }
    };
}

mod admission;
mod journal;
mod lifecycle;
mod readiness;
mod runners;
mod runtime;
mod service;
mod stable;
