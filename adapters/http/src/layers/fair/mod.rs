//! Fair admission: `layer` builds the `settings`, `tenant` and `work` find whose request it is and
//! what it asks, `service` takes it in, `queue` gets its permit, and `future` follows it to its
//! response.

mod future;
mod layer;
mod queue;
mod service;
mod settings;
mod tenant;
mod work;

pub use future::FairFuture;
pub use layer::{FairLayer, InvalidHeaderName};
pub use service::Fair;
