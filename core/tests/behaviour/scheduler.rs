//! The scheduler driven by hand.

use tidegate_core::admission::{Load, Refusal, Scheduler};
use tidegate_core::storage::Growable;
use tidegate_core::time::Instant;

use crate::terms::permits;

const NOW: Instant = Instant::ZERO;

#[test]
fn it_tells_when_it_has_closed() {
    let mut scheduler = Scheduler::<_, Growable>::new(permits(1).policy());
    assert!(!scheduler.is_closed());
    scheduler.close();
    assert!(scheduler.is_closed());
    assert_eq!(
        scheduler.try_arrive(&'a', &NOW).unwrap_err(),
        Refusal::Closed
    );
}

#[test]
fn another_schedulers_grant_frees_nothing_for_a_tenant_that_only_waits() {
    let new = || Scheduler::<_, Growable>::new(permits(2).policy());
    let (mut ours, mut theirs) = (new(), new());
    let _held = ['a', 'a'].map(|tenant| ours.try_arrive(&tenant, &NOW).unwrap());
    let _queued = ours.arrive(&'b', &NOW, || ()).unwrap();
    let [_, foreign] = ['a', 'b'].map(|tenant| theirs.try_arrive(&tenant, &NOW).unwrap());

    ours.release(foreign, &NOW);
    let Load {
        in_flight, queued, ..
    } = ours.load();
    assert_eq!((in_flight, queued), (2, 1));
}
