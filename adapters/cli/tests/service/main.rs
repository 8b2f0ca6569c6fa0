//! `tidegate status` and `tidegate why`, against real services on real sockets.

#![cfg(unix)]

mod incidents;
mod socket;
mod stage;
