//! A pool that sizes itself, under simulated open-loop load. `overload-sim` runs the whole table.

use std::time::Duration;

use tidegate_sim::overload::{Backend, Case, Effort, Jobs, Limiter, Row, Story, Study};

const CASE: Case = Case {
    backend: Backend::Shares,
    jobs: Jobs::Even,
    mean_job: Duration::from_millis(100),
    capacity: 16,
    load: 2.0,
    story: Story::ColdStart,
    window: 500.0,
    seed: 1,
};

fn keeps_every_promise(jobs: Jobs) {
    let figures = Study::new(jobs, Effort::Sample, 1).worst(Some(Limiter::Adaptive));
    for (row, figure) in Row::ALL.iter().zip(figures) {
        let (title, value, case) = (row.title, row.show(figure.value), figure.case);
        assert!(
            !row.beats(row.target(jobs), figure.value),
            "{title}: {value} in {case}"
        );
    }
}

#[test]
fn every_promise_holds_for_even_jobs() {
    keeps_every_promise(Jobs::Even);
}

#[test]
fn every_promise_holds_for_mixed_jobs() {
    keeps_every_promise(Jobs::Mixed);
}

#[test]
fn with_no_limit_the_same_load_gets_nothing_done() {
    assert!(CASE.run(Limiter::Unlimited).goodput < 0.01);
    assert_eq!(CASE.run(Limiter::Adaptive), CASE.run(Limiter::Adaptive));
}

#[test]
fn a_cold_start_with_room_for_all_refuses_nothing() {
    let run = Case {
        capacity: 1_000,
        load: 0.7,
        window: 1.0,
        ..CASE
    }
    .run(Limiter::Adaptive);
    assert_eq!((run.refused_at_first, run.refused), (0.0, 0.0));
}

#[test]
fn an_overload_that_creeps_up_does_not_become_the_baseline() {
    for (load, seed) in [1.05, 1.2]
        .into_iter()
        .flat_map(|load| (0..6).map(move |seed| (load, seed)))
    {
        let run = Case {
            backend: Backend::Queues,
            load,
            seed,
            ..CASE
        }
        .run(Limiter::Adaptive);
        assert!(run.goodput > 0.93 && run.latency < 1.5, "{run:?} at {load}");
    }
}

#[test]
fn tenants_that_are_over_their_share_are_served_about_alike() {
    let run = Case { load: 10.0, ..CASE }.run(Limiter::Adaptive);
    assert!(
        run.loud_imbalance < 1.5,
        "they ask as 1 to 4, and got {run:?}"
    );
}

#[test]
fn jobs_that_change_their_length_are_not_taken_for_a_change_of_capacity() {
    for factor in [0.3, 3.0] {
        let story = Story::JobsChange(factor);
        let (over, calm) = (
            Case { story, ..CASE },
            Case {
                story,
                load: 0.7,
                ..CASE
            },
        );
        let run = over.run(Limiter::Adaptive);
        assert!(
            run.goodput > 0.95 && run.latency < 1.5,
            "{run:?} at {factor}"
        );
        assert_eq!(calm.run(Limiter::Adaptive).refused, 0.0);
    }
}

#[test]
fn failures_that_load_does_not_cause_do_not_close_the_pool() {
    for jobs in [Jobs::Even, Jobs::Mixed] {
        let case = Case {
            story: Story::Fails(0.3),
            jobs,
            ..CASE
        };
        assert!(case.run(Limiter::Adaptive).goodput > 0.9);
        assert_eq!(
            Case { load: 0.7, ..case }.run(Limiter::Adaptive).refused,
            0.0
        );
    }
}

#[test]
fn a_backend_that_refuses_what_is_too_much_is_kept_just_short_of_that() {
    for (jobs, seed) in [Jobs::Even, Jobs::Mixed]
        .into_iter()
        .flat_map(|jobs| (0..8).map(move |seed| (jobs, seed)))
    {
        let run = Case {
            backend: Backend::Refuses,
            load: 3.0,
            jobs,
            seed,
            ..CASE
        }
        .run(Limiter::Adaptive);
        assert!(
            run.goodput > 0.85 && run.top_success > 0.95,
            "{run:?} of {jobs:?}"
        );
    }
}

#[test]
fn one_tenants_slow_or_failing_calls_do_not_shrink_the_pool_for_the_rest() {
    for story in [Story::SlowTenant, Story::OneTenantFails] {
        for (backend, jobs) in [Backend::Queues, Backend::Shares]
            .into_iter()
            .flat_map(|it| [(it, Jobs::Even), (it, Jobs::Mixed)])
        {
            let case = Case {
                story,
                backend,
                jobs,
                capacity: 64,
                load: 0.45,
                ..CASE
            };
            let run = case.run(Limiter::Adaptive);
            assert!(
                run.quiet_success > 0.999 && run.refused < 0.01 && run.latency < 1.5,
                "{run:?} in {case}"
            );
        }
    }
}
