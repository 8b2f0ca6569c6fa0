use std::fmt::Debug;
use std::time::Duration;

use tidegate_core::admission::{Admission, Charge, Load, Overflow, Refusal};

use crate::support::{NEVER, Probe, clock, ms, start};
use crate::terms::{Terms, permits};

on_both_handles!(
    equal_weights_alternate,
    weights_of_two_and_one_get_six_and_three_of_nine,
    a_tenant_is_served_in_order_of_arrival,
    a_full_tenant_queue_is_reported_before_a_full_total,
    a_queue_bound_of_zero_never_queues,
    trying_succeeds_exactly_when_waiting_would_not_wait,
    trying_cannot_take_a_permit_that_was_assigned,
    a_tenant_at_its_ceiling_blocks_nobody,
    a_tenant_at_its_ceiling_keeps_its_credit_and_place,
    a_dropped_waiter_frees_its_place,
    a_dropped_waiter_passes_its_permit_on,
    a_quiet_tenant_displaces_the_newest_waiter_of_the_longest_queue,
    a_policy_can_refuse_instead_of_displacing,
    by_time_a_long_job_costs_many_turns,
    the_reserve_is_kept_for_tenants_below_their_share,
    a_share_is_weighted,
    a_share_grows_when_another_tenant_leaves,
    a_limit_fires_with_no_other_activity,
    a_permit_wins_a_tie_with_the_limit,
    limits_of_zero_and_never_work,
    a_larger_pool_serves_waiters_at_once,
    a_smaller_policy_revokes_nothing_and_loses_nobody,
    new_weights_apply_to_those_already_waiting,
    the_charge_can_change_with_work_in_flight,
    closing_refuses_waiters_and_arrivals,
    a_waiter_is_woken_through_its_latest_waker,
    a_panic_releases_the_permit,
);

type Permit<'a> = Box<dyn Debug + 'a>;
type Answer<'a> = Result<Permit<'a>, Refusal<char>>;
type Waiter<'a> = Probe<'a, Answer<'a>>;
type New = fn(Terms) -> Box<dyn Pool>;

/// What both handles offer.
trait Pool {
    fn acquire(&self, tenant: char) -> Waiter<'_>;
    fn acquire_within(&self, tenant: char, limit: Duration) -> Waiter<'_>;
    fn try_acquire(&self, tenant: char) -> Answer<'_>;
    fn set_policy(&self, terms: Terms);
    fn close(&self);
    /// In flight, and queued.
    fn load(&self) -> (usize, usize);
    fn load_of(&self, tenant: char) -> (usize, usize);
}

type Fixed = tidegate_core::fixed::Admission<char, 8, 128>;

fn shared(terms: Terms) -> Box<dyn Pool> {
    Box::new(Admission::with_timer(terms.policy(), clock()))
}

fn fixed(terms: Terms) -> Box<dyn Pool> {
    Box::new(Fixed::new(terms.static_policy()))
}

fn boxed<'a>(permit: impl Debug + 'a) -> Permit<'a> {
    Box::new(permit)
}

fn pair(load: Load) -> (usize, usize) {
    (load.in_flight, load.queued)
}

macro_rules! alike {
    ($policy:ident) => {
        fn acquire(&self, tenant: char) -> Waiter<'_> {
            start(async move { Self::acquire(self, &tenant).await.map(boxed) })
        }
        fn try_acquire(&self, tenant: char) -> Answer<'_> {
            Self::try_acquire(self, &tenant).map(boxed)
        }
        fn set_policy(&self, terms: Terms) {
            Self::set_policy(self, terms.$policy());
        }
        fn close(&self) {
            Self::close(self);
        }
        fn load(&self) -> (usize, usize) {
            pair(Self::load(self))
        }
        fn load_of(&self, tenant: char) -> (usize, usize) {
            pair(Self::load_of(self, &tenant))
        }
    };
}

impl Pool for Admission<char> {
    alike!(policy);

    fn acquire_within(&self, tenant: char, limit: Duration) -> Waiter<'_> {
        start(async move { self.acquire_owned(tenant).within(limit).await.map(boxed) })
    }
}

impl Pool for Fixed {
    alike!(static_policy);

    fn acquire_within(&self, tenant: char, limit: Duration) -> Waiter<'_> {
        start(async move {
            Self::acquire_within(self, &tenant, &clock(), limit)
                .await
                .map(boxed)
        })
    }
}

impl dyn Pool {
    fn hold(&self, tenants: &str) -> Vec<Permit<'_>> {
        tenants
            .chars()
            .map(|tenant| self.try_acquire(tenant).unwrap())
            .collect()
    }

    fn queue(&self, tenants: &str) -> Vec<(char, Waiter<'_>)> {
        let mut line: Vec<_> = tenants
            .chars()
            .map(|tenant| (tenant, self.acquire(tenant)))
            .collect();
        assert!(line.iter_mut().all(|(_, waiter)| waiter.is_pending()));
        line
    }
}

/// Takes the one waiter that has been woken.
#[track_caller]
fn next<'a>(line: &mut Vec<(char, Waiter<'a>)>) -> (char, Permit<'a>) {
    let woken: Vec<_> = (0..line.len())
        .filter(|&index| line[index].1.is_woken())
        .collect();
    let [index] = woken[..] else {
        panic!("{woken:?} were woken")
    };
    let (tenant, waiter) = line.remove(index);
    (tenant, waiter.done().unwrap())
}

/// Passes one permit along `grants` times, and gives the order.
#[track_caller]
fn serve(line: &mut Vec<(char, Waiter<'_>)>, grants: usize) -> String {
    (0..grants).map(|_| next(line).0).collect()
}

fn equal_weights_alternate(new: New) {
    let pool = new(permits(1));
    let held = pool.hold("x");
    let mut line = pool.queue("aaaabbbcc");
    assert_eq!(
        (pool.load(), pool.load_of('a'), pool.load_of('x')),
        ((1, 9), (0, 4), (1, 0))
    );
    drop(held);
    assert_eq!(serve(&mut line, 9), "abcabcaba");
    assert_eq!(pool.load(), (0, 0));
}

fn weights_of_two_and_one_get_six_and_three_of_nine(new: New) {
    let pool = new(Terms {
        weights: &[('a', 2)],
        ..permits(1)
    });
    let held = pool.hold("x");
    let mut line = pool.queue("aaaaaaaaabbbbbbbbb");
    drop(held);
    assert_eq!(serve(&mut line, 9), "aabaabaab");
}

fn a_tenant_is_served_in_order_of_arrival(new: New) {
    for charge in [Charge::Count, Charge::Time] {
        let pool = new(Terms {
            charge,
            ..permits(1)
        });
        let held = pool.hold("a");
        let mut line = ['1', '2', '3', '4']
            .map(|name| (name, pool.acquire('a')))
            .into();
        drop(held);
        assert_eq!(serve(&mut line, 4), "1234");
    }
}

fn a_full_tenant_queue_is_reported_before_a_full_total(new: New) {
    let pool = new(Terms {
        queue_per_tenant: 2,
        queue_total: 2,
        overflow: Overflow::Refuse,
        ..permits(1)
    });
    let _held = (pool.hold("x"), pool.queue("aa"));
    let refusal = pool.acquire('a').done().unwrap_err();
    assert_eq!(
        refusal,
        Refusal::TenantAtCapacity {
            tenant: 'a',
            limit: 2
        }
    );
    assert_eq!(
        refusal.to_string(),
        "tenant 'a' already has 2 requests waiting (limit 2)"
    );
    assert_eq!(
        pool.acquire('b').done().unwrap_err(),
        Refusal::QueueFull { limit: 2 }
    );
    assert_eq!((pool.load(), pool.load_of('b')), ((1, 2), (0, 0)));
}

fn a_queue_bound_of_zero_never_queues(new: New) {
    for (terms, refusal) in [
        (
            Terms {
                queue_total: 0,
                ..permits(1)
            },
            Refusal::QueueFull { limit: 0 },
        ),
        (
            Terms {
                queue_per_tenant: 0,
                ..permits(1)
            },
            Refusal::TenantAtCapacity {
                tenant: 'b',
                limit: 0,
            },
        ),
    ] {
        let pool = new(terms);
        let _held = pool.acquire('a').done().unwrap();
        assert_eq!(pool.acquire('b').done().unwrap_err(), refusal);
    }
}

fn trying_succeeds_exactly_when_waiting_would_not_wait(new: New) {
    let pool = new(Terms {
        ceiling: 2,
        ..permits(3)
    });
    let _held = (pool.hold("aa"), pool.queue("a"));
    assert_eq!(
        pool.try_acquire('a').unwrap_err(),
        Refusal::WouldWait { limit: 2 }
    );
    // A waiter that cannot be served is in nobody's way.
    drop(pool.acquire('b').done().unwrap());
    let _last = pool.try_acquire('b').unwrap();
    assert_eq!(
        pool.try_acquire('c').unwrap_err(),
        Refusal::WouldWait { limit: 3 }
    );
    assert!(pool.acquire('c').is_pending());
}

fn trying_cannot_take_a_permit_that_was_assigned(new: New) {
    let pool = new(permits(1));
    let (held, waiter) = (pool.hold("a"), pool.acquire('b'));
    drop(held);
    assert!(pool.try_acquire('a').is_err());
    assert!(waiter.done().is_ok());
}

fn a_tenant_at_its_ceiling_blocks_nobody(new: New) {
    let pool = new(Terms {
        ceiling: 1,
        ..permits(2)
    });
    let (ceiling, other) = (pool.hold("a"), pool.hold("x"));
    let mut line = pool.queue("aabbb");
    drop(other);
    assert_eq!(serve(&mut line, 3), "bbb");
    drop(ceiling);
    assert_eq!(serve(&mut line, 2), "aa");
}

fn a_tenant_at_its_ceiling_keeps_its_credit_and_place(new: New) {
    let pool = new(Terms {
        ceiling: 1,
        weights: &[('a', 3)],
        ..permits(2)
    });
    let mut held = pool.hold("xy");
    let mut line = pool.queue("aaaaabbcc");
    held.pop();
    let (first, at_ceiling) = next(&mut line);
    held.pop();
    let (second, _kept) = next(&mut line);
    assert_eq!((first, second), ('a', 'b'));
    drop(at_ceiling);
    assert_eq!(serve(&mut line, 3), "aac");
}

fn a_dropped_waiter_frees_its_place(new: New) {
    let pool = new(Terms {
        queue_per_tenant: 1,
        queue_total: 1,
        ..permits(1)
    });
    let _held = pool.hold("x");
    for tenant in ('a'..='w').cycle().take(1000) {
        drop(pool.queue(&tenant.to_string()));
        assert_eq!(pool.load(), (1, 0));
    }
}

fn a_dropped_waiter_passes_its_permit_on(new: New) {
    let pool = new(permits(1));
    let (held, first, second) = (pool.hold("x"), pool.acquire('a'), pool.acquire('b'));
    drop(held);
    assert!(first.is_woken() && !second.is_woken());
    drop(first);
    assert!(second.done().is_ok());
    assert_eq!(pool.load(), (0, 0));
}

fn a_quiet_tenant_displaces_the_newest_waiter_of_the_longest_queue(new: New) {
    let pool = new(Terms {
        queue_total: 5,
        ..permits(1)
    });
    let held = pool.hold("x");
    let mut line = pool.queue("aabb");
    let newest = pool.acquire('b');
    assert_eq!(
        pool.acquire('b').done().unwrap_err(),
        Refusal::QueueFull { limit: 5 }
    );
    line.extend(pool.queue("c"));
    assert_eq!(newest.done().unwrap_err(), Refusal::Displaced { limit: 5 });
    assert_eq!(pool.load(), (1, 5));
    drop(held);
    assert_eq!(serve(&mut line, 5), "abcab");
}

fn a_policy_can_refuse_instead_of_displacing(new: New) {
    let pool = new(Terms {
        queue_total: 3,
        overflow: Overflow::Refuse,
        ..permits(1)
    });
    let _held = (pool.hold("x"), pool.queue("aaa"));
    assert_eq!(
        pool.acquire('b').done().unwrap_err(),
        Refusal::QueueFull { limit: 3 }
    );
    assert_eq!(pool.load_of('a'), (0, 3));
}

fn by_time_a_long_job_costs_many_turns(new: New) {
    let pool = new(Terms {
        charge: Charge::Time,
        ..permits(1)
    });
    let held = pool.hold("x");
    let mut line = pool.queue(&("a".repeat(10) + &"b".repeat(90)));
    drop(held);
    let mut long_jobs = 0;
    for _ in 0..66 {
        let (tenant, _permit) = next(&mut line);
        long_jobs += usize::from(tenant == 'a');
        clock().advance(ms(if tenant == 'a' { 100 } else { 10 }));
    }
    assert!((6..=7).contains(&long_jobs), "{long_jobs}");
}

fn the_reserve_is_kept_for_tenants_below_their_share(new: New) {
    let pool = new(Terms {
        reserve: 1,
        ..permits(4)
    });
    let _loud = (pool.hold("aaa"), pool.queue("aa"));
    let newcomer = pool.acquire('b').done().unwrap();
    assert_eq!(pool.load(), (4, 2));
    drop(newcomer);
    assert_eq!(pool.load(), (3, 2));
}

fn a_share_is_weighted(new: New) {
    // Of the 4 permits that are not reserved, three quarters are 3 and one quarter is 1.
    let pool = new(Terms {
        reserve: 4,
        weights: &[('a', 3)],
        ..permits(8)
    });
    let _held = pool.hold("bbbbaaa");
    assert!(pool.try_acquire('a').is_err() && pool.try_acquire('b').is_err());
    assert!(pool.try_acquire('c').is_ok());
}

fn a_share_grows_when_another_tenant_leaves(new: New) {
    let pool = new(Terms {
        reserve: 4,
        ..permits(10)
    });
    let (_held, leaver) = (pool.hold("aaaabb"), pool.hold("c"));
    let mut line = pool.queue("bb");
    drop(leaver);
    let _third = next(&mut line);
    assert_eq!(pool.load_of('b'), (3, 1));
}

fn a_limit_fires_with_no_other_activity(new: New) {
    let pool = new(permits(1));
    let _held = pool.hold("x");
    let waiter = pool.acquire_within('a', ms(50));
    clock().advance(ms(49));
    assert!(!waiter.is_woken());
    clock().advance(ms(1));
    assert_eq!(
        waiter.done().unwrap_err(),
        Refusal::TimedOut { limit: ms(50) }
    );
    assert_eq!((pool.load(), clock().next_deadline()), ((1, 0), None));
}

fn a_permit_wins_a_tie_with_the_limit(new: New) {
    let pool = new(permits(1));
    let (held, waiter) = (pool.hold("x"), pool.acquire_within('a', ms(50)));
    clock().advance(ms(50));
    drop(held);
    assert!(waiter.done().is_ok());
}

fn limits_of_zero_and_never_work(new: New) {
    let pool = new(permits(1));
    let held = pool.acquire_within('a', Duration::ZERO).done().unwrap();
    let refusal = pool.acquire_within('a', Duration::ZERO).done().unwrap_err();
    assert_eq!(
        refusal,
        Refusal::TimedOut {
            limit: Duration::ZERO
        }
    );
    let patient = pool.acquire_within('a', NEVER);
    assert_eq!(clock().next_deadline(), None);
    drop(held);
    assert!(patient.done().is_ok());
}

fn a_larger_pool_serves_waiters_at_once(new: New) {
    let pool = new(permits(1));
    let (_held, line) = (pool.hold("a"), pool.queue(&"ab".repeat(40)));
    pool.set_policy(permits(81));
    assert_eq!(pool.load(), (81, 0));
    assert!(line.iter().all(|(_, waiter)| waiter.is_woken()));
}

fn a_smaller_policy_revokes_nothing_and_loses_nobody(new: New) {
    let pool = new(permits(3));
    let (mut held, mut line) = (pool.hold("xxx"), pool.queue("aaab"));
    pool.set_policy(Terms {
        queue_per_tenant: 0,
        queue_total: 0,
        ..permits(1)
    });
    assert_eq!(pool.load(), (3, 4));
    held.truncate(1);
    assert_eq!(pool.load(), (1, 4));
    drop(held);
    assert_eq!(serve(&mut line, 4), "abaa");
}

fn new_weights_apply_to_those_already_waiting(new: New) {
    let pool = new(Terms {
        weights: &[('a', 1000)],
        ..permits(1)
    });
    let (held, mut line) = (pool.hold("x"), pool.queue("aaaaaabbbbbb"));
    drop(held);
    let first = next(&mut line);
    pool.set_policy(Terms {
        weights: &[('b', 3)],
        ..permits(1)
    });
    drop(first);
    assert_eq!(serve(&mut line, 8), "abbbabbb");
}

fn the_charge_can_change_with_work_in_flight(new: New) {
    let pool = new(permits(1));
    let (held, mut line) = (pool.hold("a"), pool.queue("aaabbb"));
    pool.set_policy(Terms {
        charge: Charge::Time,
        ..permits(1)
    });
    clock().advance(ms(10_000));
    drop(held);
    let (first, permit) = next(&mut line);
    assert_eq!(first, 'b');
    pool.set_policy(permits(1));
    drop(permit);
    assert_eq!(serve(&mut line, 5), "babaa");
}

fn closing_refuses_waiters_and_arrivals(new: New) {
    let pool = new(permits(1));
    let (held, line) = (pool.hold("x"), pool.queue(&"ab".repeat(40)));
    pool.close();
    for (_, waiter) in line {
        assert_eq!(waiter.done().unwrap_err(), Refusal::Closed);
    }
    assert_eq!(pool.load(), (1, 0));
    drop(held);
    assert_eq!(pool.acquire('a').done().unwrap_err(), Refusal::Closed);
    assert_eq!(pool.try_acquire('a').unwrap_err(), Refusal::Closed);
}

fn a_waiter_is_woken_through_its_latest_waker(new: New) {
    let pool = new(permits(1));
    let (held, mut waiter) = (pool.hold("x"), pool.acquire('a'));
    waiter.move_to_another_task();
    drop(held);
    assert!(waiter.done().is_ok());
}

fn a_panic_releases_the_permit(new: New) {
    let pool = new(permits(1));
    let (held, waiter) = (pool.hold("x"), pool.acquire('a'));
    let panicked = tidegate_core::runtime::Panic::catch(move || assert!(held.is_empty()));
    assert!(panicked.is_err() && waiter.done().is_ok());
}

#[test]
fn the_shorter_of_the_two_wait_limits_applies() {
    let policy = permits(1).policy().into_builder().max_wait(ms(30));
    let pool = Admission::with_timer(policy.build().unwrap(), clock());
    let _held = pool.try_acquire(&'x').unwrap();
    let waiters = [10, 99].map(|limit| start(pool.acquire(&'a').within(ms(limit))));
    pool.set_policy(permits(1).policy());
    let mut unlimited = start(pool.acquire(&'a'));
    clock().advance(ms(30));
    let refusals = waiters.map(|waiter| waiter.done().unwrap_err());
    assert_eq!(
        refusals,
        [10, 30].map(|limit| Refusal::TimedOut { limit: ms(limit) })
    );
    assert!(unlimited.is_pending());
}

#[test]
fn an_owned_permit_outlives_its_pool_and_its_thread() {
    let pool = Admission::new(permits(1).policy());
    let permit = pool.try_acquire_owned(&'a').unwrap();
    let waiter = start(pool.acquire_owned('b'));
    drop(pool);
    std::thread::spawn(move || drop(permit)).join().unwrap();
    assert!(waiter.done().is_ok());
}

#[test]
fn a_request_arrives_at_its_first_poll() {
    let pool = Admission::new(permits(1).policy());
    let _unpolled = pool.acquire(&'a');
    assert_eq!(pool.load(), Load::default());
}

#[test]
fn a_policys_wait_limit_of_zero_admits_at_once_or_not_at_all() {
    let limit = Duration::ZERO;
    let policy = permits(1).policy().into_builder().max_wait(limit);
    let pool = Admission::with_timer(policy.build().unwrap(), clock());
    let _held = start(pool.acquire(&'a')).done().unwrap();
    let refusal = start(pool.acquire(&'b')).done().unwrap_err();
    assert_eq!(
        (refusal, pool.load().queued),
        (Refusal::TimedOut { limit }, 0)
    );
}
