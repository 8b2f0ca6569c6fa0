//! An embassy time driver on SysTick, which every Cortex-M in QEMU has.

use core::cell::RefCell;
use core::task::Waker;

use cortex_m::peripheral::syst::SystClkSource;
use cortex_m_rt::exception;
use critical_section::Mutex;
use embassy_time_driver::{Driver, TICK_HZ};
use embassy_time_queue_utils::Queue;

use crate::{Interrupt, InterruptCell};

/// The MPS2's processor clock, or the micro:bit's.
const CORE_HZ: u64 = if cfg!(target_abi = "eabihf") {
    25_000_000
} else {
    16_000_000
};

/// A program still running after this long has lost a wake-up.
const WATCHDOG: u64 = 5 * TICK_HZ;

struct Ticks {
    now: InterruptCell<u64>,
    sleepers: Mutex<RefCell<Queue>>,
}

embassy_time_driver::time_driver_impl!(static TICKS: Ticks = Ticks {
    now: InterruptCell::new(0),
    sleepers: Mutex::new(RefCell::new(Queue::new())),
});

impl Driver for Ticks {
    fn now(&self) -> u64 {
        self.now.get()
    }

    fn schedule_wake(&self, at: u64, waker: &Waker) {
        critical_section::with(|section| {
            let mut sleepers = self.sleepers.borrow_ref_mut(section);
            sleepers.schedule_wake(at, waker);
            sleepers.next_expiration(self.now());
        });
    }
}

pub(crate) fn start() {
    let mut systick = cortex_m::Peripherals::take().unwrap().SYST;
    systick.set_clock_source(SystClkSource::Core);
    systick.set_reload((CORE_HZ / TICK_HZ - 1) as u32);
    systick.clear_current();
    systick.enable_interrupt();
    systick.enable_counter();
}

#[exception]
fn SysTick() {
    let now = TICKS.now.update(|ticks| ticks + 1) + 1;
    crate::check!(now < WATCHDOG);
    critical_section::with(|section| TICKS.sleepers.borrow_ref_mut(section).next_expiration(now));
    Interrupt::raise_due();
}
