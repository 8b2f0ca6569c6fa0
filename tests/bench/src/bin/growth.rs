//! How the scheduler's cost grows with tenants and waiters, in time and in memory.

use std::alloc::System;
use std::collections::VecDeque;
use std::pin::Pin;
use std::task::{Context, Waker};
use std::time::{Duration, Instant};

use stats_alloc::{INSTRUMENTED_SYSTEM, Region, StatsAlloc};
use tidegate::admission::{Admission, Arrival, Charge, Grant, Policy, Scheduler};
use tidegate::storage::Growable;
use tidegate::{BoxError, time};

#[global_allocator]
static ALLOCATOR: &StatsAlloc<System> = &INSTRUMENTED_SYSTEM;

const MOST_WAITERS: usize = 65_536;
const STEPS: u32 = 200_000;

/// Each waiter carries its tenant.
type Machine = Scheduler<Policy<usize>, Growable, Growable, usize>;

fn main() -> Result<(), BoxError> {
    println!("One release, grant and new arrival, with half the tenants holding and half waiting:");
    for tenants in [10, 1_000, 100_000] {
        let (count, time) = (
            decision(tenants, Charge::Count)?,
            decision(tenants, Charge::Time)?,
        );
        println!("{tenants:>9} tenants  {count:6.1} ns by count  {time:6.1} ns by time");
    }
    println!("Cancelling a waiter anywhere in the queue, and queuing another:");
    for waiters in [10, MOST_WAITERS] {
        println!("{waiters:>9} waiters  {:6.1} ns", cancellation(waiters)?);
    }
    let (one, all) = (
        heap_per_waiter(|_| 1)?,
        heap_per_waiter(|waiter| waiter + 1)?,
    );
    println!(
        "Heap: {one} bytes a waiter, and {} bytes a tenant with an 8-byte key.",
        all - one
    );
    Ok(())
}

fn policy(permits: usize, charge: Charge) -> Result<Policy<usize>, BoxError> {
    Ok(Policy::builder(permits)
        .queue_total(MOST_WAITERS)
        .queue_per_tenant(MOST_WAITERS)
        .charge(charge)
        .build()?)
}

/// The median of several rounds, in nanoseconds a step.
fn measure(mut step: impl FnMut() -> Result<(), BoxError>) -> Result<f64, BoxError> {
    let mut rounds = Vec::new();
    for _ in 0..9 {
        let start = Instant::now();
        (0..STEPS).try_for_each(|_| step())?;
        rounds.push(start.elapsed());
    }
    rounds.sort();
    Ok(rounds[rounds.len() / 2].as_secs_f64() * 1e9 / f64::from(STEPS))
}

fn decision(tenants: usize, charge: Charge) -> Result<f64, BoxError> {
    let (mut machine, mut now) = (
        Machine::new(policy(tenants / 2, charge)?),
        time::Instant::ZERO,
    );
    let mut running = VecDeque::<(Grant, usize)>::new();
    for tenant in 0..tenants {
        if let Arrival::Admitted(grant) = machine.arrive(&tenant, &now, || tenant)? {
            running.push_back((grant, tenant));
        }
    }
    measure(|| {
        now += Duration::from_micros(10);
        let (grant, tenant) = running.pop_front().ok_or("nothing is running")?;
        machine.release(grant, &now);
        let (ticket, _) = machine.next_answered().ok_or("nobody was granted")?;
        let (granted, next) = machine.claim(ticket).ok_or("no answer")?;
        running.push_back((granted?, next));
        assert!(matches!(
            machine.arrive(&tenant, &now, || tenant)?,
            Arrival::Queued(_)
        ));
        Ok(())
    })
}

fn cancellation(waiters: usize) -> Result<f64, BoxError> {
    let (mut machine, now) = (Machine::new(policy(1, Charge::Count)?), time::Instant::ZERO);
    let _held = machine.try_arrive(&0, &now)?;
    let queue = |machine: &mut Machine| match machine.arrive(&0, &now, || 0)? {
        Arrival::Queued(ticket) => Ok::<_, BoxError>(ticket),
        Arrival::Admitted(_) => Err("a permit was free".into()),
    };
    let mut tickets = (0..waiters)
        .map(|_| queue(&mut machine))
        .collect::<Result<Vec<_>, _>>()?;
    let mut next = 0;
    measure(|| {
        next = (next + 7919) % waiters;
        machine
            .cancel(tickets[next], &now)
            .ok_or("it was not waiting")?;
        tickets[next] = queue(&mut machine)?;
        Ok(())
    })
}

/// What a real pool allocates for a full queue, whose waiters belong to the tenants given.
fn heap_per_waiter(tenant_of: fn(usize) -> usize) -> Result<usize, BoxError> {
    // With the one that holds the permit, that fills the tables to a power of two.
    let waiters = MOST_WAITERS - 1;
    let pool = Admission::new(policy(1, Charge::Count)?);
    let _held = pool.try_acquire(&0)?;
    let mut futures: Vec<_> = (0..waiters)
        .map(|waiter| pool.acquire_owned(tenant_of(waiter)))
        .collect();
    let region = Region::new(ALLOCATOR);
    let cx = &mut Context::from_waker(Waker::noop());
    assert!(
        futures
            .iter_mut()
            .all(|future| Pin::new(future).poll(cx).is_pending())
    );
    let change = region.change();
    Ok((change.bytes_allocated - change.bytes_deallocated) / waiters)
}
