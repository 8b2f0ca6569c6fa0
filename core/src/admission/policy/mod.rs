//! The two kinds of policy: one that allocates, and one for a `const`.

#[macro_use]
mod setters;

#[cfg(all(feature = "alloc", feature = "serde"))]
mod file;
mod fixed;
#[cfg(feature = "alloc")]
mod growable;
#[cfg(feature = "std")]
mod weigher;

pub use fixed::{StaticPolicy, StaticPolicyBuilder};
#[cfg(feature = "alloc")]
pub use growable::{Policy, PolicyBuilder};
#[cfg(feature = "std")]
pub(super) use weigher::Weigher;
