//! Open-loop load on a limiter, in front of a backend whose capacity it is not told.
//!
//! A [`Case`] runs one [`Limiter`] in simulated time. Each [`Row`] is a promise over many cases,
//! and [`chart`] draws the comparison in the manual.

mod backend;
mod case;
mod chart;
mod limiter;
mod peers;
mod rows;
mod run;

pub use backend::Backend;
pub use case::{Case, Jobs, Story};
pub use chart::chart;
pub use limiter::Limiter;
pub use peers::Peer;
pub use rows::{Effort, Figure, Row, Study};
pub use run::Measured;
