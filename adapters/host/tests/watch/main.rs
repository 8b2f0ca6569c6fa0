//! The watcher, against real files and real writer processes.

#![cfg(unix)]

mod handle;
mod healing;
#[cfg(target_os = "linux")]
#[path = "../stable/log.rs"]
mod log;
#[cfg(target_os = "linux")]
mod resources;
mod states;
#[path = "../stable/support.rs"]
mod support;
#[cfg(target_os = "linux")]
mod threads;
mod witness;
#[cfg(target_os = "linux")]
mod writers;
