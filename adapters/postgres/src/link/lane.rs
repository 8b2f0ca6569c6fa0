//! One connection that is kept for one kind of work, and made again when it is lost.

use tokio::sync::{MappedMutexGuard, Mutex, MutexGuard};
use tokio::task::coop::unconstrained;
use tokio_postgres::Row;

use super::connection::{Connection, Params};
use super::dial::Purpose;
use super::endpoint::Endpoint;
use crate::fault::Fault;

#[derive(Default)]
pub(crate) struct Lane(Mutex<Option<Connection>>);

impl Lane {
    /// Waits for its turn. Each holder's own limits bound that.
    pub(crate) async fn connection(
        &self,
        endpoint: &Endpoint,
        purpose: Purpose,
    ) -> Result<MappedMutexGuard<'_, Connection>, Fault> {
        let mut slot = unconstrained(self.0.lock()).await;
        let connection = match slot.take().filter(Connection::is_usable) {
            Some(kept) => kept,
            None => Connection::open(endpoint, purpose).await?,
        };
        Ok(MutexGuard::map(slot, |slot| slot.insert(connection)))
    }

    /// Runs a statement that can safely run twice, once more on a new connection if the old one
    /// turns out to be broken. `template` may name the schema.
    pub(crate) async fn call(
        &self,
        endpoint: &Endpoint,
        purpose: Purpose,
        template: &str,
        params: &Params<'_>,
    ) -> Result<Vec<Row>, Fault> {
        let (sql, mut repeated) = (endpoint.sql(template), false);
        loop {
            let connection = self.connection(endpoint, purpose).await?;
            match connection.call(&sql, params).await {
                Err(fault) if fault.is_disconnection() && !repeated => repeated = true,
                reply => return reply,
            }
        }
    }

    /// Closes the connection, unless it is in use.
    pub(crate) fn close(&self) {
        if let Ok(mut slot) = self.0.try_lock() {
            *slot = None;
        }
    }
}
