pub mod bus;
pub mod frame;
pub mod motor;
pub mod power;
pub mod sensor;

use core::time::Duration;

use tidegate::runtime::Embassy;
use tidegate::time::Timer;

const fn ms(millis: u64) -> Duration {
    Duration::from_millis(millis)
}

fn pause(time: Duration) -> impl Future<Output = ()> {
    Embassy.sleep(time)
}
