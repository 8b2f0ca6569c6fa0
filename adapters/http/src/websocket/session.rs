//! The task around a WebSocket's handler, which does the closing for it.

use std::future::pending;
use std::pin::pin;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::FutureExt;
use futures_lite::future::zip;
use http::HeaderValue;
use hyper::upgrade::OnUpgrade;
use tidegate_core::BoxError;
use tidegate_core::lifecycle::OwnedGuard;
use tidegate_core::runtime::catch_panic;
use tidegate_core::scope::Scope;
use tidegate_core::time::Timer;
use tungstenite::protocol::frame::coding::CloseCode;

use super::WebSocket;
use crate::in_flight::Origin;

/// How long the client has to answer a close frame.
const REPLY_WITHIN: Duration = Duration::from_millis(500);

#[derive(Clone, Copy)]
pub(super) struct Options {
    pub(super) max_message_size: usize,
    pub(super) keep_alive: Duration,
    pub(super) notice: Duration,
}

pub(super) struct Session {
    pub(super) upgrade: OnUpgrade,
    pub(super) protocol: Option<HeaderValue>,
    pub(super) options: Options,
    pub(super) scope: Scope,
    pub(super) origin: Arc<Origin>,
    pub(super) guard: OwnedGuard,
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
            log!(error, "dropping a WebSocket's handler {panic}");
        }
        drop(self.guard);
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
                Ok(Err(error)) => log!(debug, "a WebSocket failed: {:?}", error.to_string()),
                Err(panic) => log!(error, "a WebSocket's handler {panic}"),
            }
            CloseCode::Error
        }));
        let closed = async {
            self.origin.lifecycle.closed().await;
            socket.announce_close();
        };
        let lost = async {
            while !options.keep_alive.is_zero() {
                runtime.sleep(options.keep_alive).await;
                if socket.ping().await.is_err() {
                    return;
                }
            }
            pending::<()>().await;
        };
        let must_end = async {
            closed.or(lost).await;
            _ = runtime.timeout(options.notice, socket.end_seen()).await;
            None
        };
        let returned = match handler.as_mut().as_pin_mut() {
            Some(running) => async { Some(running.await) }.or(must_end).await,
            None => None,
        };

        if returned.is_some() || !socket.is_end_seen() {
            handler.set(None);
        }
        let code = match returned {
            Some(CloseCode::Normal) | None if socket.is_close_announced() => CloseCode::Away,
            code => code.unwrap_or(CloseCode::Away),
        };
        let goodbye = async {
            _ = runtime.timeout(REPLY_WITHIN, socket.finish(code)).await;
            socket.disconnect();
        };
        let tidy_up = async {
            if let Some(running) = handler.as_pin_mut() {
                running.await;
            }
        };
        zip(goodbye, tidy_up).await;
    }
}

/// Closes the connection when the session ends, however many clones the handler gave away.
struct Owner(WebSocket);

impl Drop for Owner {
    fn drop(&mut self) {
        self.0.disconnect();
    }
}
