//! Whose turn it is.
//!
//! Backlogged tenants stand in line for this round or the next. One that cannot be served when
//! its turn comes steps aside with its credit, and returns to the front when it can. So no pass
//! looks at a blocked tenant twice.

use super::account::{Account, Place};
use super::discipline::{Accrual, Charging, Discipline};
use super::mode::{Empty, Mode};
use crate::admission::limits::Limits;
use crate::storage::{List, Slot, Storage, Table};

pub(super) struct Round<M: Mode> {
    /// The parity of the current round, which indexes the lists below.
    current: bool,
    in_line: [List; 2],
    held_back: [List; 2],
    /// Oldest first.
    pub(super) debtors: List,
    /// The sum of the weights of tenants that hold or wait. It fits: there are under 2³¹ tenants,
    /// and past 2²⁸ all but 5,000 weigh 1.
    pub(super) active_weight: u32,
    /// The same for the higher lanes, which count towards the shares of the reserve in this one.
    pub(super) weight_above: M::Only<u32>,
    /// No held-back tenant is below its share while the weight in all is above this.
    reconsider_at: u32,
    #[cfg(test)]
    pub(super) visits: usize,
}

#[derive(Clone, Copy)]
pub(super) enum End {
    Front,
    Back,
}

impl<M: Mode> Round<M> {
    pub(super) const fn new() -> Self {
        Self {
            current: false,
            in_line: [List::EMPTY; 2],
            held_back: [List::EMPTY; 2],
            debtors: List::EMPTY,
            active_weight: 0,
            weight_above: Empty::EMPTY,
            reconsider_at: 0,
            #[cfg(test)]
            visits: 0,
        }
    }

    /// Whether the tenant may have a reserved permit.
    #[inline(always)]
    pub(super) fn is_below_share<K>(&self, account: &Account<K, M>, limits: &Limits) -> bool {
        self.has_room_in_share(account.held_in_all(), account.weight(), limits)
    }

    #[inline]
    pub(super) fn has_room_in_share(&self, held: u32, weight: u32, limits: &Limits) -> bool {
        let others = (limits.permits - limits.reserve) as u64;
        // A tenant that holds only in lower lanes is not in the sum yet.
        let all = self.weight_in_all().max(if M::FULL { weight } else { 0 });
        let one_more = u64::from(held + 1) * u64::from(all);
        held == 0 || one_more <= u64::from(weight) * others
    }

    /// The size of the pool has changed, and with it every share.
    pub(super) fn resized(&mut self) {
        self.reconsider_at = u32::MAX;
    }

    #[inline]
    pub(super) fn weight_in_all(&self) -> u32 {
        self.active_weight + if M::FULL { *self.weight_above } else { 0 }
    }

    /// Sends the tenant to the back of the line, for the next round.
    #[inline]
    pub(super) fn join<K, S: Storage>(
        &mut self,
        accounts: &mut Table<Account<K, M>, S>,
        tenant: Slot,
    ) {
        self.put(accounts, tenant, Place::InLine(!self.current), End::Back);
    }

    /// Sends the tenant to the back of this round's line, to spend the credit it has left.
    #[inline]
    pub(super) fn resume<K, S: Storage>(
        &mut self,
        accounts: &mut Table<Account<K, M>, S>,
        tenant: Slot,
    ) {
        self.put(accounts, tenant, Place::InLine(self.current), End::Back);
    }

    /// Returns a tenant that stepped aside to the front, if it can now be served.
    #[inline]
    pub(super) fn reconsider<K, S: Storage>(
        &mut self,
        accounts: &mut Table<Account<K, M>, S>,
        tenant: Slot,
        limits: &Limits,
    ) {
        let account = &accounts[tenant];
        match account.place {
            Place::AtCeiling if (account.held_in_all() as usize) < limits.per_tenant_limit => {
                self.put(accounts, tenant, Place::InLine(self.current), End::Front);
            }
            Place::HeldBack(round) if self.is_below_share(account, limits) => {
                self.put(accounts, tenant, Place::InLine(round), End::Front);
            }
            Place::HeldBack(_) => self.watch_share(account, limits),
            _ => {}
        }
    }

    /// The tenant to grant one of `free` permits to. It keeps its place until its credit is spent.
    #[inline]
    pub(super) fn pick<K, S: Storage>(
        &mut self,
        accounts: &mut Table<Account<K, M>, S>,
        accrual: &mut Accrual,
        free: usize,
        discipline: Discipline<'_, K, M>,
        limits: &Limits,
    ) -> Option<Slot> {
        let reserved = free <= limits.reserve;
        if reserved && self.weight_in_all() <= self.reconsider_at {
            self.reconsider_held_back(accounts, limits);
        }
        // The least that any tenant lacked, once this call has seen a round from its start.
        let mut shortfall = None;
        loop {
            let Some(tenant) = self.first_servable(accounts, self.current, reserved, limits) else {
                // A round starts only if someone can use it, or credit would be paid for nothing.
                self.first_servable(accounts, !self.current, reserved, limits)?;
                self.start_next_round(accounts);
                discipline.start_round(accrual, shortfall.replace(u64::MAX).unwrap_or(0));
                continue;
            };
            let account = &mut accounts[tenant];
            let Some(lacking) =
                discipline.visit(accrual, account, tenant, self.active_weight, limits)
            else {
                return Some(tenant);
            };
            shortfall = shortfall.map(|least: u64| least.min(lacking));
            self.join(accounts, tenant);
        }
    }

    /// Moves the tenant from whichever list it is on to the one for `place`.
    #[cfg_attr(feature = "std", inline(always))]
    #[cfg_attr(not(feature = "std"), inline)]
    pub(super) fn put<K, S: Storage>(
        &mut self,
        accounts: &mut Table<Account<K, M>, S>,
        tenant: Slot,
        place: Place,
        end: End,
    ) {
        let was = core::mem::replace(&mut accounts[tenant].place, place);
        if let Some(list) = self.list(was) {
            list.unlink(accounts, tenant);
        }
        match (self.list(place), end) {
            (Some(list), End::Front) => list.push_front(accounts, tenant),
            (Some(list), End::Back) => list.push_back(accounts, tenant),
            (None, _) => {}
        }
    }

    #[inline]
    fn list(&mut self, place: Place) -> Option<&mut List> {
        match place {
            Place::InLine(round) => Some(&mut self.in_line[usize::from(round)]),
            Place::HeldBack(round) => Some(&mut self.held_back[usize::from(round)]),
            Place::Debtor => Some(&mut self.debtors),
            Place::Resting | Place::AtCeiling => None,
        }
    }

    /// The first tenant of `round` that may have a permit. Those ahead of it step aside.
    #[cfg_attr(feature = "std", inline(always))]
    #[cfg_attr(not(feature = "std"), inline)]
    fn first_servable<K, S: Storage>(
        &mut self,
        accounts: &mut Table<Account<K, M>, S>,
        round: bool,
        reserved: bool,
        limits: &Limits,
    ) -> Option<Slot> {
        loop {
            let held_back = self.held_back[usize::from(round)]
                .front()
                .filter(|_| !reserved);
            let tenant = held_back.or(self.in_line[usize::from(round)].front())?;
            #[cfg(test)]
            {
                self.visits += 1;
            }
            let account = &accounts[tenant];
            if account.held_in_all() as usize >= limits.per_tenant_limit {
                self.put(accounts, tenant, Place::AtCeiling, End::Back);
            } else if reserved && !self.is_below_share(account, limits) {
                self.watch_share(account, limits);
                self.put(accounts, tenant, Place::HeldBack(round), End::Back);
            } else {
                return Some(tenant);
            }
        }
    }

    /// Those still held back from the old round go to the front of the new one.
    #[inline]
    fn start_next_round<K, S: Storage>(&mut self, accounts: &mut Table<Account<K, M>, S>) {
        while let Some(tenant) = self.held_back[usize::from(self.current)].back() {
            self.put(accounts, tenant, Place::HeldBack(!self.current), End::Front);
        }
        self.current = !self.current;
    }

    /// Notes how far the active weight must fall for this tenant to be below its share.
    fn watch_share<K>(&mut self, account: &Account<K, M>, limits: &Limits) {
        // `weight * others / one_more` with no 64-bit division. Too high is safe, and costs a look.
        let (others, one_more) = (
            (limits.permits - limits.reserve) as u32,
            account.held_in_all() + 1,
        );
        let whole = account.weight().saturating_mul(others / one_more);
        let part = account.weight().checked_mul(others % one_more);
        let threshold = whole.saturating_add(part.map_or(account.weight(), |part| part / one_more));
        self.reconsider_at = self.reconsider_at.max(threshold);
    }

    /// Each held-back tenant holds a permit, so this is bounded by the pool.
    fn reconsider_held_back<K, S: Storage>(
        &mut self,
        accounts: &mut Table<Account<K, M>, S>,
        limits: &Limits,
    ) {
        self.reconsider_at = 0;
        for list in self.held_back {
            let mut next = list.back();
            while let Some(tenant) = next {
                next = list.before(accounts, tenant);
                self.reconsider(accounts, tenant, limits);
            }
        }
    }
}

#[cfg(test)]
mod tests {
    use super::*;

    #[test]
    fn the_watched_weight_is_the_most_at_which_a_tenant_is_below_its_share() {
        let limits = Limits {
            reserve: 3,
            ..Limits::new(20)
        };
        for (weight, held) in [(1, 1), (3, 4), (10, 6), (1_000, 16)] {
            let (mut round, account) = (Round::new(), Account::holding(held, weight));
            round.watch_share(&account, &limits);
            round.active_weight = round.reconsider_at;
            assert!(round.is_below_share(&account, &limits), "{weight}, {held}");
            round.active_weight += 1;
            assert!(!round.is_below_share(&account, &limits), "{weight}, {held}");
        }
    }

    #[test]
    fn a_tenant_that_stepped_aside_returns_only_once_it_can_be_served() {
        let limits = Limits {
            reserve: 3,
            per_tenant_limit: 9,
            ..Limits::new(20)
        };
        let after = |place, held| {
            let (mut round, mut accounts) =
                (Round::new(), Table::<_, crate::storage::Fixed<1>>::new());
            let tenant = accounts
                .insert_with(|| Account::holding(held, 1))
                .unwrap()
                .slot();
            round.active_weight = 4;
            round.put(&mut accounts, tenant, place, End::Back);
            round.reconsider(&mut accounts, tenant, &limits);
            (accounts[tenant].place, round.reconsider_at)
        };
        assert_eq!(after(Place::AtCeiling, 9), (Place::AtCeiling, 0));
        assert_eq!(after(Place::AtCeiling, 8), (Place::InLine(false), 0));
        assert_eq!(after(Place::HeldBack(true), 4), (Place::HeldBack(true), 3));
        assert_eq!(after(Place::HeldBack(true), 3), (Place::InLine(true), 0));
    }
}
