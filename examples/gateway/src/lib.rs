//! Drives the gateway from outside, as a real process on loopback. The demo, the tests and the
//! benchmarks share it; the service itself is the binary.

#![cfg(unix)]

mod harness;

pub use harness::{
    Charge, Client, Conduct, Ended, Gateway, Load, PATIENCE, Provider, Reply, Setup, Succession,
    Tally, Traffic, median, until,
};
pub use rustix::process::Signal;
