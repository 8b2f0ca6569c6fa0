//! What tidegate's own crates and tests need and programs do not. Nothing here is stable.

pub use crate::handover::{Descriptor, Offer};
#[cfg(feature = "test-util")]
pub use crate::journal::disk::SimulatedDisk;
pub use crate::service::status::KEYED_ACTION;
#[cfg(all(feature = "test-util", feature = "watch"))]
pub use crate::stable::watch::SimulatedFiles;
#[cfg(unix)]
pub use crate::{
    handover::share,
    socket_file::{SocketFile, bind_replacing_dead},
};

/// Shows a pool in the status of the service that `context` is from, and in a test puts it on
/// that service's clock.
pub fn show_pool(
    context: &crate::service::ServerContext,
    pool: &tidegate_core::admission::Admission,
) {
    tidegate_core::__private::offer_timer(pool, context.runtime().timer());
    context.pools.discover(pool);
}

/// The lifecycle whose phase `health` reports.
pub fn lifecycle_of(health: &crate::service::Health) -> &tidegate_core::lifecycle::Lifecycle {
    &health.lifecycle
}

/// Makes a watcher act as if every writer were another user, whose open files it cannot see.
#[cfg(all(feature = "test-util", feature = "watch"))]
pub fn without_writer_search(options: crate::stable::FileOptions) -> crate::stable::FileOptions {
    options.without_writer_search()
}

/// The owners that a service dispatches through.
pub fn owners_of(service: &crate::service::Service) -> Vec<tidegate_core::journal::Owner> {
    service.owners()
}

/// The journals that a service closes.
pub fn journals_of(service: &crate::service::Service) -> Vec<tidegate_core::journal::Journal> {
    service.journals()
}
