//! The board, the executor and BLAKE3 with no tidegate, to measure the other programs against.

#![no_std]
#![no_main]

use core::future::poll_fn;
use core::hint::black_box;
use core::task::Poll;

#[embassy_executor::main]
async fn main(_spawner: embassy_executor::Spawner) {
    board::start();
    poll_fn(|cx| {
        if embassy_time_driver::now() >= 2 {
            return Poll::Ready(());
        }
        embassy_time_driver::schedule_wake(2, cx.waker());
        Poll::Pending
    })
    .await;
    black_box(blake3::hash(black_box(&[])));
    board::exit();
}
