//! A journal's whole life in a [`Service`]: opening, taking over, reconciling, readiness and
//! closing.

use std::future::pending;
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use futures_lite::FutureExt;
use futures_lite::future::Boxed;
use tidegate_core::__private::{
    Chain, can_be_left, check_reconciler, in_flight, log, watch_unknowns,
};
use tidegate_core::BoxError;
use tidegate_core::journal::{
    Environment, Finding, IntoOwner, Journal, JournalError, Lands, Owner, ReconcileError,
    Reconciler, Unknown,
};
use tidegate_core::scope::Scope;
use tidegate_core::time::{Clock, Timer};

use super::builder::Service;
use super::hook::{Flush, FlushStage};
use super::probe::Probe;
use crate::journal::FileStore;

impl Service {
    /// [Joins](Journal::join) `environment`, and gives the owner to dispatch effects through.
    ///
    /// `journal` is a [`FileStore`], which one process has at a time, or a PostgreSQL `Database`,
    /// which any number of replicas share. It can also be a [`Journal`] that you have opened with
    /// options of your own, or a sole owner's `Lease`. `lands` declares when an effect that
    /// was cut off can no longer land.
    ///
    /// The service is ready only while the journal can be written to and the owner has not been
    /// replaced or lost its lease. Unknown attempts are logged and counted every second, and the
    /// journal is [closed last](Self::close_last).
    ///
    /// ```no_run
    /// # use std::time::Duration;
    /// # use tidegate_core::journal::{Finding, Lands, Unknown};
    /// # use tidegate_core::{BoxError, runtime::{Threads, block_on}};
    /// # use tidegate_host::{journal::FileStore, service::Service};
    /// # async fn find_charge(_: String) -> Result<Option<String>, BoxError> { Ok(None) }
    /// # block_on(async {
    /// let mut service = Service::new(Threads);
    /// let lands = Lands::within(Duration::from_secs(60));
    /// let payments = service.effects(FileStore::new("journal"), "payments", lands).await?;
    /// service.reconcile(&payments, async |unknown: Unknown| {
    ///     let charge = find_charge(unknown.idempotency_key().to_string()).await?;
    ///     Ok(charge.map_or(Finding::NotFound, Finding::applied))
    /// });
    /// # Ok::<(), BoxError>(()) }).unwrap();
    /// ```
    ///
    /// # Cancel safety
    ///
    /// Dropping the future may use up an epoch.
    pub async fn effects(
        &mut self,
        journal: impl IntoOwner,
        environment: impl Into<Environment>,
        lands: Lands,
    ) -> Result<Owner, BoxError> {
        self.begin_boot();
        let owner = journal.into_owner(environment.into()).await?;
        owner.declare(lands)?;
        self.close_last(owner.journal());
        self.board.notes().owners.push(owner.clone());
        let name = format!("owner of {}", owner.environment());
        self.probes.push(Arc::new(Ownership {
            owner: owner.clone(),
            name,
        }));
        let watched = owner.clone();
        self.until_closed(move |scope| async move {
            let ended = watch_unknowns(&watched, &scope).await;
            if let ReconcileError::Fenced(why) = &ended {
                let environment = watched.environment();
                log!(
                    WARN,
                    cause = Chain(why),
                    "this process no longer owns {environment}, so it is not ready"
                );
            }
            ended
        });
        Ok(owner)
    }

    /// Keeps a [`Reconciler`] running from the start until the close. Give it an owner, for the
    /// default settings, or a reconciler of your own.
    ///
    /// It is asked about every unknown attempt in its environment. A second one there fails the
    /// boot, since each could settle the other's attempts as not found.
    pub fn reconcile<F>(
        &mut self,
        reconciler: impl Into<Reconciler>,
        ask: impl FnOnce(Unknown) -> F + Clone + Send + 'static,
    ) where
        F: Future<Output = Result<Finding, BoxError>> + Send + 'static,
    {
        let reconciler = self.appoint(reconciler.into());
        self.until_closed(|scope| async move { reconciler.run(&scope, ask).await });
    }

    /// [`reconcile`](Self::reconcile), with [many attempts to a
    /// look-up](Reconciler::run_in_groups).
    pub fn reconcile_in_groups<F>(
        &mut self,
        reconciler: impl Into<Reconciler>,
        ask: impl FnOnce(Vec<Unknown>) -> F + Clone + Send + 'static,
    ) where
        F: Future<Output = Result<Vec<Finding>, BoxError>> + Send + 'static,
    {
        let reconciler = self.appoint(reconciler.into());
        self.until_closed(|scope| async move { reconciler.run_in_groups(&scope, ask).await });
    }

    /// Opens the file journal at `path`, creating it if need be, and [closes it
    /// last](Self::close_last).
    ///
    /// # Cancel safety
    ///
    /// Dropping the future lets the opening finish, and then closes the journal.
    pub async fn journal(&mut self, path: impl AsRef<Path>) -> Result<Journal, JournalError> {
        self.begin_boot();
        let journal = Journal::open(FileStore::new(path.as_ref())).await?;
        self.close_last(&journal);
        Ok(journal)
    }

    /// Closes `journal` after everything else, so that it takes the outcomes of abandoned work and
    /// the effects of flush hooks. The shutdown waits for its [owned
    /// dispatches](Owner::dispatch_owned) as for other work, and the service is ready only while it
    /// can be written to.
    pub fn close_last(&mut self, journal: &Journal) {
        if self.board.notes().journals.contains(journal) {
            return;
        }
        self.board.notes().journals.push(journal.clone());
        self.probes.push(Arc::new(Writable(journal.clone())));
        let journal = journal.clone();
        self.on_flush("journal", |flush| close(journal, flush))
            .stage(FlushStage::Close);
    }

    pub(crate) fn owners(&self) -> Vec<Owner> {
        self.board.notes().owners.clone()
    }

    pub(crate) fn journals(&self) -> Vec<Journal> {
        self.board.notes().journals.clone()
    }

    fn appoint(&mut self, reconciler: Reconciler) -> Reconciler {
        let mistake = match check_reconciler(&reconciler) {
            Err(error) => Some(format!("a reconciler cannot start: {error}")),
            Ok(owner) => {
                let (journal, environment) = (owner.journal(), owner.environment());
                let is_same =
                    |it: &Owner| it.journal() == journal && it.environment() == environment;
                let is_second = self.reconciled.iter().any(is_same);
                self.reconciled.push(owner.clone());
                is_second.then(|| {
                    format!(
                        "{environment} has two reconcilers, which could settle each other's \
                         attempts as not found: give each resource its own environment"
                    )
                })
            }
        };
        self.mistake = self.mistake.take().or(mistake);
        reconciler
    }

    fn until_closed<F>(&mut self, run: impl FnOnce(Scope) -> F)
    where
        F: Future<Output = ReconcileError> + Send + 'static,
    {
        let (run, closed) = (run(self.scope().clone()), self.lifecycle().closed());
        let run = async { drop(run.await) };
        let task: Boxed<()> = Box::pin(closed.or(run));
        self.background.push(task);
    }
}

/// A read of a database that is out of reach holds the close up. With nothing to write, that is no
/// reason to hold up the exit, or to fail it.
async fn close(journal: Journal, flush: Flush) -> Result<(), BoxError> {
    let (timer, end) = (flush.scope().timer(), flush.scope().deadline());
    let half = end.map_or(Duration::MAX, |end| (end - timer.now()) / 2);
    let give_up = async {
        timer.sleep(half.min(Duration::from_millis(500))).await;
        if !can_be_left(&journal) {
            pending::<()>().await;
        }
        Ok::<_, JournalError>(())
    };
    flush.set_unwritten(in_flight(&journal) as u64);
    journal.close().or(give_up).await?;
    flush.set_unwritten(0);
    Ok(())
}

struct Writable(Journal);

impl Probe for Writable {
    fn name(&self) -> &str {
        "journal"
    }

    fn is_ready(&self) -> bool {
        self.0.trouble().is_none()
    }
}

struct Ownership {
    owner: Owner,
    name: String,
}

impl Probe for Ownership {
    fn name(&self) -> &str {
        &self.name
    }

    fn is_ready(&self) -> bool {
        self.owner.is_waiting() || self.owner.authorize().is_ok()
    }
}
