//! An `async fn` holds a future that it wraps twice over, so nested wrappers can multiply a
//! caller's large future until it overflows a stack.

use std::future::ready;
use std::hint::black_box;

use tidegate_core::admission::{Admission, Policy, TaskPool};
use tidegate_core::journal::{Action, Finding, Journal, Outcome};
use tidegate_core::lifecycle::Lifecycle;
use tidegate_core::runtime::Threads;
use tidegate_core::scope::Retry;

use crate::support::{NEVER, root};

const LARGE: usize = 8192;

async fn large<T>(output: T) -> T {
    let held = [0_u8; LARGE];
    ready(()).await;
    black_box(held);
    output
}

macro_rules! copies {
    ($future:expr) => {
        size_of_val(&$future) / LARGE
    };
}

#[test]
fn a_callers_future_is_not_multiplied() {
    let (scope, lifecycle) = (root(), Lifecycle::new());
    let fair = Admission::new(Policy::builder(1).build().unwrap());
    let pool = TaskPool::new(Threads, &scope, fair).unwrap();
    let owner = Journal::memory().claim_blocking("mail").unwrap();
    let (action, effect) = (Action::new("a", ""), |_| large(Ok(Outcome::applied(""))));
    let copies = [
        copies!(scope.run(large(()))),
        copies!(scope.within("step", NEVER, |_| large(Ok(())))),
        copies!(scope.retry("step", Retry::default(), |_| large(Ok(())))),
        copies!(lifecycle.admit_next(&scope, large(()))),
        copies!(pool.admit_next(&scope, large(()))),
        copies!(owner.dispatch(&scope, action, effect)),
        copies!(owner.reconcile(&scope, |_| large(Ok(Finding::NotFound)))),
    ];
    assert!(copies.iter().all(|&copies| copies <= 2), "{copies:?}");
}
