//! A shop that is correct, and variants of it that each have one mistake, for the crash test to
//! find. The test is the same whatever the mistake.

mod cards;
mod ledger;

use std::time::Duration;

use tidegate::test::{Breach, CrashTest, Request, Resource};

/// How the shop is deployed.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub enum Shop {
    /// One process with a file journal, which charges cards at a provider.
    Single,
    /// The same on two replicas, which share a database.
    Fleet,
    /// One owner at a time, who writes to a ledger behind a fence.
    Ledger,
}

macro_rules! mistakes {
    ($($name:ident in $shop:ident is $breach:ident: $what:literal,)+) => {
        /// A mistake that users make.
        #[derive(Clone, Copy, Debug, PartialEq, Eq)]
        pub enum Mistake {
            $(#[doc = $what] $name,)+
        }

        /// Each mistake, with the shop that it is made in, the harm that it does, and what it is.
        pub const MISTAKES: &[(Mistake, Shop, Breach, &str)] = &[$((Mistake::$name, Shop::$shop, Breach::$breach, $what),)+];
    };
}

mistakes! {
    OutsideTheJournal in Single is LandedTwice: "an effect outside the journal",
    TimeoutIsNotApplied in Single is LandedTwice: "a timeout reported as not applied",
    CertainTooEarly in Single is LandedTwice: "a reconciler that is certain too early",
    ShortFlightLimit in Single is LandedTwice: "a flight limit that is too short",
    KeyChanges in Single is LandedTwice: "a key that changes between retries",
    SkipsTheFence in Ledger is LandedTwice: "a write that skips the fence",
    NoGuard in Single is Lost: "work spawned with no guard",
    NoFlushHook in Single is Lost: "a buffer with no flush hook",
    NoReconciler in Single is StaysUnknown: "no reconciler",
    LooksUpByName in Single is LandedTwice: "a look-up under another key than the charge's",
    FailedLookUpIsNotFound in Single is LandedTwice: "a failed look-up reported as not found",
    MemoryJournal in Single is LandedTwice: "a journal in memory",
    FileForEachReplica in Fleet is LandedTwice: "a file journal on each replica",
    RetriesInsideTheEffect in Single is LandedTwice: "a retry inside the effect",
    ForgetsTooSoon in Single is LandedTwice: "actions forgotten while clients still retry",
    AnswersFirst in Single is Lost: "an answer sent before the effect",
    UnknownIsDeclined in Single is RefusedButLanded: "an unknown outcome reported as declined",
}

/// The crash test of `shop`, built with `mistake` or with none.
pub fn crash_test(shop: Shop, mistake: Option<Mistake>) -> CrashTest {
    let order = |tenant, number| {
        let request = Request::post(
            &format!("/charge/{number}"),
            format!("{tenant} order {number}"),
        );
        request.header("x-tenant", tenant)
    };
    let test = match shop {
        Shop::Ledger => CrashTest::new(move |node| ledger::build(node, mistake)),
        Shop::Single | Shop::Fleet => CrashTest::new(move |node| cards::build(node, shop, mistake))
            .file("shop.toml", "16")
            .edit(Duration::from_secs(1), "shop.toml", "1")
            .lands_at(&usage()),
    };
    test.replicas(if shop == Shop::Fleet { 2 } else { 1 })
        .client([order("acme", 1), order("acme", 2)])
        .client([order("globex", 1), order("globex", 402)])
}

fn provider() -> Resource {
    let provider = Resource::new("provider").lands_within(Duration::from_secs(25));
    provider.declines(|order| order.ends_with(b"402"))
}

fn usage() -> Resource {
    Resource::log("usage")
}
