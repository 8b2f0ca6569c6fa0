use std::sync::atomic::{AtomicUsize, Ordering};
use std::thread;
use std::time::Duration;

use gateway::{Conduct, Gateway, Provider, Reply, Setup, Signal, until};

use crate::{Checked, PROGRAM, PROMPT, on_each_runtime};

/// A flight limit that only a hang reaches.
const LONG: &str = "600000";

fn start(setup: &Setup, provider: &Provider, flight_ms: &str) -> Checked<Gateway> {
    Ok(setup.start_with(&["--provider", &provider.url(), "--flight-ms", flight_ms])?)
}

/// Each key has a body of its own.
fn pay(gateway: &Gateway, key: &str) -> Checked<Reply> {
    Ok(gateway.connect()?.pay("acme", key, key)?)
}

/// Repeats a payment until it is charged or declined.
fn settled(gateway: &Gateway, key: &str) -> Checked<Reply> {
    let (mut client, mut last) = (gateway.connect()?, None);
    until(&format!("{key} is settled"), || {
        let reply = last.insert(client.pay("acme", key, key)?);
        Ok(matches!(reply.status, 200 | 402))
    })?;
    Ok(last.ok_or("nothing was sent")?)
}

/// The status, the body, and whether it is marked as a replay.
fn brief(reply: Reply) -> (u16, String, bool) {
    let is_replay = reply.header("idempotent-replayed") == Some("true");
    (
        reply.status,
        String::from_utf8_lossy(&reply.body).into(),
        is_replay,
    )
}

fn receipt(status: u16, number: u32, is_replay: bool) -> (u16, String, bool) {
    (status, format!("receipt {number}"), is_replay)
}

#[test]
fn a_key_is_charged_once_for_its_tenant_across_restarts() {
    on_each_runtime(PROMPT, |setup| {
        let provider = Provider::start()?;
        let gateway = start(&setup, &provider, LONG)?;
        assert_eq!(brief(pay(&gateway, "a")?), receipt(200, 1, false));
        let mut client = gateway.connect()?;
        assert_eq!(
            brief(client.pay("acme", "\"a\"", "a")?),
            receipt(200, 1, true)
        );
        assert_eq!(
            brief(client.pay("other", "a", "a")?),
            receipt(200, 2, false)
        );
        assert_eq!(client.pay("acme", "a", "more")?.status, 422);
        assert_eq!(gateway.call_as("acme", "POST /pay")?.status, 400);
        assert_eq!(gateway.call("GET /pay")?.status, 405);
        provider.set_conduct(Conduct::Decline);
        assert_eq!(brief(pay(&gateway, "b")?), receipt(402, 3, false));
        assert_eq!(gateway.terminate()?.code, Some(0));

        let gateway = start(&setup, &provider, LONG)?;
        assert_eq!(
            pay(&gateway, "a")?.header("content-type"),
            Some("text/plain")
        );
        assert_eq!(brief(pay(&gateway, "a")?), receipt(200, 1, true));
        assert_eq!(brief(pay(&gateway, "b")?), receipt(402, 3, true));
        let charges = provider.charges();
        assert_eq!(
            charges.iter().map(|it| &it.body[..]).collect::<Vec<_>>(),
            [b"a", b"a", b"b"]
        );
        assert!(charges.iter().all(|it| provider.count(&it.key) == 1));
        assert_eq!(provider.repeats(), charges[1..2]);
        Ok(())
    });
}

#[test]
fn the_longest_receipt_is_replayed_whole() {
    on_each_runtime(PROMPT, |setup| {
        let provider = Provider::start()?;
        provider.set_receipt_len(512 << 10);
        let gateway = start(&setup, &provider, LONG)?;
        for (place, conduct) in [Conduct::Answer, Conduct::LoseReply]
            .into_iter()
            .enumerate()
        {
            provider.set_conduct(conduct);
            pay(&gateway, &place.to_string())?;
            let repeat = settled(&gateway, &place.to_string())?;
            assert!(
                repeat.body == provider.charges()[place].receipt,
                "{conduct:?}"
            );
        }
        Ok(())
    });
}

#[test]
fn a_client_that_hangs_up_does_not_cut_the_charge_off() {
    on_each_runtime(PROMPT, |setup| {
        let provider = Provider::start()?;
        provider.set_held(true);
        provider.set_look_ups(Conduct::Fail(500));
        let gateway = start(&setup, &provider, LONG)?;
        let mut client = gateway.connect()?;
        client.send_pay("acme", "a", "a")?;
        until("the provider has it", || Ok(provider.received() == 1))?;
        client.socket().shutdown(std::net::Shutdown::Write)?;
        assert!(
            client.reply().is_err(),
            "the gateway has seen the client leave"
        );

        assert_eq!(pay(&gateway, "a")?.json()["error"], "in_progress");
        provider.set_held(false);
        assert_eq!(brief(settled(&gateway, "a")?), receipt(200, 1, true));
        assert_eq!((provider.received(), provider.looked_up()), (1, 0));
        Ok(())
    });
}

#[test]
fn a_charge_that_lands_after_a_kill_is_found_and_not_sent_again() {
    on_each_runtime(PROMPT, |setup| {
        let provider = Provider::start()?;
        provider.set_held(true);
        let mut gateway = start(&setup, &provider, LONG)?;
        let mut client = gateway.connect()?;
        client.send_pay("acme", "a", "a")?;
        until("the provider has it", || Ok(provider.received() == 1))?;
        gateway.signal(Signal::KILL)?;
        gateway.wait()?;

        // Neither a start without a provider nor a shorter limit settles it.
        let gateway = setup.start()?;
        assert_eq!(pay(&gateway, "a")?.status, 404);
        gateway.terminate()?;
        let gateway = start(&setup, &provider, "1")?;
        until("it is not found twice", || Ok(provider.looked_up() >= 2))?;
        assert_eq!(pay(&gateway, "a")?.status, 409);

        provider.set_held(false);
        assert_eq!(brief(settled(&gateway, "a")?), receipt(200, 1, true));
        assert_eq!(provider.received(), 1);
        Ok(())
    });
}

#[test]
fn a_reply_that_is_lost_or_cut_short_is_unknown_until_a_look_up_works() {
    on_each_runtime(PROMPT, |setup| {
        let provider = Provider::start()?;
        provider.set_look_ups(Conduct::Fail(500));
        let gateway = start(&setup, &provider, LONG)?;
        for (key, conduct) in [("a", Conduct::LoseReply), ("b", Conduct::CutReply)] {
            provider.set_conduct(conduct);
            assert_eq!(pay(&gateway, key)?.status, 502);
        }
        until("look-ups have failed", || Ok(provider.looked_up() >= 2))?;
        assert_eq!(pay(&gateway, "a")?.status, 409);
        provider.set_look_ups(Conduct::Answer);
        assert_eq!(brief(settled(&gateway, "a")?), receipt(200, 1, true));
        assert_eq!(brief(settled(&gateway, "b")?), receipt(200, 2, true));
        assert_eq!(provider.received(), 2);
        Ok(())
    });
}

#[test]
fn any_other_status_from_the_provider_tells_nothing() {
    on_each_runtime(PROMPT, |setup| {
        let provider = Provider::start()?;
        let gateway = start(&setup, &provider, LONG)?;
        for status in [202, 400, 404, 429, 500] {
            provider.set_conduct(Conduct::Fail(status));
            let key = status.to_string();
            assert_eq!(
                [pay(&gateway, &key)?.status, pay(&gateway, &key)?.status],
                [502, 409]
            );
        }
        Ok(())
    });
}

#[test]
fn a_charge_that_met_silence_is_sent_again_after_its_flight() {
    on_each_runtime(PROMPT, |setup| {
        let provider = Provider::start()?;
        let requests = AtomicUsize::new(0);
        provider.set_script(move |_| match requests.fetch_add(1, Ordering::Relaxed) {
            0 => (Conduct::Silence, Duration::ZERO),
            _ => (Conduct::Answer, Duration::ZERO),
        });
        let gateway = start(&setup, &provider, "2000")?;
        assert_eq!(settled(&gateway, "a")?.body, b"receipt 1");
        assert_eq!((provider.received(), provider.charges().len()), (2, 1));
        assert!(provider.looked_up() > 0);
        Ok(())
    });
}

#[test]
fn a_provider_that_is_down_leaves_nothing_unknown() {
    on_each_runtime(PROMPT, |setup| {
        // A port that is bound and not listening refuses connections, and no other test gets it.
        let closed = tokio::net::TcpSocket::new_v4()?;
        closed.bind(([127, 0, 0, 1], 0).into())?;
        let url = format!("http://{}", closed.local_addr()?);
        let gateway = setup.start_with(&["--provider", &url])?;
        assert_eq!(
            [pay(&gateway, "a")?.status, pay(&gateway, "a")?.status],
            [503; 2]
        );
        assert_eq!(
            gateway.terminate()?.log.matches("cannot connect").count(),
            1
        );

        let provider = Provider::start()?;
        let gateway = start(&setup, &provider, LONG)?;
        assert_eq!(brief(pay(&gateway, "a")?), receipt(200, 1, false));
        Ok(())
    });
}

#[test]
fn clients_that_race_for_the_same_keys_get_the_same_receipts() {
    on_each_runtime(PROMPT, |setup| {
        let provider = Provider::start()?;
        provider.set_script(|_| (Conduct::Answer, Duration::from_millis(2)));
        let gateway = start(&setup, &provider, LONG)?;
        let receipts = || -> Vec<_> {
            (0..50)
                .map(|key| settled(&gateway, &key.to_string()).unwrap().body)
                .collect()
        };
        let all = thread::scope(|scope| {
            [(); 8]
                .map(|()| scope.spawn(receipts))
                .map(|client| client.join().unwrap())
        });
        assert!(all.iter().all(|receipts| *receipts == all[0]));
        assert_eq!((provider.received(), provider.repeats()), (50, vec![]));
        Ok(())
    });
}

#[test]
fn a_bad_provider_or_flight_limit_is_a_bad_argument() -> Checked {
    let setup = Setup::new(PROGRAM, "tokio", PROMPT)?;
    for args in [
        "--provider https://127.0.0.1:9000",
        "--provider 127.0.0.1:9000",
        "--provider http://127.0.0.1:99999",
        "--provider http://ada:secret@127.0.0.1:9000",
        "--provider http://127.0.0.1:9000 --flight-ms 0",
        "--flight-ms 100",
    ] {
        // With no config it cannot go on to serve, even if it takes the arguments.
        std::fs::write(setup.config(), "not TOML")?;
        let output = setup.command().args(args.split(' ')).output()?;
        assert_eq!(output.status.code(), Some(2), "{args}");
        assert!(!String::from_utf8_lossy(&output.stderr).contains("secret"));
    }
    Ok(())
}
