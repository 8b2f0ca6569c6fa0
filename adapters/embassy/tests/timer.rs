//! The timer over a driver whose clock each test moves by hand.

use std::cell::{Cell, RefCell};
use std::future::pending;
use std::pin::pin;
use std::task::{Context, Poll, Waker};
use std::time::Duration;

use embassy_time_driver::{Driver, TICK_HZ};
use tidegate_core::time::{Clock, Instant, Timer};
use tidegate_embassy::Embassy;

const TICK: Duration = Duration::from_nanos(1_000_000_000 / TICK_HZ);

thread_local! {
    static NOW: Cell<u64> = const { Cell::new(0) };
    static ALARMS: RefCell<Vec<u64>> = const { RefCell::new(Vec::new()) };
}

struct ByHand;

impl Driver for ByHand {
    fn now(&self) -> u64 {
        NOW.get()
    }

    fn schedule_wake(&self, at: u64, _: &Waker) {
        ALARMS.with_borrow_mut(|alarms| alarms.push(at));
    }
}

embassy_time_driver::time_driver_impl!(static DRIVER: ByHand = ByHand);

fn poll_at<F: Future + Unpin>(tick: u64, future: &mut F) -> Poll<F::Output> {
    NOW.set(tick);
    pin!(future).poll(&mut Context::from_waker(Waker::noop()))
}

#[test]
fn the_clock_counts_the_drivers_ticks() {
    NOW.set(3 * TICK_HZ);
    assert_eq!(Embassy.now() - Instant::ZERO, Duration::from_secs(3));
}

#[test]
fn a_sleep_rounds_up_and_sets_its_alarm_at_every_poll() {
    NOW.set(10);
    let mut sleep = Embassy.sleep(TICK * 2 + Duration::from_nanos(1));
    assert!(poll_at(10, &mut sleep).is_pending());
    assert!(poll_at(12, &mut sleep).is_pending());
    assert!(poll_at(13, &mut sleep).is_ready());
    assert_eq!(ALARMS.take(), [13, 13]);
}

#[test]
fn a_deadline_that_has_passed_needs_no_alarm() {
    NOW.set(10);
    assert!(poll_at(10, &mut Embassy.sleep(Duration::ZERO)).is_ready());
    assert!(poll_at(10, &mut Embassy.sleep_until(Instant::ZERO)).is_ready());
    assert_eq!(ALARMS.take(), []);
}

#[test]
fn an_endless_sleep_never_ends_and_sets_no_alarm() {
    let mut sleep = Embassy.sleep(Duration::MAX);
    assert!(poll_at(0, &mut sleep).is_pending());
    assert!(poll_at(u64::MAX, &mut sleep).is_pending());
    assert_eq!(ALARMS.take(), []);
}

#[test]
fn a_timeout_names_its_limit() {
    NOW.set(0);
    let mut wait = Embassy.timeout(TICK * 5, pending::<()>());
    assert!(poll_at(4, &mut wait).is_pending());
    let ended = poll_at(5, &mut wait).map_err(|elapsed| elapsed.limit);
    assert_eq!(ended, Poll::Ready(Err(TICK * 5)));
}

#[test]
fn public_types_can_cross_threads() {
    fn shared<T: Send + Sync + Unpin + 'static>() {}
    shared::<(Embassy, tidegate_embassy::Sleep)>();
}
