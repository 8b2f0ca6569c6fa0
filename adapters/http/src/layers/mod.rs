//! The tower layers. From the outside in: probes, the drain, fairness.

mod call;
mod drain;
mod fair;
mod probes;

pub use drain::{Drain, DrainFuture, DrainLayer};
pub use fair::{Fair, FairFuture, FairLayer, InvalidHeaderName};
pub(crate) use probes::Paths;
pub use probes::{ProbeFuture, ProbeLayer, Probes};
