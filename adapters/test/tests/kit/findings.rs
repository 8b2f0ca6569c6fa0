//! What the crash test reports, of scenarios that are each wrong in one way.

use std::future::pending;
use std::time::{Duration, SystemTime};

use axum::extract::Extension;
use axum::routing::post;
use axum::{Router, http::StatusCode};
use tidegate_core::BoxError;
use tidegate_core::journal::{Action, Finding, Handoff, Lands, Outcome, Unknown};
use tidegate_core::lifecycle::Plan;
use tidegate_core::runtime::{Threads, block_on};
use tidegate_core::scope::Scope;
use tidegate_core::supervisor::{Instance, SuperviseOptions};
use tidegate_core::time::{Clock, Timer};
use tidegate_host::journal::FileStore;
use tidegate_host::service::Service;
use tidegate_http::{Http, Listener};
use tidegate_test::{Breach, CrashTest, Failure, Node, Request, Resource, Seed};

const SECOND: Duration = Duration::from_secs(1);

fn serve(mut service: Service, routes: Router) -> Result<Service, BoxError> {
    let listener = Listener::bind(service.runtime(), "127.0.0.1:80")?;
    service.serve(Http::new(listener, routes));
    Ok(service)
}

/// One client of a service that writes to a log whatever `text` makes of the request's body.
fn logging<F>(text: impl FnOnce(String) -> F + Clone + Send + Sync + 'static) -> CrashTest
where
    F: Future<Output = String> + Send + 'static,
{
    let log = async move |body: String| {
        Resource::log("log")
            .write("", text(body).await)
            .await
            .unwrap();
    };
    CrashTest::new(async move |node: Node| {
        serve(
            Service::new(node.runtime()),
            Router::new().route("/", post(log)),
        )
    })
    .client([Request::post("/", "hello")])
}

/// A service that sends a charge again after any error, and so relies on the provider.
fn resending(provider: Resource) -> CrashTest {
    let build = async move |node: Node| {
        let mut service = Service::new(node.runtime());
        let lands = Lands::deduplicated_for(3600 * SECOND);
        let owner = service
            .effects(FileStore::new("journal"), "payments", lands)
            .await?;
        let charge = async move |Extension(scope): Extension<Scope>, body: String| {
            let pay = async |handoff: Handoff| {
                Ok(Outcome::applied(
                    provider
                        .write(handoff.idempotency_key(), &body)
                        .await?
                        .to_string(),
                ))
            };
            let paid = owner
                .dispatch(&scope, Action::new("order-17", ""), pay)
                .await;
            paid.map_or(StatusCode::CONFLICT, |_| StatusCode::OK)
        };
        serve(service, Router::new().route("/", post(charge)))
    };
    CrashTest::new(build)
        .client([Request::post("/", "12.50 EUR")])
        .orders(1)
        .pairs(20)
}

#[track_caller]
fn fails(test: CrashTest, breach: Breach, words: &str) -> Failure {
    let failure = test.try_run().unwrap_err();
    assert!(
        failure.breach == breach && failure.to_string().contains(words),
        "{failure}"
    );
    failure
}

#[test]
fn a_provider_that_deduplicates_lets_a_charge_be_sent_again() {
    let provider = Resource::new("provider").deduplicates_for(3600 * SECOND);
    let tried = resending(provider).try_run().unwrap();
    assert!(
        tried.single_faults > 30 && tried.double_faults > 20,
        "{tried:?}"
    );
}

#[test]
fn a_failure_names_the_fault_the_action_and_both_landings_and_replays() {
    let test = || resending(Resource::new("provider"));
    let failure = fails(
        test(),
        Breach::LandedTwice,
        r#"action "order-17" landed twice"#,
    );
    let count = |words| failure.timeline.matches(words).count();
    assert_eq!(
        [count("FAULT: a lost reply"), count(r#"LANDS "12.50 EUR""#)],
        [1, 2]
    );
    assert!(failure.timeline.lines().count() <= 15, "{failure}");

    let (run, verdict) = test().replay(failure.seed.to_string().parse().unwrap());
    assert_eq!(verdict.unwrap_err().to_string(), failure.to_string());
    assert_eq!((run.landings().len(), run.faults()), (2, 1));
    assert!("17".parse::<Seed>().is_err());
}

#[test]
fn the_real_clock_is_reported() {
    let stamped = logging(async |body| format!("{body} at {:?}", SystemTime::now()));
    fails(
        stamped,
        Breach::NotDeterministic,
        "one seed gave two different runs",
    );
}

#[test]
fn a_real_thread_is_reported() {
    let threaded = logging(async |body| {
        let mut is_woken = false;
        let wait = std::future::poll_fn(|cx| {
            if std::mem::replace(&mut is_woken, true) {
                return std::task::Poll::Ready(());
            }
            let waker = cx.waker().clone();
            std::thread::spawn(|| waker.wake()).join().unwrap();
            std::task::Poll::Pending
        });
        wait.await;
        body
    });
    fails(threaded, Breach::NotDeterministic, "a real thread or timer");
}

#[test]
fn a_blocking_wait_is_refused_and_does_not_hang() {
    let blocking = logging(async |body| {
        block_on(Threads.sleep(3600 * SECOND));
        body
    });
    fails(
        blocking.patience(30 * SECOND),
        Breach::NoProgress,
        "a blocking wait cannot be simulated",
    );
}

#[test]
fn a_task_that_spins_is_reported() {
    let spinning = logging(async |_| {
        loop {
            futures_lite::future::yield_now().await;
        }
    });
    let failure = spinning.replay(Seed::default()).1.unwrap_err();
    assert!(failure.message.starts_with("a task spins"), "{failure}");
}

#[test]
fn a_shutdown_with_no_end_is_reported() {
    let test = CrashTest::new(async |node: Node| {
        let endless = Plan::builder().flush_timeout(Duration::MAX).build()?;
        let mut service = Service::new(node.runtime()).with_plan(endless);
        service.on_flush("stuck", async |_| pending().await);
        Ok(service)
    });
    fails(test, Breach::SlowShutdown, "still running");
}

#[test]
fn a_scenario_that_could_prove_nothing_is_refused() {
    let idle = || CrashTest::new(async |node: Node| Ok(Service::new(node.runtime())));
    fails(idle(), Breach::Scenario, "nothing was written");
    fails(idle().replicas(0), Breach::Scenario, "at least one replica");
    fails(
        idle().client([Request::get("/a b")]),
        Breach::Scenario,
        "GET /a b cannot be sent",
    );
    fails(
        CrashTest::new(async |_| Err("no config".into())),
        Breach::NoProgress,
        "no config",
    );
    fails(
        logging(async |_| "hellos".into()),
        Breach::Lost,
        "set its `mark`",
    );
}

#[test]
fn a_check_of_the_users_own_sees_every_run() {
    let test = logging(async |body| body).check(|run| match run.landings().len() {
        1 => Ok(()),
        lines => Err(format!("{lines} lines").into()),
    });
    fails(test, Breach::Check, "2 lines, after a lost reply");
}

#[test]
fn a_watched_file_is_reloaded_and_a_bad_one_is_not() {
    let build = async |node: Node| {
        let service = Service::new(node.runtime());
        let price = service
            .watch("price", |text: &str| text.parse::<u32>())
            .await?;
        let price = price.map(|price| **price);
        serve(
            service,
            Router::new().route(
                "/",
                axum::routing::get(async move || price.get().to_string()),
            ),
        )
    };
    let test = CrashTest::new(build).file("price", "1");
    let test = test
        .edit(5 * SECOND, "price", "2")
        .edit(9 * SECOND, "price", "free");
    let test = test.client([0, 6, 6].map(|wait| Request::get("/").after(wait * SECOND)));
    let (run, verdict) = test.replay(Seed::default());
    verdict.unwrap();
    assert_eq!(
        Vec::from_iter(run.answers().map(|it| &it.body[..])),
        [b"1", b"2", b"2"]
    );
    assert!(run.timeline().contains("keeping the last good version"));
}

#[test]
fn crowds_of_children_dependants_and_unknowns_replay() {
    let build = async |node: Node| {
        let mut service = Service::new(node.runtime());
        let owner = service
            .effects(node.database(), "mail", Lands::within(20 * SECOND))
            .await?;
        service.reconcile(&owner, async |unknown: Unknown| {
            let found = Resource::new("mailer")
                .look_up(unknown.idempotency_key())
                .await?;
            Ok(found.map_or(Finding::NotFound, |_| Finding::applied("")))
        });
        let db = service.supervise("db", async |instance| {
            instance.ready(())?;
            instance.scope().sleep(10 * SECOND).await?;
            Err("it fails now and then".into())
        });
        let children = service.children(
            "worker",
            SuperviseOptions::new(),
            async move |key: u32, instance: Instance| {
                db.wait(instance.scope(), Duration::MAX).await?;
                instance.ready(())?;
                let send = async |handoff: Handoff| {
                    Resource::new("mailer")
                        .write(handoff.idempotency_key(), key.to_string())
                        .await?;
                    Err("the reply made no sense".into())
                };
                drop(
                    owner
                        .dispatch(instance.scope(), Action::new(key.to_string(), ""), send)
                        .await,
                );
                instance.stopping().await;
                Ok(Resource::log("log").write(key, "stops").await.map(drop)?)
            },
        );
        (0..30).try_for_each(|key| children.add(key).map(drop))?;
        Ok(service)
    };
    let test = CrashTest::new(build).replicas(2).run_for(25 * SECOND);
    for first in [0, 40, 200] {
        let seed = Seed {
            order: 7,
            first,
            second: 30,
        };
        let ((run, verdict), (again, _)) = (test.replay(seed), test.replay(seed));
        verdict.unwrap();
        assert!(run == again, "{seed}");
    }
}

/// Every 5 s it dispatches one action, whose writes differ, and takes a timeout for "not applied".
fn invoicing() -> CrashTest {
    let build = async |node: Node| {
        let mut service = Service::new(node.runtime());
        let owner = service
            .effects(
                FileStore::new("journal"),
                "mail",
                Lands::within(30 * SECOND),
            )
            .await?;
        service.reconcile(&owner, async |_| Ok(Finding::applied("")));
        service.every(
            "invoice",
            5 * SECOND,
            SuperviseOptions::new(),
            async move |run: Instance| {
                let send = async |handoff: Handoff| {
                    let text = format!("sent at {:?}", node.runtime().now());
                    let sent = Resource::new("mailer")
                        .write(handoff.idempotency_key(), text)
                        .await;
                    Ok(sent.map_or(Outcome::not_applied(""), |_| Outcome::applied("")))
                };
                Ok(owner
                    .dispatch(run.scope(), Action::new("invoice 7", ""), send)
                    .await
                    .map(drop)?)
            },
        );
        Ok(service)
    };
    CrashTest::new(build).run_for(6 * SECOND)
}

#[test]
fn an_action_that_lands_twice_in_different_words_is_found_after_the_time_to_run() {
    fails(
        invoicing(),
        Breach::LandedTwice,
        r#"action "invoice 7" landed twice"#,
    );
}

#[test]
fn half_of_a_transfer_is_a_loss() {
    let transfer = async |body: String| {
        let bank = Resource::new("bank");
        if bank
            .look_up("debit")
            .await
            .map_err(|_| StatusCode::BAD_GATEWAY)?
            .is_none()
        {
            for side in ["debit", "credit"] {
                let written = bank.write(side, format!("{side} {body}")).await;
                written.map_err(|_| StatusCode::BAD_GATEWAY)?;
            }
        }
        Ok::<_, StatusCode>(())
    };
    let build = async move |node: Node| {
        serve(
            Service::new(node.runtime()),
            Router::new().route("/", post(transfer)),
        )
    };
    let test = CrashTest::new(build).client([Request::post("/", "12.50")]);
    fails(test, Breach::Lost, "all of its 2 times");
}

#[test]
fn requests_that_can_have_no_known_effect_are_refused() {
    let with = |request| {
        let routes = Router::new().route("/pay", post(async || StatusCode::BAD_REQUEST));
        let build = async |node: Node| serve(Service::new(node.runtime()), routes);
        CrashTest::new(build).client([request]).check(|_| Ok(()))
    };
    fails(
        with(Request::post("/typo", "12.50")),
        Breach::Scenario,
        "POST /typo got 404",
    );
    fails(
        with(Request::post("/pay", "")),
        Breach::Scenario,
        "set its `mark`",
    );
    fails(
        with(Request::post("/pay", "12.50")),
        Breach::Scenario,
        "no request landed",
    );
}
