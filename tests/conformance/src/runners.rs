//! Runs one case on one runtime, under a limit that only a hang can reach.

use std::time::Duration;

use tidegate::runtime::{self, Runtime, RuntimeHandle, Threads};
use tidegate::time::Timer;

async fn bounded(runtime: impl Runtime, case: impl AsyncFnOnce(RuntimeHandle)) {
    let finished = Threads.timeout(Duration::from_secs(120), case(RuntimeHandle::new(runtime)));
    finished.await.expect("the case hung");
}

#[cfg(feature = "tokio")]
pub(crate) fn on_tokio_current_thread(case: impl AsyncFnOnce(RuntimeHandle)) {
    on_tokio(&mut tokio::runtime::Builder::new_current_thread(), case);
}

#[cfg(feature = "tokio")]
pub(crate) fn on_tokio_multi_thread(case: impl AsyncFnOnce(RuntimeHandle)) {
    on_tokio(
        tokio::runtime::Builder::new_multi_thread().worker_threads(2),
        case,
    );
}

#[cfg(feature = "tokio")]
fn on_tokio(builder: &mut tokio::runtime::Builder, case: impl AsyncFnOnce(RuntimeHandle)) {
    let tokio = builder.enable_all().build().unwrap();
    tokio.block_on(bounded(runtime::Tokio::from(tokio.handle().clone()), case));
}

#[cfg(feature = "smol")]
pub(crate) fn on_smol(case: impl AsyncFnOnce(RuntimeHandle)) {
    smol::block_on(bounded(runtime::Smol::global(), case));
}

#[cfg(feature = "async-std")]
pub(crate) fn on_async_std(case: impl AsyncFnOnce(RuntimeHandle)) {
    async_std::task::block_on(bounded(runtime::AsyncStd::global(), case));
}

pub(crate) fn on_threads(case: impl AsyncFnOnce(RuntimeHandle)) {
    runtime::block_on(bounded(Threads, case));
}
