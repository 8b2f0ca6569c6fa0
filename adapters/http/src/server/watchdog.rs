//! Holds one connection to its time limits, and ends it at the close.
//!
//! It has a single timer, which is moved only when it fires or a sooner limit applies. A stream
//! of quick requests therefore sets no timers at all.

use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tidegate_core::lifecycle::Reached;
use tidegate_core::scope::Cancelled;
use tidegate_core::time::{Clock, Instant, Sleep, Timer, TimerHandle};
use tidegate_host::service::ServerContext;

use super::link::{Activity, Link, Protocol};
use super::{Limits, Shared};

/// How long an idle connection stays open at the close. Any timer will do: it lets the reactor
/// deliver a request that had already arrived.
const SETTLE: Duration = Duration::from_millis(2);

pub(super) struct Watchdog<'a> {
    link: &'a Link,
    context: &'a ServerContext,
    limits: &'a Limits,
    timer: &'a TimerHandle,
    protocol: Option<Protocol>,
    stage: Stage,
    activity: Activity,
    since: Instant,
    /// Whether, up to the deadline, a response that holds no guard any more was not yet written.
    owes_a_tail: bool,
    /// Everything below is polled with this waker, and only after it was woken.
    bell: Waker,
    must_poll: bool,
    closed: Option<Reached>,
    stopped: Cancelled,
    alarm: Sleep,
    alarm_at: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Open,
    /// The lifecycle has closed.
    Leaving,
    /// The protocol has been told to finish.
    Told,
    /// The protocol has finished, and only the client's own close is awaited.
    Lingering,
}

enum Order {
    Finish,
    Cut,
}

impl<'a> Watchdog<'a> {
    pub(super) fn new(link: &'a Link, server: &'a Shared) -> Self {
        let timer = server.origin.runtime.timer();
        Self {
            link,
            context: &server.context,
            owes_a_tail: false,
            limits: &server.limits,
            timer,
            protocol: None,
            stage: Stage::Open,
            activity: Activity::Head(0),
            since: timer.now(),
            bell: link.bell.clone().into(),
            must_poll: true,
            closed: Some(server.origin.lifecycle.closed()),
            stopped: server.origin.stop.cancelled(),
            alarm: timer.sleep_until(Instant::NEVER),
            alarm_at: Instant::NEVER,
        }
    }

    pub(super) fn speak(&mut self, protocol: Protocol) {
        self.protocol = Some(protocol);
    }

    /// Whether it was the server that ended the protocol.
    pub(super) fn has_told(&self) -> bool {
        self.stage == Stage::Told
    }

    pub(super) fn linger(&mut self) {
        self.enter(Stage::Lingering);
    }

    /// Runs `future`, calling `finish` at most once to end it gracefully. `None` means that the
    /// connection must be cut.
    pub(super) async fn watch<F: Future>(
        &mut self,
        mut future: Pin<&mut F>,
        finish: impl Fn(Pin<&mut F>),
    ) -> Option<F::Output> {
        poll_fn(|cx| {
            // First, so that nothing `future` is about to look at can change unannounced.
            self.must_poll |= self.link.bell.listen(cx);
            if self.must_poll && self.has_stalled(cx) {
                return Poll::Ready(None);
            }
            loop {
                if let Poll::Ready(output) = future.as_mut().poll(cx) {
                    return Poll::Ready(Some(output));
                }
                match ready!(self.poll_order(cx)) {
                    Order::Finish => finish(future.as_mut()),
                    Order::Cut => return Poll::Ready(None),
                }
            }
        })
        .await
    }

    /// Judged before the protocol is polled. async-io tries a write whenever it is polled, and a
    /// few bytes may fit in a socket that never became writable, which would pass for progress.
    fn has_stalled(&self, cx: &mut Context<'_>) -> bool {
        let limit = self.limits.write_stall_timeout;
        let stalled = matches!(self.activity, Activity::Blocked(_))
            && self.stage != Stage::Lingering
            && self.timer.now() >= self.since + limit
            && self.link.activity(self.protocol, cx) == self.activity;
        if stalled {
            log!(
                debug,
                "dropping a connection: its writes stalled for {limit:?}"
            );
        }
        stalled
    }

    fn poll_order(&mut self, cx: &mut Context<'_>) -> Poll<Order> {
        if mem::take(&mut self.must_poll) {
            if is_ready(&mut self.stopped, &self.bell) {
                return Poll::Ready(Order::Cut);
            }
            let closed = self.closed.take_if(|closed| is_ready(closed, &self.bell));
            if closed.is_some() && self.stage == Stage::Open {
                self.enter(Stage::Leaving);
            }
            if is_ready(&mut self.alarm, &self.bell) {
                self.set_alarm(Instant::NEVER);
            }
        }

        if self.stage != Stage::Lingering {
            let activity = self.link.activity(self.protocol, cx);
            if activity == Activity::Gone {
                return Poll::Ready(Order::Cut);
            }
            let writing = matches!(activity, Activity::Blocked(_) | Activity::Unsent(_));
            self.owes_a_tail = writing
                && (self.owes_a_tail || !self.context.lifecycle().is_abandoned())
                && self.link.is_between_requests();
            if mem::replace(&mut self.activity, activity) != activity && activity != Activity::Busy
            {
                self.since = self.timer.now();
            }
        }
        // GOAWAY harms no request that is on its way, so HTTP/2 need not wait to be idle.
        if self.stage == Stage::Leaving && self.protocol == Some(Protocol::Http2) {
            self.enter(Stage::Told);
            return Poll::Ready(Order::Finish);
        }

        let (limit, order) = self.limit();
        let deadline = self.since + limit;
        if deadline >= self.alarm_at || !self.set_alarm(deadline) {
            return Poll::Pending;
        }
        self.set_alarm(Instant::NEVER);
        match order {
            Order::Finish => self.enter(Stage::Told),
            Order::Cut => log!(
                debug,
                "dropping a connection: {:?} for {limit:?}",
                self.activity
            ),
        }
        Poll::Ready(order)
    }

    /// How long the present activity may last, and what happens then.
    fn limit(&self) -> (Duration, Order) {
        let limits = self.limits;
        match (self.stage, self.activity) {
            (Stage::Lingering, _) => (limits.linger, Order::Cut),
            (_, Activity::Busy | Activity::Gone) => (Duration::MAX, Order::Cut),
            (_, Activity::Blocked(_) | Activity::Unsent(_)) => {
                (limits.write_stall_timeout, Order::Cut)
            }
            (Stage::Open, Activity::Head(_)) => (limits.header_timeout, Order::Cut),
            (Stage::Open, Activity::Idle(_)) => (limits.idle_timeout, Order::Finish),
            (Stage::Leaving, Activity::Idle(_)) => (SETTLE, Order::Finish),
            (Stage::Leaving | Stage::Told, _) => (limits.linger, Order::Cut),
        }
    }

    fn enter(&mut self, stage: Stage) {
        self.stage = stage;
        self.since = self.timer.now();
    }

    /// Returns whether `deadline` has already passed.
    fn set_alarm(&mut self, deadline: Instant) -> bool {
        self.alarm = self.timer.sleep_until(deadline);
        self.alarm_at = deadline;
        is_ready(&mut self.alarm, &self.bell)
    }
}

impl Drop for Watchdog<'_> {
    fn drop(&mut self) {
        if self.owes_a_tail && self.context.lifecycle().is_abandoned() {
            self.context.count_abandoned();
        }
    }
}

fn is_ready(future: &mut (impl Future + Unpin), waker: &Waker) -> bool {
    Pin::new(future)
        .poll(&mut Context::from_waker(waker))
        .is_ready()
}
