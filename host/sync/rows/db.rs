//! A connection to the application's database, with the catalogue, and with writes that give way.

use std::sync::Arc;

use anyhow::{Context, Result};
use sqlx::mysql::MySqlDatabaseError;

use super::catalogue::{Catalogue, Shape};
use crate::config::Engine;
use crate::model::text::listed;
use crate::sources::sql::DatabaseAccess;
use crate::sources::sql::connection::{Connection, refusal};
use crate::sources::sql::dialect::literal;
use crate::sync::wire::Trouble;

/// A list in a query has this many items at most.
pub(super) const CHUNK: usize = 1000;

pub(in crate::sync) struct Db {
    pub sql: Connection,
    pub catalogue: Arc<Catalogue>,
    /// The server ends a connection that sends a longer statement.
    pub(super) longest_statement: usize,
    /// These statements make the session impatient for locks, and patient again.
    lock_waits: [String; 2],
}

impl Db {
    pub async fn new(mut sql: Connection, catalogue: Arc<Catalogue>) -> Result<Self> {
        let DatabaseAccess { timeout, .. } = &catalogue.source().db;
        let usual = (timeout.as_secs() / 2).max(1);
        if sql.engine == Engine::Postgres {
            // PostgreSQL looks for a deadlock after a second, and feedweir has given way by then.
            let lock_waits =
                ["'50ms'".into(), format!("'{usual}s'")].map(|wait| format!("set lock_timeout = {wait}"));
            return Ok(Self { sql, catalogue, longest_statement: usize::MAX, lock_waits });
        }
        let query = "select version(), @@max_allowed_packet, @@log_bin and @@binlog_format = 'STATEMENT'";
        let [version, packet, logs_statements] = super::cells(sql.texts(query).await?.concat());
        // This takes no gap locks, but cannot write to a statement-based binary log.
        if logs_statements != "1" {
            sql.execute("set session transaction isolation level read committed").await?;
        }
        sql.execute("set sql_mode = 'STRICT_ALL_TABLES'").await?;
        // MariaDB can refuse to wait at all, and then is never part of a deadlock. MySQL's least is a second.
        let least = u64::from(!version.contains("MariaDB"));
        let lock_waits = [least, usual].map(|seconds| format!("set innodb_lock_wait_timeout = {seconds}"));
        Ok(Self { sql, catalogue, longest_statement: packet.parse()?, lock_waits })
    }

    pub async fn give_way(&mut self, gives_way: bool) -> Result<()> {
        self.sql.execute(&self.lock_waits[usize::from(!gives_way)]).await.map(drop)
    }

    pub fn literal(&self, text: &str) -> String {
        literal(self.sql.engine, text)
    }

    /// MySQL refuses to compare a column with text that its character set cannot hold.
    pub(super) fn comparable(&self, column: &str) -> String {
        if self.sql.engine == Engine::MySql {
            format!("convert({column} using utf8mb4)")
        } else {
            column.into()
        }
    }

    pub fn list<T: AsRef<str>>(&self, texts: impl IntoIterator<Item = T>) -> String {
        listed(texts.into_iter().map(|text| self.literal(text.as_ref())))
    }

    /// Runs `start (VALUES) end` for as many lists as it takes, and gives all the rows.
    pub async fn select_in<T: AsRef<str>>(
        &mut self,
        start: &str,
        values: &[T],
        end: &str,
    ) -> Result<Vec<Vec<Option<String>>>> {
        let mut rows = Vec::new();
        for values in values.chunks(CHUNK) {
            rows.extend(self.sql.texts(&format!("{start} ({}) {end}", self.list(values))).await?);
        }
        Ok(rows)
    }

    /// Runs statements, all or none. The inner error is the fault of the rows, and leaves the transaction open.
    pub(super) async fn attempt(&mut self, shape: &Shape, statements: &str) -> Result<Result<(), Trouble>> {
        if statements.len() + 100 > self.longest_statement {
            return Ok(Err(Trouble::Unfit("it is larger than the database's max_allowed_packet".into())));
        }
        let script = format!("savepoint attempt; {statements}; release savepoint attempt");
        let result = self.sql.execute(&script).await.map(drop);
        self.recover(shape, result).await
    }

    /// Goes back to the savepoint `attempt` after an error that is the fault of the rows.
    pub(super) async fn recover<T>(
        &mut self,
        shape: &Shape,
        result: Result<T>,
    ) -> Result<Result<T, Trouble>> {
        let error = match result {
            Ok(value) => return Ok(Ok(value)),
            Err(error) => error,
        };
        let Some(trouble) = refusal(&error).and_then(|refusal| trouble(shape, refusal)) else {
            return Err(error.context(format!("cannot write to \"{}\"", shape.name)));
        };
        // This fails if the server has ended the whole transaction, as after a deadlock.
        let undo = self.sql.execute("rollback to savepoint attempt; release savepoint attempt").await;
        undo.context("the database ended the transaction, which gave way to the application")?;
        Ok(Err(trouble))
    }
}

/// The database's own words may quote a value, so only the name of a column is taken from them.
fn trouble(shape: &Shape, error: &dyn sqlx::error::DatabaseError) -> Option<Trouble> {
    let number = error.try_downcast_ref::<MySqlDatabaseError>().map(MySqlDatabaseError::number);
    let (code, message) = (error.code().unwrap_or_default(), error.message());
    let is_named =
        |name: &&str| ['\'', '"', '`'].iter().any(|mark| message.contains(&format!("{mark}{name}{mark}")));
    let column = shape.columns.iter().map(|column| column.name.as_str()).find(is_named);
    let place = column.map_or_else(|| shape.name.clone(), |column| format!("{}.{column}", shape.name));
    let unfit = |what: &str| Trouble::Unfit(format!("{what} {place} (the database's error {code})"));
    Some(match (number, &*code) {
        (Some(1205), _) | (None, "55P03") => Trouble::Busy,
        (Some(1062), _) | (None, "23505") => Trouble::Clash,
        (Some(1451 | 1217), _) => Trouble::Referred("another table".into()),
        (Some(1452 | 1216), _) | (None, "23503") => unfit("a foreign key is not met in"),
        (Some(1048 | 1364), _) | (None, "23502") => unfit("a value is required in"),
        (Some(1118 | 1265 | 1267 | 1270 | 1271 | 1366 | 3988), _) => unfit("a value does not fit"),
        (_, code) if code.starts_with("22") => unfit("a value does not fit"),
        (Some(1644 | 3819 | 4025), _) | (None, "23514" | "P0001") => unfit("a check refuses the row in"),
        _ => return None,
    })
}
