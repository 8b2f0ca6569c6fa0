use core::hash::Hash;

use crate::storage::{Chain, Keyed, Linked, Links, List};
use crate::time::Instant;

/// What the scheduler knows of one tenant. It exists while the tenant holds, waits or owes.
pub(super) struct Account<K> {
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
    /// Idle, and remembered only for its debt.
    Debtor,
}

pub(super) const PEERS: u8 = 1;

/// One tenant's permit-time, in nanoseconds. Charging by count leaves it as it was opened.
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

impl<K> Account<K> {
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

    #[inline]
    pub(super) fn is_idle(&self) -> bool {
        self.held == 0 && self.queued == 0
    }
}

impl<K: Eq + Hash> Keyed for Account<K> {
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

impl<K> Linked for Account<K> {
    #[inline]
    fn links(&mut self) -> &mut Links {
        &mut self.line
    }
}

impl<K> Linked<PEERS> for Account<K> {
    #[inline]
    fn links(&mut self) -> &mut Links {
        &mut self.peers
    }
}

#[cfg(test)]
impl Account<()> {
    pub(super) fn holding(held: u32, weight: u32) -> Self {
        Self {
            held,
            ..Self::new((), Chain::default(), weight, Meter::default())
        }
    }
}
