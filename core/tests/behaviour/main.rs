//! Scopes, readiness, the lifecycle and admission, on the manual clock.
#![cfg(not(loom))]

/// Defines the tests `shared::case` and `fixed::case`, from the module's `shared` and `fixed`
/// constructors.
macro_rules! on_both_handles {
    ($($case:ident),+ $(,)?) => {
        mod shared {
            $(#[test] fn $case() { super::$case(super::shared) })+
        }
        mod fixed {
            $(#[test] fn $case() { super::$case(super::fixed) })+
        }
    };
}

mod admission;
mod auto_traits;
mod blocking;
mod conversions;
mod dependants;
mod errors;
mod full_tables;
mod future_sizes;
mod lifecycle;
mod model;
mod next_job;
mod observing;
mod overload;
mod quotas;
mod readiness;
mod reservation;
mod retry_budget;
mod scheduler;
mod scope;
mod settings;
mod support;
mod task_pool;
mod terms;
mod wakers;
