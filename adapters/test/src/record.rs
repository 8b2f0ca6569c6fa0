//! What a run leaves for its checks.

use std::time::Duration;

use crate::fault::{Fault, Offer, Seed};
use crate::timeline::{self, Event, Kind};

/// One run of a [`CrashTest`](crate::CrashTest), after its end.
#[derive(Clone, Debug)]
pub struct Run {
    pub(crate) seed: Seed,
    pub(crate) events: Vec<Event>,
    pub(crate) landings: Vec<Landing>,
    pub(crate) orders: Vec<Order>,
    /// The key and the body of every write, whether it landed or not.
    pub(crate) writes: Vec<(String, Vec<u8>)>,
    pub(crate) faults: Vec<Fault>,
    pub(crate) offers: [Vec<Offer>; 2],
    pub(crate) troubles: Vec<Trouble>,
    pub(crate) polls: u64,
}

/// A write that a [`Resource`](crate::Resource) has carried out or declined.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Landing {
    /// The resource's name.
    pub resource: String,
    /// The key that it was sent under.
    pub key: String,
    /// What was sent.
    pub body: Vec<u8>,
    /// What the resource answers, which differs for each landing.
    pub receipt: String,
    /// Whether the resource declined it, and so did nothing.
    pub is_declined: bool,
    /// The time since the run began.
    pub at: Duration,
    pub(crate) is_logged: bool,
    /// The action whose effect sent it.
    pub(crate) action: Option<String>,
}

/// The answer that ended a client's retries.
#[derive(Clone, Debug, PartialEq, Eq)]
#[non_exhaustive]
pub struct Answer {
    /// The request's method and path.
    pub request: String,
    /// The text by which its landings are known.
    pub mark: Vec<u8>,
    /// The response's status.
    pub status: u16,
    /// The response's body.
    pub body: Vec<u8>,
}

/// A client's request, through all its retries.
#[derive(Clone, Debug)]
pub(crate) struct Order {
    pub(crate) request: String,
    pub(crate) mark: Vec<u8>,
    pub(crate) answer: Option<Answer>,
}

/// What the run itself found wrong.
#[derive(Clone, Debug, PartialEq, Eq)]
pub(crate) enum Trouble {
    /// Another thread woke a task.
    Disturbed,
    Spinning,
    /// A process failed, or never came up.
    Down(String),
    /// With the action's name and its idempotency key.
    Unknown(String, String),
    SlowShutdown(String),
}

impl Run {
    /// What replays it.
    pub fn seed(&self) -> Seed {
        self.seed
    }

    /// Every landing at any resource, in order.
    pub fn landings(&self) -> &[Landing] {
        &self.landings
    }

    /// The last answer to each request.
    pub fn answers(&self) -> impl Iterator<Item = &Answer> {
        self.orders.iter().filter_map(|order| order.answer.as_ref())
    }

    /// How many faults it had.
    pub fn faults(&self) -> usize {
        self.faults.len()
    }

    /// Everything that happened, a line each.
    pub fn timeline(&self) -> String {
        self.events
            .iter()
            .map(|event| timeline::line(event, 1))
            .collect()
    }

    pub(crate) fn replayed_events(&self) -> impl Iterator<Item = &Event> {
        self.events.iter().filter(|event| event.kind != Kind::Log)
    }
}

/// Two runs are equal if the same things happened at the same times, in as many steps.
impl PartialEq for Run {
    fn eq(&self, other: &Self) -> bool {
        (self.polls, &self.writes) == (other.polls, &other.writes)
            && self.answers().eq(other.answers())
            && self.replayed_events().eq(other.replayed_events())
    }
}

impl Trouble {
    /// Whether there is no use in waiting for anything after it.
    pub(crate) fn is_fatal(&self) -> bool {
        matches!(self, Self::Spinning | Self::Down(_))
    }
}

impl Order {
    /// Whether a write has its mark, and not merely as part of a longer word.
    pub(crate) fn is_in(&self, key: &str, body: &[u8]) -> bool {
        let has_mark = |text: &[u8]| {
            let joins = |outer: Option<&u8>, inner: Option<&u8>| {
                [outer, inner]
                    .iter()
                    .all(|it| it.is_some_and(u8::is_ascii_alphanumeric))
            };
            text.windows(self.mark.len())
                .enumerate()
                .any(|(at, found)| {
                    found == self.mark
                        && !joins(text[..at].last(), found.first())
                        && !joins(text.get(at + found.len()), found.last())
                })
        };
        !self.mark.is_empty() && (has_mark(body) || has_mark(key.as_bytes()))
    }

    /// Its landings that did something.
    pub(crate) fn landings<'a>(&'a self, all: &'a [Landing]) -> impl Iterator<Item = &'a Landing> {
        all.iter()
            .filter(|it| !it.is_declined && self.is_in(&it.key, &it.body))
    }

    pub(crate) fn is_acknowledged(&self) -> bool {
        !self.mark.is_empty() && self.answer.as_ref().is_some_and(|it| it.status < 400)
    }
}
