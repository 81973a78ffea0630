//! Reads every row of a journal as it is at one moment, and finds those that are damaged.

use anyhow::{Context, Result, ensure};
use futures_util::TryStreamExt;
use serde::Serialize;
use sqlx::sqlite::SqliteConnectOptions;

use crate::config::Database;
use crate::journal::db::open::{check_version, for_reading, migrate};
use crate::journal::db::row::{Row, Value};
use crate::journal::logs::encoding::{decode, fingerprints};
use crate::journal::logs::{checked, groups};
use crate::journal::{Connection, Options, sql};
use crate::model::limits::{BATCH_BYTES, BATCH_ITEMS};
use crate::model::text::{causes, listed};
use crate::model::{Entry, Event};

/// This table goes by the numbers of rows, which a copy does not keep. Damage to it only slows a search.
const MADE_ANEW: &str = "id_index";
const MOST_REPORTED: usize = 1000;

pub(super) type Values = Vec<Value<'static>>;

pub(super) struct Snapshot {
    pub db: Connection,
    /// A copy has the same format, so that the release which wrote the journal can open it.
    pub format: usize,
    pub tables: Vec<Table>,
}

#[derive(Clone)]
pub(super) struct Table {
    pub name: String,
    /// Each column has its name, its type, and 1 if it cannot be null.
    columns: Vec<(String, String, i64)>,
    /// In SQLite, the rows lie in the order of these columns.
    order: Vec<String>,
}

#[derive(Default, Serialize)]
pub(crate) struct Verified {
    /// This many rows are whole, as far as can be told.
    pub rows: u64,
    /// This many of them are batches from an earlier release, which have no checksum.
    pub unchecked: u64,
    /// Each sentence names something that cannot be read.
    pub damage: Vec<String>,
}

impl Verified {
    fn report(&mut self, what: String) {
        match self.damage.len() {
            ..MOST_REPORTED => self.damage.push(what),
            MOST_REPORTED => self.damage.push("and more".into()),
            _ => {}
        }
    }
}

pub(crate) async fn verify(database: &Database) -> Result<Verified> {
    let (mut snapshot, mut verified) = (Snapshot::take(database).await?, Verified::default());
    for table in snapshot.tables.clone() {
        snapshot.read(&table, &mut verified, &mut Nowhere).await?;
    }
    if snapshot.db.is_sqlite() {
        let found = sql("pragma integrity_check(20)").fetch_all::<String>(&mut snapshot.db).await;
        let found = found.unwrap_or_else(|error| vec![error.to_string()]);
        let lines = found
            .iter()
            .flat_map(|found| found.lines())
            .filter(|line| *line != "ok" && !line.starts_with("***"));
        lines.for_each(|line| verified.report(format!("SQLite says: {line}")));
    }
    Ok(verified)
}

/// The whole rows of a table go here, a batch at a time.
#[async_trait::async_trait]
pub(super) trait Destination: Send {
    async fn take(&mut self, table: &Table, rows: Vec<Values>) -> Result<()>;
}

struct Nowhere;

#[async_trait::async_trait]
impl Destination for Nowhere {
    async fn take(&mut self, _: &Table, _: Vec<Values>) -> Result<()> {
        Ok(())
    }
}

/// One pass over a table has read the rows with these numbers first and last, and may have ended in an error.
#[derive(Default)]
struct Pass {
    ends: Option<(i64, i64)>,
    error: Option<sqlx::Error>,
}

impl Snapshot {
    pub async fn take(database: &Database) -> Result<Self> {
        let take = async {
            ensure!(database.file().is_none_or(|file| file.exists()), "there is no such file");
            let mut db = for_reading(database, "copy", Default::default())?.connect().await?;
            db.allow_long_calls(true);
            let begin = "begin isolation level repeatable read read only; set local idle_in_transaction_session_timeout = 0";
            db.script(if db.is_sqlite() { "begin" } else { begin }).await?;
            let format = check_version(&mut db).await?;
            ensure!(format > 0, "no feedweir has run on it yet");
            Ok(Self { db, format, tables: tables(format).await? })
        };
        take.await.with_context(|| format!("cannot read the journal {database}"))
    }

    /// Hands on every row that is whole, and reports the others. Where SQLite's own pages are damaged, it goes on
    /// behind them, and reads back from there.
    pub async fn read(
        &mut self,
        table: &Table,
        verified: &mut Verified,
        to: &mut dyn Destination,
    ) -> Result<()> {
        let Pass { mut ends, error } = self.pass(table, "", verified, to).await?;
        let Some(error) = error else { return Ok(()) };
        ensure!(
            self.db.is_sqlite(),
            anyhow::Error::from(error).context(format!("cannot read the table {}", table.name))
        );
        verified.report(format!(
            "some rows of the table {} cannot be read: {}",
            table.name,
            causes(&error.into())
        ));
        if table.order != ["rowid"] {
            let backwards =
                format!("order by {}", listed(table.order.iter().map(|column| format!("{column} desc"))));
            return self.pass(table, &backwards, verified, to).await.map(drop);
        }
        let (mut after, mut step) = (ends.map_or(0, |(_, last)| last), 1i64);
        while let Some(from) = after.checked_add(step) {
            let forwards =
                self.pass(table, &format!("where rowid > {from} order by rowid"), verified, to).await?;
            if forwards.ends.is_some() || forwards.error.is_none() {
                let backwards = format!("where rowid > {after} and rowid <= {from} order by rowid desc");
                self.pass(table, &backwards, verified, to).await?;
            }
            ends = forwards.ends;
            match (ends, forwards.error) {
                (_, None) => break,
                (Some((_, last)), _) => (after, step) = (last.max(from), 1),
                (None, _) if step < i64::MAX / 2 => step += step.div_euclid(4) + 1,
                (None, _) => break,
            }
        }
        Ok(())
    }

    async fn pass(
        &mut self,
        table: &Table,
        rest: &str,
        verified: &mut Verified,
        to: &mut dyn Destination,
    ) -> Result<Pass> {
        let number =
            if self.db.is_sqlite() && table.order == ["rowid"] { "rowid" } else { "cast(0 as bigint)" };
        let query = sql(format!("select {}, {number} from {} {rest}", table.column_list(), table.name));
        let (mut rows, mut pass, mut is_done) = (self.db.rows(&query), Pass::default(), false);
        while !is_done {
            let (mut batch, mut bytes) = (Vec::new(), 0);
            while !is_done && batch.len() < BATCH_ITEMS && bytes < BATCH_BYTES {
                let row = rows.try_next().await.map_err(|error| pass.error = Some(error));
                let Ok(Some(row)) = row else {
                    is_done = true;
                    break;
                };
                let number = row.get(table.columns.len())?;
                pass.ends = Some((pass.ends.map_or(number, |(first, _)| first), number));
                match table.values(&row).and_then(|values| Ok((table.check(&values)?, values))) {
                    Ok((has_checksum, values)) => {
                        bytes += values
                            .iter()
                            .map(|value| if let Value::Bytes(own) = value { own.len() } else { 0 })
                            .sum::<usize>();
                        (verified.rows, verified.unchecked) =
                            (verified.rows + 1, verified.unchecked + u64::from(!has_checksum));
                        batch.push(values);
                    }
                    Err(what) => verified.report(what),
                }
            }
            to.take(table, batch).await?;
        }
        Ok(pass)
    }
}

/// Lists the tables of a journal of this format, as the migrations make them.
async fn tables(format: usize) -> Result<Vec<Table>> {
    let mut db = Options::Sqlite(SqliteConnectOptions::new().in_memory(true)).connect().await?;
    migrate(&mut db, format).await?;
    let list = "select name, wr from pragma_table_list \
        where schema = 'main' and name not like 'sqlite%' and name not in ('_sqlx_migrations', $1) order by name";
    let mut tables = Vec::new();
    for (name, lacks_rowid) in sql(list).bind(MADE_ANEW).fetch_all::<(String, i64)>(&mut db).await? {
        let query = sql("select name, lower(type), \"notnull\" from pragma_table_info($1)").bind(&name);
        let columns = query.fetch_all(&mut db).await?;
        let key = sql("select name from pragma_table_info($1) where pk > 0 order by pk").bind(&name);
        let order = if lacks_rowid == 1 { key.fetch_all(&mut db).await? } else { vec!["rowid".into()] };
        tables.push(Table { name, columns, order });
    }
    Ok(tables)
}

impl Table {
    pub fn column_list(&self) -> String {
        listed(self.columns.iter().map(|(name, ..)| name))
    }

    fn values(&self, row: &Row) -> Result<Values, String> {
        let value = |(index, (_, kind, is_needed)): (usize, &(String, String, i64))| {
            let value = match kind.as_str() {
                "integer" => row.get::<Option<i64>>(index).map(Value::from),
                "text" => row.get::<Option<String>>(index).map(Value::from),
                _ => row.get::<Vec<u8>>(index).map(Value::from),
            };
            value
                .ok()
                .filter(|value| *is_needed == 0 || !matches!(value, Value::Integer(None) | Value::Text(None)))
        };
        let all: Option<Values> = self.columns.iter().enumerate().map(value).collect();
        all.ok_or_else(|| format!("a row of the table {}", self.name))
    }

    /// Returns false for a batch that has no checksum. The error names what a damaged row holds.
    fn check(&self, values: &Values) -> Result<bool, String> {
        let value = |column: &str| {
            self.columns.iter().position(|(name, ..)| name == column).map(|place| &values[place])
        };
        let bytes = |column| if let Some(Value::Bytes(bytes)) = value(column) { &**bytes } else { &[][..] };
        let number = |column| if let Some(Value::Integer(number)) = value(column) { *number } else { None };
        let shown = |column| match value(column) {
            Some(Value::Text(Some(text))) => format!("\"{}\"", crate::model::text::brief(text)),
            _ => number(column).unwrap_or_default().to_string(),
        };
        let batch = |row, is_json: fn(&[u8]) -> bool| {
            fingerprints(row).ok().map(|all| all.is_some()).filter(|has| *has || is_json(row))
        };
        let span = || format!("{} to {}", shown("first_seq"), shown("last_seq"));
        match self.name.as_str() {
            "event_batches" => batch(bytes("events"), |row| decode::<Event>(row).is_ok())
                .ok_or_else(|| format!("the events {} of source {}", span(), shown("source"))),
            "entry_chunks" => batch(bytes("entries"), |row| decode::<Entry>(row).is_ok()).ok_or_else(|| {
                let (route, category, page) = (shown("route"), shown("category"), shown("page"));
                format!("the entries {} of route {route}, on page {page} of its feed {category}", span())
            }),
            "commits"
                if number("checksum")
                    .is_some_and(|own| own != groups::checksum_of(bytes("ids"), bytes("envelope"))) =>
            {
                Err(format!("the envelope of the entries {} of route {}", span(), shown("route")))
            }
            "parked" if checked::verify(bytes("item"), number("checksum")).is_err() => {
                Err(format!("the parked item {}", shown("id")))
            }
            "disclosure_log" if checked::open(bytes("disclosures")).is_err() => {
                Err("some disclosures".into())
            }
            "disclosure_index" if checked::open(bytes("postings")).is_err() => Err("some disclosures".into()),
            _ => Ok(true),
        }
    }
}
