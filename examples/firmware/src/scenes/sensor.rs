//! Readiness: a sensor becomes ready from an interrupt, fails, and restarts at a new generation.

use board::{Interrupt, InterruptCell, check, say};
use embassy_executor::Spawner;
use tidegate::fixed::{Name, Readiness, WaitError};
use tidegate::readiness::{SignalError, Status};
use tidegate::runtime::Embassy;
use tidegate::{Generation, checked};

use super::{ms, pause};

/// Its value is the sensor's calibration. Two waits fit at once.
static SENSOR: Readiness<u16, 2> = Readiness::new(checked!(Name::new("sensor")), Generation::FIRST);

/// The instance that the next interrupt speaks for, and the calibration it found.
static POWERED: InterruptCell<(Generation, u16)> = InterruptCell::new((Generation::FIRST, 0x48));
static REFUSED_AS_STALE: InterruptCell<bool> = InterruptCell::new(false);
static RELEASED: InterruptCell<u8> = InterruptCell::new(0);

#[unsafe(no_mangle)]
extern "C" fn SENSOR_READY() {
    let (generation, calibration) = POWERED.get();
    let signalled = SENSOR.ready(generation, calibration);
    REFUSED_AS_STALE.replace(matches!(
        signalled,
        Err(SignalError::StaleGeneration { .. })
    ));
}

#[unsafe(no_mangle)]
extern "C" fn SENSOR_FAULT() {
    check!(SENSOR.fail(POWERED.get().0, "overheated").is_ok());
}

#[embassy_executor::task(pool_size = 2)]
async fn dependant() {
    check!(matches!(
        SENSOR.until_ready().await,
        Ok((Generation::FIRST, 0x48))
    ));
    RELEASED.update(|count| count + 1);
}

pub async fn run(spawner: Spawner) {
    let wait = || SENSOR.wait(&Embassy, ms(10));
    check!(matches!(wait().await, Err(WaitError::TimedOut(_))));

    // Two dependants fill the table. A third is refused, and neither of the two is lost.
    for _ in 0..2 {
        spawner.spawn(dependant().unwrap());
    }
    pause(ms(1)).await;
    check!(matches!(wait().await, Err(WaitError::TableFull(full)) if full.capacity == 2));
    check!(RELEASED.get() == 0);
    Interrupt::SensorReady.raise_in(2);
    pause(ms(4)).await;
    check!(RELEASED.get() == 2);

    Interrupt::SensorFault.raise_in(2);
    let lost = SENSOR.until_lost(Generation::FIRST).await;
    check!(lost.is_ok_and(|lost| lost.failure() == Some("overheated")));

    // A late interrupt from the first instance must not make the second ready.
    let second = SENSOR.restart().unwrap();
    Interrupt::SensorReady.raise();
    check!(REFUSED_AS_STALE.get() && SENSOR.status() == Status::Pending);

    POWERED.replace((second, 0x49));
    Interrupt::SensorReady.raise_in(2);
    check!(matches!(wait().await, Ok((generation, 0x49)) if generation.get() == 2));
    say!("sensor: ready from an interrupt, failed, and ready again at generation 2\n");
}
