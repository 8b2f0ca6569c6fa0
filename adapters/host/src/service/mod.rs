//! One builder that ties signals, services, servers and flush hooks into a process that stops on
//! time.

mod health;
mod server;

pub use health::{Health, NotReady, Probe};
pub use server::{Server, ServerContext};
