//! Copies a journal, as it is at one moment, into an empty one.

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use sqlx::sqlite::SqliteConnectOptions;

use crate::config::Database;
use crate::journal::db::open::{check_version, for_reading, migrate};
use crate::journal::db::row::{Row, Value};
use crate::journal::db::sql::insert_all;
use crate::journal::{Connection, Journal, Options, sql};
use crate::model::limits::{BATCH_BYTES, BATCH_ITEMS};
use crate::model::text::listed;

/// These tables never give out an id twice, so the last id that each has given out is copied too.
const NUMBERED: [&str; 2] = ["parked", "backfills"];

struct Table {
    name: String,
    /// Each column has its name and its type.
    columns: Vec<(String, String)>,
}

/// Copies all rows or none, and returns their number. `progress` gets the rows done so far, and the total.
pub(crate) async fn copy_all(from: &Database, to: &Database, progress: impl Fn(u64, u64)) -> Result<u64> {
    let (mut source, format) =
        snapshot(from).await.with_context(|| format!("cannot read the journal {from}"))?;
    let (target, tables) = (Journal::open_in_format(to, format).await?, tables(format).await?);
    let mut write = target.write().await?;
    write.db.allow_long_calls(true);
    if target.is_shared() {
        write.db.script("set local idle_in_transaction_session_timeout = 0").await?;
    }
    let is_empty = count(&mut write.db, &tables).await? == 0 && target.nodes().await?.is_empty();
    ensure!(is_empty, "the journal {to} is not empty, or is in use: give a new one");

    let (all, mut done) = (count(&mut source, &tables).await?, 0);
    for table in &tables {
        let report = |more| {
            done += more;
            progress(done, all);
        };
        let copied = table.copy(&mut source, &mut write.db, report).await;
        copied.with_context(|| format!("cannot copy the table {}", table.name))?;
    }
    for table in NUMBERED {
        let read = match source.is_sqlite() {
            true => "select coalesce(max(seq), 0) from sqlite_sequence where name = $1",
            false => "select coalesce(pg_sequence_last_value(pg_get_serial_sequence($1, 'id')), 0)",
        };
        let last: i64 = sql(read).bind(table).fetch_one(&mut source).await?;
        let set = match write.db.is_sqlite() {
            true => format!(
                "delete from sqlite_sequence where name = '{table}'; \
                insert into sqlite_sequence values ('{table}', {last})"
            ),
            false => format!("select setval(pg_get_serial_sequence('{table}', 'id'), {last} + 1, false)"),
        };
        write.db.script(&set).await?;
    }
    write.commit().await?;
    source.close().await?;
    target.close().await.map(|()| all)
}

/// Also returns the journal's format. The copy has the same, so that the release which wrote it can open it.
async fn snapshot(database: &Database) -> Result<(Connection, usize)> {
    let mut db = for_reading(database, "copy", Default::default())?.connect().await?;
    db.allow_long_calls(true);
    let begin =
        "begin isolation level repeatable read read only; set local idle_in_transaction_session_timeout = 0";
    db.script(if db.is_sqlite() { "begin" } else { begin }).await?;
    let format = check_version(&mut db).await?;
    ensure!(format > 0, "no feedweir has run on it yet");
    Ok((db, format))
}

/// Lists the tables of a journal of this format, as the migrations make them.
async fn tables(format: usize) -> Result<Vec<Table>> {
    let mut db = Options::Sqlite(SqliteConnectOptions::new().in_memory(true)).connect().await?;
    migrate(&mut db, format).await?;
    let list = "select name from sqlite_schema \
        where type = 'table' and name not in ('_sqlx_migrations', 'sqlite_sequence')";
    let mut tables = Vec::new();
    for name in sql(list).fetch_all::<String>(&mut db).await? {
        let query = sql("select name, lower(type) from pragma_table_info($1)").bind(&name);
        let columns = query.fetch_all(&mut db).await?;
        tables.push(Table { name, columns });
    }
    Ok(tables)
}

async fn count(db: &mut Connection, tables: &[Table]) -> Result<u64> {
    let counts: Vec<String> =
        tables.iter().map(|table| format!("(select count(*) from {})", table.name)).collect();
    Ok(sql(format!("select {}", counts.join(" + "))).fetch_one::<i64>(db).await?.unsigned_abs())
}

impl Table {
    async fn copy(
        &self,
        from: &mut Connection,
        to: &mut Connection,
        mut report: impl FnMut(u64),
    ) -> Result<()> {
        let list = listed(self.columns.iter().map(|(name, _)| name));
        let mut rows = from.rows(&sql(format!("select {list} from {}", self.name)));
        let mut is_done = false;
        while !is_done {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while !is_done && batch.len() < BATCH_ITEMS && bytes < BATCH_BYTES {
                let values = rows.try_next().await?.map(|row| self.values(&row)).transpose()?;
                let size = |value: &Value<'_>| if let Value::Bytes(blob) = value { blob.len() } else { 0 };
                bytes += values.iter().flatten().map(size).sum::<usize>();
                is_done = values.is_none();
                batch.extend(values);
            }
            report(batch.len() as u64);
            insert_all(to, &format!("{} ({list})", self.name), batch, "").await?;
        }
        Ok(())
    }

    fn values(&self, row: &Row) -> sqlx::Result<Vec<Value<'static>>> {
        let value = |(index, (_, kind)): (usize, &(String, String))| match kind.as_str() {
            "integer" => row.get::<Option<i64>>(index).map(Value::from),
            "text" => row.get::<Option<String>>(index).map(Value::from),
            _ => row.get::<Vec<u8>>(index).map(Value::from),
        };
        self.columns.iter().enumerate().map(value).collect()
    }
}
