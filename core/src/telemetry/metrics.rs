//! The library's metrics. Without the `metrics` feature they compile to nothing.
//!
//! Each version of the `metrics` crate has a recorder of its own, and exporters are spread over two
//! versions, so every update goes to both. No handle is kept, and gauges are set whole: an exporter
//! forgets a series that has been idle, and it must come back right with its next update.

/// The name and meaning of a family of series.
#[derive(Clone, Copy, Debug)]
#[cfg_attr(not(feature = "metrics"), expect(dead_code))]
pub struct Metric {
    name: &'static str,
    kind: Kind,
    description: &'static str,
}

#[derive(Clone, Copy, Debug)]
enum Kind {
    Counter,
    Gauge,
    Histogram,
}

macro_rules! metrics {
    ($($constant:ident: $kind:ident $name:literal $description:literal,)+) => {
        $(
            #[doc = $description]
            pub const $constant: Metric = Metric {
                name: $name,
                kind: Kind::$kind,
                description: $description,
            };
        )+

        #[cfg(feature = "metrics")]
        const ALL: &[Metric] = &[$($constant),+];
    };
}

metrics! {
    ABANDONED_WORK: Counter "tidegate_abandoned_work_total" "Work in flight at the shutdown deadline.",
    COMMITS: Counter "tidegate_journal_commits_total" "Batches written to the journal.",
    COST: Counter "tidegate_admission_cost_total" "The cost of requests that have had a permit.",
    DISPATCHES: Counter "tidegate_journal_dispatches_total" "Dispatches, by their result.",
    IN_FLIGHT: Gauge "tidegate_admission_in_flight" "Permits held.",
    OLDEST_UNKNOWN: Gauge "tidegate_journal_oldest_unknown_seconds" "The age of the oldest unknown attempt.",
    PERMITS: Gauge "tidegate_admission_permits" "The size of the pool.",
    PHASE: Gauge "tidegate_lifecycle_phase" "The phase: 0 serving, 1 draining, 2 closing.",
    QUEUED: Gauge "tidegate_admission_queued" "Requests waiting for a permit.",
    RAN_TWICE: Counter "tidegate_journal_ran_twice_total" "Actions found to have run twice.",
    REFUSALS: Counter "tidegate_admission_refusals_total" "Requests refused a permit, by cause.",
    RESTARTS: Counter "tidegate_service_restarts_total" "Restarts of a supervised service.",
    SHEDDING: Gauge "tidegate_admission_shedding" "1 while the pool sheds load.",
    UNFLUSHED: Counter "tidegate_unflushed_records_total" "Records that flush hooks could not write.",
    UNKNOWNS: Gauge "tidegate_journal_unknowns" "Attempts that may or may not have been applied.",
    WAIT: Histogram "tidegate_admission_wait_seconds" "The time from arrival to permit.",
}

impl Metric {
    /// Adds `value` to a counter, sets a gauge to it, or records it in a histogram.
    #[cfg_attr(not(feature = "metrics"), expect(unused_variables))]
    #[inline]
    pub fn update(self, labels: &[(&'static str, &str)], value: f64) {
        #[cfg(feature = "metrics")]
        let _a_recorder_must_not_stop_the_caller =
            std::panic::catch_unwind(|| Series::new(self, labels).update(value));
    }
}

/// Gives every description to the recorders that are installed now.
pub fn describe() {
    #[cfg(feature = "metrics")]
    for &metric in ALL {
        current::describe(metric);
        previous::describe(metric);
    }
}

/// A metric with its labels, made once for a path that updates it often.
#[cfg(feature = "metrics")]
pub(crate) struct Series(Kind, metrics::Key, metrics_024::Key);

#[cfg(feature = "metrics")]
impl Series {
    pub(crate) fn new(metric: Metric, labels: &[(&'static str, &str)]) -> Self {
        let name = metric.name;
        Self(
            metric.kind,
            current::key(name, labels),
            previous::key(name, labels),
        )
    }

    pub(crate) fn update(&self, value: f64) {
        current::update(self.0, &self.1, value);
        previous::update(self.0, &self.2, value);
    }
}

macro_rules! recorder {
    ($module:ident, $version:ident) => {
        #[cfg(feature = "metrics")]
        mod $module {
            use alloc::{sync::Arc, vec::Vec};

            use $version::{Key, Label, Level, Metadata, with_recorder};

            use super::{Kind, Metric};

            static ORIGIN: Metadata<'_> = Metadata::new("tidegate", Level::INFO, None);

            pub(super) fn key(name: &'static str, labels: &[(&'static str, &str)]) -> Key {
                let label = |&(key, value): &(_, &str)| Label::new(key, Arc::<str>::from(value));
                Key::from_parts(name, labels.iter().map(label).collect::<Vec<_>>())
            }

            pub(super) fn update(kind: Kind, key: &Key, value: f64) {
                with_recorder(|to| match kind {
                    Kind::Counter => to.register_counter(key, &ORIGIN).increment(value as u64),
                    Kind::Gauge => to.register_gauge(key, &ORIGIN).set(value),
                    Kind::Histogram => to.register_histogram(key, &ORIGIN).record(value),
                });
            }

            pub(super) fn describe(metric: Metric) {
                let (name, text) = (metric.name.into(), metric.description.into());
                with_recorder(|to| match metric.kind {
                    Kind::Counter => to.describe_counter(name, None, text),
                    Kind::Gauge => to.describe_gauge(name, None, text),
                    Kind::Histogram => to.describe_histogram(name, None, text),
                });
            }
        }
    };
}

recorder!(current, metrics);
recorder!(previous, metrics_024);
