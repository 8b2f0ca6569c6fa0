//! File events from the system, when it has any to give.
//!
//! Linux has its own listener, since following a writer takes more of inotify than notify passes
//! on: every close, and none from a file that has lost its name.

#[cfg(any(target_os = "linux", target_os = "android"))]
mod handles;
#[cfg(any(target_os = "linux", target_os = "android"))]
mod inotify;
#[cfg(not(any(target_os = "linux", target_os = "android")))]
mod portable;

#[cfg(any(target_os = "linux", target_os = "android"))]
pub(super) use inotify::Events;
#[cfg(not(any(target_os = "linux", target_os = "android")))]
pub(super) use portable::Events;
