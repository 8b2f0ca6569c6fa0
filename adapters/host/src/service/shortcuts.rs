//! The other systems, opened on a [`Service`]'s runtime and tied to its shutdown.

#[cfg(feature = "watch")]
use std::path::Path;

use tidegate_core::Live;
use tidegate_core::admission::{Admission, Policy, TaskPool};

use super::Service;

impl Service {
    /// [`watch`](crate::stable::watch) on this service's runtime: the last good value of a file,
    /// never half of one. The file is watched for as long as the watcher or a clone lives.
    ///
    /// # Cancel safety
    ///
    /// Dropping the future loses nothing.
    #[cfg(feature = "watch")]
    pub fn watch<T, E, P, F>(
        &self,
        path: P,
        parse: F,
    ) -> impl Future<Output = Result<crate::stable::Watcher<T>, crate::stable::FileError>>
    + use<T, E, P, F>
    where
        T: Send + Sync + 'static,
        E: Into<tidegate_core::BoxError>,
        P: AsRef<Path>,
        F: FnMut(&str) -> Result<T, E> + Send + 'static,
    {
        self.begin_boot();
        let runtime = self.runtime().clone();
        async move { crate::stable::watch(&runtime, path, parse).await }
    }

    /// A pool of permits on this service's clock, which its status and the metrics call `name`. A
    /// policy that is [`Live`] is followed for as long as the service lasts.
    pub fn pool(&self, name: &str, policy: impl Into<Live<Policy>>) -> Admission {
        let policy = policy.into();
        let pool = Admission::with_timer(Policy::clone(&policy.get()), self.runtime().clone());
        #[cfg(feature = "metrics")]
        pool.report_metrics(name);
        let following = pool.clone();
        let follower = policy.map(move |policy| following.set_policy(policy.clone()));
        self.context.pools.add(name, &pool, follower);
        pool
    }

    /// A pool on this service's runtime and scope, whose tasks the shutdown waits for.
    pub fn task_pool(&self, admission: Admission) -> TaskPool {
        crate::__private::show_pool(&self.context, &admission);
        TaskPool::new(self.runtime().clone(), self.scope(), admission)
            .expect("a root scope has room for a child")
            .guarded_by(self.lifecycle())
    }
}
