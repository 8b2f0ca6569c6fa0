//! What passes from a process to the one that replaces it: listening sockets, idle connections and
//! word of its journals.
//!
//! The two talk over a socket pair, whose far end is the successor's standard input until the real
//! one has been sent through it.
//!
//! | From | Message | Then |
//! |---|---|---|
//! | old | `Hello`, `Stdin`, an `Item` for each [`Offer`], `End` | The successor boots. It reads the journals, and accepts nothing. |
//! | new | `Ready`, with the items that it took | |
//! | old | `Go`, or `Abort` at any point before | The successor accepts. The old process stops accepting, and closes. |
//! | old | a `Connection` for each that is idle | The successor serves it. |
//! | old | `Released`, once its journals are closed | The successor takes them. |
//!
//! Until `Go` the successor has changed nothing, and can be killed. If the old process dies at any
//! point, the successor carries on alone.

mod offer;
#[cfg(unix)]
mod predecessor;
#[cfg(unix)]
mod successor;
#[cfg(unix)]
mod wire;

pub use offer::{Descriptor, Offer};
#[cfg(unix)]
pub(crate) use {
    predecessor::{Departure, Program},
    successor::Successor,
};

/// Takes the socket that this process's predecessor had under `key`, or else calls `open`. Either
/// way, it is offered to a successor under the same key.
#[cfg(unix)]
pub fn share(
    key: String,
    open: impl FnOnce() -> std::io::Result<Descriptor>,
) -> std::io::Result<(Descriptor, Offer)> {
    match Successor::get().map(|successor| successor.take(&key)) {
        Some(Ok(Some(taken))) => Ok(taken),
        Some(Err(error)) => Err(error),
        _ => {
            let socket = open()?;
            let offer = Offer::new(key, Some(socket.try_clone()?));
            Ok((socket, offer))
        }
    }
}

/// Whether this process's predecessor has the thing that it offered under `key`.
pub(crate) fn predecessor_has(key: &str) -> bool {
    #[cfg(unix)]
    return Successor::get().is_some_and(|successor| successor.awaits(key));
    #[cfg(not(unix))]
    return key.is_empty();
}
