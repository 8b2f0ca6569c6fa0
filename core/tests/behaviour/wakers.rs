//! Wakers are woken and dropped outside every lock, since either may call back in.

use std::pin::Pin;
use std::sync::atomic::{AtomicUsize, Ordering};
use std::sync::{Arc, mpsc};
use std::task::{Context, Wake, Waker};
use std::thread;

use tidegate_core::admission::Admission;
use tidegate_core::lifecycle::Lifecycle;
use tidegate_core::readiness::Readiness;
use tidegate_core::scope::Scope;
use tidegate_core::time::{Clock, ManualClock, Timer};
use tidegate_core::{checked, fixed};

use crate::support::{AMPLE, FIRST, NEVER, ms};
use crate::terms::permits;

type Wait<'a> = Pin<Box<dyn Future<Output = ()> + 'a>>;

fn boxed<'a>(future: impl Future + 'a) -> Wait<'a> {
    Box::pin(async { drop(future.await) })
}

/// Takes the handle's lock when woken, and again when dropped.
struct Reentrant<H> {
    handle: Arc<H>,
    lock: fn(&H),
    calls: Arc<AtomicUsize>,
}

impl<H> Reentrant<H> {
    fn call(&self) {
        (self.lock)(&self.handle);
        self.calls.fetch_add(1, Ordering::SeqCst);
    }
}

impl<H> Wake for Reentrant<H> {
    fn wake(self: Arc<Self>) {
        self.call();
    }
}

impl<H> Drop for Reentrant<H> {
    fn drop(&mut self) {
        self.call();
    }
}

/// Parks more waits than one batch holds, replaces each waker, drops one wait and ends the rest.
fn check<H: Send + Sync + 'static>(
    handle: H,
    lock: fn(&H),
    wait: fn(&H) -> Wait<'_>,
    end: impl FnOnce(&H) + Send + 'static,
) {
    let (done, finished) = mpsc::channel();
    thread::spawn(move || {
        let (handle, calls) = (Arc::new(handle), Arc::new(AtomicUsize::new(0)));
        let mut waits: Vec<_> = (0..41).map(|_| wait(&handle)).collect();
        for _ in 0..2 {
            for wait in &mut waits {
                let waker = Waker::from(Arc::new(Reentrant {
                    handle: handle.clone(),
                    lock,
                    calls: calls.clone(),
                }));
                assert!(
                    wait.as_mut()
                        .poll(&mut Context::from_waker(&waker))
                        .is_pending()
                );
            }
        }
        waits.pop();
        let dropped = calls.swap(0, Ordering::SeqCst);
        end(&handle);
        done.send((dropped, calls.load(Ordering::SeqCst))).unwrap();
    });
    assert_eq!(finished.recv_timeout(AMPLE), Ok((41 + 1, 2 * 40)));
}

#[test]
fn a_lifecycle() {
    let lock = |gate: &Lifecycle| assert!(gate.in_flight() <= 1);
    check(
        Lifecycle::new(),
        lock,
        |gate| boxed(gate.closed()),
        Lifecycle::close,
    );
    let gate = Lifecycle::new();
    let guard = gate.admit_owned();
    check(
        gate,
        lock,
        |gate| boxed(async { gate.idle(&ManualClock::new(), NEVER).await }),
        |_| drop(guard),
    );
}

#[test]
fn a_fixed_lifecycle() {
    let lock = |gate: &fixed::Lifecycle<64>| assert_eq!(gate.in_flight(), 0);
    check(
        fixed::Lifecycle::new(),
        lock,
        |gate| boxed(gate.closed()),
        fixed::Lifecycle::close,
    );
}

#[test]
fn a_readiness() {
    let new = || Readiness::new("db", FIRST).unwrap();
    let lock = |db: &Readiness| assert!(!db.failed_after_ready());
    check(
        new(),
        lock,
        |db| boxed(db.until_ready()),
        |db| db.ready(FIRST, ()).unwrap(),
    );
    check(
        new(),
        lock,
        |db| boxed(db.until_lost()),
        |db| db.shutdown(FIRST).unwrap(),
    );
}

#[test]
fn a_fixed_readiness() {
    let new = || fixed::Readiness::new(checked!(fixed::Name::new("db")), FIRST);
    let lock = |db: &fixed::Readiness<(), 64>| assert!(!db.failed_after_ready());
    check(
        new(),
        lock,
        |db| boxed(db.until_ready()),
        |db| db.ready(FIRST, ()).unwrap(),
    );
    check(
        new(),
        lock,
        |db| boxed(db.until_lost(FIRST)),
        |db| db.shutdown(FIRST).unwrap(),
    );
}

#[test]
fn a_scope() {
    let lock = |scope: &Scope| assert!(scope.child("step").is_ok());
    check(
        Scope::root(ManualClock::new()),
        lock,
        |scope| boxed(scope.cancelled()),
        Scope::cancel,
    );
}

#[test]
fn a_manual_clock() {
    let lock = |clock: &ManualClock| assert!(clock.now().as_nanos() <= 1_000_000);
    check(
        ManualClock::new(),
        lock,
        |clock| boxed(clock.sleep(ms(1))),
        |clock| clock.advance(ms(1)),
    );
}

#[test]
fn a_pool() {
    let ends: [fn(&Admission<char>); 2] = [Admission::close, |pool| {
        pool.set_policy(permits(41).policy());
    }];
    for end in ends {
        let pool = Admission::new(permits(1).policy());
        let _held = pool.try_acquire_owned(&'x');
        check(
            pool,
            |pool| assert!(pool.load().in_flight > 0),
            |pool| boxed(pool.acquire(&'a')),
            end,
        );
    }
}

#[test]
fn a_fixed_pool() {
    type Pool = fixed::Admission<char, 2, 64>;
    let ends: [fn(&Pool); 2] = [Pool::close, |pool| {
        pool.set_policy(permits(41).static_policy());
    }];
    for end in ends {
        let pool = Pool::new(permits(1).static_policy());
        std::mem::forget(pool.try_acquire(&'x'));
        check(
            pool,
            |pool| assert!(pool.load().in_flight > 0),
            |pool| boxed(pool.acquire(&'a')),
            end,
        );
    }
}
