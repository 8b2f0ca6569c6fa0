//! The work for each grant, counted in tenants looked at, must not grow with their number.

use core::time::Duration;

use super::Scheduler;
use crate::admission::{Charge, Policy, PolicyBuilder, Priority};
use crate::storage::Growable;
use crate::time::Instant;

const TENANTS: usize = 2_000;
const GRANTS: usize = 20_000;

/// Every tenant stays backlogged. Those numbered below `stuck` never give their first permit back.
fn visits_per_grant(policy: PolicyBuilder<usize>, stuck: usize, job: fn(usize) -> u64) -> usize {
    let policy = policy.queue_total(65_536).build().unwrap();
    let mut scheduler = Scheduler::<_, Growable, Growable, usize>::new(policy);
    let mut now = Instant::ZERO;
    for tenant in 0..stuck {
        let _never_released = scheduler.try_arrive(&tenant, &now).unwrap();
    }
    let mut running = (stuck, scheduler.try_arrive(&stuck, &now).unwrap());
    for tenant in (0..TENANTS).chain(0..TENANTS) {
        let _queued = scheduler.arrive(&tenant, &now, || tenant).unwrap();
    }
    for _ in 0..GRANTS {
        let (tenant, grant) = running;
        now += Duration::from_micros(job(tenant));
        scheduler.release(grant, &now);
        let (ticket, _) = scheduler.next_answered().unwrap();
        let (grant, tenant) = scheduler.claim(ticket).unwrap();
        let _queued = scheduler.arrive(&tenant, &now, || tenant).unwrap();
        running = (tenant, grant.unwrap());
    }
    scheduler.lanes[Priority::Normal].round.visits / GRANTS
}

#[test]
fn one_tenants_short_jobs_do_not_cost_a_pass_over_the_rest() {
    let job = |tenant| if tenant == 7 { 100 } else { 1_000_000 };
    let visits = visits_per_grant(Policy::builder(1).charge_by_time(), 0, job);
    assert!((1..=20).contains(&visits), "{visits}");
}

#[test]
fn blocked_tenants_are_not_looked_at_again() {
    for charge in [Charge::Count, Charge::Time] {
        let pool = Policy::builder(TENANTS - 1).charge(charge);
        for policy in [pool.clone().per_tenant_limit(1), pool.reserve(1)] {
            let visits = visits_per_grant(policy, TENANTS - 2, |_| 1_000);
            assert!((1..=20).contains(&visits), "{visits} by {charge:?}");
        }
    }
}
