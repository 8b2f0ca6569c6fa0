//! Reaching a server and logging in. It leaves nothing set on the session.

use std::sync::atomic::Ordering::Relaxed;
use std::time::Duration;

use futures_lite::future::or;
use tidegate_core::__private::log;
use tidegate_core::journal::StoreErrorKind;
use tidegate_core::runtime::Threads;
use tidegate_core::scope::Backoff;
use tidegate_core::time::{Clock, Timer};
use tokio::sync::oneshot;
use tokio_postgres::config::{SslMode, TargetSessionAttrs};
use tokio_postgres::{Client, Config};

use super::driver::{lost_task, within};
use super::endpoint::Endpoint;
use crate::config::tls::{Mode, Tls};
use crate::config::url::Host;
use crate::fault::Fault;

pub(crate) const BACKOFF: Backoff = tidegate_core::checked!(Backoff::new(
    Duration::from_millis(20),
    Duration::from_millis(500)
));

#[derive(Clone, Copy, PartialEq, Eq)]
pub(crate) enum Purpose {
    Read,
    Write,
}

/// A client, and a channel that takes the time for which its socket may stay open for a goodbye.
pub(crate) type Session = (Client, oneshot::Sender<Duration>);

/// Connects to the first host that will do.
///
/// A server that has been reached before is retried with backoff until the limit. One that has
/// not is more likely misnamed than restarting, and that is reported at once.
pub(crate) async fn connect(endpoint: &Endpoint, purpose: Purpose) -> Result<Session, Fault> {
    let deadline = Threads.now() + endpoint.limits.connect;
    let mut failures = 0;
    loop {
        let mut faults = Vec::new();
        for host in &endpoint.url.hosts {
            match within(endpoint.limits.connect, open_at(endpoint, host, purpose)).await {
                Ok(connection) => {
                    endpoint.reached.store(true, Relaxed);
                    return Ok(connection);
                }
                Err(fault) => faults.push(fault),
            }
        }
        failures += 1;
        let (fault, pause) = (combine(&faults), BACKOFF.delay(failures));
        let hopeful = endpoint.reached.load(Relaxed) && fault.kind() == StoreErrorKind::Unavailable;
        if !hopeful || Threads.now() + pause >= deadline {
            return Err(fault);
        }
        if failures == 1 {
            log!(
                WARN,
                database = endpoint.url.to_string(),
                fault = fault.to_string(),
                "retrying the connection"
            );
        }
        Threads.sleep(pause).await;
    }
}

async fn open_at(endpoint: &Endpoint, host: &Host, purpose: Purpose) -> Result<Session, Fault> {
    let mut config = endpoint.url.login.clone();
    config.host(&host.name).port(host.port);
    config.target_session_attrs(endpoint.url.session.unwrap_or(match purpose {
        Purpose::Read => TargetSessionAttrs::Any,
        Purpose::Write => TargetSessionAttrs::ReadWrite,
    }));
    let mut tls = endpoint.url.tls.clone();
    if host.is_socket() {
        tls.mode = Mode::Disable;
    }
    endpoint.driver.spawn(dial(config, tls)).join().await?
}

/// Runs on the driver's thread.
async fn dial(mut config: Config, tls: Tls) -> Result<(Client, oneshot::Sender<Duration>), Fault> {
    let (first, second) = tls.mode.attempts();
    let connector = tokio::task::spawn_blocking(move || tls.connector())
        .await
        .map_err(lost_task)??;
    let mut attempt = async |mode: SslMode| {
        let connected = config.ssl_mode(mode).connect(connector.clone()).await;
        connected.map_err(|error| Fault::Client(error).in_handshake())
    };
    let (client, socket) = match (attempt(first).await, second) {
        (Err(fault), Some(second)) if fault.kind() == StoreErrorKind::Denied => {
            match attempt(second).await {
                Err(again) if again.kind() == StoreErrorKind::Denied => {
                    Err(Fault::Known(again.kind(), distinct(&[fault, again])))
                }
                again => again,
            }
        }
        (connected, _) => connected,
    }?;
    let (hang_up, told) = oneshot::channel();
    tokio::spawn(or(async { drop(socket.await) }, async {
        tokio::time::sleep(told.await.unwrap_or_default()).await;
    }));
    Ok((client, hang_up))
}

/// One fault for all the hosts, which is worth retrying if any of theirs is.
fn combine(faults: &[Fault]) -> Fault {
    let mut kinds = faults.iter().map(Fault::kind);
    let first = kinds.clone().next().unwrap_or(StoreErrorKind::Other);
    let kind = kinds.find(|kind| *kind == StoreErrorKind::Unavailable);
    Fault::Known(kind.unwrap_or(first), distinct(faults))
}

fn distinct(faults: &[Fault]) -> String {
    let mut messages: Vec<_> = faults.iter().map(Fault::to_string).collect();
    messages.dedup();
    messages.join("; ")
}
