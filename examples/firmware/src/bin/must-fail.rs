//! Fails a check, to show that whatever runs these programs notices.

#![no_std]
#![no_main]

use tidegate::fixed::Lifecycle;

static LIFECYCLE: Lifecycle<1> = Lifecycle::new();

#[embassy_executor::main]
async fn main(_spawner: embassy_executor::Spawner) {
    board::start();
    LIFECYCLE.close();
    board::check!(LIFECYCLE.admit().is_ok());
    board::exit();
}
