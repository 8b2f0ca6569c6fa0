//! Logs and metrics for one request. With neither feature, all of it compiles to nothing.

#[cfg(feature = "metrics")]
pub(super) use measured::{Observer, Trace};
#[cfg(not(feature = "metrics"))]
pub(super) use unmeasured::{Observer, Trace};

#[cfg_attr(not(feature = "tracing"), expect(unused_variables))]
fn log_refusal(cause: &'static str) {
    #[cfg(feature = "tracing")]
    tracing::debug!(cause, "permit refused");
}

#[cfg(not(feature = "metrics"))]
mod unmeasured {
    use core::marker::PhantomData;

    use crate::admission::Key;
    use crate::admission::shared::Shared;
    use crate::time::{Instant, TimerHandle};

    pub(crate) struct Observer<K>(PhantomData<K>);

    impl<K> Observer<K> {
        pub(crate) fn new() -> Self {
            Self(PhantomData)
        }
    }

    #[derive(Default)]
    pub(crate) struct Trace(());

    impl Trace {
        pub(in crate::admission) fn begin<K: Key>(pool: &Shared<K>, _: &K) -> Self {
            let Observer(_) = pool.observer;
            Self(())
        }
        pub(crate) fn queued(&mut self, _: Instant) {}
        pub(crate) fn granted(&mut self, _: &TimerHandle) {}
        pub(crate) fn end(&mut self) {}
        pub(crate) fn refused(&mut self, cause: &'static str) {
            super::log_refusal(cause);
        }
    }
}

#[cfg(feature = "metrics")]
mod measured {
    use alloc::boxed::Box;
    use alloc::string::{String, ToString};
    use alloc::sync::Arc;
    use core::fmt::Display;
    use std::sync::{OnceLock, PoisonError, RwLock};

    use hashbrown::HashMap;
    use metrics::{Gauge, Histogram, Label, counter, gauge, histogram};

    use crate::admission::Key;
    use crate::admission::shared::Shared;
    use crate::admission::waiting::Pool;
    use crate::sync::Lock;
    use crate::time::{Clock, Instant, TimerHandle};

    /// How many tenants get series of their own by arriving, and how many more by having a weight.
    const NAMED: usize = 64;

    pub(crate) struct Observer<K>(OnceLock<Labels<K>>);

    struct Labels<K> {
        pool: Arc<str>,
        name: fn(&K) -> String,
        named: RwLock<HashMap<K, Arc<Series>>>,
        other: Arc<Series>,
    }

    struct Series {
        labels: [Label; 2],
        in_flight: Gauge,
        queued: Gauge,
        wait: Histogram,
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
                let pool = Arc::from(pool);
                let other = Series::new(&pool, "(other)".into());
                Labels {
                    pool,
                    name: K::to_string,
                    named: RwLock::default(),
                    other,
                }
            });
        }
    }

    impl<K: Key> Labels<K> {
        fn series(&self, pool: &Shared<K>, tenant: &K) -> Arc<Series> {
            let known = self.named.read().unwrap_or_else(PoisonError::into_inner);
            if let Some(series) = known.get(tenant) {
                return series.clone();
            }
            let taken = known.len();
            drop(known);
            let weighted = || {
                pool.lock()
                    .with(|scheduler| scheduler.policy().weights.contains_key(tenant))
            };
            let room = if taken >= NAMED && weighted() {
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
            let labels = [
                Label::new("pool", pool.clone()),
                Label::new("tenant", Arc::<str>::from(tenant)),
            ];
            Arc::new(Self {
                in_flight: gauge!("tidegate_admission_in_flight", labels.iter()),
                queued: gauge!("tidegate_admission_queued", labels.iter()),
                wait: histogram!("tidegate_admission_wait_seconds", labels.iter()),
                labels,
            })
        }
    }

    /// Boxed, so that a pool which reports nothing carries one empty pointer.
    #[derive(Default)]
    pub(crate) struct Trace(Option<Box<Request>>);

    struct Request {
        series: Arc<Series>,
        step: Step,
    }

    enum Step {
        Arrived,
        Queued(Instant),
        InFlight,
    }

    impl Trace {
        #[inline]
        pub(in crate::admission) fn begin<K: Key>(pool: &Shared<K>, tenant: &K) -> Self {
            let request = |labels: &Labels<K>| Request {
                series: labels.series(pool, tenant),
                step: Step::Arrived,
            };
            Self(
                pool.observer
                    .0
                    .get()
                    .map(|labels| Box::new(request(labels))),
            )
        }

        #[inline]
        pub(crate) fn queued(&mut self, since: Instant) {
            if let Some(request) = &mut self.0 {
                request.series.queued.increment(1);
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
                let [pool, tenant] = request.series.labels.clone();
                let labels = alloc::vec![pool, tenant, Label::from_static_parts("cause", cause)];
                counter!("tidegate_admission_refusals_total", labels).increment(1);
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
                self.series.queued.decrement(1);
                waited = timer.now() - since;
            }
            self.series.wait.record(waited);
            self.series.in_flight.increment(1);
        }
    }

    impl Drop for Request {
        fn drop(&mut self) {
            match self.step {
                Step::Arrived => {}
                Step::Queued(_) => self.series.queued.decrement(1),
                Step::InFlight => self.series.in_flight.decrement(1),
            }
        }
    }
}
