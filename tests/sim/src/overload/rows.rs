//! What an adaptive pool promises, and the cases over which each promise is held to its worst.

use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use super::backend::Backend;
use super::case::{Case, Jobs, Story};
use super::limiter::Limiter;
use super::run::Measured;

const MEAN_JOBS: [Duration; 3] = [
    Duration::from_millis(5),
    Duration::from_millis(150),
    Duration::from_secs(5),
];

/// Which capacities are tried.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Effort {
    /// The smallest for each kind of job, which are the hardest, and for less time.
    Sample,
    /// All, up to 1,000.
    Whole,
}

/// Cases of one kind.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
enum Group {
    Overload,
    CapacityChanges,
    Calm,
    Hour,
    Hangs,
    Retries,
}

/// One promise.
#[derive(Clone, Copy, Debug)]
pub struct Row {
    /// What is measured.
    pub title: &'static str,
    group: Group,
    /// From a run, and the goodput of the best fixed limit in the same case.
    value: fn(&Measured, f64) -> f64,
    /// For even jobs, and for mixed.
    targets: [f64; 2],
    more_is_better: bool,
    is_ratio: bool,
}

/// A row's worst value for one limiter, and where it was found.
#[derive(Clone, Copy, Debug)]
pub struct Figure {
    /// The value.
    pub value: f64,
    /// The case that gave it.
    pub case: Case,
}

/// Every case for one kind of job, with the goodput of its best fixed limit.
#[derive(Debug)]
pub struct Study(Vec<(Group, Case, Limiter, f64)>);

impl Row {
    /// Every promise.
    pub const ALL: [Self; 13] = {
        use Group::{Calm, CapacityChanges, Hangs, Hour, Overload, Retries};
        let goodput: fn(&Measured, f64) -> f64 = |run, best| run.goodput / best;
        [
            Self::at_least(
                "2× to 10× load: goodput, against the best fixed limit's",
                Overload,
                goodput,
                [0.95, 0.9],
            ),
            Self {
                is_ratio: true,
                ..Self::at_most(
                    "The same: median latency, against the unloaded one",
                    Overload,
                    |run, _| run.latency,
                    [1.5, 2.0],
                )
            },
            Self::at_least(
                "The same: success of a tenant within its share",
                Overload,
                |run, _| run.quiet_success,
                [0.999, 0.99],
            ),
            Self::at_least(
                "The same: success of the top priority",
                Overload,
                |run, _| run.top_success,
                [0.999, 0.99],
            ),
            Self::at_least(
                "Capacity halves or doubles: goodput",
                CapacityChanges,
                goodput,
                [0.9, 0.8],
            ),
            Self::at_most(
                "70% load: refused",
                Calm,
                |run, _| run.refused,
                [0.001, 0.01],
            ),
            Self::at_most(
                "The same: refused during the cold start",
                Calm,
                |run, _| run.refused_at_first,
                [0.001, 0.01],
            ),
            Self::at_most(
                "An hour at 1.2× load: drift of the limit",
                Hour,
                |run, _| (run.limits[2] / run.limits[1] - 1.0).abs(),
                [0.2, 0.2],
            ),
            Self::at_most(
                "Every call times out: the limit, against what it was",
                Hangs,
                |run, _| run.limits[2] / run.limits[0],
                [0.5, 0.5],
            ),
            Self::at_most(
                "Every client retries: added load",
                Retries,
                |run, _| run.retries,
                [0.1, 0.1],
            ),
            Self::at_least("The same: goodput", Retries, goodput, [0.95, 0.9]),
            Self {
                is_ratio: true,
                ..Self::at_most(
                    "The same: median latency",
                    Retries,
                    |run, _| run.latency,
                    [1.5, 2.0],
                )
            },
            Self::at_least(
                "The same: success of a tenant within its share",
                Retries,
                |run, _| run.quiet_success,
                [0.999, 0.99],
            ),
        ]
    };

    const fn at_least(
        title: &'static str,
        group: Group,
        value: fn(&Measured, f64) -> f64,
        targets: [f64; 2],
    ) -> Self {
        Self {
            title,
            group,
            value,
            targets,
            more_is_better: true,
            is_ratio: false,
        }
    }

    const fn at_most(
        title: &'static str,
        group: Group,
        value: fn(&Measured, f64) -> f64,
        targets: [f64; 2],
    ) -> Self {
        Self {
            more_is_better: false,
            ..Self::at_least(title, group, value, targets)
        }
    }

    /// What it must reach.
    pub fn target(&self, jobs: Jobs) -> f64 {
        self.targets[jobs as usize]
    }

    /// Whether `value` is better than `other`. What is not a number is the worst of all.
    pub fn beats(&self, value: f64, other: f64) -> bool {
        !value.is_nan()
            && (other.is_nan()
                || if self.more_is_better {
                    value > other
                } else {
                    value < other
                })
    }

    /// A value, in this row's unit.
    pub fn show(&self, value: f64) -> String {
        match self.is_ratio {
            _ if !value.is_finite() => "-".into(),
            true => format!("{value:.2}×"),
            false => format!("{:.2}%", 100.0 * value),
        }
    }
}

impl Study {
    /// Lists the cases, and searches for the best fixed limit of each.
    pub fn new(jobs: Jobs, effort: Effort, seed: u64) -> Self {
        Self(in_parallel(&cases(jobs, effort, seed), |&(group, case)| {
            let (limiter, goodput) = match group {
                Group::Overload | Group::CapacityChanges | Group::Retries => best_fixed(&case),
                _ => (Limiter::Fixed(case.capacity), 1.0),
            };
            (group, case, limiter, goodput)
        }))
    }

    /// The worst figure for each of [`Row::ALL`]. With `None`, each case has its best fixed limit.
    pub fn worst(&self, limiter: Option<Limiter>) -> Vec<Figure> {
        let runs = in_parallel(&self.0, |&(_, case, fixed, _)| {
            case.run(limiter.unwrap_or(fixed))
        });
        let worst = |row: &Row| {
            let of_group = self
                .0
                .iter()
                .zip(&runs)
                .filter(|((group, ..), _)| *group == row.group);
            let figures = of_group.map(|(&(_, case, _, best), run)| Figure {
                value: (row.value)(run, best),
                case,
            });
            let worse = |a: Figure, b: Figure| if row.beats(a.value, b.value) { b } else { a };
            figures.reduce(worse).expect("every group has cases")
        };
        Row::ALL.iter().map(worst).collect()
    }
}

/// The fixed limit with the most goodput, and that goodput. Above the capacity it hardly changes.
pub(super) fn best_fixed(case: &Case) -> (Limiter, f64) {
    let limit = |times: f64| Limiter::Fixed((case.last_capacity() as f64 * times).ceil() as usize);
    let runs = [0.9, 1.0, 1.2, 2.0]
        .map(limit)
        .map(|limiter| (limiter, case.run(limiter).goodput));
    let most = runs.iter().fold(0.0, |most: f64, run| most.max(run.1));
    // Of limits that are as good as one another, the least has the shortest latency.
    let (least, _) = runs
        .into_iter()
        .find(|run| run.1 >= 0.995 * most)
        .unwrap_or(runs[1]);
    (least, most)
}

pub(super) fn in_parallel<T: Sync, R: Send>(inputs: &[T], work: impl Fn(&T) -> R + Sync) -> Vec<R> {
    let next = AtomicUsize::new(0);
    let share = || {
        let indices = std::iter::repeat_with(|| next.fetch_add(1, Ordering::Relaxed));
        let taken = indices.map_while(|index| Some((index, work(inputs.get(index)?))));
        taken.collect::<Vec<_>>()
    };
    let mut results: Vec<_> = thread::scope(|scope| {
        let threads = thread::available_parallelism().map_or(1, usize::from);
        let threads: Vec<_> = (0..threads).map(|_| scope.spawn(share)).collect();
        threads
            .into_iter()
            .flat_map(|thread| thread.join().expect("a run panicked"))
            .collect()
    });
    results.sort_by_key(|result| result.0);
    results.into_iter().map(|result| result.1).collect()
}

fn cases(jobs: Jobs, effort: Effort, seed: u64) -> Vec<(Group, Case)> {
    let (capacities, answers): (&[usize], f64) = match (jobs, effort) {
        (Jobs::Even, Effort::Sample) => (&[4, 16], 6_000.0),
        (Jobs::Mixed, Effort::Sample) => (&[16], 24_000.0),
        (Jobs::Even, Effort::Whole) => (&[4, 7, 16, 100, 1_000], 40_000.0),
        (Jobs::Mixed, Effort::Whole) => (&[16, 100, 1_000], 40_000.0),
    };
    let mut cases = Vec::new();
    for (&capacity, backend) in capacities
        .iter()
        .flat_map(|it| [(it, Backend::Queues), (it, Backend::Shares)])
    {
        let mut add = |group, story, load| {
            let seed = seed * 1_000 + cases.len() as u64;
            let mut mean_job = MEAN_JOBS[(seed % 7 % 3) as usize];
            let window = match group {
                Group::Hour => {
                    // As short as keeps the hour to about twenty times the usual work.
                    let mean = (180.0 * capacity as f64 / answers).clamp(0.005, 5.0);
                    mean_job =
                        Duration::from_secs_f64(if effort == Effort::Sample { 1.0 } else { mean });
                    3_600.0 / mean_job.as_secs_f64()
                }
                Group::CapacityChanges => 100.0,
                Group::Hangs => 200.0,
                _ => (answers / capacity as f64).max(100.0),
            };
            cases.push((
                group,
                Case {
                    backend,
                    jobs,
                    mean_job,
                    capacity,
                    load,
                    story,
                    window,
                    seed,
                },
            ));
        };
        for load in [2.0, 5.0, 10.0] {
            add(Group::Overload, Story::ColdStart, load);
            add(Group::Overload, Story::WarmStart, load);
        }
        add(Group::CapacityChanges, Story::CapacityChanges(0.5), 2.0);
        add(Group::CapacityChanges, Story::CapacityChanges(2.0), 4.0);
        if capacity >= 16 {
            add(Group::Calm, Story::ColdStart, 0.7);
        }
        add(Group::Hour, Story::ColdStart, 1.2);
        add(Group::Hangs, Story::Hangs, 2.0);
        add(Group::Retries, Story::Retries, 2.0);
        add(Group::Retries, Story::Retries, 5.0);
    }
    cases
}
