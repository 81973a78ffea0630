//! Connects to any of the three databases, and puts a deadline on everything. After any error but a
//! [`refusal`] a connection must be dropped, so that no half-read reply can outlive a timeout.

use std::path::PathBuf;
use std::time::Duration;

use anyhow::{Context, Result, anyhow};
use futures_util::TryStreamExt;
use sqlx::mysql::{MySqlConnectOptions, MySqlConnection, MySqlRow, MySqlSslMode};
use sqlx::postgres::{PgConnectOptions, PgConnection, PgRow};
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection, SqliteRow};
use sqlx::{AssertSqlSafe, Column, ConnectOptions, Either, Executor, Row, SqlSafeStr, Statement};

use super::DatabaseAccess;
use crate::config::{Database, Engine};
use crate::model::FileStamp;

enum Driver {
    Postgres(PgConnection),
    MySql(MySqlConnection),
    Sqlite(SqliteConnection),
}

macro_rules! with_driver {
    ($connection:expr, $db:ident => $body:expr) => {
        match &mut $connection.driver {
            Driver::Postgres($db) => $body,
            Driver::MySql($db) => $body,
            Driver::Sqlite($db) => $body,
        }
    };
}

pub(crate) struct Connection {
    driver: Driver,
    pub engine: Engine,
    timeout: Duration,
    file: Option<(PathBuf, FileStamp)>,
}

/// Reads a row as it is on the wire. The drivers' own decoding refuses JSON columns, binary
/// collations and zero dates, and one such value would stop a whole batch.
pub(crate) trait Cells {
    fn integer(&self, column: usize) -> Result<i64>;
    fn bytes(&self, column: usize) -> Result<Option<&[u8]>>;

    fn text(&self, column: usize) -> Result<Option<String>> {
        Ok(self.bytes(column)?.map(|bytes| String::from_utf8_lossy(bytes).into_owned()))
    }
}

macro_rules! cells {
    ($($row:ty),*) => {$(
        impl Cells for $row {
            fn integer(&self, column: usize) -> Result<i64> {
                Ok(self.try_get_unchecked(column)?)
            }

            fn bytes(&self, column: usize) -> Result<Option<&[u8]>> {
                Ok(self.try_get_unchecked(column)?)
            }
        }
    )*};
}
cells!(PgRow, MySqlRow, SqliteRow);

impl Connection {
    pub async fn open(access: &DatabaseAccess) -> Result<Self> {
        let timeout = *access.timeout;
        let mut file = None;
        let connect = async {
            anyhow::Ok(match &access.url {
                Database::Postgres(url) => {
                    let mut options: PgConnectOptions = url.expose().parse()?;
                    if options.get_application_name().is_none() {
                        options = options.application_name("feedweir");
                    }
                    Driver::Postgres(options.disable_statement_logging().connect().await?)
                }
                Database::MySql(url) => {
                    let options: MySqlConnectOptions = url.expose().parse()?;
                    let may_go_without_tls = matches!(options.get_ssl_mode(), MySqlSslMode::Preferred);
                    let connected = options.disable_statement_logging().connect().await;
                    Driver::MySql(connected.map_err(|error| explain_mysql_tls(error, may_go_without_tls))?)
                }
                Database::Sqlite(path) => {
                    let stamp = FileStamp::of(path).with_context(|| path.display().to_string())?;
                    file = Some((path.clone(), stamp));
                    let options = SqliteConnectOptions::new().filename(path).busy_timeout(timeout / 2);
                    Driver::Sqlite(options.disable_statement_logging().connect().await?)
                }
            })
        };
        let driver = within(timeout, connect).await.context("cannot connect to the database")?;
        let mut connection = Self { driver, engine: access.url.engine(), timeout, file };
        for statement in super::dialect::session(connection.engine, timeout) {
            connection.execute(&statement).await.context("cannot set up the session")?;
        }
        Ok(connection)
    }

    /// An open SQLite file would go on working after a restore had put another in its place.
    pub fn check_file(&self) -> Result<()> {
        match &self.file {
            Some((path, opened)) if !FileStamp::of(path).is_ok_and(|now| now.same_file(opened)) => {
                Err(anyhow!("{} was replaced or removed", path.display()))
            }
            _ => Ok(()),
        }
    }

    /// Returns the number of rows that the statement changed.
    pub async fn execute(&mut self, sql: &str) -> Result<u64> {
        let (sql, timeout) = (AssertSqlSafe(sql), self.timeout);
        with_driver!(self, db => Ok(within(timeout, sqlx::raw_sql(sql).execute(db)).await?.rows_affected()))
    }

    /// Hands over each row as it arrives. The deadline is for each row, not for all of them, and
    /// `extra_time` adds to it, so that a slow link still gets through a large batch.
    pub async fn fetch(
        &mut self,
        query: Query<'_>,
        mut each: impl FnMut(&dyn Cells) -> Result<()> + Send,
    ) -> Result<()> {
        let timeout = self.timeout + query.extra_time;
        with_driver!(self, db => {
            let statement = sqlx::query(AssertSqlSafe(query.sql)).persistent(query.repeated);
            let mut rows = query.parameters.iter().fold(statement, |statement, text| statement.bind(*text)).fetch(db);
            while let Some(row) = within(timeout, rows.try_next()).await? {
                each(&row)?;
            }
        });
        Ok(())
    }

    /// Sends several statements in one message, so that the server need not wait between them. It hands
    /// over rows as [`Self::fetch`] does, and returns the sum of the row counts that the server reports.
    pub async fn run_script(
        &mut self,
        sql: &str,
        mut each: impl FnMut(&dyn Cells) -> Result<()> + Send,
    ) -> Result<u64> {
        let (mut changed, timeout) = (0, self.timeout);
        with_driver!(self, db => {
            let mut replies = sqlx::raw_sql(AssertSqlSafe(sql)).fetch_many(db);
            while let Some(reply) = within(timeout, replies.try_next()).await? {
                match reply {
                    Either::Left(end) => changed += end.rows_affected(),
                    Either::Right(row) => each(&row)?,
                }
            }
        });
        Ok(changed)
    }

    /// Returns the first column of the first row.
    pub async fn text(&mut self, sql: &str) -> Result<Option<String>> {
        let mut first = None;
        self.fetch(Query::new(sql), |row| row.text(0).map(|text| first = first.take().or(text))).await?;
        Ok(first)
    }

    /// Returns every row, with each cell as text whatever its type.
    pub async fn texts(&mut self, sql: &str) -> Result<Vec<Vec<Option<String>>>> {
        let (mut all, timeout) = (Vec::new(), self.timeout);
        with_driver!(self, db => {
            let mut rows = sqlx::raw_sql(AssertSqlSafe(sql)).fetch(db);
            while let Some(row) = within(timeout, rows.try_next()).await? {
                // PostgreSQL pads a char(n), such as OpenMRS's uuids, with spaces.
                let is_padded = |column| sqlx::TypeInfo::name(row.column(column).type_info()) == "CHAR";
                let cell = |column| {
                    let text: Option<&str> = row.try_get_unchecked(column)?;
                    Ok(text.map(|text| if is_padded(column) { text.trim_end_matches(' ') } else { text }.to_owned()))
                };
                all.push((0..row.len()).map(cell).collect::<Result<_>>()?);
            }
        });
        Ok(all)
    }

    /// Returns the names of a query's columns, without running the query.
    pub async fn column_names(&mut self, sql: &str) -> Result<Vec<String>> {
        let (sql, timeout) = (AssertSqlSafe(sql).into_sql_str(), self.timeout);
        with_driver!(self, db => {
            let statement = within(timeout, db.prepare(sql)).await?;
            Ok(statement.columns().iter().map(|column| column.name().to_owned()).collect())
        })
    }

    /// Closes the connection properly, so that the server logs no lost client.
    pub async fn close(self) {
        use sqlx::Connection;
        let _ = match self.driver {
            Driver::Postgres(db) => within(self.timeout, db.close()).await,
            Driver::MySql(db) => within(self.timeout, db.close()).await,
            Driver::Sqlite(db) => within(self.timeout, db.close()).await,
        };
    }
}

#[derive(Default)]
pub(crate) struct Query<'a> {
    pub sql: &'a str,
    pub parameters: &'a [&'a str],
    pub extra_time: Duration,
    /// If true, the same text will be sent again, and is worth keeping prepared.
    pub repeated: bool,
}

impl<'a> Query<'a> {
    pub fn new(sql: &'a str) -> Self {
        Self { sql, ..Self::default() }
    }
}

/// MySQL 5.7 often offers only old versions and ciphers, or a certificate of a form that rustls cannot read.
fn explain_mysql_tls(error: sqlx::Error, may_go_without_tls: bool) -> anyhow::Error {
    let is_of_tls = match &error {
        sqlx::Error::Io(cause) => {
            cause.kind() == std::io::ErrorKind::InvalidData || cause.to_string().contains("handshake")
        }
        other => matches!(other, sqlx::Error::Tls(_)),
    };
    // Where the certificate is to be checked, a complaint about it is what the admin asked for.
    if is_of_tls && (may_go_without_tls || !error.to_string().contains("certificate")) {
        let advice = "the server offers no TLS that feedweir can speak, as is usual for MySQL 5.7; \
            on a network that you trust, add ssl-mode=disabled to `url`";
        return anyhow::Error::from(error).context(advice);
    }
    error.into()
}

/// Returns the database's own error, if the database refused the statement.
pub(crate) fn refusal(error: &anyhow::Error) -> Option<&dyn sqlx::error::DatabaseError> {
    error.downcast_ref::<sqlx::Error>()?.as_database_error()
}

/// Returns the SQLSTATE, or SQLite's result code, of a [`refusal`].
pub(crate) fn refusal_code(error: &anyhow::Error) -> Option<String> {
    refusal(error)?.code().map(String::from)
}

async fn within<T, E>(timeout: Duration, call: impl Future<Output = Result<T, E>>) -> Result<T>
where
    anyhow::Error: From<E>,
{
    match tokio::time::timeout(timeout, call).await {
        Ok(result) => Ok(result?),
        Err(_) => Err(anyhow!("the database did not answer within {timeout:?}")),
    }
}
