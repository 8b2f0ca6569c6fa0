use super::account::Account;
use super::discipline::Accrual;
use super::habits::HabitTable;
use super::history::LaneHistory;
use super::longest::Longest;
use super::mode::{Empty, Mode};
use super::round::Round;
use crate::storage::{KeyedTable, Storage};

/// The tenants of one priority. Each lane has its own round and its own debts.
// The tables come last, so that the other fields are in reach of short instructions.
#[repr(C)]
pub(super) struct Lane<K, M: Mode, S: Storage, Q: Storage> {
    pub(super) debtors: usize,
    pub(super) round: Round<M>,
    pub(super) accrual: Accrual,
    pub(super) history: M::Only<LaneHistory>,
    pub(super) habits: M::Only<HabitTable<S>>,
    pub(super) longest: Longest<Q>,
    pub(super) accounts: KeyedTable<Account<K, M>, S>,
}

impl<K, M: Mode, S: Storage, Q: Storage> Empty for Lane<K, M, S, Q> {
    const EMPTY: Self = Self {
        debtors: 0,
        round: Round::new(),
        accrual: Accrual::new(),
        history: Empty::EMPTY,
        habits: Empty::EMPTY,
        longest: Longest::new(),
        accounts: KeyedTable::new(),
    };
}
