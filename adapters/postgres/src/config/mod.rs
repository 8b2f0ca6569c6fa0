//! What a connection string and the environment say.

pub(crate) mod crypto;
pub(crate) mod tls;
pub(crate) mod url;
