//! The supervisor, on the manual clock.

#![cfg(not(loom))]

mod children;
mod events;
mod kinds;
mod restart;
mod rig;
mod start;
mod stop;
