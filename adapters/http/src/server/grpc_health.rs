//! The probes, as the `grpc.health.v1.Health` service.
//!
//! Its messages have one field each: the name of a service, and a status. That is too little to
//! need a protobuf crate.

use std::future::poll_fn;
use std::pin::Pin;
use std::task::{Context, Poll};
use std::time::Duration;

use bytes::Bytes;
use futures_lite::stream::{self, Boxed};
use futures_lite::{FutureExt, StreamExt};
use http::header::CONTENT_TYPE;
use http::request::Parts;
use http::{HeaderMap, HeaderValue, Response};
use http_body::{Body, Frame};
use tidegate_core::BoxError;
use tidegate_core::lifecycle::Phase;
use tidegate_core::time::{Timer, TimerHandle};
use tidegate_host::__private::lifecycle_of;
use tidegate_host::service::Health;

use crate::answer::Asked;
use crate::request::{AnyBody, ResponseBody, erase};

/// A request is a name, so this is plenty, and so is the time to send it.
const MAX_REQUEST: usize = 1024;
const READ_TIMEOUT: Duration = Duration::from_secs(5);
/// A probe can only be asked, so a watch asks at this interval. It hears of the drain at once.
const WATCH_INTERVAL: Duration = Duration::from_millis(250);

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Method {
    Check,
    Watch,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Standing {
    Serving = 1,
    NotServing = 2,
    ServiceUnknown = 3,
}

#[derive(Clone, Copy)]
enum Code {
    Ok = 0,
    InvalidArgument = 3,
    NotFound = 5,
    Unavailable = 14,
}

enum Step {
    Read(AnyBody),
    /// With the name that was asked about, and what was last said of it.
    Watch(Vec<u8>, Standing),
    End(Code),
    Ended,
}

impl Method {
    pub(super) fn of(request: &Parts) -> Option<Self> {
        let method = match request.uri.path().strip_prefix("/grpc.health.v1.Health/")? {
            "Check" => Self::Check,
            "Watch" => Self::Watch,
            _ => return None,
        };
        Asked::of(request).is_grpc().then_some(method)
    }

    pub(super) fn answer<B>(
        self,
        request: AnyBody,
        health: &Health,
        timer: &TimerHandle,
    ) -> Response<ResponseBody<B>> {
        let (health, timer) = (health.clone(), timer.clone());
        let frames = stream::unfold(Step::Read(request), move |step| {
            let (health, timer) = (health.clone(), timer.clone());
            async move { self.next(step, &health, &timer).await }
        });
        let mut response = Response::new(ResponseBody::streaming(erase(Frames(frames.boxed()))));
        let grpc = HeaderValue::from_static("application/grpc");
        response.headers_mut().insert(CONTENT_TYPE, grpc);
        response
    }

    async fn next(
        self,
        step: Step,
        health: &Health,
        timer: &TimerHandle,
    ) -> Option<(Frame<Bytes>, Step)> {
        let end = |code: Code| {
            let mut trailers = HeaderMap::new();
            trailers.insert("grpc-status", (code as u16).into());
            Some((Frame::trailers(trailers), Step::Ended))
        };
        let (name, now) = match step {
            Step::Read(request) => match timer.timeout(READ_TIMEOUT, read_name(request)).await {
                Ok(Some(name)) => {
                    let now = standing(&name, health);
                    (name, now)
                }
                _ => return end(Code::InvalidArgument),
            },
            Step::Watch(name, last) => loop {
                let (lifecycle, now) = (lifecycle_of(health), standing(&name, health));
                if now != last {
                    break (name, now);
                } else if lifecycle.phase() != Phase::Serving {
                    return end(Code::Unavailable);
                }
                lifecycle.draining().or(timer.sleep(WATCH_INTERVAL)).await;
            },
            Step::End(code) => return end(code),
            Step::Ended => return None,
        };
        let next = match (self, now) {
            (Self::Check, Standing::ServiceUnknown) => return end(Code::NotFound),
            (Self::Check, _) => Step::End(Code::Ok),
            (Self::Watch, _) => Step::Watch(name, now),
        };
        // Not compressed, two bytes long, and field 1 as a number.
        Some((
            Frame::data(vec![0, 0, 0, 0, 2, 1 << 3, now as u8].into()),
            next,
        ))
    }
}

fn standing(name: &[u8], health: &Health) -> Standing {
    match name {
        b"" | b"readiness" if health.check().is_err() => Standing::NotServing,
        b"" | b"readiness" | b"liveness" => Standing::Serving,
        _ => Standing::ServiceUnknown,
    }
}

async fn read_name(mut request: AnyBody) -> Option<Vec<u8>> {
    let mut bytes = Vec::new();
    while let Some(frame) = poll_fn(|cx| request.as_mut().poll_frame(cx)).await {
        let data = frame.ok()?.into_data().unwrap_or_default();
        (bytes.len() + data.len() <= MAX_REQUEST).then(|| bytes.extend(data))?;
    }
    const FIELD_1_AS_TEXT: u8 = 1 << 3 | 2;
    let (&[0, ref len @ ..], message) = bytes.split_first_chunk::<5>()? else {
        return None;
    };
    match *message {
        _ if u32::from_be_bytes(*len) as usize != message.len() => None,
        [] => Some(Vec::new()),
        [FIELD_1_AS_TEXT, len @ ..0x80, ref name @ ..] => name.get(..len.into()).map(Vec::from),
        // No name that is known is that long.
        [FIELD_1_AS_TEXT, ..] => Some(message.into()),
        _ => None,
    }
}

struct Frames(Boxed<Frame<Bytes>>);

impl Body for Frames {
    type Data = Bytes;
    type Error = BoxError;

    fn poll_frame(
        mut self: Pin<&mut Self>,
        cx: &mut Context<'_>,
    ) -> Poll<Option<Result<Frame<Bytes>, BoxError>>> {
        self.0.poll_next(cx).map(|frame| frame.map(Ok))
    }
}
