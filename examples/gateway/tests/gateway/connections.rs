//! Connections that hang other servers' shutdowns.

use std::io::{self, ErrorKind, Read, Write};
use std::thread;
use std::time::Duration;

use gateway::{Client, Gateway, Signal, until};
use tungstenite::Message;

use crate::{Checked, PROMPT, on_each_runtime, records};

const TIGHT: &str =
    "[shutdown]\ndrain_grace_ms = 100\ndeadline_ms = 1000\nflush_timeout_ms = 4000\n";
const BOUND: Duration = Duration::from_millis(100 + 1000 + 4000 + 1000);

#[derive(Clone, Copy, Debug, PartialEq)]
enum Trouble {
    Silent,
    HalfSentHeaders,
    UnfinishedHandshake,
    EndlessStream,
    StoppedReading,
}

use Trouble::*;

fn open(gateway: &Gateway, trouble: Trouble) -> io::Result<Client> {
    let mut client = gateway.connect()?;
    let tenant = [("x-tenant", "trouble")];
    match trouble {
        Silent => {}
        HalfSentHeaders => client
            .socket()
            .write_all(b"GET /work HTTP/1.1\r\nx-tenant: trou")?,
        UnfinishedHandshake => client
            .socket()
            .write_all(b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n\0\0")?,
        EndlessStream => client.send("GET /stream?chunks=1000000&ms=20&size=1", &tenant)?,
        StoppedReading => client.send("GET /stream?chunks=1000000&size=1000000", &tenant)?,
    }
    Ok(client)
}

fn exits_in_time_with_every_record(troubles: &[Trouble]) {
    on_each_runtime(TIGHT, |setup| {
        let gateway = setup.start()?;
        let _open = troubles
            .iter()
            .map(|&trouble| open(&gateway, trouble))
            .collect::<Result<Vec<_>, _>>()?;
        for _ in 0..10 {
            gateway.call_as("acme", "GET /work")?;
        }
        let streams = troubles
            .iter()
            .filter(|trouble| [EndlessStream, StoppedReading].contains(trouble))
            .count();
        gateway.until_load(streams as u32, 0)?;

        let ended = gateway.terminate()?;
        assert!(ended.took < BOUND, "{:?}", ended.took);
        assert_eq!(
            ended.code,
            Some(if streams == 0 { 0 } else { 3 }),
            "{}",
            ended.log
        );
        assert_eq!(
            (&ended.report["abandoned"], &ended.report["forced"]),
            (&streams.into(), &false.into())
        );
        assert_eq!(
            (
                records(&setup, "acme", "completed")?,
                records(&setup, "trouble", "abandoned")?
            ),
            (10, streams)
        );
        Ok(())
    });
}

#[test]
fn a_silent_connection() {
    exits_in_time_with_every_record(&[Silent]);
}

#[test]
fn half_sent_headers() {
    exits_in_time_with_every_record(&[HalfSentHeaders]);
}

#[test]
fn an_unfinished_http2_handshake() {
    exits_in_time_with_every_record(&[UnfinishedHandshake]);
}

#[test]
fn an_endless_stream() {
    exits_in_time_with_every_record(&[EndlessStream]);
}

#[test]
fn a_client_that_stopped_reading() {
    exits_in_time_with_every_record(&[StoppedReading]);
}

#[test]
fn all_of_them_together() {
    exits_in_time_with_every_record(&[
        Silent,
        HalfSentHeaders,
        UnfinishedHandshake,
        EndlessStream,
        StoppedReading,
    ]);
}

/// The deadline is longer than the harness waits, so the exit shows that nothing waited for it.
#[test]
fn an_idle_keep_alive_connection_delays_nothing() {
    on_each_runtime(PROMPT, |setup| {
        let gateway = setup.start()?;
        let mut idle = gateway.connect()?;
        idle.call("GET /config", &[])?;
        assert_eq!(gateway.terminate()?.code, Some(0));
        assert_eq!(idle.socket().read(&mut [0])?, 0);
        Ok(())
    });
}

#[test]
fn event_streams_and_websockets_end_cleanly_at_the_close() {
    on_each_runtime(PROMPT, |setup| {
        let mut gateway = setup.start()?;
        let mut events = gateway.connect()?;
        events.send("GET /events", &[])?;
        let mut reply = events.head()?;
        assert_eq!(reply.header("content-type"), Some("text/event-stream"));
        let socket = gateway.connect()?.socket().try_clone()?;
        let (mut socket, _) = tungstenite::client(format!("ws://{}/ws", gateway.address), socket)?;
        socket.send(Message::text("ahoy"))?;
        assert_eq!(socket.read()?, Message::text("ahoy"));

        gateway.signal(Signal::TERM)?;
        events.body(&mut reply)?;
        assert!(
            matches!(socket.read()?, Message::Close(Some(frame)) if u16::from(frame.code) == 1001)
        );
        socket.flush().or_else(|error| {
            if let tungstenite::Error::ConnectionClosed = error {
                Ok(())
            } else {
                Err(error)
            }
        })?;
        assert_eq!(gateway.wait()?.code, Some(0));
        Ok(())
    });
}

#[test]
fn connections_in_the_backlog_at_the_close_are_answered() {
    on_each_runtime(PROMPT, |setup| {
        let mut gateway = setup.start()?;
        gateway.signal(Signal::STOP)?;
        let waiting = (0..250)
            .map(|_| gateway.send_as("backlog", "GET /work"))
            .collect::<Result<Vec<_>, _>>()?;
        gateway.signal(Signal::TERM)?;
        gateway.signal(Signal::CONT)?;
        let statuses = waiting
            .into_iter()
            .map(|mut client| Ok(client.reply()?.status))
            .collect::<Checked<Vec<_>>>()?;
        assert!(
            statuses.iter().all(|status| [200, 503].contains(status)),
            "{statuses:?}"
        );
        assert_eq!(gateway.wait()?.code, Some(0));
        assert_eq!(
            setup.usage()?.len(),
            statuses.iter().filter(|&&status| status == 200).count()
        );
        Ok(())
    });
}

#[test]
fn a_connection_made_after_the_close_is_refused_or_answered() {
    on_each_runtime(PROMPT, |setup| {
        let mut gateway = setup.start()?;
        let holding = gateway.send_as("acme", "GET /work?ms=600000")?;
        gateway.until_load(1, 0)?;
        gateway.signal(Signal::TERM)?;
        until("connections are refused", || {
            match gateway.call_as("late", "GET /work") {
                Ok(reply) if [200, 503].contains(&reply.status) => Ok(false),
                Ok(reply) => Err(io::Error::other(format!("answered {}", reply.status))),
                Err(error) if error.kind() == ErrorKind::ConnectionRefused => Ok(true),
                // It arrived between the last accept and the listener's close.
                Err(error)
                    if [ErrorKind::ConnectionReset, ErrorKind::BrokenPipe]
                        .contains(&error.kind()) =>
                {
                    Ok(false)
                }
                Err(error) => Err(error),
            }
        })?;
        thread::sleep(Duration::from_millis(50));
        drop(holding);
        assert_eq!(gateway.wait()?.code, Some(0));
        Ok(())
    });
}

/// The response is handed over whole, so it holds no guard, but the client's window is 5 bytes.
#[test]
fn a_response_whose_end_is_unwritten_at_the_deadline_is_abandoned() {
    on_each_runtime(TIGHT, |setup| {
        let gateway = setup.start()?;
        let mut client = gateway.connect()?;
        let tiny_window = b"\0\0\x06\x04\0\0\0\0\0\0\x04\0\0\0\x05";
        let get_config = b"\0\0\x0e\x01\x05\0\0\0\x01\x82\x86\x04\x07/config\x01\x01g";
        let request = [
            &b"PRI * HTTP/2.0\r\n\r\nSM\r\n\r\n"[..],
            tiny_window,
            get_config,
        ];
        client.socket().write_all(&request.concat())?;
        let (mut received, mut buffer) = (Vec::new(), [0; 512]);
        until("the body begins", || {
            let len = client.socket().read(&mut buffer)?;
            received.extend_from_slice(&buffer[..len]);
            Ok(received.windows(2).any(|bytes| bytes == b"{\""))
        })?;
        let ended = gateway.terminate()?;
        assert_eq!(
            (ended.code, &ended.report["abandoned"]),
            (Some(3), &1.into()),
            "{}",
            ended.log
        );
        Ok(())
    });
}
