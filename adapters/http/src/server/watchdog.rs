//! Holds one connection to its time limits, and ends it at the close.
//!
//! It has a single timer, which is moved only when it fires or a sooner limit applies. A stream
//! of quick requests therefore sets no timers at all.

use std::future::poll_fn;
use std::mem;
use std::pin::Pin;
use std::sync::atomic::Ordering;
use std::task::{Context, Poll, Waker, ready};
use std::time::Duration;

use tidegate_core::__private::log;
use tidegate_core::lifecycle::Reached;
use tidegate_core::scope::Cancelled;
use tidegate_core::time::{Clock, Instant, TimerHandle};
use tidegate_host::__private::Offer;
use tidegate_host::service::ServerContext;

use super::limits::Limits;
use super::link::{Activity, Link, Protocol};
use super::settings::Settings;
use crate::alarm::Alarm;

/// How long an idle connection stays open at the close. Any timer will do: it lets the reactor
/// deliver a request that had already arrived.
const SETTLE: Duration = Duration::from_millis(2);

/// A connection that has been idle for less than this is in use, and its next request may be on its
/// way. Closing it could fail that request.
const IN_USE: Duration = Duration::from_millis(250);

/// How long a connection gets to send a request's head before it may have to give way to another.
const PROMPT: Duration = Duration::from_secs(1);

pub(super) struct Watchdog<'a> {
    link: &'a Link,
    context: &'a ServerContext,
    limits: &'a Limits,
    timer: &'a TimerHandle,
    protocol: Option<Protocol>,
    stage: Stage,
    activity: Activity,
    since: Instant,
    /// When the lifecycle was seen to close.
    closed_at: Option<Instant>,
    evicted: bool,
    offer: Option<&'a Offer>,
    /// It was at rest after an upgrade, and so is the successor's to serve.
    is_passing: bool,
    /// Whether, up to the deadline, a response that holds no guard any more was not yet written.
    owes_a_tail: bool,
    /// Everything below is polled with this waker, and only after it was woken.
    waker: Waker,
    must_poll: bool,
    draining: Option<Reached>,
    closed: Option<Reached>,
    stopped: Cancelled,
    alarm: Alarm,
    alarm_at: Instant,
}

#[derive(Clone, Copy, PartialEq, Eq)]
enum Stage {
    Open,
    /// The protocol has been told to finish.
    Told,
    /// The protocol has finished, and only the client's own close is awaited.
    Lingering(Linger),
}

#[derive(Clone, Copy, PartialEq, Eq)]
pub(super) enum Linger {
    ForClose,
    /// The client is still sending a body, and reads its answer only after that.
    ForUpload,
}

enum Order {
    Finish,
    Cut,
}

impl<'a> Watchdog<'a> {
    pub(super) fn new(link: &'a Link, server: &'a Settings) -> Self {
        let timer = server.origin.runtime.timer();
        link.set_spare_from(Some(timer.now() + PROMPT));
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
            closed_at: None,
            evicted: false,
            offer: server.offer.as_ref(),
            is_passing: false,
            waker: link.waker.clone().into(),
            must_poll: true,
            draining: None,
            closed: Some(server.origin.lifecycle.closed()),
            stopped: server.origin.stop.cancelled(),
            alarm: Alarm::new(timer, Instant::NEVER),
            alarm_at: Instant::NEVER,
        }
    }

    pub(super) fn speak(&mut self, protocol: Protocol) {
        self.protocol = Some(protocol);
        if protocol == Protocol::Http2 {
            (self.draining, self.must_poll) = (Some(self.context.lifecycle().draining()), true);
        }
    }

    /// Whether it was the server that ended the protocol.
    pub(super) fn has_told(&self) -> bool {
        self.stage == Stage::Told
    }

    /// Call it when a watch has given `None`, and nothing that was read is left unanswered.
    pub(super) fn pass_on_if_due(&self) {
        if let Some(offer) = self.offer.filter(|_| self.is_passing) {
            self.link.pass_to(offer);
        }
    }

    pub(super) fn linger(&mut self, reason: Linger) {
        self.enter(Stage::Lingering(reason));
        self.activity = self.link.discarded();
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
            self.must_poll |= self.link.waker.register(cx);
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
    fn has_stalled(&mut self, cx: &mut Context<'_>) -> bool {
        let limit = self.limits.write_stall_timeout;
        let stalled = matches!(self.activity, Activity::Blocked(_))
            && self.timer.now() >= self.since + limit
            && self.has_rung()
            && self.link.activity(self.protocol, cx) == self.activity;
        if stalled {
            log!(
                DEBUG,
                "dropping a connection: its writes stalled for {limit:?}"
            );
        }
        stalled
    }

    fn poll_order(&mut self, cx: &mut Context<'_>) -> Poll<Order> {
        if mem::take(&mut self.must_poll) {
            if is_ready(&mut self.stopped, &self.waker) {
                return Poll::Ready(Order::Cut);
            }
            self.draining
                .take_if(|draining| is_ready(draining, &self.waker));
            if self
                .closed
                .take_if(|closed| is_ready(closed, &self.waker))
                .is_some()
            {
                self.closed_at = Some(self.timer.now());
            }
            self.evicted |= self.link.evicted.swap(false, Ordering::Relaxed);
            if self.has_rung() {
                self.set_alarm(Instant::NEVER);
            }
        }

        let activity = match self.stage {
            Stage::Open | Stage::Told => self.link.activity(self.protocol, cx),
            Stage::Lingering(Linger::ForUpload) => self.link.discarded(),
            Stage::Lingering(Linger::ForClose) => self.activity,
        };
        if activity == Activity::Gone {
            return Poll::Ready(Order::Cut);
        }
        self.observe(activity);
        if self.closed_at.is_some() && self.can_pass() {
            self.is_passing = true;
            return Poll::Ready(Order::Cut);
        }
        if self.is_due_goaway() {
            self.enter(Stage::Told);
            return Poll::Ready(Order::Finish);
        }

        let (deadline, order) = self.deadline();
        if deadline >= self.alarm_at || !self.set_alarm(deadline) {
            return Poll::Pending;
        }
        self.set_alarm(Instant::NEVER);
        match order {
            Order::Finish => self.enter(Stage::Told),
            Order::Cut => log!(
                DEBUG,
                waiting_for = activity,
                "dropping a connection that is out of time"
            ),
        }
        Poll::Ready(order)
    }

    fn observe(&mut self, activity: Activity) {
        let writing = matches!(activity, Activity::Blocked(_) | Activity::Unsent(_));
        if !matches!(self.stage, Stage::Lingering(_)) {
            self.owes_a_tail = writing
                && (self.owes_a_tail || !self.context.lifecycle().is_abandoned())
                && self.link.is_between_requests();
        }
        if mem::replace(&mut self.activity, activity) == activity {
            return;
        }
        if activity != Activity::Busy {
            self.since = self.timer.now();
        }
        self.evicted = false;
        self.link.set_spare_from(match activity {
            Activity::Idle(_) => Some(self.since + IN_USE),
            Activity::Head(_) | Activity::Discarding(_) => Some(self.since + PROMPT),
            _ => None,
        });
    }

    /// Closing an idle HTTP/1 connection can always fail a request that is on its way. Passing it
    /// to a successor cannot.
    fn can_pass(&self) -> bool {
        let is_idle = matches!(
            (self.protocol, self.activity),
            (None, Activity::Head(0)) | (Some(Protocol::Http1), Activity::Idle(_))
        );
        is_idle
            && self.stage == Stage::Open
            && self.offer.is_some_and(Offer::is_taken)
            && self.link.is_at_rest()
    }

    /// GOAWAY harms no request that is on its way, so HTTP/2 need not wait to be idle. But a client
    /// that connects during the drain gets to ask first, or it could only connect again and again.
    fn is_due_goaway(&self) -> bool {
        self.stage == Stage::Open
            && self.protocol == Some(Protocol::Http2)
            && (self.closed_at.is_some()
                || (self.draining.is_none() && self.activity != Activity::Head(0)))
    }

    /// How long the present activity may last, and what happens then.
    fn deadline(&self) -> (Instant, Order) {
        let (limits, since) = (self.limits, self.since);
        let leaving = self
            .closed_at
            .map_or(Instant::NEVER, |closed| since.max(closed) + limits.linger);
        let cut = match (self.stage, self.activity) {
            (_, Activity::Busy | Activity::Gone) => Instant::NEVER,
            (_, Activity::Multiplexing(_)) => since + limits.ping_timeout / 2 + limits.ping_timeout,
            (_, Activity::Blocked(_) | Activity::Unsent(_)) => since + limits.write_stall_timeout,
            (Stage::Open, Activity::Idle(_)) => {
                let closing = self
                    .closed_at
                    .map(|closed| (closed + SETTLE).max(since + IN_USE));
                let idle = if self.evicted {
                    since
                } else {
                    since + limits.idle_timeout
                };
                return (
                    closing.map_or(idle, |closing| closing.min(idle)),
                    Order::Finish,
                );
            }
            // Long enough for a GOAWAY to go out.
            _ if self.evicted => since + SETTLE,
            (Stage::Open, _) => leaving.min(since + limits.header_timeout),
            (Stage::Lingering(Linger::ForUpload), _) => {
                leaving.min(since + limits.read_stall_timeout)
            }
            (Stage::Told | Stage::Lingering(Linger::ForClose), _) => since + limits.linger,
        };
        (cut, Order::Cut)
    }

    fn enter(&mut self, stage: Stage) {
        self.stage = stage;
        self.since = self.timer.now();
    }

    /// Returns whether `deadline` has already passed.
    fn set_alarm(&mut self, deadline: Instant) -> bool {
        self.alarm = Alarm::new(self.timer, deadline);
        self.alarm_at = deadline;
        self.has_rung()
    }

    fn has_rung(&mut self) -> bool {
        let cx = &mut Context::from_waker(&self.waker);
        self.alarm.poll(self.timer, cx).is_ready()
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
