//! Event streams, finite and endless.

use std::time::Duration;

use axum::extract::Path;
use axum::routing::get as on_get;
use axum::{Extension, Router};
use futures_lite::{StreamExt, stream};
use tidegate_core::admission::Policy;
use tidegate_core::time::Timer;
use tidegate_http::RequestOutcome::{Cancelled, Completed};
use tidegate_http::events::{Event, EventStream};
use tidegate_http::{FairLimits, InFlight};

use crate::app::App;
use crate::lending::ask;
use crate::rig::{Rig, get, secs};

/// `/KIND/COUNT/MS` sends that many tokens, that far apart.
fn routes(app: &App) -> Router {
    let tokens = async |Path((kind, count, ms)): Path<(String, u32, u64)>,
                        Extension(request): Extension<InFlight>| {
        let runtime = request.runtime().clone();
        let tokens = stream::iter(1..=count).then(move |token| {
            let pause = runtime.sleep(Duration::from_millis(ms));
            async move {
                pause.await;
                Event::new(token.to_string())
            }
        });
        match &*kind {
            "finite" => EventStream::finite(&request, tokens),
            "endless" => EventStream::endless(&request, tokens),
            _ => EventStream::new(&request, tokens),
        }
        .into_response()
    };
    let limits = FairLimits::builder().streams_per_tenant(2).streams_total(3);
    let routes = Router::new().route("/{kind}/{count}/{ms}", on_get(tokens));
    routes
        .layer(app.fair_layer().limits(limits.build().unwrap()))
        .merge(app.router())
}

#[test]
fn the_close_lets_an_answer_end_and_ends_a_feed_as_not_whole() {
    for (path, last, ends_at, outcome) in [
        ("/finite/20/100", "data: 20\n\n", 2000, Completed),
        ("/finite/3/5000", "data: 3\n\n", 15_000, Completed),
        ("/either/20/100", "data: 20\n\n", 2000, Completed),
        ("/either/20/5000", "", 1000, Cancelled),
        ("/endless/20/100", "data: 5\n\n", 550, Cancelled),
    ] {
        let rig = Rig::serving(Policy::builder(1), routes);
        let mut client = rig.http2();
        let started = client.start(get("acme", path));
        rig.pass(Duration::from_millis(550));
        rig.app.lifecycle.close();
        let (status, text) = rig.finish(started);
        assert!(status == 200 && text.ends_with(last), "{path}: {text}");
        assert_eq!(
            (rig.now().as_millis(), rig.app.outcomes()),
            (ends_at, vec![outcome]),
            "{path}"
        );
    }
}

#[test]
fn an_answer_keeps_its_permit_a_feed_holds_none_and_a_quiet_stream_lends() {
    for (path, waits) in [
        ("/finite/2/5000", 10),
        ("/either/20/500", 10),
        ("/either/2/5000", 2),
        ("/endless/20/500", 0),
    ] {
        let rig = Rig::serving(Policy::builder(1), routes);
        let _stream = rig.connect(ask("acme", path));
        rig.read_until(&mut rig.connect(ask("other", "/hello")), "\r\n\r\nhello");
        assert_eq!(rig.now(), secs(waits), "{path}");
    }
}

#[test]
fn feeds_are_bounded_for_each_tenant_and_in_total() {
    let rig = Rig::serving(Policy::builder(1), routes);
    let open = |tenant| {
        let mut client = rig.connect(ask(tenant, "/endless/9/9000"));
        (rig.read(&mut client), client)
    };
    let mut clients = Vec::from(["a", "a", "a", "b", "c"].map(open));
    let statuses: Vec<_> = clients.iter().map(|(reply, _)| &reply[9..12]).collect();
    assert_eq!(statuses, ["200", "200", "429", "200", "503"]);
    assert!(clients[0].0.contains("x-accel-buffering: no"));
    assert!(clients[2].0.ends_with(r#""limit":2}"#) && clients[4].0.ends_with(r#""limit":3}"#));

    clients.remove(0);
    rig.runtime.run_until_stalled();
    assert_eq!(&open("a").0[9..12], "200");
}

#[test]
fn a_browser_that_is_refused_is_told_to_try_again() {
    let rig = Rig::serving(Policy::builder(1).queue_per_tenant(0), routes);
    let _occupant = rig.connect(ask("acme", "/never"));
    let browser =
        |tenant| ask(tenant, "/endless/1/1").replace("host", "accept: text/event-stream\r\nhost");
    let reply = rig.read(&mut rig.connect(browser("acme")));
    assert!(reply.starts_with("HTTP/1.1 200") && reply.contains("content-type: text/event-stream"));
    assert!(
        reply.contains(
            "\r\n\r\nretry: 1000\nevent: refused\ndata: {\"error\":\"tenant_at_capacity\""
        ),
        "{reply}"
    );
    // Trying again would not help this one.
    assert!(
        rig.read(&mut rig.connect(browser("no name")))
            .starts_with("HTTP/1.1 400")
    );
}
