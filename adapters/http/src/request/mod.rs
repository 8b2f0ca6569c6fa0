//! One request, from its head to the end of its response.
//!
//! The outermost layer makes a request's `state` and is its one `owner`; inner layers add their
//! `permits` to it. The two bodies report to those whenever the request waits on its client, and
//! `lending` puts the permits to other use meanwhile. `upload` holds what the client has sent,
//! within a pool's `limits`.

mod allowance;
mod discarding;
mod in_flight;
mod lending;
mod limits;
mod origin;
mod owner;
mod permits;
mod pool;
mod request_body;
mod response_body;
mod shielded;
mod state;
mod upload;
mod usage;
mod waits;

pub(crate) use allowance::{Allowance, Claim};
pub use in_flight::{InFlight, RequestPermit};
pub use limits::{FairLimits, FairLimitsBuilder};
pub(crate) use origin::Origin;
pub(crate) use owner::{Cut, Owner, Turn};
pub(crate) use permits::{Granted, give_back};
pub(crate) use pool::Pool;
pub use request_body::{RequestBody, RequestBodyError};
pub use response_body::{NoBody, ResponseAbandoned, ResponseBody};
pub(crate) use shielded::Shielded;
pub(crate) use state::{RequestState, Session, StreamKind};
pub(crate) use upload::{AnyBody, Upload, erase};
pub(crate) use usage::Callback;
pub use usage::{RequestOutcome, Usage};
