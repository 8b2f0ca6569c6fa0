//! Logs and metrics for one request. With neither feature, all of it compiles to nothing.

#[cfg(feature = "metrics")]
pub(super) use measured::{Observer, Trace};
#[cfg(not(feature = "metrics"))]
pub(super) use unmeasured::{Observer, Trace};

fn log_refusal(cause: &'static str) {
    crate::telemetry::log!(DEBUG, cause = cause, "permit refused");
}

#[cfg(not(feature = "metrics"))]
mod unmeasured {
    use core::marker::PhantomData;

    use crate::admission::{Key, Work};
    use crate::time::{Instant, TimerHandle};

    pub(crate) struct Observer<K>(PhantomData<K>);

    impl<K> Observer<K> {
        pub(crate) fn new() -> Self {
            Self(PhantomData)
        }

        pub(crate) fn report_size(&self, _: impl FnOnce() -> (usize, bool)) {}
    }

    #[derive(Default)]
    pub(crate) struct Trace(());

    impl Trace {
        pub(in crate::admission::shared) fn begin<K: Key>(
            _: &Observer<K>,
            _: &K,
            _: &Work,
            _: impl FnOnce() -> bool,
        ) -> Self {
            Self(())
        }
        pub(crate) fn is_measured(&self) -> bool {
            false
        }
        pub(crate) fn queued(&mut self, _: Instant) {}
        pub(crate) fn granted(&mut self, _: &TimerHandle) {}
        pub(crate) fn set_cost(&mut self, _: u32) {}
        pub(crate) fn end(&mut self) {}
        pub(crate) fn refused(&mut self, cause: &'static str) {
            super::log_refusal(cause);
        }
    }
}

#[cfg(feature = "metrics")]
mod measured {
    use alloc::boxed::Box;
    use alloc::collections::BTreeMap;
    use alloc::string::{String, ToString};
    use alloc::sync::{Arc, Weak};
    use core::fmt::Display;
    use std::sync::{Mutex, OnceLock, PoisonError, RwLock};

    use hashbrown::HashMap;

    use crate::admission::work::Kind;
    use crate::admission::{Key, Priority, Work};
    use crate::telemetry::metrics;
    use crate::time::{Clock, Instant, TimerHandle};

    /// How many tenants get series of their own by arriving, and how many more by having a weight.
    const NAMED: usize = 64;

    pub(crate) struct Observer<K>(OnceLock<Labels<K>>);

    struct Labels<K> {
        pool: Arc<str>,
        name: fn(&K) -> String,
        named: RwLock<HashMap<K, Arc<Series>>>,
        other: Arc<Series>,
        permits: Gauge,
        shedding: Gauge,
        /// What this pool has added to those two.
        size: Mutex<[f64; 2]>,
    }

    struct Series {
        pool: Arc<str>,
        tenant: String,
        in_flight: Gauge,
        queued: Gauge,
        wait: metrics::Series,
        /// By priority.
        cost: [metrics::Series; 3],
    }

    /// A count, published under its own lock so that the latest value is the one that stands.
    struct Gauge(Arc<Count>, metrics::Series);

    type Count = Mutex<f64>;

    /// Pools that report under one name add up, so their gauges share counts.
    static COUNTS: Mutex<BTreeMap<[String; 3], Weak<Count>>> = Mutex::new(BTreeMap::new());

    impl Gauge {
        fn new(series: metrics::Series, key: [&str; 3]) -> Self {
            let mut counts = COUNTS.lock().unwrap_or_else(PoisonError::into_inner);
            counts.retain(|_, count| count.strong_count() > 0);
            let known = counts.entry(key.map(String::from)).or_default();
            let gauge = Self(known.upgrade().unwrap_or_default(), series);
            *known = Arc::downgrade(&gauge.0);
            drop(counts);
            gauge.add(0.0);
            gauge
        }

        fn add(&self, change: f64) {
            let mut count = self.0.lock().unwrap_or_else(PoisonError::into_inner);
            *count += change;
            self.1.update(*count);
        }
    }

    impl<K: Key> Observer<K> {
        pub(crate) fn new() -> Self {
            Self(OnceLock::new())
        }

        pub(crate) fn report_metrics(&self, pool: &str)
        where
            K: Display,
        {
            self.0.get_or_init(|| {
                let gauge = |metric, name| {
                    Gauge::new(
                        metrics::Series::new(metric, &[("pool", pool)]),
                        [pool, "", name],
                    )
                };
                let (permits, shedding) = (
                    gauge(metrics::PERMITS, "permits"),
                    gauge(metrics::SHEDDING, "shedding"),
                );
                let pool = Arc::from(pool);
                let other = Series::new(&pool, "(other)".into());
                Labels {
                    pool,
                    name: K::to_string,
                    named: RwLock::default(),
                    other,
                    permits,
                    shedding,
                    size: Mutex::default(),
                }
            });
        }

        /// `read` gives the size of the pool, and whether it is shedding.
        #[inline]
        pub(crate) fn report_size(&self, read: impl FnOnce() -> (usize, bool)) {
            if let Some(labels) = self.0.get() {
                labels.set_size(read);
            }
        }
    }

    impl<K> Labels<K> {
        fn set_size(&self, read: impl FnOnce() -> (usize, bool)) {
            let mut size = self.size.lock().unwrap_or_else(PoisonError::into_inner);
            let (permits, shedding) = read();
            let now = [permits as f64, u8::from(shedding).into()];
            let before = core::mem::replace(&mut *size, now);
            self.permits.add(now[0] - before[0]);
            self.shedding.add(now[1] - before[1]);
        }
    }

    impl<K> Drop for Labels<K> {
        fn drop(&mut self) {
            self.set_size(|| (0, false));
        }
    }

    impl<K: Key> Labels<K> {
        fn series(&self, tenant: &K, has_weight: impl FnOnce() -> bool) -> Arc<Series> {
            let known = self.named.read().unwrap_or_else(PoisonError::into_inner);
            if let Some(series) = known.get(tenant) {
                return series.clone();
            }
            let taken = known.len();
            drop(known);
            let room = if taken >= NAMED && has_weight() {
                2 * NAMED
            } else {
                NAMED
            };
            if taken >= room {
                return self.other.clone();
            }
            let mut named = self.named.write().unwrap_or_else(PoisonError::into_inner);
            if named.len() >= room {
                return named.get(tenant).unwrap_or(&self.other).clone();
            }
            let new = || Series::new(&self.pool, (self.name)(tenant));
            named.entry(tenant.clone()).or_insert_with(new).clone()
        }
    }

    impl Series {
        fn new(pool: &Arc<str>, tenant: String) -> Arc<Self> {
            metrics::describe();
            let series =
                |metric| metrics::Series::new(metric, &[("pool", pool), ("tenant", &tenant)]);
            Arc::new(Self {
                in_flight: Gauge::new(series(metrics::IN_FLIGHT), [pool, &tenant, "in_flight"]),
                queued: Gauge::new(series(metrics::QUEUED), [pool, &tenant, "queued"]),
                wait: series(metrics::WAIT),
                cost: [Priority::Low, Priority::Normal, Priority::High].map(|priority| {
                    let labels = [
                        ("pool", &**pool),
                        ("tenant", &tenant),
                        ("priority", priority.label()),
                    ];
                    metrics::Series::new(metrics::COST, &labels)
                }),
                pool: pool.clone(),
                tenant,
            })
        }
    }

    /// Boxed, so that a pool which reports nothing carries one empty pointer.
    #[derive(Default)]
    pub(crate) struct Trace(Option<Box<Request>>);

    struct Request {
        series: Arc<Series>,
        step: Step,
        work: Work,
    }

    enum Step {
        Arrived,
        Queued(Instant),
        InFlight,
    }

    impl Trace {
        #[inline]
        pub(in crate::admission::shared) fn begin<K: Key>(
            observer: &Observer<K>,
            tenant: &K,
            work: &Work,
            has_weight: impl FnOnce() -> bool,
        ) -> Self {
            let request = |labels: &Labels<K>| Request {
                series: labels.series(tenant, has_weight),
                step: Step::Arrived,
                work: *work,
            };
            Self(observer.0.get().map(|labels| Box::new(request(labels))))
        }

        #[inline]
        pub(crate) fn is_measured(&self) -> bool {
            self.0.is_some()
        }

        #[inline]
        pub(crate) fn queued(&mut self, since: Instant) {
            if let Some(request) = &mut self.0 {
                request.series.queued.add(1.0);
                request.step = Step::Queued(since);
            }
        }

        #[inline]
        pub(crate) fn granted(&mut self, timer: &TimerHandle) {
            if let Some(request) = &mut self.0 {
                request.granted(timer);
            }
        }

        pub(crate) fn refused(&mut self, cause: &'static str) {
            super::log_refusal(cause);
            if let Some(request) = &self.0 {
                let Series { pool, tenant, .. } = &*request.series;
                let labels = [("pool", &**pool), ("tenant", tenant), ("cause", cause)];
                metrics::REFUSALS.update(&labels, 1.0);
            }
        }

        pub(crate) fn set_cost(&mut self, cost: u32) {
            if let Some(request) = &mut self.0 {
                request.work.cost = cost;
            }
        }

        #[inline]
        pub(crate) fn end(&mut self) {
            self.0 = None;
        }
    }

    impl Request {
        fn granted(&mut self, timer: &TimerHandle) {
            let mut waited = core::time::Duration::ZERO;
            if let Step::Queued(since) = core::mem::replace(&mut self.step, Step::InFlight) {
                self.series.queued.add(-1.0);
                waited = timer.now() - since;
            } else {
                // A tenant that never queues keeps this series from going idle too.
                self.series.queued.add(0.0);
            }
            self.series.wait.update(waited.as_secs_f64());
            self.series.in_flight.add(1.0);
        }
    }

    impl Drop for Request {
        fn drop(&mut self) {
            match self.step {
                Step::Arrived => {}
                Step::Queued(_) => self.series.queued.add(-1.0),
                Step::InFlight => {
                    self.series.in_flight.add(-1.0);
                    if self.work.kind != Kind::Resumed {
                        self.series.cost[self.work.priority as usize].update(self.work.cost.into());
                    }
                }
            }
        }
    }
}
