//! Prints the size of each handle on the target, and what one more entry adds to it.

#![no_std]
#![no_main]

use board::{print, print_number};
use tidegate::fixed::{Admission, Broker, Fence, Lifecycle, Readiness};

/// Enough entries to average out padding.
const MORE: usize = 8;

fn row(name: &str, bytes: usize) {
    print(name);
    print(": ");
    print_number(bytes);
    print(" bytes\n");
}

fn each<Small, Large>(name: &str) {
    row(
        name,
        (size_of::<Large>() - size_of::<Small>()).div_ceil(MORE),
    );
}

#[embassy_executor::main]
async fn main(_spawner: embassy_executor::Spawner) {
    const N: usize = 1 + MORE;
    board::start();
    row("Lifecycle<1>", size_of::<Lifecycle<1>>());
    each::<Lifecycle<1>, Lifecycle<N>>("  each further waiter");
    row("Readiness<u16, 1>", size_of::<Readiness<u16, 1>>());
    each::<Readiness<u16, 1>, Readiness<u16, N>>("  each further waiter");
    row("Admission<u8, 1, 1>", size_of::<Admission<u8, 1, 1>>());
    each::<Admission<u8, 1, 1>, Admission<u8, 1, N>>("  each further waiter");
    each::<Admission<u8, 1, 1>, Admission<u8, N, 1>>("  each further tenant");
    row("Broker<1>", size_of::<Broker<1>>());
    each::<Broker<1>, Broker<N>>("  each further environment");
    row("Fence<u16>", size_of::<Fence<u16>>());
    board::exit();
}
