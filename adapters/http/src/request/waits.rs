//! Adds up how long a request has kept its permits with nothing to do. It is a pure machine.

use std::time::Duration;

use tidegate_core::time::Instant;

/// How long a request waits before it lends its permits.
pub(super) const PATIENCE: Duration = Duration::from_secs(2);
/// The same for one unbroken wait, if the client has already had that long in the queue. Otherwise
/// each pool's worth of stalled tenants would delay the others by [`PATIENCE`] again.
const AFTER_QUEUEING: Duration = Duration::from_millis(250);

/// What a request can wait for from its client.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Side {
    /// More of its body.
    Upload,
    /// Room for more of its response.
    Download,
}

#[derive(Default)]
pub(super) struct Waits {
    on_client: [bool; 2],
    /// The start of the present wait on the client, on either side.
    since: Instant,
    /// Earlier waits on the client. They add up, so that a trickle counts as a stall.
    before: Duration,
    /// Whether the request has queued for as long as it would be waited for.
    queued_long: bool,
    /// When the client last did its part, which also ends a silence.
    heard_at: Instant,
    /// When a stream of messages last had one, if it has none now. Silences do not add up, so that
    /// an answer which is being generated keeps its permit.
    silent_since: Option<Instant>,
    /// Whether it waits for something that may take long, so that no patience is called for.
    pub(super) stands_aside: bool,
}

impl Waits {
    pub(super) fn note_queued(&mut self, time: Duration) {
        self.queued_long |= time >= PATIENCE;
    }

    pub(super) fn begin(&mut self, side: Side, now: Instant) {
        if !self.is_on_client() {
            self.since = now;
        }
        self.on_client[side as usize] = true;
        if side == Side::Download {
            self.silent_since = None;
        }
    }

    pub(super) fn end(&mut self, side: Side, now: Instant) {
        if std::mem::take(&mut self.on_client[side as usize]) && !self.is_on_client() {
            self.before += now - self.since;
        }
        self.heard_at = now;
        self.stands_aside &= side != Side::Download;
    }

    /// Begins a wait that ends as one on [`Side::Download`] does.
    pub(super) fn stand_aside(&mut self) {
        self.stands_aside = true;
    }

    pub(super) fn fall_silent(&mut self, since: Instant) {
        self.silent_since = Some(since);
    }

    /// Counts waits on the client from nothing again.
    pub(super) fn forgive(&mut self, now: Instant) {
        (self.since, self.before, self.queued_long) = (now, Duration::ZERO, false);
    }

    /// When the permits are due to be lent if nothing changes, or `None` while the request is at
    /// work.
    pub(super) fn due(&self) -> Option<Instant> {
        if self.stands_aside {
            return Some(Instant::ZERO);
        }
        let mut left = PATIENCE.saturating_sub(self.before);
        if self.queued_long {
            left = left.min(AFTER_QUEUEING);
        }
        let on_client = self.is_on_client().then(|| self.since + left);
        let silent = self
            .silent_since
            .map(|since| since.max(self.heard_at) + PATIENCE);
        on_client.into_iter().chain(silent).min()
    }

    fn is_on_client(&self) -> bool {
        self.on_client != [false; 2]
    }
}
