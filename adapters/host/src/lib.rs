//! The operating system side of tidegate.

#![cfg_attr(docsrs, feature(doc_cfg))]

pub mod journal;
pub mod service;
pub mod stable;

#[doc(hidden)]
#[path = "private.rs"]
pub mod __private;
