//! The README's service and the manual's crash test of it, both as they are printed.

include!(concat!(env!("OUT_DIR"), "/crash-test.rs"));
