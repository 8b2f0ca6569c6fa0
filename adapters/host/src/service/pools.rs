//! The pools that a service's status shows.

use std::sync::Mutex;

use tidegate_core::__private::is_same_pool;
use tidegate_core::Live;
use tidegate_core::admission::Admission;

use crate::lock;

/// A program that makes a pool for each request must not make the list grow for ever.
const MOST_UNNAMED: usize = 64;

#[derive(Debug, Default)]
pub(crate) struct Pools(Mutex<Vec<Shown>>);

#[derive(Debug)]
struct Shown {
    name: String,
    pool: Admission,
    _keeps_its_policy_current: Option<Live<()>>,
}

impl Pools {
    pub(super) fn add(&self, name: &str, pool: &Admission, follower: Live<()>) {
        lock(&self.0).push(Shown {
            name: name.into(),
            pool: pool.clone(),
            _keeps_its_policy_current: Some(follower),
        });
    }

    /// Shows a pool that the service did not make, under a number.
    pub(crate) fn discover(&self, pool: &Admission) {
        let mut pools = lock(&self.0);
        if pools.len() < MOST_UNNAMED && !pools.iter().any(|it| is_same_pool(&it.pool, pool)) {
            let name = format!("#{}", pools.len() + 1);
            pools.push(Shown {
                name,
                pool: pool.clone(),
                _keeps_its_policy_current: None,
            });
        }
    }

    pub(super) fn all(&self) -> Vec<(String, Admission)> {
        let pools = lock(&self.0);
        pools
            .iter()
            .map(|it| (it.name.clone(), it.pool.clone()))
            .collect()
    }
}
