//! Wraps one connection to the journal. On PostgreSQL every call has a deadline, and after an error or
//! a cancellation the connection is not used again.

use std::borrow::Cow;
use std::fmt::Write;
use std::sync::Arc;
use std::time::Duration;

use futures_util::stream::{self, BoxStream};
use futures_util::{StreamExt, TryStreamExt};
use sqlx::postgres::{PgArguments, PgConnectOptions, PgConnection};
use sqlx::query::Query;
use sqlx::sqlite::{SqliteArguments, SqliteConnectOptions, SqliteConnection};
use sqlx::{AssertSqlSafe, ConnectOptions, Connection as _, Postgres, Result, Sqlite};

use super::row::{NUL, Row, Value};
use super::sql::Sql;
use crate::journal::cluster::failover::{SERVER_IDENTITY, Terms};

/// A call may take longer than a frozen node's transaction can hold up the other nodes.
const TIMEOUT: Duration = Duration::from_secs(10);
/// A list's length changes from one use to the next, so a statement with one is not kept prepared.
const MOST_KEPT_PARAMETERS: usize = 40;
const MOST_JOINED_PARAMETERS: usize = 200;

/// Every PostgreSQL session begins with these settings, since the server's defaults must not decide what
/// is durable or visible. The idle timeout ends the transaction of a node that has frozen.
const SESSION: &str =
    "set search_path = feedweir_journal; set default_transaction_isolation = 'read committed';
    set idle_in_transaction_session_timeout = '5s'; set jit = off;
    select set_config('synchronous_commit', 'on', false) where current_setting('synchronous_commit') = 'off'";

#[derive(Clone)]
#[expect(clippy::large_enum_variant, reason = "a journal has three")]
pub(crate) enum Options {
    Sqlite(SqliteConnectOptions),
    Postgres(Box<PgConnectOptions>, Arc<Terms>),
}

pub(crate) enum Connection {
    /// The second field holds the statements that [`Connection::defer`] has put off.
    Sqlite(SqliteConnection, Option<Sql<'static>>),
    Postgres(PgConnection, Duration),
}

impl Options {
    pub async fn connect(&self) -> Result<Connection> {
        self.connect_with(TIMEOUT).await
    }

    pub async fn connect_with(&self, timeout: Duration) -> Result<Connection> {
        match self {
            Self::Sqlite(options) => options.connect().await.map(|db| Connection::Sqlite(db, None)),
            Self::Postgres(options, terms) => {
                let connected = within(timeout.min(TIMEOUT), options.connect()).await?;
                let mut db = Connection::Postgres(connected, timeout);
                let server = db.script(&format!("{SESSION}; {SERVER_IDENTITY}")).await?;
                terms.observe(server.ok_or(sqlx::Error::RowNotFound)?.get(0)?);
                Ok(db)
            }
        }
    }
}

impl Connection {
    pub fn is_sqlite(&self) -> bool {
        matches!(self, Self::Sqlite(..))
    }

    /// Lengthens the deadline for work that grows with the journal, or restores the usual one.
    pub fn allow_long_calls(&mut self, is_allowed: bool) {
        if let Self::Postgres(_, timeout) = self {
            *timeout = if is_allowed { Duration::from_hours(1) } else { TIMEOUT };
        }
    }

    pub fn rows<'a>(&'a mut self, sql: &Sql<'_>) -> BoxStream<'a, Result<Row>> {
        match self {
            Self::Sqlite(db, deferred) => {
                let all = match deferred.take() {
                    Some(deferred) => deferred.followed_by(sql.clone().into_owned()),
                    None => sql.clone(),
                };
                for_sqlite(all).fetch(db).map_ok(Row::Sqlite).boxed()
            }
            Self::Postgres(db, timeout) => {
                let (rows, timeout) = (for_postgres(sql).fetch(db), *timeout);
                let next = move |mut rows: BoxStream<'a, Result<_>>| async move {
                    Ok(within(timeout, rows.try_next()).await?.map(|row| (Row::Postgres(row), rows)))
                };
                stream::try_unfold(rows, next).boxed()
            }
        }
    }

    /// Runs a statement that has no result. On SQLite it is put off until the next one that has a result,
    /// since waking the connection's thread takes longer than most statements.
    pub async fn defer(&mut self, sql: Sql<'_>) -> Result<()> {
        // Joining numbers the parameters, and SQLite takes the square of their count to look those up.
        let deferred = match self {
            Self::Sqlite(_, deferred) if sql.values.len() <= MOST_JOINED_PARAMETERS => deferred,
            _ => return self.execute(&sql).await.map(drop),
        };
        let all = deferred.take().unwrap_or_else(|| crate::journal::sql("")).followed_by(sql.into_owned());
        let is_full = deferred.insert(all).values.len() > MOST_KEPT_PARAMETERS;
        if is_full { self.run_deferred().await } else { Ok(()) }
    }

    pub async fn run_deferred(&mut self) -> Result<()> {
        if let Self::Sqlite(db, deferred) = self
            && let Some(deferred) = deferred.take()
        {
            for_sqlite(deferred).execute(db).await?;
        }
        Ok(())
    }

    pub async fn execute(&mut self, sql: &Sql<'_>) -> Result<u64> {
        self.run_deferred().await?;
        Ok(match self {
            Self::Sqlite(db, _) => for_sqlite(sql.clone()).execute(db).await?.rows_affected(),
            Self::Postgres(db, timeout) => {
                within(*timeout, for_postgres(sql).execute(db)).await?.rows_affected()
            }
        })
    }

    /// Runs several statements in one round trip, and returns the last row.
    pub async fn script(&mut self, text: &str) -> Result<Option<Row>> {
        self.run_deferred().await?;
        let script = sqlx::raw_sql(AssertSqlSafe(text));
        Ok(match self {
            Self::Sqlite(db, _) => script.fetch_all(db).await?.pop().map(Row::Sqlite),
            Self::Postgres(db, timeout) => {
                within(*timeout, script.fetch_all(db)).await?.pop().map(Row::Postgres)
            }
        })
    }

    pub async fn close(self) -> Result<()> {
        match self {
            Self::Sqlite(db, _) => db.close().await,
            // A server that is gone needs no goodbye.
            Self::Postgres(db, _) => within(Duration::from_millis(100), db.close()).await.or(Ok(())),
        }
    }
}

fn for_sqlite(sql: Sql<'_>) -> Query<'static, Sqlite, SqliteArguments> {
    let query = sqlx::query(AssertSqlSafe(&*sql.text)).persistent(sql.values.len() <= MOST_KEPT_PARAMETERS);
    sql.values.into_iter().fold(query, |query, value| match value {
        Value::Integer(number) => query.bind(number),
        Value::Text(text) => query.bind(text.map(Cow::into_owned)),
        Value::Bytes(bytes) => query.bind(bytes.into_owned()),
    })
}

fn for_postgres(sql: &Sql<'_>) -> Query<'static, Postgres, PgArguments> {
    let mut text = String::with_capacity(sql.text.len());
    for (number, part) in sql.text.split('?').enumerate() {
        let _ = if number == 0 { text.write_str(part) } else { write!(text, "${number}{part}") };
    }
    let query = sqlx::query(AssertSqlSafe(text)).persistent(sql.values.len() <= MOST_KEPT_PARAMETERS);
    sql.values.iter().fold(query, |query, value| match value {
        Value::Integer(number) => query.bind(*number),
        Value::Text(text) => query.bind(text.as_ref().map(|text| text.replace('\0', NUL))),
        Value::Bytes(bytes) => query.bind(&**bytes),
    })
}

pub(crate) async fn within<T>(timeout: Duration, call: impl Future<Output = Result<T>>) -> Result<T> {
    let late = |_| Err(std::io::Error::other(format!("it did not answer within {timeout:?}")).into());
    tokio::time::timeout(timeout, call).await.unwrap_or_else(late)
}
