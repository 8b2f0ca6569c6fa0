//! The task around a WebSocket's handler, which does the closing for it.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::FutureExt;
use futures_lite::future::zip;
use http::HeaderValue;
use hyper::upgrade::OnUpgrade;
use tidegate_core::__private::{catch_panic, log};
use tidegate_core::BoxError;
use tidegate_core::scope::Scope;
use tidegate_core::time::Timer;
use tungstenite::protocol::frame::coding::CloseCode;

use super::WebSocketError;
use super::socket::WebSocket;
use crate::problem::Problem;
use crate::request::{self, Origin};

/// How long the client has to answer a close frame.
const REPLY_WITHIN: Duration = Duration::from_millis(500);
/// How long after the close a handler that has received nothing is dropped.
const NOTICE: Duration = Duration::from_secs(1);

#[derive(Clone, Copy)]
pub(super) struct Options {
    pub(super) max_message_size: usize,
    pub(super) keep_alive: Duration,
    pub(super) ping_timeout: Duration,
    /// `None` until the program chooses one.
    pub(super) notice: Option<Duration>,
}

pub(super) struct Session {
    pub(super) upgrade: OnUpgrade,
    pub(super) protocol: Option<HeaderValue>,
    pub(super) options: Options,
    pub(super) scope: Scope,
    pub(super) origin: Arc<Origin>,
    pub(super) in_flight: Arc<request::Session>,
}

impl Session {
    pub(super) async fn run<F>(mut self, handler: impl FnOnce(WebSocket) -> F)
    where
        F: Future<Output = Result<(), BoxError>>,
    {
        let (abandoned, stopped) = (
            self.origin.lifecycle.abandoned(),
            self.origin.stop.cancelled(),
        );
        let cut_short = abandoned.or(async { _ = stopped.await });
        if let Err(panic) = catch_panic(cut_short.or(self.converse(handler))).await {
            log!(ERROR, "dropping a WebSocket's handler {panic}");
        }
        drop(self.in_flight);
    }

    async fn converse<F>(&mut self, handler: impl FnOnce(WebSocket) -> F)
    where
        F: Future<Output = Result<(), BoxError>>,
    {
        let Ok(io) = (&mut self.upgrade).await else {
            return;
        };
        let (options, runtime) = (self.options, &self.origin.runtime);
        let socket = WebSocket::new(
            io,
            options.max_message_size,
            self.protocol.take(),
            self.scope.clone(),
        );
        let socket = Owner(socket);
        let socket = &socket.0;

        let mut handler = pin!(Some(async {
            match catch_panic(async { handler(socket.clone()).await }).await {
                Ok(Ok(())) => return CloseCode::Normal,
                Ok(Err(error)) => {
                    Problem::log::<WebSocketError>("a WebSocket's handler failed", &*error);
                }
                Err(panic) => log!(ERROR, "a WebSocket's handler {panic}"),
            }
            CloseCode::Error
        }));
        let goodbye = async |code| {
            _ = runtime.timeout(REPLY_WITHIN, socket.finish(code)).await;
            socket.disconnect();
        };
        let told = || socket.until_handler(|handler| handler.saw_end);
        let closed = async {
            self.origin.lifecycle.closed().await;
            socket.announce_close();
            _ = runtime
                .timeout(options.notice.unwrap_or(NOTICE), told())
                .await;
            // Any part of a handler that has received something may still be answering it.
            if options.notice.is_none() && socket.handler().received > 0 {
                pending::<()>().await;
            }
        };
        let lost = async {
            socket.listen().or(keep_alive(socket, options)).await;
            _ = runtime.timeout(REPLY_WITHIN, told()).await;
            goodbye(CloseCode::Away).await;
            // It is left alone for as long as it goes on taking and answering the messages that had
            // come.
            let mut received = None;
            while received.replace(socket.handler().received) != Some(socket.handler().received) {
                socket.until_handler(|handler| !handler.owes_reply).await;
                _ = runtime.timeout(options.ping_timeout, told()).await;
            }
        };
        let must_end = async {
            closed.or(lost).await;
            None
        };
        let returned = match handler.as_mut().as_pin_mut() {
            Some(running) => async { Some(running.await) }.or(must_end).await,
            None => None,
        };

        if returned.is_some() || !socket.handler().saw_end {
            handler.set(None);
        }
        let code = match returned {
            Some(CloseCode::Normal) | None if socket.is_close_announced() => CloseCode::Away,
            code => code.unwrap_or(CloseCode::Away),
        };
        let tidy_up = async {
            if let Some(running) = handler.as_pin_mut() {
                running.await;
            }
        };
        zip(goodbye(code), tidy_up).await;
    }
}

/// Pings the client, and ends when it has gone or frozen.
async fn keep_alive(socket: &WebSocket, options: Options) {
    if options.keep_alive.is_zero() {
        return pending().await;
    }
    let pings = async {
        loop {
            socket.scope().timer().sleep(options.keep_alive).await;
            if socket.ping().await.is_err() {
                return;
            }
        }
    };
    let limit = options.keep_alive.saturating_add(options.ping_timeout);
    pings.or(socket.notice_silence(limit)).await;
}

/// Closes the connection when the session ends, however many clones the handler gave away.
struct Owner(WebSocket);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.disconnect();
    }
}
