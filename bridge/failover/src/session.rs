//! One connection to PostgreSQL, for a thread that may block. Every call has a timeout.

use std::{
    collections::HashMap,
    time::{Duration, Instant},
};

use tokio::runtime::{Builder, Runtime};
use tokio_postgres::{Client, Row, Statement, types::ToSql};
use tokio_util::task::AbortOnDropHandle;

use crate::{
    address::Address,
    error::{Error, Result},
};

/// For connecting, and for a statement that moves few bytes. A lease outlasts one such wait and another try.
pub const SHORT: Duration = Duration::from_secs(2);
/// For a statement that moves or deletes many bytes.
pub const LONG: Duration = Duration::from_mins(5);

/// A commit must be durable, also on a synchronous standby, whatever the server's default is. A node that stops within
/// a transaction must not keep its locks.
const SETTINGS: &str = "
    SELECT set_config('synchronous_commit', 'on', false) WHERE current_setting('synchronous_commit') IN ('off', 'local');
    SET default_transaction_isolation = 'read committed';
    SET idle_in_transaction_session_timeout = '2s'";

pub type Parameters<'a> = &'a [&'a (dyn ToSql + Sync)];

pub struct Session {
    address: Address,
    connection: Option<Connection>,
    runtime: Runtime,
}

pub struct Connection {
    pub client: Client,
    statements: HashMap<&'static str, Statement>,
    opened_at: Instant,
    _driver: AbortOnDropHandle<Result<(), tokio_postgres::Error>>,
}

/// How PostgreSQL lists the connections of a node.
pub fn application_name(node: &str) -> String {
    format!("mqhook {node}")
}

impl Connection {
    async fn open(address: &Address) -> Result<Self> {
        let connector = address.connector();
        let connector = connector.map_err(|error| Error::Postgres(error.to_string()))?;
        let (client, driver) = address.config.connect(connector).await?;
        let _driver = AbortOnDropHandle::new(tokio::spawn(driver));
        client.batch_execute(SETTINGS).await?;
        Ok(Self {
            client,
            statements: HashMap::new(),
            opened_at: Instant::now(),
            _driver,
        })
    }

    async fn query(&mut self, sql: &'static str, parameters: Parameters<'_>) -> Result<Vec<Row>> {
        if !self.statements.contains_key(sql) {
            self.statements.insert(sql, self.client.prepare(sql).await?);
        }
        Ok(self.client.query(&self.statements[sql], parameters).await?)
    }
}

async fn within<T>(limit: Duration, work: impl Future<Output = Result<T>>) -> Result<T> {
    let outcome = tokio::time::timeout(limit, work).await;
    outcome.unwrap_or_else(|_| {
        Err(Error::Postgres(
            "it does not answer in time; it may be out of reach, overloaded, or waiting for its synchronous standby".into(),
        ))
    })
}

impl Session {
    /// It connects when it is first used, and again after each error.
    pub fn new(address: &Address, node: &str) -> Result<Self> {
        let mut address = address.clone();
        address.config.application_name(application_name(node));
        Ok(Self {
            address,
            connection: None,
            runtime: Builder::new_current_thread().enable_all().build()?,
        })
    }

    /// `None` if it is not connected.
    pub fn connected_for(&self) -> Option<Duration> {
        Some(self.connection.as_ref()?.opened_at.elapsed())
    }

    /// After an error it is not known whether `work` took effect.
    pub fn run<T>(
        &mut self,
        limit: Duration,
        work: impl AsyncFnOnce(&mut Connection) -> Result<T>,
    ) -> Result<T> {
        let outcome = self.runtime.block_on(async {
            let mut connection = match self.connection.take() {
                Some(connection) => connection,
                None => within(limit.min(SHORT), Connection::open(&self.address)).await?,
            };
            let value = within(limit, work(&mut connection)).await?;
            self.connection = Some(connection);
            Ok(value)
        });
        if outcome.is_err() {
            // This lets the aborted driver close its socket.
            self.runtime.block_on(tokio::task::yield_now());
        }
        outcome
    }

    /// Runs one statement as a transaction of its own.
    pub fn query(
        &mut self,
        limit: Duration,
        sql: &'static str,
        parameters: Parameters,
    ) -> Result<Vec<Row>> {
        self.run(limit, async |connection| {
            connection.query(sql, parameters).await
        })
    }
}
