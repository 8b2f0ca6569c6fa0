//! A queue worker on smol. SIGTERM, or the end of the queue, lets the job in hand finish.

use std::time::Duration;

use tidegate::BoxError;
use tidegate::lifecycle::Plan;
use tidegate::runtime::Smol;
use tidegate::service::Service;

fn main() -> Result<(), BoxError> {
    let (jobs, queue) = smol::channel::bounded(8);
    (1..=3).try_for_each(|job| jobs.send_blocking(job))?;
    drop(jobs);

    let plan = Plan::builder().drain_grace(Duration::ZERO).build()?;
    let mut service = Service::new(Smol::global()).with_plan(plan);
    let lifecycle = service.lifecycle().clone();
    service.supervise("worker", async move |instance| {
        instance.ready(())?;
        while let (_guard, Ok(job)) = lifecycle.admit_next(instance.scope(), queue.recv()).await? {
            println!("did job {job}");
        }
        Ok(())
    });
    service.on_flush("receipts", async |_| {
        println!("flushed");
        Ok(())
    });
    smol::block_on(service.run_and_exit())
}
