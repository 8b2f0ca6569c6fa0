//! A stranger's program: the `package` stage builds it outside the workspace.

use std::time::Duration;

use tidegate::BoxError;
use tidegate::admission::{Admission, Policy, Tenant};
use tidegate::journal::{Action, Outcome};
use tidegate::runtime::{Smol, block_on};
use tidegate::service::Service;
use tidegate::stable::write_atomic_blocking;

fn main() -> Result<(), BoxError> {
    write_atomic_blocking("permits", "4")?;
    block_on(async {
        let mut service = Service::new(Smol::global());
        let permits = service.watch("permits", str::parse::<usize>).await?;
        let payments = service.journal("journal").await?.claim("payments").await?;
        let fair = Admission::new(Policy::builder(*permits.current()).build()?);
        service.supervise("worker", async move |instance| {
            instance.ready(())?;
            let _permit = fair
                .acquire(&Tenant::new("acme")?)
                .within(Duration::from_secs(60))
                .await?;
            let charge = async |_| Ok(Outcome::applied(""));
            if payments
                .dispatch(instance.scope(), Action::new("order", ""), charge)
                .await?
                .is_applied()
            {
                println!("all five systems work");
            }
            Ok(())
        });
        service.run_and_exit().await
    })
}
