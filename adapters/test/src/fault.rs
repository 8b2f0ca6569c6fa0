//! What can go wrong, and how a seed chooses it.
//!
//! A run passes *points*, each of which offers some faults. The offers are numbered as they come,
//! so a seed need only hold the order of tasks and two of those numbers.

use std::fmt;
use std::str::FromStr;

/// Names one run: the order of its tasks, and its faults. It prints as `ORDER-FIRST-SECOND`.
#[derive(Clone, Copy, Debug, Default, PartialEq, Eq, Hash)]
pub struct Seed {
    /// Decides which task runs next, and every other choice that is left to chance.
    pub order: u64,
    /// The number of the first fault, among all that the run could have, or 0 for none.
    pub first: u32,
    /// The number of the second, counting from the first, or 0 for none.
    pub second: u32,
}

/// Text that is not a [`Seed`].
#[derive(Clone, Debug, PartialEq, Eq)]
pub struct ParseSeedError(String);

#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Fault {
    Kill,
    /// A kill just after a request has left, which then lands as late as it may.
    KillInFlight,
    PowerLoss,
    Freeze,
    Signal,
    /// The second ends the grace.
    TwoSignals,
    HangUp,
    Refusal,
    LostRequest,
    LostReply,
    LateReply,
    /// The connection breaks at once, and the request lands as late as it may.
    LateLanding,
    /// The reply is lost, and the resource is then down for longer than anything takes to land.
    Outage,
    /// A client that has lost its answer comes back much later.
    LateRetry,
}

/// Where a point is, which decides what is tried after a fault there.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(crate) enum Place {
    Journal,
    Effect,
    LookUp,
    Client,
}

#[derive(Clone, Copy, Debug)]
pub(crate) struct Offer {
    pub(crate) fault: Fault,
    pub(crate) place: Place,
    /// Its process is booting, or is settling an unknown attempt.
    pub(crate) is_recovery: bool,
}

/// Takes the offers that a seed names.
#[derive(Debug)]
pub(crate) struct Chooser {
    seed: Seed,
    /// Those up to the first fault, and those between it and the second.
    pub(crate) offers: [Vec<Offer>; 2],
    pub(crate) taken: Vec<Fault>,
    pub(crate) is_over: bool,
}

impl Chooser {
    pub(crate) fn new(seed: Seed) -> Self {
        Self {
            seed,
            offers: Default::default(),
            taken: Vec::new(),
            is_over: false,
        }
    }

    pub(crate) fn choose(&mut self, offers: impl IntoIterator<Item = Offer>) -> Option<Fault> {
        let round = self.taken.len();
        let seen = self.offers.get_mut(round).filter(|_| !self.is_over)?;
        for offer in offers {
            seen.push(offer);
            if seen.len() == [self.seed.first, self.seed.second][round] as usize {
                self.taken.push(offer.fault);
                return Some(offer.fault);
            }
        }
        None
    }
}

impl Fault {
    /// Whether it ends a process with no shutdown.
    pub(crate) fn is_crash(self) -> bool {
        matches!(self, Self::Kill | Self::KillInFlight | Self::PowerLoss)
    }
}

impl fmt::Display for Fault {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.write_str(match self {
            Self::Kill => "a kill",
            Self::KillInFlight => "a kill with the request in flight",
            Self::PowerLoss => "a power loss",
            Self::Freeze => "a freeze",
            Self::Signal => "SIGTERM",
            Self::TwoSignals => "SIGTERM, twice",
            Self::HangUp => "a client that hangs up",
            Self::Refusal => "a refused connection",
            Self::LostRequest => "a lost request",
            Self::LostReply => "a lost reply",
            Self::LateReply => "a late reply",
            Self::LateLanding => "a broken connection and a late landing",
            Self::Outage => "a lost reply and an outage",
            Self::LateRetry => "a lost reply and a late retry",
        })
    }
}

impl fmt::Display for Seed {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(f, "{}-{}-{}", self.order, self.first, self.second)
    }
}

impl FromStr for Seed {
    type Err = ParseSeedError;

    fn from_str(text: &str) -> Result<Self, ParseSeedError> {
        let parse = || {
            let (order, rest) = text.trim().split_once('-')?;
            let (first, second) = rest.split_once('-')?;
            Some(Self {
                order: order.parse().ok()?,
                first: first.parse().ok()?,
                second: second.parse().ok()?,
            })
        };
        parse().ok_or_else(|| ParseSeedError(text.into()))
    }
}

impl fmt::Display for ParseSeedError {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        write!(
            f,
            "{:?} is not a seed, which is three numbers such as 0-17-0",
            self.0
        )
    }
}

impl std::error::Error for ParseSeedError {}
