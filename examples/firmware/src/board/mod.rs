//! What a HAL would supply on real hardware: a time driver, interrupts and a console.

#![no_std]

mod clock;
mod console;
#[cfg(feature = "defmt")]
pub mod errors;
mod interrupt;

use core::cell::Cell;

use critical_section::Mutex;

pub use console::{exit, fail, print, print_number};
pub use interrupt::Interrupt;

/// Starts the clock and enables the interrupts.
pub fn start() {
    Interrupt::enable_all();
    clock::start();
}

/// A value that tasks and interrupt handlers share.
pub struct InterruptCell<T>(Mutex<Cell<T>>);

impl<T> InterruptCell<T> {
    pub const fn new(value: T) -> Self {
        Self(Mutex::new(Cell::new(value)))
    }

    pub fn replace(&self, value: T) -> T {
        critical_section::with(|section| self.0.borrow(section).replace(value))
    }
}

impl<T: Copy> InterruptCell<T> {
    pub fn get(&self) -> T {
        critical_section::with(|section| self.0.borrow(section).get())
    }

    /// Changes the value in one step, and returns the old one.
    pub fn update(&self, change: impl FnOnce(T) -> T) -> T {
        critical_section::with(|_| self.replace(change(self.get())))
    }
}

/// An `assert!` that links no formatting code. A failure prints its place and exits with status 1.
#[macro_export]
macro_rules! check {
    ($condition:expr) => {
        if !$condition {
            $crate::say!(concat!("FAILED at ", file!(), ":", line!(), "\n"));
            $crate::fail()
        }
    };
}

/// Prints a constant. It is kept in a named static, so that `flash` can tell whose it is.
#[macro_export]
macro_rules! say {
    ($text:expr) => {{
        static MESSAGE: [u8; $text.len()] = *$text.as_bytes().first_chunk().unwrap();
        // SAFETY: they are all the bytes of a `str`.
        $crate::print(unsafe { str::from_utf8_unchecked(&MESSAGE) });
    }};
}
