//! Reads `event_records` and `chunking_history`. It changes nothing.

use anyhow::{Context, Result, ensure};
use jiff::Timestamp;

use super::EventRecords;
use crate::model::hash;
use crate::sources::feed_entry::FeedEntry;
use crate::sources::sql::capture::schema;
use crate::sources::sql::connection::{Connection, Query};
use crate::sources::sql::dialect::{as_bytes, as_integer, quote, quote_table};
use crate::sources::sql::row;

/// A row's columns hold a few kilobytes at most, so this limit bounds a batch's bytes too.
pub(crate) const ROWS: usize = 2000;
/// ICT4H's server uses this size where there is no `chunking_history`.
const DEFAULT_PAGE_SIZE: i64 = 5;

pub(crate) struct Record {
    pub id: i64,
    pub published: Option<Timestamp>,
    pub entry: FeedEntry,
}

pub(crate) struct Table<'a> {
    source: &'a EventRecords,
    db: Connection,
    select: String,
}

/// Each pair holds a rank, and the size that pages have from that rank on.
pub(crate) struct Chunking(Vec<(i64, i64)>);

impl<'a> Table<'a> {
    pub async fn open(source: &'a EventRecords) -> Result<Self> {
        let (mut db, name) = (Connection::open(&source.db).await?, &source.table);
        let columns =
            schema::columns(&mut db, name).await?.with_context(|| format!("there is no table \"{name}\""))?;
        let mut cells = vec![as_integer(db.engine, "id")];
        for wanted in ["uuid", "category", "title", "object", "timestamp", "tags"] {
            let column = columns.iter().find(|column| column.name.eq_ignore_ascii_case(wanted));
            // Tags came with a later version.
            ensure!(column.is_some() || wanted == "tags", "table \"{name}\" has no column \"{wanted}\"");
            cells.push(column.map_or("null".into(), |column| {
                as_bytes(db.engine, &quote(db.engine, &column.name), &column.sql_type)
            }));
        }
        let select = format!("select {} from {} records", cells.join(", "), quote_table(db.engine, name));
        Ok(Self { source, db, select })
    }

    /// Reads the rows that pass `test`, which is an SQL condition on `id`.
    pub async fn read(&mut self, test: &str, newest_first: bool) -> Result<Vec<Record>> {
        self.db.check_file()?;
        let order = if newest_first { "desc" } else { "asc" };
        let sql = format!("{} where {test} order by records.id {order} limit {ROWS}", self.select);
        let (mut records, zone) = (Vec::new(), &self.source.db.time_zone);
        let read = self.db.fetch(Query::new(&sql), |cells| {
            let text = |column| cells.text(column).map(Option::unwrap_or_default);
            let published = row::time::<Timestamp>(&text(5)?, zone).ok().flatten();
            let entry = FeedEntry {
                id: text(1)?,
                category: text(2)?,
                title: text(3)?,
                content: text(4)?,
                terms: text(6)?.split(',').map(|term| term.trim().to_owned()).collect(),
                time: published.map(Into::into),
                subject: None,
            };
            records.push(Record { id: cells.integer(0)?, published, entry });
            Ok(())
        });
        read.await.with_context(|| format!("cannot read \"{}\"", self.source.table))?;
        Ok(records)
    }

    pub async fn chunking(&mut self) -> Result<Chunking> {
        let prefix = self.source.table.split_once('.').map(|(schema, _)| format!("{schema}."));
        let table = prefix.unwrap_or_default() + "chunking_history";
        let mut ranges = Vec::new();
        if schema::columns(&mut self.db, &table).await?.is_some() {
            let (start, table) = (quote(self.db.engine, "start"), quote_table(self.db.engine, &table));
            let sql = format!("select {start}, chunk_length from {table} order by id");
            for row in self.db.texts(&sql).await.context("cannot read chunking_history")? {
                let number = |column: usize| row[column].as_ref()?.parse::<i64>().ok();
                let range = number(0).zip(number(1)).filter(|(start, length)| *start > 0 && *length > 0);
                let why = "chunking_history has a start or a length that is not above zero";
                ranges.push(range.context(why)?);
            }
        }
        let is_sorted = ranges.is_sorted_by_key(|(start, _)| *start);
        ensure!(is_sorted, "the starts in chunking_history do not rise with its ids");
        Ok(Chunking(if ranges.is_empty() { vec![(1, DEFAULT_PAGE_SIZE)] } else { ranges }))
    }
}

impl Chunking {
    /// Returns the page of a category's entry number `rank`. Pages and ranks both count from 1.
    pub fn page(&self, rank: i64) -> i64 {
        let ends = self.0.iter().skip(1).map(|(start, _)| start - 1).chain([rank]);
        let pages =
            |((start, size), end): (&(i64, i64), i64)| ((end.min(rank) - start + 1).max(0) + size - 1) / size;
        self.0.iter().zip(ends).map(pages).sum::<i64>().max(1)
    }
}

impl Record {
    /// The hash tells this row from another that has the same id, as can happen after a restore.
    pub fn hash(&self) -> i64 {
        let FeedEntry { id, category, content, .. } = &self.entry;
        hash(&[&self.id.to_string(), id, category, content])
    }
}
