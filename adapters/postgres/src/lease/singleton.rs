//! A supervised service that runs on one replica at a time.

use std::pin::{Pin, pin};
use std::sync::atomic::Ordering::Relaxed;

use futures_lite::future::or;
use tidegate_core::__private::{disown, environment_status, log};
use tidegate_core::BoxError;
use tidegate_core::journal::{Environment, Journal, Owner};
use tidegate_core::scope::Scope;
use tidegate_core::supervisor::Instance;
use tidegate_core::time::Timer;

use super::take::outlast_outages;
use crate::database::Database;

type Run = Pin<Box<dyn Future<Output = Result<(), BoxError>> + Send>>;

impl Database {
    /// Makes a supervised service that runs `work` on one replica at a time, as the sole owner of
    /// `environment`. The others [stand by](Self::stand_by), and are ready meanwhile.
    ///
    /// The work's scope is cancelled when the service stops, or the lease is
    /// [lost](crate::Lease::lost). In the second case the work has an eighth of the lease timeout
    /// to end, and is then dropped, so it is over before another replica's begins. A process that
    /// is frozen cannot do that: write [behind the fence](Self::begin), with the owner's token.
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # fn run(service: &mut tidegate_host::service::Service, database: tidegate_postgres::Database) {
    /// let writer = database.clone();
    /// service.supervise("reminders", database.singleton("reminders", async move |scope, owner| {
    ///     loop {
    ///         writer.execute(owner.token(), "CALL send_reminders()", &[]).await?;
    ///         scope.sleep(Duration::from_secs(60)).await?;
    ///     }
    /// }));
    /// # }
    /// ```
    pub fn singleton<E, W, F>(
        &self,
        environment: E,
        work: W,
    ) -> impl FnOnce(Instance) -> Run + Clone + Send + use<E, W, F>
    where
        E: Into<Environment>,
        W: FnOnce(Scope, Owner) -> F + Clone + Send + 'static,
        F: Future<Output = Result<(), BoxError>> + Send + 'static,
    {
        let (database, environment) = (self.clone(), environment.into());
        move |instance| {
            Box::pin(async move {
                let journal = database.open_and_be_ready(&instance).await?;
                let ended = database
                    .take_turns(&instance, &journal, environment, work)
                    .await;
                // That gives the lease up at once.
                let closed = journal.close().await;
                ended.and(closed.map_err(BoxError::from))
            })
        }
    }

    /// Once the server has been reached, an outage is waited out as a standby. Otherwise it would
    /// spend the service's restarts, and end the program.
    async fn open_and_be_ready(&self, instance: &Instance) -> Result<Journal, BoxError> {
        let (scope, open) = (instance.scope(), || Journal::open(self.store()));
        if !self.endpoint.reached.load(Relaxed) {
            let journal = scope.run(open()).await??;
            instance.ready(())?;
            return Ok(journal);
        }
        instance.ready(())?;
        Ok(outlast_outages(scope, |_| async { Ok(open().await?) }).await?)
    }

    async fn take_turns<F>(
        &self,
        instance: &Instance,
        journal: &Journal,
        environment: Environment,
        work: impl FnOnce(Scope, Owner) -> F + Clone,
    ) -> Result<(), BoxError>
    where
        F: Future<Output = Result<(), BoxError>>,
    {
        loop {
            let lease = self
                .stand_by(instance.scope(), journal, environment.clone())
                .await?;
            let (scope, owner) = (instance.scope().child("singleton")?, lease.owner());
            log!(
                INFO,
                "this replica now runs {environment}, at epoch {}",
                owner.epoch()
            );
            let mut running = pin!(work.clone()(scope.clone(), owner.clone()));
            let lost = async {
                lease.lost().await;
                None
            };
            let ended = or(lost, async { Some(running.as_mut().await) }).await;
            // Tasks that the work has started end with it.
            scope.cancel();
            match ended {
                // The fence may tell the work before a renewal does.
                Some(Err(_)) if self.was_replaced(journal, owner).await => {}
                Some(ended) => return ended,
                None => {
                    let grace = self.endpoint.limits.lease / 8;
                    let _over_either_way = scope.timer().timeout(grace, running).await;
                }
            }
            log!(
                WARN,
                "this replica has lost the lease of {environment}, and stands by"
            );
            // Otherwise the journal would refuse the next claim, as of an owner that it has.
            disown(owner);
        }
    }

    async fn was_replaced(&self, journal: &Journal, owner: &Owner) -> bool {
        let read = environment_status(journal, owner.environment().id());
        read.await
            .is_ok_and(|now| now.is_some_and(|now| now.epoch() > owner.epoch()))
    }
}
