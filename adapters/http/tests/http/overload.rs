//! Costs, priorities, quotas and deadlines under the fair layer, on a manual clock.

use std::collections::BTreeSet;
use std::convert::Infallible;
use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering::SeqCst};
use std::time::Duration;

use axum::body::Body;
use axum::extract::Path;
use axum::response::{IntoResponse, Response};
use axum::routing::get;
use axum::{Extension, Router};
use http::{Request, StatusCode};
use tidegate_core::admission::{Admission, Ending, Policy, PolicyBuilder, Quota, Tenant};
use tidegate_core::lifecycle::Lifecycle;
use tidegate_core::runtime::{ManualRuntime, Runtime, Task};
use tidegate_core::scope::{Scope, StepError};
use tidegate_core::time::Clock;
use tidegate_http::{DrainLayer, FairLayer, Problem, RequestPermit, error_response};
use tower::ServiceExt;

type Pending = Task<Result<Response<()>, Infallible>>;

struct Rig {
    runtime: ManualRuntime,
    pool: Admission,
    lifecycle: Lifecycle,
    started: Arc<AtomicUsize>,
    router: Router,
}

fn secs(secs: u64) -> Duration {
    Duration::from_secs(secs)
}

/// Takes so many seconds, and then does what the path says.
async fn handle(
    Path((time, then, number)): Path<(u64, String, u16)>,
    Extension(scope): Extension<Scope>,
    Extension(permit): Extension<RequestPermit>,
) -> Response {
    if let Err(error) = scope.sleep(secs(time)).await {
        return error_response(error).into_response();
    }
    match then.as_str() {
        "cost" => permit.set_cost(number.into()),
        "release" => {
            permit.release();
            permit.set_cost(number.into());
        }
        "overloaded" => permit.set_ending(Ending::Overloaded),
        "pause" => {
            let error = StepError::transient("busy").retry_after(secs(number.into()));
            return error_response(error).into_response();
        }
        _ => return StatusCode::from_u16(number).unwrap().into_response(),
    }
    StatusCode::OK.into_response()
}

impl Rig {
    fn new(policy: PolicyBuilder) -> Self {
        let (runtime, lifecycle) = (ManualRuntime::new(), Lifecycle::new());
        let pool = Admission::with_timer(policy.build().unwrap(), runtime.clone());
        let started = Arc::new(AtomicUsize::new(0));
        let count = started.clone();
        let fair = FairLayer::by_header(pool.clone(), "x-tenant")
            .unwrap()
            .work_from_headers();
        let router = Router::new()
            .route("/{time}/{then}/{number}", get(handle))
            .layer(fair.on_end(move |_| count.fetch_add(1, SeqCst), |_, _| ()))
            .layer(DrainLayer::new(runtime.clone(), lifecycle.clone()));
        Self {
            runtime,
            pool,
            lifecycle,
            started,
            router,
        }
    }

    fn start(&self, tenant: &str, path: &str, headers: &[(&str, &str)]) -> Pending {
        let request = Request::get(path).header("x-tenant", tenant);
        let request = headers.iter().fold(request, |request, header| {
            request.header(header.0, header.1)
        });
        let response = self
            .router
            .clone()
            .oneshot(request.body(Body::empty()).unwrap());
        let task = self.runtime.spawn(async { Ok(response.await?.map(drop)) });
        self.runtime.run_until_stalled();
        task
    }

    fn finish(&self, task: Pending) -> Response<()> {
        self.runtime.block_on(task).unwrap().unwrap()
    }

    fn call(&self, tenant: &str, path: &str, headers: &[(&str, &str)]) -> Response<()> {
        self.finish(self.start(tenant, path, headers))
    }

    fn pass(&self, time: u64) {
        for _ in 0..time {
            self.runtime.clock().advance(secs(1));
            self.runtime.run_until_stalled();
        }
    }
}

fn outcome(response: &Response<()>) -> (u16, &str) {
    let problem = response.extensions().get::<Problem>();
    (
        response.status().as_u16(),
        problem.map_or("", Problem::label),
    )
}

fn retry_after(response: &Response<()>) -> u64 {
    response.headers()["retry-after"]
        .to_str()
        .unwrap()
        .parse()
        .unwrap()
}

#[test]
fn every_answer_under_a_quota_says_what_is_left() {
    let rig = Rig::new(Policy::builder(4).quota(Quota::per_minute(60).burst(50)));
    let fields = |response: &Response<()>| {
        assert_eq!(
            response.headers()["ratelimit-policy"],
            r#""default";q=60;w=60"#
        );
        response.headers()["ratelimit"].to_str().unwrap().to_owned()
    };
    let served = rig.call("a", "/0/status/200", &[("x-cost", "10")]);
    assert_eq!(fields(&served), r#""default";r=40;t=10"#);
    assert_eq!(
        fields(&rig.call("a", "/0/cost/15", &[("x-cost", "40")])),
        r#""default";r=25;t=25"#
    );
    assert_eq!(
        fields(&rig.call("a", "/0/release/20", &[])),
        r#""default";r=5;t=45"#
    );

    let waits = (0..200).map(|_| {
        let refused = rig.call("a", "/0/status/200", &[("x-cost", "25")]);
        assert_eq!(
            (outcome(&refused), &*fields(&refused)),
            ((429, "over_quota"), r#""default";r=5;t=20"#)
        );
        retry_after(&refused)
    });
    assert_eq!(waits.collect::<BTreeSet<_>>(), (20..=25).collect());
    let hopeless = rig.call("a", "/0/status/200", &[("x-cost", "51")]);
    assert_eq!(outcome(&hopeless), (400, "cost_too_high"));
    assert!(!hopeless.headers().contains_key("retry-after"));
    assert_eq!(rig.started.load(SeqCst), 3);

    rig.pool.set_policy(Policy::builder(4).build().unwrap());
    assert!(
        !rig.call("a", "/0/status/200", &[])
            .headers()
            .contains_key("ratelimit")
    );
}

#[test]
fn retry_after_follows_the_queue_or_the_failure() {
    let rig = Rig::new(Policy::builder(2).queue_per_tenant(5));
    rig.call("a", "/4/status/200", &[]);
    let _all = [(); 7].map(|()| rig.start("a", "/4/status/200", &[]));
    let waits = (0..200).map(|_| retry_after(&rig.call("a", "/4/status/200", &[])));
    assert_eq!(waits.collect::<BTreeSet<_>>(), (12..=15).collect());
    assert!((40..=50).contains(&retry_after(&rig.call("b", "/0/pause/40", &[]))));
}

#[test]
fn a_bad_header_is_named() {
    let rig = Rig::new(Policy::builder(1));
    for (name, value) in [
        ("x-priority", "urgent"),
        ("x-cost", "-1"),
        ("x-cost", "4294967296"),
        ("x-deadline-ms", ""),
    ] {
        for headers in [&[(name, value)][..], &[(name, "1"), (name, "1")]] {
            let response = rig.call("a", "/0/status/200", headers);
            assert_eq!(outcome(&response), (400, "bad_work"));
            assert!(
                response
                    .extensions()
                    .get::<Problem>()
                    .unwrap()
                    .message()
                    .contains(name)
            );
        }
    }
    let never = [
        ("x-deadline-ms", "18446744073709551615"),
        ("x-priority", "High"),
    ];
    assert_eq!(rig.call("a", "/1/status/200", &never).status(), 200);
}

#[test]
fn a_deadline_counts_from_the_arrival_and_bounds_the_handler() {
    let rig = Rig::new(Policy::builder(1));
    let _running = rig.start("x", "/3/status/200", &[]);
    let [late, cut] = [("a", "2000"), ("b", "5000")].map(|(tenant, deadline)| {
        rig.start(tenant, "/3/status/200", &[("x-deadline-ms", deadline)])
    });
    let began = rig.runtime.now();
    assert_eq!(outcome(&rig.finish(late)), (503, "too_late"));
    assert_eq!(
        (rig.runtime.now() - began, rig.started.load(SeqCst)),
        (secs(2), 1)
    );
    assert_eq!(outcome(&rig.finish(cut)), (503, "timed_out"));
    assert_eq!(rig.runtime.now() - began, secs(5));
}

#[test]
fn a_high_priority_takes_the_next_permit() {
    let rig = Rig::new(Policy::builder(1));
    let _ahead = [(); 5].map(|()| rig.start("a", "/1/status/200", &[]));
    rig.call("a", "/0/status/200", &[("x-priority", "high")]);
    assert_eq!(rig.pool.load_of(&Tenant::new("a").unwrap()).queued, 3);
}

#[test]
fn streams_that_a_shutdown_would_cut_are_refused_and_not_started() {
    let rig = Rig::new(Policy::builder(2).max_wait(secs(60)));
    rig.call("quick", "/0/status/200", &[]);
    let streams =
        ["a", "b", "c", "d", "e", "f"].map(|tenant| rig.start(tenant, "/9/status/200", &[]));
    let quick = rig.start("quick", "/0/status/200", &[]);
    rig.pass(10);
    // Two have ended and two are running. The last two would start 2 s before the deadline.
    rig.lifecycle.drain();
    rig.lifecycle.set_deadline(rig.runtime.now() + secs(60));
    rig.pass(1);
    rig.lifecycle.close();
    rig.lifecycle.set_deadline(rig.runtime.now() + secs(9));
    rig.runtime.run_until_stalled();
    assert_eq!(rig.pool.load().queued, 1);
    let ended = streams.map(|stream| rig.finish(stream));
    assert!(ended[..4].iter().all(|response| response.status() == 200));
    assert!(
        ended[4..]
            .iter()
            .all(|response| outcome(response) == (503, "too_late"))
    );
    assert_eq!(
        (
            rig.finish(quick).status().as_u16(),
            rig.started.load(SeqCst)
        ),
        (200, 6)
    );
}

#[test]
fn during_the_drain_a_free_permit_is_kept_from_a_tenant_whose_jobs_are_all_too_long() {
    let rig = Rig::new(Policy::builder(2));
    for _ in 0..3 {
        rig.call("long", "/30/status/200", &[]);
        rig.call("short", "/1/status/200", &[]);
    }
    rig.lifecycle.drain();
    rig.lifecycle.set_deadline(rig.runtime.now() + secs(20));
    assert_eq!(
        outcome(&rig.call("long", "/30/status/200", &[])),
        (503, "too_late")
    );
    assert_eq!(rig.call("short", "/1/status/200", &[]).status(), 200);
    assert_eq!(rig.call("new", "/1/status/200", &[]).status(), 200);
}

#[test]
fn an_adaptive_pool_reads_overload_from_the_status_or_the_handler() {
    let size_after = |path| {
        let rig = Rig::new(Policy::adaptive());
        let requests: Vec<_> = (0..120).map(|_| rig.start("a", path, &[])).collect();
        requests
            .into_iter()
            .for_each(|request| drop(rig.finish(request)));
        rig.pool.policy().permits()
    };
    for path in [
        "/1/status/429",
        "/1/status/502",
        "/1/status/503",
        "/1/status/504",
        "/1/overloaded/0",
    ] {
        assert_eq!(size_after(path), 1, "{path}");
    }
    for path in ["/1/status/200", "/1/status/404", "/1/status/500"] {
        assert!(size_after(path) > 8, "{path}");
    }
}
