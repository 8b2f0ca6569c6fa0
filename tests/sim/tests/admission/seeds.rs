use tidegate_sim::admission::{Tally, chart, run};

#[test]
fn every_bound_holds_after_every_step() {
    let tallies: Vec<_> = (0..96).map(|seed| run(seed, 5_000).unwrap()).collect();
    let reached = |count: fn(&Tally) -> u64| tallies.iter().map(count).sum::<u64>() > 20;
    assert!(reached(|tally| tally.admitted) && reached(|tally| tally.served));
    assert!(reached(|tally| tally.refused) && reached(|tally| tally.displaced));
    assert!(reached(|tally| tally.cancelled) && reached(|tally| tally.passed_on));
    assert!(reached(|tally| tally.timed_out) && reached(|tally| tally.policy_changes));
    assert!(reached(|tally| tally.outranked) && reached(|tally| tally.over_quota));
    assert!(reached(|tally| tally.corrected));
    assert!(tallies.iter().any(|tally| tally.most_tenants > 500));
}

#[test]
fn a_seed_replays_its_run() {
    for seed in [4, 5] {
        assert_eq!(run(seed, 3_000).unwrap(), run(seed, 3_000).unwrap());
    }
    assert_ne!(run(4, 3_000).unwrap(), run(10, 3_000).unwrap());
}

#[test]
fn the_chart_in_the_manual_is_current() {
    let path = concat!(
        env!("CARGO_MANIFEST_DIR"),
        "/../../docs/internals/admission.svg"
    );
    assert!(
        std::fs::read_to_string(path)
            .unwrap()
            .lines()
            .eq(chart().lines()),
        "run: cargo run -p tidegate-sim --bin admission-chart > docs/internals/admission.svg"
    );
}
