//! The state machines and scheduler of tidegate.

#![no_std]
#![forbid(unsafe_code)]

#[cfg(feature = "alloc")]
extern crate alloc;
#[cfg(any(feature = "std", test))]
extern crate std;

pub mod fencing;
pub mod journal;
pub mod stable;
