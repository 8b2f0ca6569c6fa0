//! Acquire a permit by tenant name, and release it.

use std::hint::black_box;
use std::sync::Arc;

use dashmap::DashMap;
use tidegate::BoxError;
use tidegate::admission::{Admission, Policy, PolicyBuilder, Tenant};
use tokio::runtime::{Builder, Runtime};
use tokio::sync::Semaphore;

use crate::measure::{Measured, Round, compare, timed};

const PERMITS: usize = 8;

trait Pool: Send + Sync + 'static {
    /// Runs `work` under a permit of `tenant`.
    fn hold(
        &self,
        tenant: &Tenant,
        work: impl Future<Output = ()> + Send,
    ) -> impl Future<Output = Result<(), BoxError>> + Send;
}

impl Pool for Admission {
    async fn hold(
        &self,
        tenant: &Tenant,
        work: impl Future<Output = ()> + Send,
    ) -> Result<(), BoxError> {
        let _permit = black_box(self.acquire(tenant).await?);
        work.await;
        Ok(())
    }
}

/// What people write today. It is not fair, and never forgets a tenant.
struct Semaphores {
    by_tenant: DashMap<Tenant, Arc<Semaphore>>,
    global: Semaphore,
}

impl Pool for Semaphores {
    async fn hold(
        &self,
        tenant: &Tenant,
        work: impl Future<Output = ()> + Send,
    ) -> Result<(), BoxError> {
        // The map's guard must not be held across an await, hence the clone.
        let known = self
            .by_tenant
            .get(tenant)
            .map(|semaphore| semaphore.clone());
        let new = || Arc::new(Semaphore::new(PERMITS));
        let own = known.unwrap_or_else(|| {
            self.by_tenant
                .entry(tenant.clone())
                .or_insert_with(new)
                .clone()
        });
        let _permits = black_box((own.acquire().await?, self.global.acquire().await?));
        work.await;
        Ok(())
    }
}

struct Bench {
    runtime: Runtime,
    tenants: Arc<[Tenant]>,
    ours: Arc<Admission>,
    peer: Arc<Semaphores>,
}

impl Bench {
    fn new(policy: PolicyBuilder, tenants: usize, threads: usize) -> Result<Self, BoxError> {
        let runtime = match threads {
            1 => Builder::new_current_thread().build()?,
            _ => Builder::new_multi_thread()
                .worker_threads(threads)
                .build()?,
        };
        Ok(Self {
            runtime,
            tenants: (0..tenants)
                .map(|n| Tenant::new(&format!("tenant-{n}")))
                .collect::<Result<_, _>>()?,
            ours: Arc::new(Admission::new(policy.build()?)),
            peer: Arc::new(Semaphores {
                by_tenant: DashMap::new(),
                global: Semaphore::new(PERMITS),
            }),
        })
    }

    /// `tasks` tasks each hold a permit `times` times, for one tenant after another.
    fn run<F>(
        &self,
        pool: &Arc<impl Pool>,
        tasks: usize,
        times: usize,
        work: impl Fn() -> F + Copy + Send + 'static,
    ) -> Round
    where
        F: Future<Output = ()> + Send,
    {
        let spawn = |task: usize| {
            let (pool, tenants) = (pool.clone(), self.tenants.clone());
            self.runtime.spawn(async move {
                let mut next = task * 7 % tenants.len();
                for _ in 0..times {
                    pool.hold(&tenants[next], work()).await?;
                    next = if next + 1 == tenants.len() {
                        0
                    } else {
                        next + 1
                    };
                }
                Ok::<_, BoxError>(())
            })
        };
        timed(|| {
            let running: Vec<_> = (0..tasks).map(spawn).collect();
            self.runtime.block_on(async {
                for task in running {
                    task.await??;
                }
                Ok(())
            })
        })
    }
}

pub(super) fn free(tenants: usize) -> Measured {
    const TIMES: usize = 100_000;
    let (bench, nothing) = (
        Bench::new(Policy::builder(PERMITS), tenants, 1)?,
        || async {},
    );
    compare(
        TIMES,
        || bench.run(&bench.ours, 1, TIMES, nothing),
        || bench.run(&bench.peer, 1, TIMES, nothing),
    )
}

pub(super) fn busy(tenants: usize, threads: usize) -> Measured {
    busy_under(Policy::builder(PERMITS), tenants, threads)
}

pub(super) fn busy_by_time() -> Measured {
    busy_under(Policy::builder(PERMITS).charge_by_time().reserve(1), 10, 1)
}

fn busy_under(policy: PolicyBuilder, tenants: usize, threads: usize) -> Measured {
    const TASKS: usize = 1000;
    const TIMES: usize = 100;
    let (bench, pause) = (
        Bench::new(policy, tenants, threads)?,
        tokio::task::yield_now,
    );
    compare(
        TASKS * TIMES,
        || bench.run(&bench.ours, TASKS, TIMES, pause),
        || bench.run(&bench.peer, TASKS, TIMES, pause),
    )
}
