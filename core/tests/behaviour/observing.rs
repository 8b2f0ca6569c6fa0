//! The snapshot and the metrics.

use std::collections::BTreeMap;
use std::sync::{Arc, Mutex};

use metrics::{
    Counter, CounterFn, Gauge, GaugeFn, Histogram, HistogramFn, Key, KeyName, Metadata, Recorder,
    SharedString, Unit,
};
use tidegate_core::admission::{Admission, Policy};
use tidegate_core::lifecycle::Lifecycle;

use crate::support::{clock, ms, start, tenant};
use crate::terms::{Terms, permits};

#[test]
fn a_snapshot_tells_who_holds_who_waits_and_for_how_long() {
    let pool = Admission::with_timer(
        Terms {
            weights: &[('b', 3)],
            ..permits(3)
        }
        .policy(),
        clock(),
    );
    drop(pool.try_acquire(&'x'));
    let _held = [&'a', &'b', &'b'].map(|tenant| pool.try_acquire(tenant));
    let _oldest = start(pool.acquire(&'c'));
    clock().advance(ms(200));
    let _later = [&'c', &'a'].map(|tenant| start(pool.acquire(tenant)));
    clock().advance(ms(50));

    let snapshot = pool.snapshot();
    let waits = snapshot
        .tenants
        .iter()
        .map(|row| (row.tenant, row.longest_wait));
    assert!(waits.eq([('b', ms(0)), ('a', ms(50)), ('c', ms(250))]));
    assert!(
        snapshot.to_string().lines().eq([
            "3 of 3 permits held, 3 waiting",
            "  held  waiting  longest wait  weight  tenant",
            "     2        0         0.0ns       3  'b'",
            "     1        1        50.0ms       1  'a'",
            "     0        2       250.0ms       1  'c'",
        ]),
        "{snapshot}"
    );
}

/// Every series, by its name and label values. A histogram keeps its sum.
#[derive(Default)]
struct Page(Mutex<BTreeMap<String, Arc<Value>>>);

#[derive(Default)]
struct Value(Mutex<f64>);

impl Page {
    fn series(&self, key: &Key) -> Arc<Value> {
        let labels: String = key
            .labels()
            .map(|label| format!(" {}={}", label.key(), label.value()))
            .collect();
        self.0
            .lock()
            .unwrap()
            .entry(format!("{}{labels}", key.name()))
            .or_default()
            .clone()
    }

    #[track_caller]
    fn read(&self, series: &str) -> f64 {
        *self.0.lock().unwrap()[&format!("tidegate_{series}")]
            .0
            .lock()
            .unwrap()
    }

    fn len(&self) -> usize {
        self.0.lock().unwrap().len()
    }
}

impl Recorder for Page {
    fn describe_counter(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_gauge(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}
    fn describe_histogram(&self, _: KeyName, _: Option<Unit>, _: SharedString) {}

    fn register_counter(&self, key: &Key, _: &Metadata<'_>) -> Counter {
        Counter::from_arc(self.series(key))
    }

    fn register_gauge(&self, key: &Key, _: &Metadata<'_>) -> Gauge {
        Gauge::from_arc(self.series(key))
    }

    fn register_histogram(&self, key: &Key, _: &Metadata<'_>) -> Histogram {
        Histogram::from_arc(self.series(key))
    }
}

impl GaugeFn for Value {
    fn increment(&self, by: f64) {
        *self.0.lock().unwrap() += by;
    }

    fn decrement(&self, by: f64) {
        GaugeFn::increment(self, -by);
    }

    fn set(&self, value: f64) {
        *self.0.lock().unwrap() = value;
    }
}

impl CounterFn for Value {
    fn increment(&self, by: u64) {
        GaugeFn::increment(self, by as f64);
    }

    fn absolute(&self, value: u64) {
        self.set(value as f64);
    }
}

impl HistogramFn for Value {
    fn record(&self, value: f64) {
        GaugeFn::increment(self, value);
    }
}

#[test]
fn gauges_follow_every_way_that_a_request_can_end() {
    let page = Page::default();
    let _installed = metrics::set_default_local_recorder(&page);
    let pool = Admission::with_timer(
        Terms {
            queue_per_tenant: 4,
            ..permits(1)
        }
        .policy(),
        clock(),
    );
    drop(pool.try_acquire(&'a'));
    assert_eq!(page.len(), 0);
    pool.report_metrics("api");
    let read = |name: &str| page.read(&format!("admission_{name} pool=api tenant=a"));
    let gauges = || (read("in_flight"), read("queued"));

    let held = pool.try_acquire(&'a');
    let [served, dropped, closed] = [(); 3].map(|()| start(pool.acquire(&'a')));
    let timed_out = start(pool.acquire(&'a').within(ms(250)));
    assert!(start(pool.acquire(&'a')).done().is_err() && pool.try_acquire(&'a').is_err());
    assert_eq!(gauges(), (1.0, 4.0));
    clock().advance(ms(250));
    drop((timed_out.done(), dropped, held));
    let permit = served.done();
    assert_eq!((gauges(), read("wait_seconds")), ((1.0, 1.0), 0.25));
    pool.close();
    drop((closed.done(), permit));
    assert_eq!(gauges(), (0.0, 0.0));
    for cause in ["tenant_at_capacity", "would_wait", "timed_out", "closed"] {
        assert_eq!(
            page.read(&format!(
                "admission_refusals_total pool=api tenant=a cause={cause}"
            )),
            1.0
        );
    }
}

#[test]
fn pools_that_report_under_one_name_add_up() {
    let page = Page::default();
    let _installed = metrics::set_default_local_recorder(&page);
    let pools = [(); 2].map(|()| Admission::with_timer(permits(1).policy(), clock()));
    let [first, _second] = pools.each_ref().map(|pool| {
        pool.report_metrics("sharded");
        pool.try_acquire(&'a').unwrap()
    });
    let held = || page.read("admission_in_flight pool=sharded tenant=a");
    assert_eq!(held(), 2.0);
    drop(first);
    assert_eq!(held(), 1.0);
}

#[test]
fn tenant_labels_are_bounded_and_weighted_tenants_keep_theirs() {
    let page = Page::default();
    let _installed = metrics::set_default_local_recorder(&page);
    let weighted = (0..100).map(|number| (tenant(&format!("paying-{number}")), 2));
    let pool = Admission::new(Policy::builder(20_000).weights(weighted).build().unwrap());
    pool.report_metrics("api");
    let arrive = |kind: &str, count| -> Vec<_> {
        (0..count)
            .map(|number| {
                pool.try_acquire(&tenant(&format!("{kind}-{number}")))
                    .unwrap()
            })
            .collect()
    };

    let _one_off = arrive("one-off", 10_000);
    assert_eq!(page.len(), 3 * (64 + 1) + 2);
    assert_eq!(
        page.read("admission_in_flight pool=api tenant=(other)"),
        10_000.0 - 64.0
    );
    let _paying = arrive("paying", 100);
    assert_eq!(page.len(), 3 * (128 + 1) + 2);
    assert_eq!(
        page.read("admission_in_flight pool=api tenant=paying-0"),
        1.0
    );
}

#[test]
fn the_phase_is_a_gauge() {
    let (page, gate) = (Page::default(), Lifecycle::new());
    let _installed = metrics::set_default_local_recorder(&page);
    gate.drain();
    assert_eq!(page.read("lifecycle_phase"), 1.0);
    gate.abandon();
    gate.drain();
    assert_eq!(page.read("lifecycle_phase"), 2.0);
}
