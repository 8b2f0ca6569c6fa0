//! Requests that wait for a permit.

use std::sync::atomic::{AtomicU64, Ordering};
use std::sync::{Arc, Mutex};
use std::time::Duration;

use axum::body::Bytes;
use axum::extract::{Path, Request};
use axum::middleware::map_request;
use axum::routing::post as on_post;
use axum::{Extension, Router};
use tidegate_core::admission::{Policy, Tenant};
use tidegate_core::runtime::Runtime;
use tidegate_core::scope::Scope;
use tokio::io::{AsyncReadExt, AsyncWriteExt};

use crate::app::App;
use crate::lending::ask;
use crate::rig::{Rig, get, post, readme_policy, secs};

/// Its handler looks at its body only after a second.
fn uploads(app: &App) -> Router {
    let upload = async |Extension(scope): Extension<Scope>, request: Request| {
        scope.sleep(secs(1)).await.unwrap();
        let body = axum::body::to_bytes(request.into_body(), usize::MAX).await;
        body.unwrap().len().to_string()
    };
    let routes = Router::new().route("/upload", on_post(upload));
    routes.layer(app.fair_layer()).merge(app.router())
}

#[test]
fn queued_bodies_do_not_keep_running_requests_from_theirs() {
    for (count, size) in [(64, 64 << 10), (48, 1 << 20)] {
        let rig = Rig::serving(readme_policy(), App::router);
        let (mut client, body) = (rig.http2(), Bytes::from(vec![b'x'; size]));
        let occupants: Vec<_> = (0..15)
            .map(|_| rig.app.fair.try_acquire_owned(&"acme".parse().unwrap()))
            .collect();
        let queued: Vec<_> = (0..count)
            .map(|_| client.start(post("acme", "/echo", body.clone())))
            .collect();
        assert_eq!(rig.app.permits(), (15, count));

        let other = client.start(post("other", "/echo", body.clone()));
        assert_eq!(rig.finish(other).1.len(), size);
        drop(occupants);
        for started in queued {
            assert_eq!(rig.finish(started).1.len(), size);
        }
    }
}

#[test]
fn queued_bodies_take_at_most_64_mib_and_leave_room_for_a_quiet_tenant() {
    let rig = Rig::serving(Policy::builder(1), uploads);
    let (mut client, body) = (rig.http2(), Bytes::from(vec![b'x'; 1 << 20]));
    let _occupant = client.start(get("loud", "/gated"));
    let loud: Vec<_> = (0..70)
        .map(|_| client.start(post("loud", "/upload", body.clone())))
        .collect();
    assert_eq!(rig.app.permits(), (1, 55));
    let quiet: Vec<_> = (0..10)
        .map(|n| client.start(post(&format!("quiet-{n}"), "/upload", body.clone())))
        .collect();
    assert_eq!(rig.app.permits(), (1, 63));

    let refusal = rig.finish(loud.into_iter().next_back().unwrap());
    assert_eq!(refusal.0, 503);
    assert!(refusal.1.contains("queued_bodies_full") && refusal.1.contains(r#""limit":67108864"#));
    rig.app.gate.add_permits(1);
    assert_eq!(
        rig.finish(quiet.into_iter().next().unwrap()),
        (200, "1048576".into())
    );
}

#[test]
fn a_body_of_unknown_length_is_refused_when_it_outgrows_the_room_and_gives_it_back() {
    let rig = Rig::serving(Policy::builder(1), uploads);
    let mut client = rig.http2();
    let _occupant = client.start(get("acme", "/gated"));
    let chunk = Bytes::from(vec![0; 1 << 20]);
    let endless = futures_lite::stream::repeat_with(move || Ok::<_, std::io::Error>(chunk.clone()));
    let refused = client.start(post(
        "acme",
        "/upload",
        axum::body::Body::from_stream(endless),
    ));
    assert!(rig.finish(refused).1.contains("queued_bodies_full"));

    let _fits = client.start(post("acme", "/upload", vec![0; 50 << 20]));
    assert_eq!((rig.app.permits(), rig.now()), ((1, 1), Duration::ZERO));
}

#[test]
fn a_request_queues_for_30_s_unless_the_policy_says_otherwise() {
    let one = || Policy::builder(1);
    for (policy, waited) in [
        (one(), 30),
        (one().max_wait(secs(100)), 100),
        (one().max_wait(Duration::MAX), 500),
    ] {
        let rig = Rig::serving(policy, App::router);
        let mut client = rig.http2();
        let (_occupant, queued) = (
            client.start(get("a", "/gated")),
            client.start(get("b", "/hello")),
        );
        rig.pass(secs(waited) - Duration::from_millis(1));
        assert!(!queued.is_finished());
        rig.pass(Duration::from_millis(1));
        if waited == 500 {
            rig.app.gate.add_permits(1);
            assert_eq!(rig.finish(queued).0, 200);
        } else {
            let (status, json) = rig.finish(queued);
            assert!(
                status == 503 && json.ends_with(&format!(r#""limit_ms":{waited}000}}"#)),
                "{json}"
            );
        }
        assert_eq!(rig.now(), secs(waited));
    }
}

#[test]
fn a_queued_request_honours_its_scope() {
    for (cancel, label, at) in [(false, "timed_out", 3), (true, "cancelled", 1)] {
        let latest = Arc::new(Mutex::new(None));
        let keep = latest.clone();
        let bound = move |mut request: Request| {
            let scope: &mut Scope = request.extensions_mut().get_mut().unwrap();
            *scope = scope.child_within("bounded", secs(3)).unwrap();
            *keep.lock().unwrap() = Some(scope.clone());
            async { request }
        };
        let rig = Rig::serving(Policy::builder(1), |app| {
            app.router().layer(map_request(bound))
        });
        let mut client = rig.http2();
        let (_occupant, queued) = (
            client.start(get("a", "/never")),
            client.start(get("b", "/hello")),
        );
        rig.pass(secs(1));
        if cancel {
            latest.lock().unwrap().take().unwrap().cancel();
        }
        let (status, json) = rig.finish(queued);
        assert!(status == 503 && json.contains(label), "{json}");
        assert_eq!((rig.now(), rig.app.permits()), (secs(at), (1, 0)));
    }
}

#[test]
fn backlogged_tenants_share_permit_time_by_weight() {
    let policy = readme_policy().weight(Tenant::new("slow").unwrap(), 3);
    let rig = Rig::serving(policy, |app| {
        let work = async |Path(ms): Path<u64>, Extension(scope): Extension<Scope>| {
            scope.sleep(Duration::from_millis(ms)).await.unwrap();
        };
        let routes = Router::new().route("/{ms}", axum::routing::get(work));
        routes.layer(app.fair_layer())
    });
    // Forty clients each keep one request outstanding, and add up the milliseconds they are served.
    let load = |tenant: &str, ms: u64| {
        let served = Arc::new(AtomicU64::new(0));
        for _ in 0..40 {
            let (mut client, served) = (rig.connect(""), served.clone());
            let request = ask(tenant, &format!("/{ms}"));
            rig.runtime.spawn(async move {
                loop {
                    let mut reply = Vec::with_capacity(1024);
                    client.write_all(request.as_bytes()).await.unwrap();
                    client.read_buf(&mut reply).await.unwrap();
                    assert!(reply.starts_with(b"HTTP/1.1 200"));
                    served.fetch_add(ms, Ordering::Relaxed);
                }
            });
        }
        served
    };
    let tenants = [load("slow", 400), load("quick", 100)];
    let served_in = |time| {
        rig.pass(time);
        tenants.each_ref().map(|ms| ms.swap(0, Ordering::Relaxed))
    };
    let _the_start = served_in(secs(2));
    let [slow, quick] = served_in(secs(8));
    let share = 100 * slow / (slow + quick);
    assert!((73..=77).contains(&share), "{share}%");
}
