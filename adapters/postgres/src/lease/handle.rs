//! A sole owner's lease, and the task that renews it.

use std::fmt;
use std::sync::{Arc, Weak};
use std::time::Duration;

use futures_lite::future::or;
use tidegate_core::__private::{Chain, claimed, ending, log, observer, set_fence};
use tidegate_core::BoxError;
use tidegate_core::fencing::Token;
use tidegate_core::journal::{Environment, IntoOwner, Owner};
use tidegate_core::runtime::Threads;
use tidegate_core::time::{Clock, Instant, Timer};
use tokio::sync::watch;

use super::holder::Holder;
use crate::database::Database;

/// The sole owner of an environment, and the lease that tells standbys that it is alive.
///
/// It is renewed in the background. Dropping the lease or closing the journal lets a standby take
/// over, and until one does, clones of the owner go on working.
#[must_use = "dropping a lease lets a standby take over"]
pub struct Lease {
    owner: Owner,
    held: Arc<Held>,
}

/// The heartbeat ends when this is dropped.
struct Held {
    database: Database,
    holder: Arc<Holder>,
    /// The owner's present token.
    token: watch::Sender<Token>,
    /// Until when the lease can be relied on.
    until: watch::Receiver<Instant>,
}

impl Lease {
    /// The owner, through which to reconcile and then dispatch.
    pub fn owner(&self) -> &Owner {
        &self.owner
    }

    /// Waits until somebody else may be the owner.
    ///
    /// That is within half a second of a takeover, or three quarters of the way through a lease
    /// that could not be renewed, and so before a standby can take over. It is also when the owner
    /// [can no longer act](Owner::lost).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    pub async fn lost(&self) {
        let mut until = self.held.until.clone();
        let ran_out = async {
            loop {
                let deadline = *until.borrow_and_update();
                let renewed = async { until.changed().await.is_ok() };
                let passed = async {
                    Threads.sleep_until(deadline).await;
                    false
                };
                if !or(renewed, passed).await {
                    break;
                }
            }
        };
        or(async { _ = self.owner.lost().await }, ran_out).await;
    }

    /// Starts renewing a lease that was taken no earlier than `asked_at`.
    pub(super) fn keep(
        database: Database,
        holder: Holder,
        owner: Owner,
        asked_at: Instant,
    ) -> Self {
        let holder = Arc::new(holder);
        let (token, tokens) = watch::channel(owner.token());
        let (renewals, until) = watch::channel(asked_at + trusted_for(&holder));
        let (journal, beating) = (owner.journal(), holder.clone());
        let (ending, observe) = (ending(journal), observer(journal));
        let (environment, claimed) = (owner.environment().clone(), claimed(&owner));
        database.endpoint.driver.detach(async move {
            let mut dropped = tokens.clone();
            let dropped = async { while dropped.changed().await.is_ok() {} };
            let renewing = async {
                claimed.await;
                // An owner that waited for its predecessor has taken its lease just now.
                renewals.send_modify(|until| {
                    *until = (Threads.now() + trusted_for(&beating)).min(*until);
                });
                beat(&beating, &environment, &tokens, &renewals, observe).await;
            };
            or(or(ending, dropped), renewing).await;
            drop(renewals);
            let token = *tokens.borrow();
            let _or_else_it_runs_out = beating.give_up(token).await;
        });
        let held = Arc::new(Held {
            database,
            holder,
            token,
            until,
        });
        let lease = Self { owner, held };
        lease.follow_owner(None);
        lease
    }

    /// Has the lease and the fence follow the owner when a reconciler moves it to its next epoch.
    /// The new lease is taken before the claim, so that a standby never finds the epoch without
    /// one. The owner keeps `kept` alive.
    fn follow_owner(&self, kept: Option<Arc<Held>>) {
        let held = Arc::downgrade(&self.held);
        let announce = move |token| {
            let holder = Weak::upgrade(&held).map(|held| held.holder.clone());
            async move {
                if let Some(holder) = holder {
                    holder.reserve(token).await?;
                }
                Ok(())
            }
        };
        let (held, database) = (Arc::downgrade(&self.held), self.held.database.clone());
        set_fence(&self.owner, announce, move |token| {
            let (held, database) = (kept.clone().or_else(|| held.upgrade()), database.clone());
            async move {
                if let Some(held) = held {
                    held.token.send_replace(token);
                    held.holder.assume(token).await?;
                }
                Ok(database.raise_to(token).await?)
            }
        });
    }
}

/// The lease runs from when the server hears, which is after it was asked for. The last quarter is
/// left for the owner to stop in.
fn trusted_for(holder: &Holder) -> Duration {
    let lease = holder.endpoint.limits.lease;
    lease - lease / 4
}

async fn beat(
    holder: &Holder,
    environment: &Environment,
    tokens: &watch::Receiver<Token>,
    renewals: &watch::Sender<Instant>,
    observe: impl Fn(Token),
) {
    let warnings = log::Throttle::default();
    loop {
        Threads.sleep(holder.pause()).await;
        let (token, asked_at) = (*tokens.borrow(), Threads.now());
        match holder.renew(token).await {
            Ok((is_held, fence)) => {
                if is_held {
                    renewals.send_replace(asked_at + trusted_for(holder));
                }
                if let Some(epoch) = fence.filter(|epoch| *epoch > token.epoch()) {
                    observe(Token::new(token.environment(), epoch));
                }
            }
            Err(error) if warnings.admit(Threads.now()).is_some() => {
                log!(
                    WARN,
                    error = Chain(&error),
                    "the owner of {environment} cannot renew its lease"
                );
            }
            Err(_) => {}
        }
    }
}

/// For a sole owner. The lease must be that of `environment`. It then lasts as long as the owner or
/// a clone of it.
impl IntoOwner for Lease {
    async fn into_owner(self, environment: Environment) -> Result<Owner, BoxError> {
        let owner = (&self).into_owner(environment).await?;
        self.follow_owner(Some(self.held.clone()));
        Ok(owner)
    }
}

/// The same, for a program that keeps the lease.
impl IntoOwner for &Lease {
    async fn into_owner(self, environment: Environment) -> Result<Owner, BoxError> {
        let held = self.owner.environment();
        match held.id() == environment.id() {
            true => Ok(self.owner.clone()),
            false => {
                Err(format!("the lease is that of environment {held}, not {environment}").into())
            }
        }
    }
}

impl fmt::Debug for Lease {
    fn fmt(&self, f: &mut fmt::Formatter<'_>) -> fmt::Result {
        f.debug_tuple("Lease").field(&self.owner).finish()
    }
}
