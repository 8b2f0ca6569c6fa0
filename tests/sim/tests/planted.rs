//! A sample of what `planted-bugs` does.

use tidegate::test::{Breach, Seed};
use tidegate_sim::planted::{Mistake, Shop, crash_test};

#[test]
fn each_kind_of_breach_is_found_for_what_it_is() {
    for (shop, mistake, breach) in [
        (Shop::Ledger, Mistake::SkipsTheFence, Breach::LandedTwice),
        (
            Shop::Fleet,
            Mistake::FileForEachReplica,
            Breach::LandedTwice,
        ),
        (Shop::Single, Mistake::NoFlushHook, Breach::Lost),
        (Shop::Single, Mistake::NoReconciler, Breach::StaysUnknown),
        (
            Shop::Single,
            Mistake::UnknownIsDeclined,
            Breach::RefusedButLanded,
        ),
    ] {
        let failure = crash_test(shop, Some(mistake)).try_run().unwrap_err();
        assert_eq!(failure.breach, breach, "{failure}");
        assert!(failure.timeline.lines().count() <= 40, "{failure}");
    }
}

#[test]
fn seeds_of_the_correct_shops_pass_and_replay() {
    for shop in [Shop::Single, Shop::Fleet, Shop::Ledger] {
        let test = crash_test(shop, None);
        for order in 0..10 {
            let seed = Seed {
                order,
                first: 1 + 9 * order as u32,
                second: 5,
            };
            let ((run, verdict), (again, _)) = (test.replay(seed), test.replay(seed));
            verdict.unwrap();
            assert!(run == again && run.faults() > 0, "{seed}");
        }
    }
}

#[test]
fn a_replacement_that_the_thawed_owner_took_over_from_is_restarted() {
    let (run, verdict) = crash_test(Shop::Ledger, None).replay("4694-2-100".parse().unwrap());
    verdict.unwrap();
    let timeline = run.timeline();
    assert!(
        timeline.contains("process 2   logs: this process no longer owns"),
        "{timeline}"
    );
}
