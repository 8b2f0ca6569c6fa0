//! Stable reads: an interrupt keeps rewriting a frame while a task copies it, with no lock.

use core::convert::Infallible;
use core::sync::atomic::AtomicU8;
use core::sync::atomic::Ordering::{Acquire, Release};

use board::{Interrupt, check, print_number, say};
use tidegate::stable::{self, ReadError};

const PERIOD_MS: u8 = 5;
const READS: usize = 100;

/// Every byte of a whole frame is the frame's number.
static FRAME: [AtomicU8; 32] = [const { AtomicU8::new(0) }; 32];

#[unsafe(no_mangle)]
extern "C" fn NEW_FRAME() {
    let number = FRAME[0].load(Acquire).wrapping_add(1);
    for byte in &FRAME {
        byte.store(number, Release);
    }
    Interrupt::NewFrame.raise_in(PERIOD_MS);
}

/// Copies the frame, calling `between` after each byte.
fn copy(buffer: &mut [u8], between: fn()) {
    for (to, from) in buffer.iter_mut().zip(&FRAME) {
        *to = from.load(Acquire);
        between();
    }
}

fn is_whole(frame: &[u8]) -> bool {
    frame.len() == FRAME.len() && frame.iter().all(|&byte| byte == frame[0])
}

pub fn run() {
    let (mut buffer, mut torn) = ([0; FRAME.len()], 0);
    let mut read = |between| {
        let reading = stable::read_into(&mut buffer, |buffer| {
            copy(buffer, between);
            torn += usize::from(!is_whole(buffer));
            Ok::<_, Infallible>(FRAME.len())
        });
        reading.map(|reading| is_whole(reading.bytes()))
    };

    // A frame that never holds still is an error, and never a torn value.
    let stormed = read(|| Interrupt::NewFrame.raise());
    check!(matches!(stormed, Err(ReadError::Unstable(unstable)) if unstable.reads() == 8));

    // A slow copy, which the periodic interrupt often lands in.
    for _ in 0..READS {
        check!(matches!(read(|| cortex_m::asm::delay(200)), Ok(true)));
    }
    Interrupt::NewFrame.cancel();

    check!(torn > 8);
    say!("frame: every stable read was whole, though ");
    print_number(torn);
    say!(" copies were torn\n");
}
