//! What is stored, and what a repeat gets.

use std::convert::Infallible;
use std::sync::atomic::{AtomicU64, Ordering};
use std::time::SystemTime;

use axum::body::Bytes;
use axum::response::AppendHeaders;
use axum::routing::{get, post};
use http::StatusCode;
use tidegate_core::journal::{Action, MAX_RECEIPT_LEN, Outcome};
use tidegate_core::runtime::block_on;
use tidegate_host::journal::FileStore;
use tidegate_http::{NotApplied, Problem, error_response};

use super::*;

#[test]
fn a_repeat_gets_the_first_response_without_its_cookies_and_hop_by_hop_headers() {
    let shop = Shop::new();
    let router = shop.serve(|run| {
        let headers = [
            ("location", "/charges/1"),
            ("link", "<a>"),
            ("link", "<b>"),
            ("set-cookie", "session=secret"),
            ("connection", "X-Hop"),
            ("x-hop", "1"),
            ("keep-alive", "timeout=5"),
        ];
        (
            StatusCode::CREATED,
            AppendHeaders(headers),
            format!("\n\nreceipt {run}\n"),
        )
    });
    let (first, repeat) = (shop.call(&router, pay("k")), shop.call(&router, pay("k")));
    assert_eq!(first.brief(), (201, "\n\nreceipt 1\n", false));
    assert_eq!(repeat.brief(), (201, "\n\nreceipt 1\n", true));
    for name in ["location", "link", "content-type"] {
        assert_eq!(first.headers.get_all(name), repeat.headers.get_all(name));
    }
    for name in ["set-cookie", "connection", "x-hop", "keep-alive"] {
        assert!(
            first.headers.contains_key(name) && !repeat.headers.contains_key(name),
            "{name}"
        );
    }
    let stored = block_on(shop.owner.journal().look_up(action_key(&shop, "k")))
        .unwrap()
        .unwrap();
    assert!(!String::from_utf8_lossy(stored.receipt().unwrap()).contains("secret"));
}

fn action_key(shop: &Shop, key: &str) -> tidegate_core::fencing::ActionKey {
    let action = Action::new(format!("Idempotency-Key: {key}"), "").per_tenant();
    action
        .tenant("acme".parse().unwrap())
        .key(shop.owner.environment().id())
}

#[test]
fn the_stored_form_of_a_request_and_its_response_stays_readable() {
    let shop = Shop::new();
    let payload = format!("POST /pay?a=1\n{}", tidegate_core::Digest::of(b"12.50"));
    let action = Action::new("Idempotency-Key: k", payload).per_tenant();
    let stored = "tidegate-response/1 201\nlocation: /1\n\n\npaid";
    let _applied = (shop.owner)
        .dispatch_blocking(
            &Scope::root(shop.runtime.clone()),
            action.tenant("acme".parse().unwrap()),
            |_| Ok(Outcome::applied(stored)),
        )
        .unwrap();
    let repeat = shop.call(&shop.serve(receipt), send("POST /pay?a=1", "k", "12.50"));
    assert_eq!(repeat.brief(), (201, "paid", true));
    assert_eq!(repeat.headers["location"], "/1");
}

#[test]
fn the_handler_gets_the_whole_body() {
    let shop = Shop::new();
    let echo = Router::new().route("/pay", post(async |body: Bytes| body));
    let router = shop.outside(echo.route_layer(shop.layer()));
    let pieces = futures_lite::stream::iter(["12", "", ".50"].map(Ok::<_, Infallible>));
    let first = shop.call(&router, send("POST /pay", "k", Body::from_stream(pieces)));
    assert_eq!(first.brief(), (200, "12.50", false));
    assert_eq!(shop.call(&router, pay("k")).brief(), (200, "12.50", true));
}

#[test]
fn a_key_is_the_same_bare_or_quoted() {
    let shop = Shop::new();
    let router = shop.serve(receipt);
    for same in [
        ["k", "\"k\""],
        [r"a\b", r#""a\\b""#],
        [r#""a \"b""#, r#""a \"b";v=1"#],
    ] {
        let marks = same.map(|key| shop.call(&router, pay(key)).brief().2);
        assert_eq!(marks, [false, true], "{same:?}");
    }
    assert_eq!(
        shop.call(&router, pay("K")).brief(),
        (200, "receipt 4", false)
    );
}

#[test]
fn keys_belong_to_their_tenant_unless_they_are_shared() {
    let other = || with(pay("k"), "x-tenant", "other");
    let shop = Shop::new();
    let router = shop.serve(receipt);
    shop.call(&router, pay("k"));
    assert_eq!(
        shop.call(&router, other()).brief(),
        (200, "receipt 2", false)
    );
    assert_ne!(shop.runs()[0], shop.runs()[1]);

    let shop = Shop::new();
    let alone = shop.routes(receipt).route_layer(shop.layer().shared());
    let router = shop.outside(alone.clone());
    shop.call(&router, pay("k"));
    assert_eq!(
        shop.call(&router, other()).brief(),
        (200, "receipt 1", true)
    );
    assert_eq!(
        shop.call(&alone, pay("k")).brief(),
        (200, "receipt 1", true)
    );
}

#[test]
fn safe_methods_pass_through() {
    let shop = Shop::new();
    let router = Router::new()
        .route("/pay", any(async || "read"))
        .route_layer(shop.layer());
    for method in ["GET", "HEAD", "OPTIONS", "TRACE"] {
        let request = without(send(&format!("{method} /pay"), "k", ""), "idempotency-key");
        assert_eq!(shop.call(&router, request).status, 200, "{method}");
    }
    for method in ["POST", "PUT", "PATCH", "DELETE"] {
        let request = without(send(&format!("{method} /pay"), "k", ""), "idempotency-key");
        assert_eq!(
            shop.call(&shop.serve(receipt), request).status,
            400,
            "{method}"
        );
    }
}

#[test]
fn the_status_decides_whether_a_repeat_is_replayed_run_or_held_back() {
    let shop = Shop::new();
    let answer =
        async |headers: HeaderMap| StatusCode::from_bytes(headers["x-status"].as_bytes()).unwrap();
    let router = shop.outside(
        Router::new()
            .route("/pay", post(answer))
            .route_layer(shop.layer()),
    );
    let repeat_after = |status: u16| {
        let key = status.to_string();
        assert_eq!(
            shop.call(&router, with(pay(&key), "x-status", &key)).status,
            status
        );
        shop.call(&router, with(pay(&key), "x-status", "299"))
            .status
    };
    for status in [200, 204, 303, 400, 402, 404, 409, 422] {
        assert_eq!(repeat_after(status), status);
    }
    for status in [401, 403, 405, 408, 413, 415, 429] {
        assert_eq!(repeat_after(status), 299, "{status}");
    }
    for status in [500, 502, 503, 504] {
        assert_eq!(repeat_after(status), 409, "{status}");
    }
}

#[test]
fn a_handler_that_says_nothing_happened_runs_again_with_the_same_key() {
    let shop = Shop::new();
    let router = shop.serve(|run| match run {
        1 => (
            StatusCode::SERVICE_UNAVAILABLE,
            Extension(NotApplied),
            "down",
        )
            .into_response(),
        2 => {
            let down = Problem::new(StatusCode::BAD_GATEWAY, "down", "it is down");
            (Extension(NotApplied), error_response(down)).into_response()
        }
        _ => receipt(run).into_response(),
    });
    assert_eq!(shop.call(&router, pay("k")).brief(), (503, "down", false));
    assert_eq!(shop.call(&router, send("POST /pay", "k", "99")).status, 422);
    assert_eq!(shop.call(&router, pay("k")).status, 502);
    assert_eq!(
        shop.call(&router, pay("k")).brief(),
        (200, "receipt 3", false)
    );
    assert_eq!(shop.runs(), [shop.runs()[0]; 3]);
}

#[test]
fn a_grpc_failure_is_judged_by_its_own_status() {
    let shop = Shop::new();
    let router = shop.serve(|run| [("grpc-status", ["8", "14"][run - 1])]);
    assert_eq!(
        [(); 3].map(|()| shop.call(&router, pay("k")).status),
        [200, 200, 409]
    );
    assert_eq!(shop.runs().len(), 2);
}

#[test]
fn a_response_too_large_to_store_reaches_its_client_and_is_not_run_again() {
    let shop = Shop::new();
    let router = shop.serve(|run| {
        let pieces =
            (0..[1023, 1024, 3000][run - 1]).map(|_| Ok::<_, Infallible>(vec![b'x'; 1024]));
        Body::from_stream(futures_lite::stream::iter(pieces))
    });
    shop.call(&router, pay("fits"));
    assert_eq!(shop.call(&router, pay("fits")).text.len(), 1023 << 10);
    for (key, len) in [
        ("not-with-its-head", MAX_RECEIPT_LEN),
        ("far-over", 3000 << 10),
    ] {
        assert_eq!(shop.call(&router, pay(key)).text.len(), len);
        assert_eq!(
            shop.call(&router, pay(key)).refusal(),
            refused(500, "response_not_stored")
        );
    }
    assert_eq!(shop.runs().len(), 3);
}

#[test]
fn a_key_is_forgotten_after_its_time_and_then_has_a_new_idempotency_key() {
    let elapsed = Arc::new(AtomicU64::new(0));
    let (start, clock) = (SystemTime::now(), elapsed.clone());
    let options = Journal::options().wall_clock(move || start + secs(clock.load(Ordering::SeqCst)));
    let journal = options
        .open_blocking(tidegate_core::journal::MemoryStore::new())
        .unwrap();
    let shop = Shop::on(&journal);
    let router = shop.serve(receipt);
    shop.call(&router, pay("k"));
    for (age, is_replay) in [(DAY - secs(1), true), (DAY * 2, false)] {
        elapsed.store(age.as_secs(), Ordering::SeqCst);
        journal.compact_blocking().unwrap();
        assert_eq!(shop.call(&router, pay("k")).brief().2, is_replay);
    }
    assert_ne!(shop.runs()[0], shop.runs()[1]);
}

#[test]
fn a_file_journal_keeps_responses_and_unknowns_across_a_restart() {
    let folder = tempfile::tempdir().unwrap();
    let answers = [[(200, false), (500, false)], [(200, true), (409, false)]];
    for (expected, runs) in answers.into_iter().zip([2, 0]) {
        let store = FileStore::new(folder.path().join("journal"));
        let shop = Shop::on(&Journal::open_blocking(store).unwrap());
        let routes =
            shop.routes(|run| [StatusCode::OK, StatusCode::INTERNAL_SERVER_ERROR][run - 1]);
        let router = routes.route_layer(shop.layer().shared());
        let answers = ["paid", "lost"].map(|key| {
            let answer = block_on(Answer::of(
                block_on(router.clone().oneshot(pay(key))).unwrap(),
            ));
            (answer.status, answer.brief().2)
        });
        assert_eq!((answers, shop.runs().len()), (expected, runs));
        shop.owner.journal().close_blocking().unwrap();
    }
}

#[test]
fn a_method_that_the_route_lacks_does_not_become_the_keys_response() {
    let shop = Shop::new();
    let router = Router::new()
        .route("/pay", get(async || ""))
        .route_layer(shop.layer());
    assert_eq!(shop.call(&shop.outside(router), pay("k")).status, 405);
    assert_eq!(
        shop.call(&shop.serve(receipt), pay("k")).brief(),
        (200, "receipt 1", false)
    );
}
