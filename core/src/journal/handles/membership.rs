//! A member's lease: renewing it, removing the members whose leases have run out, and joining
//! again.

use alloc::boxed::Box;
use alloc::sync::{Arc, Weak};
use core::time::Duration;

use super::hold::Hold;
use crate::error::Chain;
use crate::fencing::{Claim, Token};
use crate::journal::flights::Flights;
use crate::journal::rows::table::{Renewal, Table};
use crate::journal::values::JournalError;
use crate::sync::{Lock, Mutex, first};
use crate::telemetry::log;
use crate::time::{Clock, Timer};

/// The longest pause between two renewals. It bounds how late a lease is found to have run out.
const LONGEST_PAUSE: Duration = Duration::from_millis(500);

/// Keeps `hold` a member until it is dropped, closed or replaced, or its journal is closed.
pub(super) fn keep(hold: &Arc<Hold>, flights: Arc<Flights>, table: Arc<dyn Table>) {
    hold.terms.update(|terms| terms.is_member = true);
    let mut member = Member {
        token: hold.terms().token,
        hold: Arc::downgrade(hold),
        table: table.clone(),
        flights,
        is_reaping: Arc::default(),
        warnings: Arc::default(),
    };
    table.spawn(Box::pin(async move {
        // A journal that closes or stops gives up its leases itself.
        let condition = member.flights.condition.clone();
        first(condition.ending(), member.run()).await;
    }));
}

struct Member {
    hold: Weak<Hold>,
    token: Token,
    flights: Arc<Flights>,
    table: Arc<dyn Table>,
    is_reaping: Arc<Mutex<bool>>,
    warnings: Arc<log::Throttle>,
}

impl Member {
    async fn run(&mut self) {
        let (timer, lease) = (self.table.timer(), self.table.lease());
        let mut was_held = true;
        loop {
            timer.sleep(LONGEST_PAUSE.min(lease / 4)).await;
            if !self.follow_token() {
                break;
            }
            let (token, asked_at) = (self.token, timer.now());
            let renewal = self.table.renew(token).await;
            let is_held = matches!(renewal, Ok(Renewal::Held { .. }));
            match renewal {
                Ok(Renewal::Held { can_reap }) => {
                    self.flights.condition.extend_lease(token, asked_at);
                    // After an outage every lease has run out, and the others get a turn to renew.
                    if can_reap && was_held {
                        self.reap();
                    }
                }
                Ok(Renewal::Gone) => self.rejoin().await,
                Err(error) => self.warn(&error, "renew its lease"),
            }
            was_held = is_held;
        }
        let _or_else_it_runs_out = self.table.leave(self.token).await;
    }

    /// Takes up the owner's present token. Returns `false` if it no longer wants to be a member.
    fn follow_token(&mut self) -> bool {
        let Some(hold) = self.hold.upgrade() else {
            return false;
        };
        self.token = hold.terms().token;
        let held = self.flights.condition.broker(|it| it.authorize(self.token));
        held.is_ok() || hold.has_moved_on(self.token)
    }

    async fn rejoin(&mut self) {
        let lost = self.token;
        self.flights.condition.lose_lease(lost);
        let Some(hold) = self.hold.upgrade().filter(|hold| !hold.has_moved_on(lost)) else {
            return;
        };
        match hold.renew(&self.flights, Claim::Rejoin(lost.epoch())).await {
            Ok(()) => {
                self.token = hold.terms().token;
                log!(
                    WARN,
                    "member {} of {} lost its lease, and has joined again as member {}",
                    lost.epoch(),
                    hold.environment,
                    self.token.epoch()
                );
            }
            Err(JournalError::Closed) => {}
            Err(error) => self.warn(&error, "join again"),
        }
    }

    /// In a task of its own, since it waits for the removed members' writes.
    fn reap(&self) {
        if self.is_reaping.with(|is| core::mem::replace(is, true)) {
            return;
        }
        let (table, token) = (self.table.clone(), self.token);
        let (is_reaping, warnings) = (self.is_reaping.clone(), self.warnings.clone());
        self.table.spawn(Box::pin(async move {
            if let Err(error) = table.reap(token.environment()).await
                && warnings.admit(table.timer().now()).is_some()
            {
                let error = Chain(&error);
                log!(
                    WARN,
                    error = error,
                    "a departed member could not be removed"
                );
            }
            is_reaping.with(|is| *is = false);
        }));
    }

    fn warn(&self, error: &JournalError, what: &str) {
        if let Some(hold) = self.hold.upgrade()
            && self.warnings.admit(self.table.timer().now()).is_some()
        {
            let (epoch, of) = (self.token.epoch(), &hold.environment);
            log!(
                WARN,
                error = Chain(error),
                "member {epoch} of {of} cannot {what}"
            );
        }
    }
}
