//! Output and the exit status, through semihosting.

use core::panic::PanicInfo;

use cortex_m_rt::{ExceptionFrame, exception};
use cortex_m_semihosting::{debug, export::hstdout_str};

pub fn print(text: &str) {
    hstdout_str(text);
}

pub fn print_number(number: usize) {
    if number >= 10 {
        print_number(number / 10);
    }
    print(["0", "1", "2", "3", "4", "5", "6", "7", "8", "9"][number % 10]);
}

/// Ends the program with status 0.
pub fn exit() -> ! {
    stop(debug::EXIT_SUCCESS)
}

fn stop(status: debug::ExitStatus) -> ! {
    loop {
        debug::exit(status);
    }
}

/// Ends the program with status 1.
pub fn fail() -> ! {
    stop(debug::EXIT_FAILURE)
}

/// Like `panic-halt`, it ignores its argument, so no panic's message or place takes up flash.
#[panic_handler]
fn panic(_: &PanicInfo<'_>) -> ! {
    print("FAILED with a panic\n");
    fail()
}

#[exception]
unsafe fn HardFault(_: &ExceptionFrame) -> ! {
    print("FAILED with a hard fault\n");
    fail()
}
