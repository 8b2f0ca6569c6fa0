//! A replaced gateway can never charge again, so it asks for no more traffic.
//!
//! It stays alive: a restart would take the ledger back from its successor.

use std::time::Duration;

use tidegate::journal::Owner;
use tidegate::postgres::{Database, Error};
use tidegate::service::{Probe, Service};

/// Ready until the owner is known to be replaced.
pub(super) struct Ownership(pub(super) Owner);

impl Probe for Ownership {
    fn name(&self) -> &str {
        "ledger"
    }

    fn is_ready(&self) -> bool {
        self.0.authorize().is_ok()
    }
}

/// Tries the fence once a second, so that a gateway with no charges learns of its successor too.
pub(super) fn look_for_a_successor(service: &mut Service, database: Database, owner: Owner) {
    service.supervise("ownership", async move |instance| {
        instance.ready(())?;
        let scope = instance.scope();
        while owner.authorize().is_ok() {
            scope.sleep(Duration::from_secs(1)).await?;
            // The fence is asked first, since in an outage a read of the journal delays its close.
            if let Err(Error::Fenced(_)) = scope.run(database.begin(owner.token())).await? {
                let _tells_the_owner = scope.run(owner.journal().status()).await?;
            }
        }
        tracing::warn!(epoch = %owner.epoch(), "replaced by another gateway, so no longer ready");
        instance.stopping().await;
        Ok(())
    });
}
