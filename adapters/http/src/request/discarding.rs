//! An HTTP/2 upload that nobody wants.
//!
//! The protocol lets a server reply and then reset the stream, but some clients, such as curl 7,
//! then throw the reply away. They stop sending by themselves at an error status, so that reply
//! goes out at once and the stream is left open. They hang on an early success, so that one is held
//! back.

use std::future::poll_fn;
use std::pin::Pin;
use std::time::Duration;

use futures_lite::FutureExt;
use futures_lite::future::Boxed;
use http_body::Body;
use hyper::body::Incoming;
use tidegate_core::runtime::{Runtime, Task};
use tidegate_core::time::Timer;

use super::origin::Origin;

/// The longest that a success waits for the end of its upload.
const HOLD: Duration = Duration::from_secs(5);
/// After this many bytes the stream is reset after all, which tells the client to stop.
const MOST: usize = 16 << 20;

/// Reads the rest of a body, even once this is dropped.
pub(crate) struct Discarding {
    task: Task<()>,
    /// A client that has declared no length may be waiting for the reply before it goes on.
    has_length: bool,
}

impl Discarding {
    pub(super) fn start(mut body: Incoming, origin: &Origin) -> Self {
        let too_long = origin.runtime.sleep(origin.read_stall_timeout);
        let has_length = body.size_hint().exact().is_some();
        let task = origin.runtime.spawn(too_long.or(async move {
            let mut read = 0;
            while read < MOST
                && let Some(Ok(frame)) = poll_fn(|cx| Pin::new(&mut body).poll_frame(cx)).await
            {
                read += frame.data_ref().map_or(0, |data| data.len());
            }
        }));
        Self { task, has_length }
    }

    /// What a success waits for. If the upload has not ended by then, the reply resets its stream.
    pub(crate) fn before_success(mut self, origin: &Origin) -> Option<Boxed<()>> {
        if !self.has_length {
            self.task.abort();
            return None;
        }
        let too_long = origin.runtime.sleep(HOLD).or(origin.lifecycle.closed());
        Some(Box::pin(async move {
            too_long.or(async { _ = (&mut self.task).await }).await;
            self.task.abort();
        }))
    }
}
