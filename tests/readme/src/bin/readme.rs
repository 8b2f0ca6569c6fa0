//! The README's service.

include!(concat!(env!("OUT_DIR"), "/readme.rs"));

/// The provider's address, from the environment.
struct Address;

impl std::fmt::Display for Address {
    fn fmt(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str(&std::env::var("PROVIDER").map_err(|_| std::fmt::Error)?)
    }
}
