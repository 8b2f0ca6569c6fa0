//! Signals, and waits that have no scope.

use std::time::Duration;

use tidegate_core::fixed::{Name, WaitError};
use tidegate_core::readiness::{Readiness, SignalError, Status};
use tidegate_core::time::Timer;
use tidegate_core::{Generation, checked};

use crate::support::{FIRST, NEVER, Probe, clock, ms, start};

on_both_handles!(
    it_starts_pending_and_becomes_ready,
    a_signal_for_another_generation_changes_nothing,
    a_second_ready_keeps_the_first_value,
    failure_and_shutdown_are_final,
    a_failure_after_ready_is_told_apart,
    every_waiter_is_released,
    waiters_learn_of_a_failure_or_a_shutdown,
    a_waiter_that_runs_late_sees_the_loss_and_not_the_value,
    a_wait_times_out,
    the_loss_can_be_waited_for,
    dropped_waits_leave_nothing_behind,
);

const OLD: Generation = Generation::new(4).unwrap();
const THIS: Generation = Generation::new(5).unwrap();
const NEWER: Generation = Generation::new(6).unwrap();
const FAILED: &str = r#""db" (generation 5) failed: "disk""#;
const SHUT_DOWN: &str = r#""db" (generation 5) shut down"#;

type New = fn() -> Box<dyn Service>;
type Fixed = tidegate_core::fixed::Readiness<u8, 128>;

/// What both handles offer, with errors as text.
trait Service {
    fn ready(&self, generation: Generation, value: u8) -> Result<(), SignalError>;
    fn fail(&self, generation: Generation) -> Result<(), SignalError>;
    fn shutdown(&self, generation: Generation) -> Result<(), SignalError>;
    fn state(&self) -> (Status, Option<u8>, Option<String>);
    fn identity(&self) -> (&str, Generation, [bool; 3]);
    fn failed_after_ready(&self) -> bool;
    fn wait(&self, limit: Duration) -> Probe<'_, Result<u8, String>>;
    fn until_lost(&self) -> Probe<'_, String>;
}

fn shared() -> Box<dyn Service> {
    Box::new(Readiness::new("db", THIS).unwrap())
}

fn fixed() -> Box<dyn Service> {
    Box::new(Fixed::new(checked!(Name::new("db")), THIS))
}

macro_rules! alike {
    ($($copied:ident)?) => {
        fn ready(&self, generation: Generation, value: u8) -> Result<(), SignalError> {
            Self::ready(self, generation, value).map_err(Into::into)
        }
        fn fail(&self, generation: Generation) -> Result<(), SignalError> {
            Self::fail(self, generation, "disk").map_err(Into::into)
        }
        fn shutdown(&self, generation: Generation) -> Result<(), SignalError> {
            Self::shutdown(self, generation).map_err(Into::into)
        }
        fn state(&self) -> (Status, Option<u8>, Option<String>) {
            (self.status(), self.value()$(.$copied())?, self.lost().map(|lost| lost.to_string()))
        }
        fn identity(&self) -> (&str, Generation, [bool; 3]) {
            (self.name(), self.generation(), [OLD, THIS, NEWER].map(|other| self.is_stale(other)))
        }
        fn failed_after_ready(&self) -> bool {
            Self::failed_after_ready(self)
        }
    };
}

impl Service for Readiness<u8> {
    alike!(copied);

    fn wait(&self, limit: Duration) -> Probe<'_, Result<u8, String>> {
        start(async move {
            let settled = clock().timeout(limit, self.until_ready()).await;
            settled
                .map_err(|elapsed| elapsed.to_string())?
                .copied()
                .map_err(|lost| lost.to_string())
        })
    }

    fn until_lost(&self) -> Probe<'_, String> {
        start(async { Self::until_lost(self).await.to_string() })
    }
}

impl Service for Fixed {
    alike!();

    fn wait(&self, limit: Duration) -> Probe<'_, Result<u8, String>> {
        start(async move {
            let settled = Self::wait(self, &clock(), limit).await;
            settled
                .map(|(_, value)| value)
                .map_err(|error| error.to_string())
        })
    }

    fn until_lost(&self) -> Probe<'_, String> {
        start(async { Self::until_lost(self, THIS).await.unwrap().to_string() })
    }
}

fn signals(db: &dyn Service, generation: Generation) -> [Result<(), SignalError>; 3] {
    [
        db.ready(generation, 9),
        db.fail(generation),
        db.shutdown(generation),
    ]
}

fn it_starts_pending_and_becomes_ready(new: New) {
    let db = new();
    assert_eq!(db.identity(), ("db", THIS, [true, false, false]));
    assert_eq!(db.state(), (Status::Pending, None, None));
    db.ready(THIS, 7).unwrap();
    assert_eq!(db.state(), (Status::Ready, Some(7), None));
    assert_eq!(db.wait(Duration::ZERO).done(), Ok(7));
}

fn a_signal_for_another_generation_changes_nothing(new: New) {
    let db = new();
    // The second time round, the wrong generation is reported ahead of the duplicate.
    for state in [
        (Status::Pending, None, None),
        (Status::Ready, Some(7), None),
    ] {
        assert_eq!(
            signals(&*db, OLD),
            [Err(SignalError::StaleGeneration {
                expected: THIS,
                got: OLD
            }); 3]
        );
        assert_eq!(
            signals(&*db, NEWER),
            [Err(SignalError::UnknownGeneration {
                expected: THIS,
                got: NEWER
            }); 3]
        );
        assert_eq!(db.state(), state);
        assert_eq!(db.ready(THIS, 7).is_ok(), state.0 == Status::Pending);
    }
}

fn a_second_ready_keeps_the_first_value(new: New) {
    let db = new();
    db.ready(THIS, 7).unwrap();
    assert_eq!(db.ready(THIS, 8), Err(SignalError::AlreadyReady));
    assert_eq!(db.state(), (Status::Ready, Some(7), None));
}

fn failure_and_shutdown_are_final(new: New) {
    for was_ready in [false, true] {
        let (failed, shut_down) = (new(), new());
        if was_ready {
            failed.ready(THIS, 7).and(shut_down.ready(THIS, 7)).unwrap();
        }
        failed.fail(THIS).and(shut_down.shutdown(THIS)).unwrap();
        for generation in [OLD, THIS, NEWER] {
            assert_eq!(
                signals(&*failed, generation),
                [Err(SignalError::AlreadyFailed); 3]
            );
            assert_eq!(
                signals(&*shut_down, generation),
                [Err(SignalError::Closed); 3]
            );
        }
        assert!(failed.state().0.is_final() && shut_down.state().0.is_final());
        assert!(!Status::Pending.is_final() && !Status::Ready.is_final());
        assert_eq!(failed.state(), (Status::Failed, None, Some(FAILED.into())));
        assert_eq!(
            shut_down.state(),
            (Status::ShutDown, None, Some(SHUT_DOWN.into()))
        );
    }
}

fn a_failure_after_ready_is_told_apart(new: New) {
    let [early, late, stopped] = [new(), new(), new()];
    late.ready(THIS, 7).and(stopped.ready(THIS, 7)).unwrap();
    early
        .fail(THIS)
        .and(late.fail(THIS))
        .and(stopped.shutdown(THIS))
        .unwrap();
    assert_eq!(
        [early, late, stopped].map(|db| db.failed_after_ready()),
        [false, true, false]
    );
}

fn every_waiter_is_released(new: New) {
    let db = new();
    let mut waiters: Vec<_> = (0..100).map(|_| db.wait(NEVER)).collect();
    waiters[50].move_to_another_task();
    assert!(db.ready(OLD, 1).is_err() && !waiters[0].is_woken());
    db.ready(THIS, 7).unwrap();
    assert!(waiters.into_iter().all(|waiter| waiter.done() == Ok(7)));
}

fn waiters_learn_of_a_failure_or_a_shutdown(new: New) {
    let (failed, shut_down) = (new(), new());
    let waiters = [failed.wait(NEVER), shut_down.wait(NEVER)];
    failed.fail(THIS).and(shut_down.shutdown(THIS)).unwrap();
    assert_eq!(
        waiters.map(Probe::done),
        [Err(FAILED.into()), Err(SHUT_DOWN.into())]
    );
    assert_eq!(failed.wait(NEVER).done(), Err(FAILED.into()));
}

fn a_waiter_that_runs_late_sees_the_loss_and_not_the_value(new: New) {
    let db = new();
    let waiter = db.wait(NEVER);
    db.ready(THIS, 7).and(db.fail(THIS)).unwrap();
    assert_eq!(waiter.done(), Err(FAILED.into()));
}

fn a_wait_times_out(new: New) {
    let db = new();
    let waiter = db.wait(ms(20));
    clock().advance(ms(19));
    assert!(!waiter.is_woken());
    clock().advance(ms(1));
    assert_eq!(waiter.done(), Err("timed out after 20ms".into()));
}

fn the_loss_can_be_waited_for(new: New) {
    let db = new();
    let lost = db.until_lost();
    db.ready(THIS, 7).unwrap();
    assert!(!lost.is_woken());
    db.fail(THIS).unwrap();
    assert_eq!([lost.done(), db.until_lost().done()], [FAILED; 2]);
}

fn dropped_waits_leave_nothing_behind(new: New) {
    let db = new();
    for _ in 0..1000 {
        assert!(db.wait(ms(1)).is_pending() && db.until_lost().is_pending());
    }
    assert_eq!(clock().next_deadline(), None);
}

#[test]
fn a_generation_never_wraps_or_repeats() {
    assert_eq!((FIRST.get(), THIS.next()), (1, Some(NEWER)));
    assert_eq!(Generation::new(0), None);
    assert_eq!(Generation::new(u64::MAX).unwrap().next(), None);
    assert_eq!(serde_json::to_string(&THIS).unwrap(), "5");
    assert!(serde_json::from_str::<Generation>("0").is_err());
}

#[test]
fn a_reason_stays_on_one_line() {
    let db = Readiness::<()>::new("d\nb", FIRST).unwrap();
    db.fail(FIRST, "x\n\u{1b}[0m").unwrap();
    let lost = db.lost().unwrap();
    assert_eq!(
        lost.to_string(),
        r#""d\nb" (generation 1) failed: "x\n\u{1b}[0m""#
    );
    assert_eq!(lost.failure(), Some("x\n\u{1b}[0m"));
}

#[test]
fn a_fixed_restart_ends_the_old_instance_for_its_waiters() {
    let db = Fixed::new(checked!(Name::new("db")), THIS);
    let (waiter, lost) = (start(db.until_ready()), start(db.until_lost(THIS)));
    assert_eq!(db.restart(), Some(NEWER));
    assert_eq!(
        db.ready(THIS, 1),
        Err(SignalError::StaleGeneration {
            expected: NEWER,
            got: THIS
        })
    );
    db.ready(NEWER, 2).unwrap();
    let lost = lost.done().unwrap();
    assert_eq!(
        (lost.to_string(), waiter.done()),
        (SHUT_DOWN.into(), Err(WaitError::Lost(lost)))
    );
    assert_eq!(
        (start(db.until_ready()).done(), db.lost()),
        (Ok((NEWER, 2)), None)
    );
    assert!(start(db.until_lost(NEWER)).is_pending());
}

#[test]
fn a_fixed_restart_past_the_last_generation_changes_nothing() {
    let last = Generation::new(u64::MAX).unwrap();
    let db = Fixed::new(checked!(Name::new("db")), last);
    db.ready(last, 7).unwrap();
    assert_eq!((db.restart(), db.value()), (None, Some(7)));
}

#[test]
fn each_status_has_a_stable_label() {
    let all = [
        Status::Pending,
        Status::Ready,
        Status::Failed,
        Status::ShutDown,
    ];
    assert_eq!(
        all.map(|status| status.to_string()),
        ["pending", "ready", "failed", "shut-down"]
    );
}
