//! Lifecycle: the supply fails, and the device drains and flushes before its capacitor is empty.

use board::{Interrupt, InterruptCell, check, print_number, say};
use embassy_executor::Spawner;
use tidegate::checked;
use tidegate::fixed::Lifecycle;
use tidegate::lifecycle::{Phase, Plan};
use tidegate::runtime::Embassy;
use tidegate::time::{Clock, Instant};

use super::{ms, pause};

const PLAN: Plan = checked!(
    Plan::builder()
        .drain_grace(ms(20))
        .deadline(ms(10))
        .flush_timeout(ms(10))
        .build()
);

static LIFECYCLE: Lifecycle<2> = Lifecycle::new();

/// How many records have been admitted, and how many of those have reached the buffer.
static ADMITTED: InterruptCell<usize> = InterruptCell::new(0);
static BUFFERED: InterruptCell<usize> = InterruptCell::new(0);

/// The first warning starts the drain. The second, 6 ms later, cuts the grace short.
#[unsafe(no_mangle)]
extern "C" fn POWER_FAIL() {
    if LIFECYCLE.phase() == Phase::Serving {
        LIFECYCLE.drain();
        Interrupt::PowerFail.raise_in(6);
    } else {
        LIFECYCLE.close();
    }
}

/// Always has a record in flight, so the close finds one.
#[embassy_executor::task]
async fn recorder() {
    while let Ok(_guard) = LIFECYCLE.admit() {
        ADMITTED.update(|count| count + 1);
        pause(ms(4)).await;
        BUFFERED.update(|count| count + 1);
    }
}

/// Waits for an answer that never comes, until it is told to give up.
#[embassy_executor::task]
async fn upload() {
    let guard = LIFECYCLE.admit();
    check!(guard.is_ok() && LIFECYCLE.abandoned().await.is_ok());
}

async fn flush() -> usize {
    let records = BUFFERED.get();
    pause(ms(3)).await;
    records
}

pub async fn run(spawner: Spawner) {
    spawner.spawn(recorder().unwrap());
    spawner.spawn(upload().unwrap());
    Interrupt::PowerFail.raise_in(15);

    check!(LIFECYCLE.draining().await.is_ok());
    let (warned, before) = (Embassy.now(), ADMITTED.get());
    let report = LIFECYCLE.shut_down(&Embassy, PLAN, flush()).await;
    let took = millis_since(warned);

    check!(ADMITTED.get() > before);
    check!(matches!(report.flush, Ok(records) if records == ADMITTED.get()));
    check!(report.abandoned == 1 && LIFECYCLE.in_flight() == 0);
    // 6 ms of grace, the deadline and the flush, give or take the tick that each began in.
    check!((18..=21).contains(&took));
    say!("power: drained, abandoned the upload and flushed every record in ");
    print_number(took);
    say!(" ms of 40\n");
}

fn millis_since(start: Instant) -> usize {
    let nanos = Embassy.now().as_nanos() - start.as_nanos();
    usize::try_from(nanos).unwrap_or(usize::MAX) / 1_000_000
}
