use std::sync::Arc;

use tidegate_core::lifecycle::Entrance;
use tidegate_host::__private::Offer;
use tidegate_host::service::ServerContext;

use super::limits::Limits;
use super::open::OpenConnections;
use crate::layers::ProbeLayer;
use crate::listener::Handshake;
use crate::request::Origin;

/// What a server's connections share.
pub(super) struct Settings {
    pub(super) context: ServerContext,
    pub(super) origin: Origin,
    /// Admits the requests that had arrived by the close. `None` if the server began after it.
    pub(super) entrance: Option<Entrance>,
    pub(super) open: Arc<OpenConnections>,
    pub(super) limits: Limits,
    pub(super) probes: Option<ProbeLayer>,
    pub(super) grpc_probes: bool,
    /// Where idle connections go after an upgrade. A handshake has state that cannot go with them.
    pub(super) offer: Option<Offer>,
    pub(super) handshake: Option<Handshake>,
}
