//! Clients that leave, and layers in any order.

use axum::middleware::{Next, from_fn};
use http::StatusCode;
use tidegate_core::journal::Lands;
use tidegate_http::{NotApplied, error_response};

use super::*;

/// Applies the layers that `order` names by their initials, from the inside out.
fn stacked(shop: &Shop, order: &str) -> Router {
    let add = |router: Router, layer| match layer {
        'i' => router.route_layer(shop.layer().shared()),
        'f' => router.route_layer(shop.app.fair_layer()),
        _ => router.layer(shop.drain()),
    };
    order.chars().fold(shop.routes(receipt), add)
}

#[test]
fn a_client_that_hangs_up_does_not_cut_the_handler_off_in_any_order_of_layers() {
    for order in [
        "ifd", "fid", "idf", "dif", "fdi", "dfi", "if", "fi", "i", "ifid",
    ] {
        let shop = Shop::new();
        let router = stacked(&shop, order);
        let slow = || {
            let mut request = with(pay("k"), "x-takes", "5");
            request
                .extensions_mut()
                .insert(Scope::root(shop.runtime.clone()));
            request
        };
        shop.start(&router, slow()).abort();
        shop.runtime.run_until_stalled();
        assert_eq!(
            shop.call(&router, slow()).refusal(),
            refused(409, "in_progress"),
            "{order}"
        );
        let held = (
            shop.app.lifecycle.in_flight(),
            shop.app.fair.load().in_flight,
        );
        assert_eq!(
            held,
            (order.contains('d').into(), order.contains('f').into()),
            "{order}"
        );

        shop.pass(secs(5));
        // With no drain layer outside, it goes on in a thread.
        let began = std::time::Instant::now();
        while shop.count(AttemptStage::Applied) == 0 {
            assert!(began.elapsed() < secs(60), "{order}");
            std::thread::yield_now();
        }
        assert_eq!(
            shop.call(&router, slow()).brief(),
            (200, "receipt 1", true),
            "{order}"
        );
    }
}

#[test]
fn a_timeout_outside_answers_and_leaves_the_handler_running() {
    let shop = Shop::new();
    let timer = shop.runtime.clone();
    let timeout = from_fn(move |request: Request, next: Next| {
        let limited = timer.timeout(secs(1), next.run(request));
        async { limited.await.map_err(|_| StatusCode::REQUEST_TIMEOUT) }
    });
    let router = shop.outside(
        shop.routes(receipt)
            .route_layer(shop.layer())
            .layer(timeout),
    );
    assert_eq!(
        shop.call(&router, with(pay("k"), "x-takes", "5")).status,
        408
    );
    shop.pass(secs(4));
    assert_eq!(
        shop.call(&router, pay("k")).brief(),
        (200, "receipt 1", true)
    );
}

#[test]
fn the_shutdowns_deadline_leaves_it_unknown() {
    let shop = Shop::new();
    let first = shop.start(&shop.serve(receipt), with(pay("k"), "x-takes", "5"));
    shop.app.lifecycle.abandon();
    assert_eq!(shop.finish(first).refusal(), refused(503, "abandoned"));
    assert_eq!(shop.unknowns().len(), 1);
}

#[test]
fn a_refusal_by_a_layer_inside_is_not_the_keys_response() {
    let shop = Shop::new();
    let router = stacked(&shop, "fi");
    assert_eq!(
        shop.call(&router, without(pay("a"), "x-tenant")).status,
        400
    );
    assert_eq!(
        shop.call(&router, pay("a")).brief(),
        (200, "receipt 1", false)
    );

    shop.app.lifecycle.close();
    assert_eq!(
        shop.call(&stacked(&shop, "di"), pay("b")).refusal(),
        refused(503, "closed")
    );
    assert_eq!(
        shop.call(&router, pay("b")).brief(),
        (200, "receipt 2", false)
    );
}

#[test]
fn a_queue_inside_does_not_use_up_the_handlers_time_to_land() {
    let shop = Shop::new();
    shop.owner.declare(Lands::within(secs(10))).unwrap();
    let router = stacked(&shop, "fid");
    let _busy = ["a", "b"].map(|key| shop.start(&router, with(pay(key), "x-takes", "9")));
    assert_eq!(
        shop.call(&router, pay("k")).refusal(),
        refused(503, "timed_out")
    );
    assert_eq!(
        shop.call(&router, pay("k")).brief(),
        (200, "receipt 3", false)
    );
}

#[test]
fn a_layer_inside_that_rewrites_a_problem_keeps_the_word_that_nothing_happened() {
    let shop = Shop::new();
    let routes = shop.routes(|_| (Extension(NotApplied), error_response("it is down")));
    let fair = shop.app.fair_layer().refusals(|_, _| {});
    let router = routes.route_layer(fair).route_layer(shop.layer().shared());
    assert_eq!(
        [(); 2].map(|()| shop.call(&router, pay("k")).status),
        [500; 2]
    );
}
