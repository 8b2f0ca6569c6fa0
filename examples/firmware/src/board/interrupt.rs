//! The devices are simulated, but their interrupts are real: each is raised in the NVIC, and its
//! handler preempts whichever task is running.

use cortex_m::interrupt::InterruptNumber;
use cortex_m::peripheral::NVIC;

use crate::InterruptCell;

/// An interrupt line. Its handler is the function of the same name in `device.x`.
#[derive(Clone, Copy)]
pub enum Interrupt {
    SensorReady,
    SensorFault,
    TransferDone,
    NewFrame,
    Command,
    PowerFail,
}

const LINES: [Interrupt; 6] = [
    Interrupt::SensorReady,
    Interrupt::SensorFault,
    Interrupt::TransferDone,
    Interrupt::NewFrame,
    Interrupt::Command,
    Interrupt::PowerFail,
];

unsafe extern "C" {
    fn SENSOR_READY();
    fn SENSOR_FAULT();
    fn TRANSFER_DONE();
    fn NEW_FRAME();
    fn COMMAND();
    fn POWER_FAIL();
}

#[unsafe(link_section = ".vector_table.interrupts")]
#[unsafe(no_mangle)]
static __INTERRUPTS: [unsafe extern "C" fn(); LINES.len()] = [
    SENSOR_READY,
    SENSOR_FAULT,
    TRANSFER_DONE,
    NEW_FRAME,
    COMMAND,
    POWER_FAIL,
];

/// Milliseconds until each line is raised, or 0 if it will not be.
static COUNTDOWNS: [InterruptCell<u8>; LINES.len()] =
    [const { InterruptCell::new(0) }; LINES.len()];

// SAFETY: each variant has its own number, which is its place in the vector table.
unsafe impl InterruptNumber for Interrupt {
    fn number(self) -> u16 {
        self as u16
    }
}

impl Interrupt {
    /// Raises the line. Called from a task, it returns once the handler has run.
    pub fn raise(self) {
        NVIC::pend(self);
        cortex_m::asm::dsb();
        cortex_m::asm::isb();
    }

    /// Raises the line in `millis` milliseconds, at least 1.
    pub fn raise_in(self, millis: u8) {
        COUNTDOWNS[self as usize].replace(millis);
    }

    /// Undoes [`Interrupt::raise_in`].
    pub fn cancel(self) {
        self.raise_in(0);
    }

    pub(crate) fn enable_all() {
        for line in LINES {
            // SAFETY: no critical section here relies on masking a single line.
            unsafe { NVIC::unmask(line) };
        }
    }

    pub(crate) fn raise_due() {
        for line in LINES {
            if COUNTDOWNS[line as usize].update(|left| left.saturating_sub(1)) == 1 {
                line.raise();
            }
        }
    }
}
