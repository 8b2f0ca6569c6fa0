//! The layers by themselves, the time limits on a manual clock, and the server on real loopback
//! sockets on every runtime.

/// Runs each `fn(On)` as one test per runtime.
macro_rules! on_every_runtime {
    ($($test:ident),+ $(,)?) => {$(
        mod $test {
            use crate::server::On;

            #[test]
            fn tokio_current_thread() {
                super::$test(On::TokioCurrentThread);
            }

            #[test]
            fn tokio_multi_thread() {
                super::$test(On::TokioMultiThread);
            }

            #[test]
            fn smol() {
                super::$test(On::Smol);
            }

            #[test]
            fn async_std() {
                super::$test(On::AsyncStd);
            }
        }
    )+};
}

mod app;
mod client;
mod rig;
mod server;

mod closing;
#[cfg(unix)]
mod descriptors;
mod effects;
mod errors;
mod events;
mod grpc_probes;
mod handlers;
mod idempotency;
mod layers;
mod lending;
mod listeners;
mod overload;
mod queueing;
mod serving;
mod slow_clients;
#[cfg(target_os = "linux")]
mod stalls;
mod stock;
mod timeouts;
mod upgrades;
mod websockets;
