//! Reads and deletes an outbox's rows.
//!
//! It reads whatever is visible, in order, and takes no lock. It keeps no `id > cursor`: an id is
//! drawn at insert but becomes visible at commit, so a cursor would skip a slow transaction's row.

use std::collections::{BTreeMap, HashMap};
use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Context, Result, ensure};

use super::SqlSource;
use super::connection::{Cells, Connection, Query};
use super::dialect::{self, as_integer, list};
use super::floor::Floor;
use super::layout::{self, Layout};
use super::row::Row;
use crate::config::Engine;
use crate::model::limits::{BATCH_BYTES, BATCH_ITEMS, MIB, ROW_BYTES};
use crate::model::text::listed;

/// The first query brings the rows up to this size and only the size of the others, so its reply
/// is small whatever the table holds.
const SMALL_ROW: usize = 2048;
/// Each lookup is a query for each batch, so a source that has some is a tenth faster with batches this large.
const ROWS_WITH_LOOKUPS: usize = 2 * BATCH_ITEMS;
/// After this many empty reads, a cheaper query first asks whether there is any row.
const GLANCE_AFTER: u32 = 8;
/// Rows that were left in place are looked at again this often.
const RECHECK: Duration = Duration::from_secs(5);
/// Counting more rows than this would slow a backlog's drain.
const COUNTED_ROWS: u64 = 10_000;
/// A large row still arrives in time over a link that is as slow as this.
const SLOWEST_BYTES_PER_SECOND: u64 = 32 * 1024;

pub(crate) struct Outbox {
    pub db: Connection,
    pub layout: Arc<Layout>,
    table: String,
    order: String,
    /// Both selects give the order, the size and each column. This one is split where its clauses go.
    select_small: (String, String),
    select_whole: String,
    size: String,
    /// The next read asks for `limit` rows, and none for more than `most`.
    limit: usize,
    most: usize,
    /// Only PostgreSQL has a floor.
    floor: Option<Floor>,
    /// Maps the order of each row that is too large to take to its size.
    oversized: BTreeMap<i64, usize>,
    has_unordered: bool,
    /// So many reads in a row have found the table empty.
    empty_reads: u32,
    rechecked: Option<Instant>,
}

pub(crate) struct Batch {
    pub rows: Vec<Row>,
    /// If true, the table had no more rows than these.
    pub reached_end: bool,
}

impl Batch {
    pub fn orders(&self) -> Vec<i64> {
        self.rows.iter().map(|row| row.order).collect()
    }

    pub fn bytes(&self) -> usize {
        self.rows.iter().map(Row::size).sum()
    }
}

impl Outbox {
    pub async fn open(name: &str, source: &SqlSource) -> Result<Self> {
        let mut db = Connection::open(&source.db).await?;
        let columns = layout::columns(&mut db, &source.table).await.context("cannot look at the outbox")?;
        let advice = format!("run `feedweir outbox install {name}`");
        let advice = if source.columns.is_empty() { &advice } else { "check `table`" };
        let table = &source.table;
        ensure!(!columns.is_empty(), "there is no table \"{table}\" that this user may read: {advice}");
        let layout = Layout::new(&mut db, source, columns).await?;

        let engine = db.engine;
        // An SQL_ASCII database may hold any bytes, and one row that is not UTF-8 would fail every read.
        let is_sql_ascii = engine == Engine::Postgres
            && db.text("show server_encoding").await?.as_deref() == Some("SQL_ASCII");
        let cell = |column: &layout::Column| {
            let bytes = dialect::as_bytes(engine, &dialect::quote(engine, &column.name), &column.sql_type);
            let needs_conversion = is_sql_ascii && column.sql_type != "bytea";
            if needs_conversion { format!("convert_to({bytes}, 'SQL_ASCII')") } else { bytes }
        };
        let table = dialect::quote_table(engine, &source.table);
        let order = dialect::quote(engine, &layout.order().name);
        let cells: Vec<String> = layout.columns.iter().map(cell).collect();
        let size_of = |cells: &[String]| {
            let lengths = cells.iter().map(|cell| format!("coalesce(octet_length({cell}), 0)"));
            as_integer(engine, &lengths.collect::<Vec<_>>().join(" + "))
        };
        let if_small =
            |cell: &String| format!("case when octet_length({cell}) <= {SMALL_ROW} then {cell} end");
        let small = |cells: &[String]| listed(cells.iter().map(if_small));
        let (size, number) = (size_of(&cells), as_integer(engine, &order));
        let select = |cells| format!("select {number}, {size}, {cells} from {table} outbox");
        let select_small = if engine == Engine::Postgres {
            // Behind the subquery's limit, each cell is turned into text once and not three times.
            let names: Vec<String> = (0..cells.len()).map(|index| format!("c{index}")).collect();
            let inner = format!("select {number}, {} from {table} outbox", cells.join(", "));
            let start = format!("select n, {}, {} from ({inner}", size_of(&names), small(&names));
            (start, format!(") batch (n, {})", names.join(", ")))
        } else {
            (select(small(&cells)), String::new())
        };
        Ok(Self {
            select_small,
            select_whole: select(cells.join(", ")),
            db,
            layout: layout.into(),
            table,
            order,
            size,
            limit: BATCH_ITEMS,
            most: if source.capture.lookups.is_empty() { BATCH_ITEMS } else { ROWS_WITH_LOOKUPS },
            floor: (engine == Engine::Postgres).then(Floor::default),
            oversized: BTreeMap::new(),
            has_unordered: false,
            empty_reads: 0,
            rechecked: None,
        })
    }

    /// Reads a batch, skipping the sorted `left_out`: rows that were read before and are not deleted yet.
    pub async fn read(&mut self, left_out: &[i64]) -> Result<Batch> {
        self.db.check_file()?;
        Ok(self.read_batch(left_out, &[]).await.context("cannot read the outbox")?.0)
    }

    /// Does what [`Self::delete`] and then [`Self::read`] do, and returns both results.
    pub async fn delete_and_read(&mut self, orders: &[i64], left_out: &[i64]) -> Result<(bool, Batch)> {
        if self.db.engine != Engine::MySql || orders.is_empty() {
            return Ok((self.delete(orders).await?, self.read(left_out).await?));
        }
        // MySQL's delete is slow, so it follows the read in one message and runs while the rows are decoded.
        let read = self.read_batch(&[orders, left_out].concat(), &self.deletes(orders)).await;
        let (batch, deleted) = read.context("cannot delete from the outbox, or read it")?;
        let all_deleted = deleted >= orders.len() as u64;
        // A batch that skipped rows which are still there would make them seem gone, and later new.
        Ok((all_deleted, if all_deleted { batch } else { self.read(left_out).await? }))
    }

    /// The `deletes` are sent behind the query, and the number of rows that they took is returned too.
    async fn read_batch(&mut self, left_out: &[i64], deletes: &[String]) -> Result<(Batch, u64)> {
        if self.rechecked.is_none_or(|at| at.elapsed() > RECHECK) {
            self.recheck().await?;
        }
        let lowest = match &mut self.floor {
            Some(floor) => Some(floor.before_read(&mut self.db, &self.table, &self.order).await?),
            None => None,
        };
        if self.empty_reads >= GLANCE_AFTER && self.glance_finds_nothing(lowest).await? {
            self.floor.iter_mut().for_each(|floor| floor.after_read(None));
            return Ok((Batch { rows: Vec::new(), reached_end: true }, 0));
        }
        let lowest = lowest.map(|id| id.to_string());
        let Self { select_small: (start, end), order, limit, .. } = self;
        let mut skipped: Vec<i64> = self.oversized.keys().chain(left_out).copied().collect();
        skipped.sort_unstable();
        // The test is written with `is false`, so that no planner turns it into ranges and sorts their rows.
        let skip = if skipped.is_empty() {
            format!("{order} is not null")
        } else {
            format!("({}) is false", dialect::among(order, &skipped))
        };
        let parameters = Vec::from_iter(lowest.as_deref());
        let above = if lowest.is_some() { format!(" and {order} >= $1::bigint") } else { String::new() };
        let sql = format!("{start} where {skip}{above} order by outbox.{order} limit {limit}{end}");

        let (mut rows, mut large, mut bytes, mut seen) = (Vec::new(), Vec::new(), 0, 0);
        let width = self.layout.columns.len();
        let keep = |cells: &dyn Cells| {
            let (order, size) = (cells.integer(0)?, usize::try_from(cells.integer(1)?)?);
            seen += 1;
            if size > ROW_BYTES {
                self.oversized.insert(order, size);
            } else if bytes < BATCH_BYTES {
                bytes += size;
                large.extend((size > SMALL_ROW).then_some(order));
                rows.push(read_row(cells, width)?);
            }
            Ok(())
        };
        let deleted = if deletes.is_empty() {
            let query = Query { repeated: left_out.is_empty(), parameters: &parameters, ..Query::new(&sql) };
            self.db.fetch(query, keep).await.map(|()| 0)?
        } else {
            self.db.run_script(&format!("{sql}; {}", deletes.join("; ")), keep).await?
        };
        // SQL does not promise the order of a subquery's rows, though PostgreSQL keeps it.
        rows.sort_by_key(|row| row.order);
        large.sort_unstable();
        if let Some(floor) = &mut self.floor {
            let first_read = rows.first().map(|row| row.order);
            floor.after_read(first_read.into_iter().chain(left_out.first().copied()).min());
        }
        let is_empty = seen == 0 && skipped.is_empty();
        self.empty_reads = if is_empty { self.empty_reads.saturating_add(1) } else { 0 };
        let reached_end = seen < self.limit && seen == rows.len();
        // Where rows are large, asking for thousands would measure the same ones again and again.
        let wanted = if bytes >= BATCH_BYTES { rows.len() } else { self.limit * 2 };
        self.limit = wanted.next_power_of_two().min(self.most);

        if !large.is_empty() {
            let mut whole = self.read_whole(&large, bytes).await?;
            let complete = |row: Row| {
                if large.binary_search(&row.order).is_ok() { whole.remove(&row.order) } else { Some(row) }
            };
            rows = rows.into_iter().filter_map(complete).collect();
        }
        Ok((Batch { rows, reached_end }, deleted))
    }

    /// The query has no parameter and no column, so that the database need not plan it again.
    async fn glance_finds_nothing(&mut self, lowest: Option<i64>) -> Result<bool> {
        let (Self { db, table, order, .. }, mut is_empty) = (self, true);
        let test = lowest.filter(|id| *id > i64::MIN).map_or("is not null".into(), |id| format!(">= {id}"));
        let sql = format!("select 1 from {table} where {order} {test} order by {order} limit 1");
        let note_row = |_: &dyn Cells| {
            is_empty = false;
            Ok(())
        };
        db.fetch(Query { repeated: true, ..Query::new(&sql) }, note_row).await?;
        Ok(is_empty)
    }

    async fn read_whole(&mut self, orders: &[i64], bytes: usize) -> Result<HashMap<i64, Row>> {
        let sql = format!("{} where {} in ({})", self.select_whole, self.order, list(orders, ","));
        let extra_time = Duration::from_secs(bytes as u64 / SLOWEST_BYTES_PER_SECOND);
        let (mut rows, width) = (HashMap::new(), self.layout.columns.len());
        let keep = |cells: &dyn Cells| read_row(cells, width).map(|row| drop(rows.insert(row.order, row)));
        self.db.fetch(Query { extra_time, ..Query::new(&sql) }, keep).await?;
        Ok(rows)
    }

    async fn recheck(&mut self) -> Result<()> {
        let Self { db, table, order, size, oversized, .. } = self;
        self.has_unordered =
            db.text(&format!("select 'yes' from {table} where {order} is null limit 1")).await?.is_some();
        if !oversized.is_empty() {
            let orders = list(&std::mem::take(oversized).into_keys().collect::<Vec<_>>(), ",");
            let number = as_integer(db.engine, order);
            let sql = format!("select {number}, {size} from {table} where {order} in ({orders})");
            db.fetch(Query::new(&sql), |cells| {
                let size = usize::try_from(cells.integer(1)?)?;
                oversized.extend((size > ROW_BYTES).then_some((cells.integer(0)?, size)));
                Ok(())
            })
            .await?;
        }
        self.rechecked = Some(Instant::now());
        Ok(())
    }

    /// Returns true if each of the rows was there to be deleted.
    pub async fn delete(&mut self, orders: &[i64]) -> Result<bool> {
        let mut deleted = 0;
        for sql in self.deletes(orders) {
            deleted += self.db.execute(&sql).await.context("cannot delete from the outbox")?;
        }
        self.floor.iter_mut().for_each(|floor| floor.after_delete(orders));
        Ok(deleted >= orders.len() as u64)
    }

    fn deletes(&self, orders: &[i64]) -> Vec<String> {
        let index = self.layout.order().unique.as_deref().unwrap_or_default();
        dialect::deletes(self.db.engine, &self.table, &self.order, index, orders)
    }

    /// Counts the rows. Beyond [`COUNTED_ROWS`] it goes by their numbers, which may have gaps.
    pub async fn depth(&mut self) -> Result<u64> {
        let Self { db, table, order, .. } = self;
        let newest = format!("select {order} from {table} order by {order} desc limit {COUNTED_ROWS}");
        match number(db, format!("(select count(*) from ({newest}) newest)")).await? {
            COUNTED_ROWS => {
                let span =
                    format!("((select max({order}) from {table}) - (select min({order}) from {table}) + 1)");
                Ok(COUNTED_ROWS.max(number(db, span).await?))
            }
            count => Ok(count),
        }
    }

    /// Names the rows that stay in the table.
    pub fn left_in_place(&self) -> Option<String> {
        let name = &self.layout.order().name;
        let named: Vec<i64> = self.oversized.keys().copied().take(20).collect();
        let limit = ROW_BYTES / MIB;
        let oversized =
            format!("rows above the limit of {limit} MiB are left in place: {name} {}", list(&named, ", "));
        let unordered = format!("rows whose \"{name}\" is null are left in place");
        let notes = [(!named.is_empty()).then_some(oversized), self.has_unordered.then_some(unordered)];
        notes.into_iter().flatten().reduce(|all, note| format!("{all}; {note}"))
    }

    pub async fn close(self) {
        self.db.close().await;
    }
}

async fn number(db: &mut Connection, expression: String) -> Result<u64> {
    let rows = db.texts(&format!("select {}", as_integer(db.engine, &expression))).await?;
    Ok(rows.concat().pop().flatten().map_or(Ok(0), |text| text.parse())?)
}

fn read_row(cells: &dyn Cells, width: usize) -> Result<Row> {
    let mut row = Row::new(cells.integer(0)?);
    for column in 2..width + 2 {
        row.push(cells.bytes(column)?);
    }
    Ok(row)
}
