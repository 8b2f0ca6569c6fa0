//! One permit, a tenant with a backlog, and a newcomer who does not wait behind it.

use std::time::Duration;

use tidegate::BoxError;
use tidegate::admission::{Admission, Policy, TaskPool, Tenant};
use tidegate::runtime::Tokio;
use tidegate::scope::Scope;

#[tokio::main(flavor = "current_thread")]
async fn main() -> Result<(), BoxError> {
    let fair = Admission::new(Policy::builder(1).build()?);
    let pool = TaskPool::new(Tokio::current(), &Scope::root(Tokio::current()), fair)?;

    let mut tasks = Vec::new();
    for name in ["loud", "loud", "loud", "loud", "loud", "quiet"] {
        tasks.push(pool.spawn(Tenant::new(name)?, async move |scope| {
            println!("serving {name}");
            scope.sleep(Duration::from_millis(5)).await
        })?);
    }
    for task in tasks {
        task.await??;
    }
    Ok(())
}
