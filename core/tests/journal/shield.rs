//! Callers that go away, or run out of time, during an effect.

use std::future::pending;
use std::time::Duration;

use tidegate_core::BoxError;
use tidegate_core::journal::*;
use tidegate_core::lifecycle::Lifecycle;
use tidegate_core::runtime::{ManualRuntime, Runtime};
use tidegate_core::scope::{Retry, Scope, StepError, StepErrorKind};
use tidegate_core::time::{Clock, Instant, Timer};

use crate::rig::*;

const SECOND: Duration = Duration::from_secs(1);

async fn takes(runtime: ManualRuntime, time: Duration) -> Result<Outcome, BoxError> {
    runtime.sleep(time).await;
    Ok(Outcome::applied("done"))
}

#[test]
fn a_retry_whose_attempt_runs_out_during_the_effect_gets_its_outcome() {
    let (runtime, owner) = (ManualRuntime::new(), owner());
    let (root, retry) = (
        Scope::root(runtime.clone()),
        Retry::default().attempt_timeout(SECOND),
    );
    let done = root.retry("charge", retry, async |attempt| {
        Ok(owner
            .dispatch(&attempt, action("a"), |_| {
                takes(runtime.clone(), 10 * SECOND)
            })
            .await?)
    });
    assert_is!(runtime.block_on(done), Ok(Dispatched::Applied(_)));
}

#[test]
fn every_step_around_an_effect_waits_for_it_and_for_nothing_after_it() {
    let (runtime, owner) = (ManualRuntime::new(), owner());
    let root = Scope::root(runtime.clone());
    let inner = async |outer: Scope| {
        let step = outer.within("inner", 2 * SECOND, async |_| {
            // Under a scope that has nothing to do with either step.
            _ = owner
                .dispatch(&root, action("a"), |_| takes(runtime.clone(), 10 * SECOND))
                .await?;
            pending::<Result<(), StepError>>().await
        });
        step.await
    };
    let ended = runtime.block_on(root.within("outer", SECOND, inner));
    assert_eq!(
        (ended.unwrap_err().kind(), runtime.now()),
        (StepErrorKind::TimedOut, Instant::ZERO + 10 * SECOND)
    );
    assert_eq!(probe(&owner, "a").unwrap().receipt(), b"done");
}

#[test]
fn a_step_beside_an_effect_is_not_held_up() {
    let (runtime, owner) = (ManualRuntime::new(), owner());
    let root = Scope::root(runtime.clone());
    let beside = async {
        let _timed_out = root
            .within("beside", SECOND, |_| pending::<Result<(), _>>())
            .await;
        runtime.now()
    };
    let effect = owner.dispatch(&root, action("a"), |_| takes(runtime.clone(), 10 * SECOND));
    let both = root.run(futures_lite::future::zip(effect, beside));
    assert_eq!(runtime.block_on(both).unwrap().1, Instant::ZERO + SECOND);
}

#[test]
fn an_effect_is_kept_for_its_time_to_land_or_five_minutes_and_is_then_unknown() {
    for (action, limit) in [
        (action("a"), 300 * SECOND),
        (action("a").lands(Lands::within(20 * SECOND)), 20 * SECOND),
    ] {
        for is_owned in [false, true] {
            let (runtime, owner) = (ManualRuntime::new(), owner());
            let root = Scope::root(runtime.clone());
            let ended = runtime.block_on(async {
                match is_owned {
                    true => Ok(owner
                        .dispatch_owned(&runtime, &root, action.clone(), |_| pending())
                        .await?),
                    false => {
                        let step = async |step| {
                            Ok(owner.dispatch(&step, action.clone(), |_| pending()).await?)
                        };
                        root.within("charge", SECOND, step).await
                    }
                }
            });
            assert!(ended.is_err());
            assert_eq!(
                (runtime.now(), unknowns(&owner)),
                (Instant::ZERO + limit, vec!["a".into()])
            );
        }
    }
}

#[test]
fn an_owned_dispatch_goes_on_without_its_caller() {
    let (runtime, owner) = (ManualRuntime::new(), owner());
    let effect = takes(runtime.clone(), SECOND);
    drop(
        owner.dispatch_owned(&runtime, &Scope::root(runtime.clone()), action("a"), |_| {
            effect
        }),
    );
    runtime.block_on(runtime.sleep(2 * SECOND));
    assert_eq!(probe(&owner, "a").unwrap().receipt(), b"done");
}

#[test]
fn a_cancellation_waits_for_the_effect_and_an_abandonment_does_not() {
    for is_abandoned in [false, true] {
        let (runtime, owner, lifecycle) = (ManualRuntime::new(), owner(), Lifecycle::new());
        let scope = lifecycle.scope(runtime.clone());
        let (dispatcher, inner, effect) =
            (owner.clone(), scope.clone(), takes(runtime.clone(), SECOND));
        let task = runtime.spawn(async move {
            inner
                .run(dispatcher.dispatch(&inner, action("a"), |_| effect))
                .await
                .is_ok()
        });
        runtime.run_until_stalled();
        match is_abandoned {
            true => lifecycle.abandon(),
            false => scope.cancel(),
        }
        assert_eq!(runtime.block_on(task).unwrap(), !is_abandoned);
        assert_eq!(unknowns(&owner).len(), usize::from(is_abandoned));
    }
}
