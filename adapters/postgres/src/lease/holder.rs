//! One process's rows in `leases`.

use std::hash::{BuildHasher, RandomState};
use std::sync::Arc;
use std::time::Duration;

use tidegate_core::fencing::{Epoch, Token};
use tidegate_core::journal::StoreError;
use tokio_postgres::Row;
use tokio_postgres::types::Type;

use crate::fault::{Fault, column};
use crate::link::connection::Params;
use crate::link::dial::Purpose;
use crate::link::endpoint::{Endpoint, millis};
use crate::link::lane::Lane;
use crate::schema;
use crate::store::signed;

const TAKE: &str = "
    INSERT INTO {schema}.leases AS l VALUES ($1, $2, $3, $4, clock_timestamp() + $5 * interval '1 ms')
    ON CONFLICT ON CONSTRAINT leases_pkey DO UPDATE SET holder = $4, expires = excluded.expires
    WHERE l.holder = $4 OR l.holder IS NOT NULL AND ($6 OR l.expires < clock_timestamp()) RETURNING true";

/// Whether it was renewed, and the epoch of the fence.
const RENEW: &str = "
    WITH renewed AS (
        UPDATE {schema}.leases SET expires = clock_timestamp() + $5 * interval '1 ms'
        WHERE (journal, environment, epoch, holder) = ($1, $2, $3, $4) AND expires > '-infinity' RETURNING true
    )
    SELECT EXISTS (TABLE renewed), (SELECT epoch FROM {schema}.fences WHERE journal = $1 AND environment = $2)";

pub(super) struct Holder {
    lane: Lane,
    renewals: Lane,
    /// Tells its rows from a rival's.
    number: i64,
    pub(super) endpoint: Arc<Endpoint>,
}

impl Holder {
    /// Creates the schema if there is none.
    pub(super) async fn open(endpoint: &Arc<Endpoint>) -> Result<Self, StoreError> {
        let lane = Lane::default();
        let connection = lane.connection(endpoint, Purpose::Write).await;
        let connection = connection.map_err(|fault| endpoint.report(fault))?;
        schema::ensure(endpoint, &connection).await?;
        drop(connection);
        Ok(Self {
            lane,
            renewals: Lane::for_leases(endpoint),
            number: signed(RandomState::new().hash_one(())),
            endpoint: endpoint.clone(),
        })
    }

    /// How often a lease is renewed or looked at.
    pub(super) fn pause(&self) -> Duration {
        (self.endpoint.limits.lease / 4).min(Duration::from_millis(500))
    }

    /// Takes the lease of an epoch that it means to claim, unless a rival has.
    pub(super) async fn reserve(&self, token: Token) -> Result<bool, StoreError> {
        let taken = self.call(TAKE, token, &[(&false, Type::BOOL)]).await?;
        Ok(!taken.is_empty())
    }

    /// Takes the lease of an epoch that it has claimed, and gives up its others.
    pub(super) async fn assume(&self, token: Token) -> Result<(), StoreError> {
        self.call(TAKE, token, &[(&true, Type::BOOL)]).await?;
        let delete = "DELETE FROM {schema}.leases
                      WHERE journal = $1 AND environment = $2 AND epoch <> $3 AND holder = $4";
        self.call(delete, token, &[]).await.map(drop)
    }

    /// Gives whether the lease is still its own, and where the fence is.
    pub(super) async fn renew(&self, token: Token) -> Result<(bool, Option<Epoch>), StoreError> {
        // The other connection is seldom needed from here on.
        self.lane.close();
        let rows = self.call_on(&self.renewals, RENEW, token, &[]).await?;
        self.read(&rows, |row| Ok((column(row, 0)?, epoch(row, 1)?)))
    }

    /// Gives up all its leases in the token's environment.
    pub(super) async fn give_up(&self, token: Token) -> Result<(), StoreError> {
        let delete =
            "DELETE FROM {schema}.leases WHERE journal = $1 AND environment = $2 AND holder = $4";
        self.call(delete, token, &[]).await.map(drop)
    }

    /// Whether the owner with this token, or any member, is alive.
    pub(super) async fn is_anybody_alive(&self, token: Token) -> Result<bool, StoreError> {
        let select = "SELECT FROM {schema}.leases WHERE journal = $1 AND environment = $2
                      AND (epoch = $3 OR holder IS NULL) AND expires > clock_timestamp()";
        Ok(!self.call(select, token, &[]).await?.is_empty())
    }

    /// The epoch of the fence of the token's environment.
    pub(super) async fn fence(&self, token: Token) -> Result<Option<Epoch>, StoreError> {
        let select =
            "SELECT max(epoch) FROM {schema}.fences WHERE journal = $1 AND environment = $2";
        self.read(&self.call(select, token, &[]).await?, |row| epoch(row, 0))
    }

    async fn call(
        &self,
        template: &str,
        token: Token,
        more: &Params<'_>,
    ) -> Result<Vec<Row>, StoreError> {
        self.call_on(&self.lane, template, token, more).await
    }

    /// The statement's first five parameters are the journal, the token's environment and epoch,
    /// this holder, and the length of a lease.
    async fn call_on(
        &self,
        lane: &Lane,
        template: &str,
        token: Token,
        more: &Params<'_>,
    ) -> Result<Vec<Row>, StoreError> {
        let endpoint = &*self.endpoint;
        let params: &Params<'_> = &[
            (&endpoint.journal, Type::TEXT),
            (&token.environment().to_string(), Type::TEXT),
            (&signed(token.epoch().get()), Type::INT8),
            (&self.number, Type::INT8),
            (&millis(endpoint.limits.lease), Type::INT4),
        ];
        let params = [params, more].concat();
        let rows = lane.call(endpoint, Purpose::Write, template, &params);
        rows.await.map_err(|fault| endpoint.report(fault))
    }

    fn read<T: Default>(
        &self,
        rows: &[Row],
        read: impl FnOnce(&Row) -> Result<T, Fault>,
    ) -> Result<T, StoreError> {
        let value = rows.first().map_or_else(|| Ok(T::default()), read);
        value.map_err(|fault| self.endpoint.report(fault))
    }
}

fn epoch(row: &Row, index: usize) -> Result<Option<Epoch>, Fault> {
    Ok(column::<Option<i64>>(row, index)?.and_then(|epoch| Epoch::new(epoch.cast_unsigned())))
}
