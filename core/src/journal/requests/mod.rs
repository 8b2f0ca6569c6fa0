//! What can be asked of a journal on a log, and that journal as a
//! [`Backend`](super::backend::Backend).

mod append;
mod backend;
mod begin;
mod claim;
mod examine;
mod finish;
mod operator;

pub(super) use append::{Append, MAX_APPEND};
pub(super) use operator::{Compact, Report};
