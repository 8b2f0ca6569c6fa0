//! One session with the server: making it, and bounding every statement on it.

use std::pin::pin;
use std::sync::atomic::{AtomicBool, Ordering::Relaxed};
use std::task::{Context, Waker};
use std::time::Duration;

use futures_lite::future::zip;
use tidegate_core::Digest;
use tokio::sync::oneshot;
use tokio_postgres::types::{ToSql, Type};
use tokio_postgres::{Client, Row};

use super::dial::{Purpose, Session, connect};
use super::driver::within;
use super::endpoint::{Endpoint, millis};
use crate::fault::Fault;

/// How much longer than the server the client waits, so that the server's own verdict normally
/// comes first.
const MARGIN: Duration = Duration::from_secs(1);

/// An acknowledged commit must survive a crash of the server, or an epoch could be issued twice.
const SETTINGS: &str = "
    SELECT set_config('statement_timeout', $1, false),
           set_config('idle_in_transaction_session_timeout', $2, false),
           set_config('default_transaction_isolation', 'read committed', false),
           set_config('synchronous_commit', coalesce(nullif(current_setting('synchronous_commit'), 'off'), 'on'), false)";

pub(crate) struct Connection {
    pub(crate) client: Client,
    limit: Duration,
    /// A reply is outstanding, or the session is over.
    unusable: AtomicBool,
    /// Takes the time that the socket may stay open for a goodbye, and is closed when the socket
    /// is.
    hang_up: Option<oneshot::Sender<Duration>>,
}

impl Connection {
    pub(crate) async fn open(endpoint: &Endpoint, purpose: Purpose) -> Result<Self, Fault> {
        let connection = Self::new(endpoint, connect(endpoint, purpose).await?);
        let [statement, idle] = [endpoint.limits.statement, endpoint.limits.idle]
            .map(|limit| millis(limit).to_string());
        connection
            .query(SETTINGS, &[(&statement, Type::TEXT), (&idle, Type::TEXT)])
            .await?;
        Ok(connection)
    }

    pub(crate) fn new(endpoint: &Endpoint, (client, hang_up): Session) -> Self {
        Self {
            client,
            limit: endpoint.limits.statement + MARGIN,
            unusable: AtomicBool::new(false),
            hang_up: Some(hang_up),
        }
    }

    pub(crate) fn is_usable(&self) -> bool {
        !self.unusable.load(Relaxed) && !self.client.is_closed()
    }

    /// Awaits a request made on [`Self::client`]. If this is dropped, the connection is no longer
    /// usable.
    pub(crate) async fn run<T>(
        &self,
        request: impl Future<Output = Result<T, tokio_postgres::Error>>,
    ) -> Result<T, Fault> {
        let was_unusable = self.unusable.swap(true, Relaxed);
        let reply = within(self.limit, async { request.await.map_err(Fault::Client) }).await;
        let ended = reply.as_ref().is_err_and(Fault::ends_session);
        self.unusable.store(was_unusable || ended, Relaxed);
        reply
    }

    pub(crate) async fn query(
        &self,
        sql: &str,
        params: &[(&(dyn ToSql + Sync), Type)],
    ) -> Result<Vec<Row>, Fault> {
        self.run(self.client.query_typed(sql, params)).await
    }

    pub(crate) async fn script(&self, sql: &str) -> Result<(), Fault> {
        self.run(self.client.batch_execute(sql)).await
    }

    /// Makes every commit that is visible now as durable as an acknowledged one.
    ///
    /// A commit whose session ended while it waited for a synchronous standby is visible all the
    /// same. A later commit waits for all the log before it, but only if its transaction wrote
    /// some.
    pub(crate) async fn confirm_commits(&self, endpoint: &Endpoint) -> Result<(), Fault> {
        // No timeout ends the wait for a standby. The lock keeps the sessions that are left in it
        // to one.
        let write = "SELECT pg_logical_emit_message(true, 'tidegate', ''::text) FROM pg_advisory_xact_lock($1)";
        let key = lock_key(&format!("tidegate confirm {}", endpoint.schema));
        self.query(write, &[(&key, Type::INT8)]).await.map(drop)
    }

    /// Sends `sql` ahead of any later statement, and does not wait for its reply.
    pub(crate) fn send(&self, sql: &str) {
        // The client queues a request when its future is first polled.
        let request = pin!(self.client.batch_execute(sql));
        drop(request.poll(&mut Context::from_waker(Waker::noop())));
    }

    /// Waits until the server or the network ends the session.
    pub(crate) async fn closed(&mut self) {
        if let Some(hang_up) = &mut self.hang_up {
            hang_up.closed().await;
        }
    }
}

impl Drop for Connection {
    fn drop(&mut self) {
        let goodbye = if self.is_usable() {
            MARGIN
        } else {
            Duration::ZERO
        };
        if let Some(hang_up) = self.hang_up.take() {
            let _closed_already = hang_up.send(goodbye);
        }
    }
}

/// Sends two requests in one round trip, and gives both replies or the earlier error.
pub(crate) async fn in_order<A, B, E>(
    first: impl Future<Output = Result<A, E>>,
    second: impl Future<Output = Result<B, E>>,
) -> Result<(A, B), E> {
    let (first, second) = zip(first, second).await;
    Ok((first?, second?))
}

/// Plans are kept for the session, and one made while the table was small must not scan it when it
/// is large.
pub(crate) const BY_INDEX: &str =
    "SET enable_seqscan = off; SET enable_bitmapscan = off; SET jit = off";

/// The key of an advisory lock. Releases that run side by side must agree on it.
pub(crate) fn lock_key(name: &str) -> i64 {
    let mut key = [0; 8];
    key.copy_from_slice(&Digest::of(name.as_bytes()).as_bytes()[..8]);
    i64::from_be_bytes(key)
}
