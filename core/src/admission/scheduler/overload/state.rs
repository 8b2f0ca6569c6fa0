//! What overload control keeps for the whole pool.

use crate::admission::Charge;
use crate::admission::controller::{Controller, Peers};
use crate::admission::quota::Ledger;
use crate::admission::scheduler::habits::Lengths;
use crate::admission::scheduler::mode::Empty;
use crate::storage::Storage;
use crate::time::Instant;

pub(in crate::admission::scheduler) struct Overload<K, S: Storage> {
    pub(super) engaged: bool,
    /// Whether a lane other than the normal one has been used.
    pub(super) mixed: bool,
    /// Whether the lengths of jobs are measured, and idle tenants kept for what they showed.
    pub(super) remembers: bool,
    /// What the accounts are kept in.
    pub(super) charge: Charge,
    pub(super) now: Instant,
    /// The moving average of how long a permit is held, in nanoseconds, or 0 before any has been.
    pub(super) mean_job: f64,
    pub(super) jobs: u32,
    pub(super) lengths: Lengths,
    /// The time that all permits have been held since the controller's last sample.
    pub(super) permit_time: f64,
    pub(super) controller: Option<Controller>,
    pub(super) peers: Peers,
    /// The permits held by tenants whose jobs are scaled, which `permit_time` leaves out.
    pub(super) scaled_in_flight: usize,
    pub(super) pressure: Pressure,
    pub(super) ledger: Ledger<K, S>,
}

/// How long an overload has lasted.
#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Pressure {
    None,
    /// The queue has not emptied for a spell that began then, and maybe for one before it. In this
    /// spell so many jobs have arrived, and so many have ended.
    Standing {
        since: Instant,
        is_first_spell: bool,
        arrived: f64,
        ended: f64,
    },
    Shedding,
}

impl<K, S: Storage> Empty for Overload<K, S> {
    const EMPTY: Self = Self {
        engaged: false,
        mixed: false,
        remembers: false,
        charge: Charge::Count,
        now: Instant::ZERO,
        mean_job: 0.0,
        jobs: 0,
        lengths: Lengths::NONE,
        permit_time: 0.0,
        controller: None,
        peers: Peers::NONE,
        scaled_in_flight: 0,
        pressure: Pressure::None,
        ledger: Ledger::new(),
    };
}
