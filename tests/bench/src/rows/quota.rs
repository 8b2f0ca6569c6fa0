//! Take one unit from a tenant's quota, which has plenty left and is never full again.

use std::hint::black_box;
use std::num::NonZeroU32;

use governor::RateLimiter;
use tidegate::admission::{Admission, Policy, Quota, Tenant};

use crate::measure::{Measured, compare, timed};

const TIMES: usize = 100_000;
const PER_MINUTE: NonZeroU32 = NonZeroU32::new(600).unwrap();
const BURST: NonZeroU32 = NonZeroU32::new(1_000_000).unwrap();

pub(super) fn check() -> Measured {
    let names = (0..5_000).map(|n| Tenant::new(&format!("tenant-{n}")));
    let tenants: Vec<_> = names.collect::<Result<_, _>>()?;
    let quota = Quota::per_minute(PER_MINUTE.get().into()).burst(BURST.get().into());
    let ours = Admission::new(Policy::builder(1).quota(quota).build()?);
    let peer = RateLimiter::keyed(governor::Quota::per_minute(PER_MINUTE).allow_burst(BURST));
    let each = |allows: &dyn Fn(&Tenant) -> bool| {
        timed(|| {
            match tenants
                .iter()
                .cycle()
                .take(TIMES)
                .all(|it| black_box(allows(it)))
            {
                true => Ok(()),
                false => Err("a quota ran out".into()),
            }
        })
    };
    compare(
        TIMES,
        || each(&|tenant| ours.spend(tenant, 1).is_ok()),
        || each(&|tenant| peer.check_key(tenant).is_ok()),
    )
}
