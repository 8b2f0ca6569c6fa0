//! The tower layers. From the outside in: probes, the drain, fairness, idempotency keys.

mod call;
mod drain;
mod fair;
mod idempotency;
mod probes;

pub use drain::{Drain, DrainFuture, DrainLayer};
pub use fair::{Fair, FairFuture, FairLayer, InvalidHeaderName};
pub use idempotency::{
    Idempotency, IdempotencyBody, IdempotencyFuture, IdempotencyLayer, KeyedRequest, finding_of,
};
pub(crate) use probes::Paths;
pub use probes::{ProbeFuture, ProbeLayer, Probes};
