//! The operating system side of tidegate.

pub mod journal;
pub mod service;
pub mod stable;
