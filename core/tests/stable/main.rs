//! The stable read of any source, and the settling machine.

mod comparison;
mod settler;
