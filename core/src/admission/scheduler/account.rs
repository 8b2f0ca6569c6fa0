use core::hash::Hash;

use super::history::{EXPRESS, TenantHistory};
use super::mode::{Empty, Mode};
use crate::storage::{Chain, Keyed, Linked, Links, List};
use crate::time::Instant;

/// What the scheduler knows of one tenant in one lane. It exists while the tenant holds, waits or
/// owes.
pub(super) struct Account<K, M: Mode> {
    pub(super) key: K,
    /// At most 1,000. With `deficit` it makes one word, which firmware pays for each tenant.
    weight: u16,
    pub(super) held: u32,
    pub(super) queued: u32,
    pub(super) queue: List,
    pub(super) place: Place,
    /// When charging by count, the grants left in its turn, or 0 between turns.
    pub(super) deficit: u16,
    pub(super) meter: Meter,
    chain: Chain,
    /// On the list that `place` names.
    line: Links,
    /// Among the tenants whose queues are as long.
    peers: Links,
    pub(super) history: M::Only<TenantHistory>,
}

/// Where a tenant stands in the round.
#[derive(Clone, Copy, Debug, PartialEq, Eq)]
pub(super) enum Place {
    /// Nothing is waiting.
    Resting,
    /// In line for its turn, in the round of this parity.
    InLine(bool),
    /// Its turn in that round has come, but only reserved permits are free and it has its share.
    HeldBack(bool),
    /// Its turn has come, but it is at its ceiling.
    AtCeiling,
    /// Idle, and remembered for its debt or its history.
    Debtor,
}

pub(super) const PEERS: u8 = 1;

/// One tenant's permit-time in nanoseconds, or its cost. Charging by count leaves it as it was
/// opened.
#[derive(Clone, Copy, Debug, Default)]
pub(super) struct Meter {
    /// Earned less spent. A tenant that is below zero owes.
    pub(super) balance: i64,
    /// The moving average of its jobs, or 0 before the first has finished.
    pub(super) typical_job: u64,
    /// The pool's payout and the time when the balance was last brought up to date.
    pub(super) paid_out: u64,
    pub(super) settled_at: Instant,
}

impl<K, M: Mode> Account<K, M> {
    #[inline]
    pub(super) fn new(key: K, chain: Chain, weight: u32, meter: Meter) -> Self {
        let (line, peers) = Default::default();
        Self {
            key,
            weight: weight as u16,
            held: 0,
            queued: 0,
            queue: List::EMPTY,
            place: Place::Resting,
            deficit: 0,
            meter,
            chain,
            line,
            peers,
            history: Empty::EMPTY,
        }
    }

    #[inline]
    pub(super) fn weight(&self) -> u32 {
        self.weight.into()
    }

    #[inline]
    pub(super) fn set_weight(&mut self, weight: u32) {
        self.weight = weight as u16;
    }

    /// Forgets its credit and debt, which mean nothing to another discipline.
    #[inline]
    pub(super) fn reset_charges(&mut self, meter: Meter) {
        (self.deficit, self.meter) = (0, meter);
    }

    /// What counts against its ceiling and its share of the pool.
    #[inline]
    pub(super) fn held_in_all(&self) -> u32 {
        self.held
            + if M::FULL {
                self.history.held_elsewhere
            } else {
                0
            }
    }

    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.held == 0 && self.queued == 0
    }
}

impl<K: Eq + Hash, M: Mode> Keyed for Account<K, M> {
    type Key = K;

    #[inline]
    fn key(&self) -> &K {
        &self.key
    }

    #[inline]
    fn chain(&self) -> Chain {
        self.chain
    }

    #[inline]
    fn chain_mut(&mut self) -> &mut Chain {
        &mut self.chain
    }
}

impl<K, M: Mode> Linked for Account<K, M> {
    #[inline]
    fn links(&mut self) -> &mut Links {
        &mut self.line
    }
}

impl<K, M: Mode> Linked<PEERS> for Account<K, M> {
    #[inline]
    fn links(&mut self) -> &mut Links {
        &mut self.peers
    }
}

impl<K, M: Mode> Linked<EXPRESS> for Account<K, M> {
    #[inline]
    fn links(&mut self) -> &mut Links {
        &mut self.history.express
    }
}

#[cfg(test)]
impl Account<(), super::mode::Plain> {
    pub(super) fn holding(held: u32, weight: u32) -> Self {
        Self {
            held,
            ..Self::new((), Chain::default(), weight, Meter::default())
        }
    }
}
