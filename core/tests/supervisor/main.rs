//! The supervisor, on the manual clock.

#![cfg(not(loom))]

mod events;
mod restart;
mod rig;
mod start;
mod stop;
