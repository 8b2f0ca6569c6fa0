//! Idempotency keys: `layer` builds the `settings`, `service` takes the request in, and `future`
//! keeps it running. `exchange` reads its `key` and its `body`, dispatches the handler as the
//! effect of an `action`, gives the response a `verdict`, and keeps it as `stored` says.

mod action;
mod body;
mod exchange;
mod future;
mod key;
mod keyed;
mod layer;
mod service;
mod settings;
mod stored;
mod verdict;

pub use body::IdempotencyBody;
pub use future::IdempotencyFuture;
pub use keyed::KeyedRequest;
pub use layer::IdempotencyLayer;
pub use service::Idempotency;
pub use verdict::finding_of;
