//! Requests whose handler does not run.

use std::convert::Infallible;

use axum::body::Bytes;
use futures_lite::{StreamExt, stream};

use super::*;
use crate::rig::open_body;

#[test]
fn a_missing_or_malformed_key_is_400() {
    let shop = Shop::new();
    let router = shop.serve(receipt);
    let missing = shop.call(&router, without(pay("k"), "idempotency-key"));
    assert_eq!(missing.refusal(), refused(400, "missing_idempotency_key"));

    let long = "k".repeat(256);
    let keys = [
        "", "\"\"", "\"", "\"open", "\"a\"b", r#""a\n""#, "\"a\\", "a b", "é", &long,
    ];
    let mut twice = pay("a");
    twice
        .headers_mut()
        .append("idempotency-key", "b".parse().unwrap());
    for request in keys.map(pay).into_iter().chain([twice]) {
        let sent = format!("{:?}", request.headers());
        let answer = shop.call(&router, request);
        assert_eq!(
            answer.refusal(),
            refused(400, "bad_idempotency_key"),
            "{sent}"
        );
    }
    assert_eq!(shop.call(&router, pay(&long[1..])).text, "receipt 1");
}

#[test]
fn another_method_path_query_or_body_is_422_while_running_and_afterwards() {
    let shop = Shop::new();
    let router = shop.serve(receipt);
    let _first = shop.start(&router, with(send("POST /pay?a", "k", "b"), "x-takes", "1"));
    for _ in 0..2 {
        for (line, body) in [
            ("PUT /pay?a", "b"),
            ("POST /refund?a", "b"),
            ("POST /pay?c", "b"),
            ("POST /pay?a", "c"),
            ("POST /pay?ab", ""),
        ] {
            let answer = shop.call(&router, send(line, "k", body));
            assert_eq!(
                answer.refusal(),
                refused(422, "idempotency_key_reused"),
                "{line}"
            );
        }
        shop.pass(secs(1));
    }
    assert_eq!(shop.runs().len(), 1);
}

#[test]
fn the_prefix_that_a_nested_router_takes_off_is_part_of_the_path() {
    let shop = Shop::new();
    let inner = shop.routes(receipt).route_layer(shop.layer().shared());
    let router = Router::new().nest("/accounts/{id}", inner);
    let statuses = ["1", "2"].map(|id| {
        shop.call(&router, send(&format!("POST /accounts/{id}/pay"), "k", ""))
            .status
    });
    assert_eq!(statuses, [200, 422]);
}

#[test]
fn a_path_longer_than_a_note_is_served_and_compared_whole() {
    let shop = Shop::new();
    let (router, path) = (shop.serve(receipt), "p".repeat(5000));
    let call = |end| {
        shop.call(&router, send(&format!("POST /{path}{end}"), "k", ""))
            .status
    };
    assert_eq!(["a", "a", "b"].map(call), [200, 200, 422]);
}

#[test]
fn a_repeat_is_409_while_the_first_is_running() {
    let shop = Shop::new();
    let router = shop.serve(receipt);
    let first = shop.start(&router, with(pay("k"), "x-takes", "5"));
    let repeat = shop.call(&router, pay("k"));
    assert_eq!(repeat.refusal(), refused(409, "in_progress"));
    assert_eq!(repeat.headers["retry-after"], "1");
    assert_eq!(shop.finish(first).brief(), (200, "receipt 1", false));
}

#[test]
fn a_request_with_no_tenant_is_refused() {
    let shop = Shop::new();
    let wrong_way_round = shop.routes(receipt).route_layer(shop.app.fair_layer());
    let answer = shop.call(&wrong_way_round.route_layer(shop.layer()), pay("k"));
    assert_eq!(answer.refusal(), refused(400, "missing_tenant"));
    assert_eq!(shop.runs(), []);
}

#[test]
fn a_body_that_is_too_large_or_breaks_off_leaves_the_key_unused() {
    let shop = Shop::new();
    let router = shop.outside(
        shop.routes(receipt)
            .route_layer(shop.layer().max_request_body(5)),
    );
    let endless = Body::from_stream(stream::repeat(Ok::<_, Infallible>("1")));
    for body in [Body::from("123456"), endless] {
        let answer = shop.call(&router, send("POST /pay", "k", body));
        assert_eq!(answer.refusal(), refused(413, "body_too_large"));
        assert!(answer.text.contains(r#""limit":5"#));
    }
    let broken = Body::from_stream(stream::iter([Ok("12"), Err("reset")]));
    assert_eq!(
        shop.call(&router, send("POST /pay", "k", broken)).status,
        400
    );
    assert_eq!(
        shop.call(&router, pay("k")).brief(),
        (200, "receipt 1", false)
    );
}

#[test]
fn an_upload_that_has_not_ended_does_not_hold_its_key() {
    let shop = Shop::new();
    let (router, (_sender, body)) = (shop.serve(receipt), open_body());
    let _stalled = shop.start(&router, send("POST /pay", "k", body));
    assert_eq!(
        shop.call(&router, pay("k")).brief(),
        (200, "receipt 1", false)
    );
}

#[test]
fn unfinished_uploads_take_bounded_memory_and_leave_room_for_other_tenants() {
    let shop = Shop::new();
    let router = shop.routes(receipt).route_layer(shop.layer());
    let of = |tenant: &str, mut request: Request| {
        let scope = Scope::root(shop.runtime.clone()).child_for("test", tenant.parse().unwrap());
        request.extensions_mut().insert(scope.unwrap());
        request
    };
    let mebibyte = Bytes::from(vec![0; 1 << 20]);
    let stall = |_| {
        let body = stream::once(Ok::<_, Infallible>(mebibyte.clone())).chain(stream::pending());
        shop.start(
            &router,
            of("loud", send("POST /pay", "k", Body::from_stream(body))),
        )
    };
    let stalled: Vec<_> = (0..56).map(stall).collect();
    assert_eq!(
        shop.finish(stall(56)).refusal(),
        refused(503, "buffered_bodies_full")
    );
    assert_eq!(shop.call(&router, of("quiet", pay("k"))).status, 200);
    stalled.iter().for_each(Task::abort);
    shop.runtime.run_until_stalled();
    assert_eq!(shop.call(&router, of("loud", pay("k"))).status, 200);
}

#[test]
fn a_replaced_owner_runs_nothing() {
    let shop = Shop::new();
    let _successor = shop.owner.replace_blocking().unwrap();
    assert_eq!(
        shop.call(&shop.serve(receipt), pay("k")).refusal(),
        refused(503, "fenced")
    );
    assert_eq!(shop.runs(), []);
}

#[test]
fn keys_that_would_last_no_time_are_refused_and_for_ever_works() {
    for (keep, status) in [(Duration::ZERO, 500), (Duration::MAX, 200)] {
        let shop = Shop::new();
        let layer = IdempotencyLayer::new(shop.owner.clone(), keep).shared();
        assert_eq!(
            shop.call(&shop.routes(receipt).layer(layer), pay("k"))
                .status,
            status
        );
    }
}

#[test]
fn refusals_take_the_programs_format() {
    let shop = Shop::new();
    let layer = shop.layer().refusals(|problem, response| {
        *response.body_mut() = problem.label().to_owned().into();
    });
    let answer = shop.call(&shop.routes(receipt).layer(layer), pay("k"));
    assert_eq!(answer.brief(), (400, "missing_tenant", false));
}
