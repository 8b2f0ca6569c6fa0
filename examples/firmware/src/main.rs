//! Five scenes from the life of a small device. Each checks its own results.

#![no_std]
#![no_main]

mod scenes;

use embassy_executor::Spawner;

#[embassy_executor::main]
async fn main(spawner: Spawner) {
    board::start();
    scenes::sensor::run(spawner).await;
    scenes::bus::run(spawner).await;
    scenes::frame::run();
    scenes::motor::run().await;
    scenes::power::run(spawner).await;
    board::say!("all five scenes passed\n");
    board::exit();
}
