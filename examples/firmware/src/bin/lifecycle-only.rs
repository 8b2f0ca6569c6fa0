//! Uses nothing but the lifecycle, so it must link no BLAKE3. Its flush hangs, and is cut off.

#![no_std]
#![no_main]

use core::future::pending;
use core::time::Duration;

use board::{Interrupt, check};
use tidegate::checked;
use tidegate::fixed::Lifecycle;
use tidegate::lifecycle::Plan;
use tidegate::runtime::Embassy;
use tidegate::time::Clock;

const STEP: Duration = Duration::from_millis(5);
const PLAN: Plan = checked!(
    Plan::builder()
        .drain_grace(STEP)
        .deadline(STEP)
        .flush_timeout(STEP)
        .build()
);

static LIFECYCLE: Lifecycle<1> = Lifecycle::new();

#[unsafe(no_mangle)]
extern "C" fn POWER_FAIL() {
    LIFECYCLE.drain();
}

#[embassy_executor::main]
async fn main(_spawner: embassy_executor::Spawner) {
    board::start();
    let _stuck = LIFECYCLE.admit();
    Interrupt::PowerFail.raise_in(2);
    check!(LIFECYCLE.draining().await.is_ok());

    let due = Embassy.now() + const { PLAN.total() };
    let report = LIFECYCLE.shut_down(&Embassy, PLAN, pending::<()>()).await;
    check!(report.abandoned == 1 && report.flush.is_err() && Embassy.now() == due);
    board::print("lifecycle only: stuck work and a hung flush ended on time\n");
    board::exit();
}
