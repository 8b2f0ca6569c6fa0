//! Fair admission: `layer` builds the `settings`, `tenant` finds whose request it is, `service`
//! takes the request in, and `future` follows it from the queue to its response.

mod future;
mod layer;
mod service;
mod settings;
mod tenant;

pub use future::FairFuture;
pub use layer::{FairLayer, InvalidHeaderName};
pub use service::Fair;
