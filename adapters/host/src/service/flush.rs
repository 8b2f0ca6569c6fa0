//! Running the hooks in stages, and stopping the services that were kept for them.

use std::sync::Arc;
use std::time::Duration;

use futures_lite::FutureExt;
use tidegate_core::__private::{Chain, stop_except};
use tidegate_core::runtime::{Runtime, RuntimeHandle};
use tidegate_core::scope::Scope;
use tidegate_core::supervisor::{Running, StopReport};
use tidegate_core::time::{Clock, Timer};

use super::awake::AwakeClock;
use super::status::Board;
use super::{Flush, Hook, HookOutcome, HookReport};

/// A spell in which the process is stopped costs the flush at most one beat.
const BEATS: u32 = 64;

enum Step {
    Run(Vec<Hook>),
    /// Stops every service but these.
    StopExcept(Vec<String>),
}

/// Gives each step what is left of `budget`, divided by the steps left. Stopping services may take
/// `spare` on top of that, which is what the deadline had left.
pub(super) async fn flush(
    hooks: Vec<Hook>,
    board: &Arc<Board>,
    services: &Running,
    runtime: &RuntimeHandle,
    budget: Duration,
    mut spare: Duration,
) -> (Vec<HookReport>, Vec<StopReport>) {
    let beat = match budget {
        Duration::MAX => budget,
        _ => (budget / BEATS).max(Duration::from_millis(5)),
    };
    let clock = AwakeClock::new(runtime.timer().clone(), beat);
    let runtime = &runtime.clone().with_timer(clock.clone());
    let flushed = async {
        let (mut reports, mut stops) = (Vec::new(), Vec::new());
        let (steps, mut end) = (steps(hooks), runtime.now() + budget);
        for (steps_left, step) in (1..=steps.len() as u32).rev().zip(steps) {
            let began = runtime.now();
            let share = (end - began) / steps_left;
            match step {
                Step::Run(hooks) => reports.extend(run_stage(hooks, board, runtime, share).await),
                Step::StopExcept(keep) => {
                    let limit = share.saturating_add(spare);
                    stops.push(stop_except(services, &names(&keep), runtime, limit).await);
                    let borrowed = (runtime.now() - began).min(spare);
                    (spare, end) = (spare - borrowed, end + borrowed);
                }
            }
        }
        (reports, stops)
    };
    flushed.or(async { match clock.keep_beat().await {} }).await
}

pub(super) fn needs(hooks: &[Hook]) -> Vec<String> {
    hooks.iter().flat_map(|hook| hook.needs.clone()).collect()
}

pub(super) fn names(services: &[String]) -> Vec<&str> {
    services.iter().map(String::as_str).collect()
}

fn steps(mut hooks: Vec<Hook>) -> Vec<Step> {
    hooks.sort_by_key(|hook| hook.stage);
    let mut steps = Vec::new();
    while let Some(first) = hooks.first().map(|hook| hook.stage) {
        let stage: Vec<_> = hooks.extract_if(.., |hook| hook.stage == first).collect();
        let kept_services = !needs(&stage).is_empty();
        steps.push(Step::Run(stage));
        steps.extend(kept_services.then(|| Step::StopExcept(needs(&hooks))));
    }
    steps
}

/// Each hook has a thread of its own, so one that blocks holds up neither the others nor the timer.
async fn run_stage(
    hooks: Vec<Hook>,
    board: &Arc<Board>,
    runtime: &RuntimeHandle,
    share: Duration,
) -> Vec<HookReport> {
    let (start, root) = (runtime.now(), Scope::root(runtime.timer().clone()));
    let launch = |Hook {
                      name, stage, run, ..
                  }| {
        let flush = Flush::new(
            root.child_within(String::clone(&name), share)
                .unwrap_or_else(|_| root.clone()),
        );
        let (context, clock) = (flush.clone(), runtime.timer().clone());
        let (board, own_name) = (board.clone(), name.clone());
        board.note_hook(&name);
        let task = runtime.isolate(async move {
            let ended = run(context).await;
            board.note_hook_ended(Some(&own_name));
            (ended, clock.now())
        });
        (name, stage, flush, task)
    };
    let running: Vec<_> = hooks.into_iter().map(launch).collect();

    let mut reports = Vec::new();
    for (name, stage, flush, mut task) in running {
        let (outcome, ended) = match runtime
            .timeout((start + share) - runtime.now(), &mut task)
            .await
        {
            Ok(Ok((Ok(()), ended))) => (HookOutcome::Done, ended),
            Ok(Ok((Err(error), ended))) => (
                HookOutcome::Failed {
                    reason: Chain(&*error).to_string(),
                },
                ended,
            ),
            Ok(Err(error)) => (
                HookOutcome::Failed {
                    reason: error.to_string(),
                },
                runtime.now(),
            ),
            Err(_) => (HookOutcome::TimedOut, runtime.now()),
        };
        task.abort();
        reports.push(HookReport {
            name,
            stage,
            outcome,
            unwritten: flush.unwritten(),
            took: ended - start,
        });
    }
    root.cancel();
    board.note_hook_ended(None);
    reports.iter().for_each(HookReport::announce);
    reports
}
