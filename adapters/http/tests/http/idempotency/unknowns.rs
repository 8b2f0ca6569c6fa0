//! Attempts that may have been applied, and how they are settled.

use http::StatusCode;
use tidegate_core::journal::{Finding, Lands, Outcome};
use tidegate_core::runtime::block_on;
use tidegate_core::time::Clock;
use tidegate_http::finding_of;

use super::*;

/// A shop in which the key `k` is unknown, and whose handler works from then on.
fn after_a_failure() -> (Shop, Router) {
    let shop = Shop::new();
    shop.owner.declare(Lands::within(secs(10))).unwrap();
    let router = shop.serve(|run| match run {
        1 => Err(StatusCode::BAD_GATEWAY),
        _ => Ok(receipt(run)),
    });
    assert_eq!(shop.call(&router, pay("k")).status, 502);
    (shop, router)
}

fn reconcile(shop: &Shop, finding: &Finding) {
    let scope = Scope::root(shop.runtime.clone());
    let round = shop
        .owner
        .reconcile(&scope, |_| std::future::ready(Ok(finding.clone())));
    shop.runtime.block_on(round).unwrap();
}

#[test]
fn a_panic_or_a_response_that_breaks_off_is_unknown() {
    let failures: [fn(usize) -> Response; 3] = [
        |_| panic!("on purpose"),
        |_| Body::from_stream(futures_lite::stream::iter([Ok("rec"), Err("lost")])).into_response(),
        |_| ([("content-length", "9")], "rec").into_response(),
    ];
    for failure in failures {
        let shop = Shop::new();
        let router = shop.serve(failure);
        assert_eq!(
            shop.call(&router, pay("k")).refusal(),
            refused(500, "internal")
        );
        assert_eq!(
            shop.call(&router, pay("k")).refusal(),
            refused(409, "unknown")
        );
        assert_eq!(shop.runs().len(), 1);
    }
}

#[test]
fn an_error_of_the_service_is_passed_on_and_is_unknown() {
    let shop = Shop::new();
    let failing = tower::service_fn(async |_| Err::<Response, _>("broken"));
    let service = tower::Layer::layer(&shop.layer().shared(), failing);
    assert_eq!(block_on(service.oneshot(pay("k"))).err(), Some("broken"));
    assert_eq!(shop.unknowns().len(), 1);
}

#[test]
fn a_reconciler_is_told_the_request_and_the_handlers_key() {
    let shop = Shop::new();
    shop.call(
        &shop.serve(|_| StatusCode::BAD_GATEWAY),
        send("PUT /pay?secret", "\"k\"", ""),
    );
    let unknown = shop.unknowns().remove(0);
    assert_eq!(
        (unknown.name(), unknown.tenant()),
        ("Idempotency-Key: k", Some("acme"))
    );
    assert_eq!(unknown.note(), b"PUT /pay");
    assert_eq!(shop.runs(), [unknown.idempotency_key()]);
}

#[test]
fn a_reconcilers_response_is_what_repeats_get() {
    for status in [StatusCode::CREATED, StatusCode::PAYMENT_REQUIRED] {
        let (shop, router) = after_a_failure();
        let response = (status, [("location", "/1"), ("set-cookie", "a=b")], "found");
        reconcile(
            &shop,
            &block_on(finding_of(response.into_response())).unwrap(),
        );
        let repeat = shop.call(&router, pay("k"));
        assert_eq!(repeat.brief(), (status.as_u16(), "found", true));
        assert!(repeat.headers["location"] == "/1" && !repeat.headers.contains_key("set-cookie"));
        assert_eq!(
            shop.count(AttemptStage::Applied),
            usize::from(status.is_success())
        );
    }
}

#[test]
fn a_response_that_would_not_be_stored_is_no_finding() {
    for status in [401, 429, 500] {
        let response = StatusCode::from_u16(status).unwrap().into_response();
        let error = block_on(finding_of(response)).unwrap_err();
        assert!(error.to_string().contains(&status.to_string()));
    }
}

#[test]
fn one_that_is_not_found_runs_again_once_it_can_no_longer_land() {
    let (shop, router) = after_a_failure();
    reconcile(&shop, &Finding::NotFound);
    assert_eq!(
        shop.call(&router, pay("k")).refusal(),
        refused(409, "unknown")
    );
    shop.pass(secs(10));
    reconcile(&shop, &Finding::NotFound);
    assert_eq!(
        shop.call(&router, pay("k")).brief(),
        (200, "receipt 2", false)
    );
}

#[test]
fn an_operators_receipt_is_replayed() {
    let resolved = |outcome| {
        let (shop, router) = after_a_failure();
        let attempt = shop.unknowns()[0].key().attempt();
        shop.owner
            .journal()
            .resolve_blocking(attempt, outcome)
            .unwrap();
        shop.call(&router, pay("k"))
    };
    assert_eq!(
        resolved(Outcome::applied("ch_1")).brief(),
        (200, "ch_1", true)
    );
    assert_eq!(resolved(Outcome::applied("")).brief(), (200, "", true));
    assert_eq!(
        resolved(Outcome::rejected("stolen")).brief(),
        (422, "stolen", true)
    );
    assert_eq!(
        resolved(Outcome::rejected("")).refusal(),
        refused(422, "rejected")
    );
    for rest in [
        "",
        "2 200\n\n\n",
        "1 20",
        "1 101\n\n\n",
        "1 200\nno colon\n\n\n",
        "1 200\n",
    ] {
        let answer = resolved(Outcome::applied(format!("tidegate-response/{rest}")));
        assert_eq!(
            answer.refusal(),
            refused(500, "response_unreadable"),
            "{rest:?}"
        );
    }
}

#[test]
fn a_handler_has_its_time_to_land_or_else_five_minutes() {
    for (lands, limit) in [(Some(Lands::within(secs(10))), 10), (None, 300)] {
        let shop = Shop::new();
        let layer = lands
            .into_iter()
            .fold(shop.layer(), IdempotencyLayer::lands);
        let router = shop.outside(shop.routes(receipt).route_layer(layer));
        let start = shop.runtime.now();
        let answer = shop.call(&router, with(pay("k"), "x-takes", "1000"));
        assert_eq!(answer.refusal(), refused(504, "timed_out"));
        assert_eq!(shop.runtime.now() - start, secs(limit));
        assert_eq!(
            shop.call(&router, pay("k")).refusal(),
            refused(409, "unknown")
        );
    }
}

#[test]
fn a_handler_that_wakes_after_its_time_to_land_takes_no_further_step() {
    let shop = Shop::new();
    shop.owner.declare(Lands::within(secs(10))).unwrap();
    let first = shop.start(&shop.serve(receipt), with(pay("k"), "x-takes", "1"));
    shop.runtime.clock().advance(secs(60));
    assert_eq!(shop.finish(first).refusal(), refused(504, "timed_out"));
}
