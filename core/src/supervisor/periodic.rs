//! An instance that runs a function at a steady pace.

use alloc::string::ToString;
use core::future::pending;
use core::time::Duration;

use super::status::Reporter;
use super::{EventKind, Instance, Supervised};
use crate::BoxError;
use crate::error::Chain;
use crate::runtime::catch_panic;
use crate::scope::{Cause, Scope};
use crate::sync::first;
use crate::time::Clock;

/// Cancels what a run has left behind, even if the run is dropped.
struct RunScope(Scope);

impl Drop for RunScope {
    fn drop(&mut self) {
        self.0.cancel();
    }
}

pub(super) async fn keep_running<F>(
    instance: Instance,
    period: Duration,
    (service, reporter): (Supervised, Reporter),
    run: impl FnOnce(Instance) -> F + Clone,
) -> Result<(), BoxError>
where
    F: Future<Output = Result<(), BoxError>>,
{
    let (timer, mut tick) = (instance.scope.timer(), instance.scope.timer().now());
    instance.ready(())?;
    loop {
        instance.scope.check()?;
        // A root of its own, since a stop must let the run finish.
        let root = RunScope(Scope::root(timer.clone()));
        let scope = root.0.child(service.name().to_string())?;
        let own = Instance {
            scope,
            ..instance.clone()
        };
        let pass_on_a_loss = async {
            if let cause @ Cause::Dependency(_) = instance.stopping().await {
                root.0.cancel_with(&cause);
            }
            pending().await
        };
        let (run, began) = (run.clone(), timer.now());
        (service.state).update(|state| state.record.run = Some((began, began + period)));
        let ran = first(pass_on_a_loss, catch_panic(async move { run(own).await })).await;
        service.state.update(|state| state.record.run = None);
        match ran.unwrap_or_else(|panic| Err(panic.into())) {
            Ok(()) => service.note_success(),
            Err(error) if instance.scope.is_cancelled() => return Err(error),
            Err(error) => {
                let reason = Chain(&*error).to_string().into();
                reporter.publish(
                    &service,
                    instance.generation(),
                    EventKind::Failed { reason },
                );
            }
        }
        drop(root);

        let now = timer.now();
        let past_tick = (now - tick).as_nanos() % period.as_nanos();
        tick = now + (period - Duration::from_nanos(past_tick as u64));
        instance.scope.sleep(tick - now).await?;
    }
}
