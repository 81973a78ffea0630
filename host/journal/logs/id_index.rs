//! Finds the rows of a log that may hold an id, without reading the log.
//!
//! Once a log has grown by a span, the upkeep sorts the fingerprints of its rows into buckets, one row each. A search
//! reads one small row of each span, and then the log's rows beyond the last span. A posting keeps three bytes of its
//! fingerprint, which says too little of an id to matter after an erasure.

use std::collections::{BTreeSet, HashSet};
use std::ops::ControlFlow;

use anyhow::Result;

use super::checked::{self, BUCKETS};
use super::encoding::{Fingerprint, decode, fingerprint, fingerprints};
use super::scan::{ENTRY_CHUNKS, EVENT_BATCHES, Searcher, Table};
use super::usual_items::Item;
use crate::journal::db::{row::values, sql::insert_all};
use crate::journal::{Connection, Journal, JournalContext, Write, sql};
use crate::model::{Entry, Event};

/// A span closes at this many fingerprints, which bounds the memory that making it takes.
const MOST_POSTINGS: usize = 100_000;
const ROWS_PER_READ: i64 = 512;

/// A posting has two more bytes of the fingerprint, and the distance of its row's key from the one before.
type Posting = ([u8; 2], u64);

#[derive(Clone, Copy)]
pub(in crate::journal) struct Index {
    table: Table,
    /// The rows are added in the order of this column.
    key: &'static str,
    /// A span is made once the keys have come this far beyond the last one.
    keys_per_span: i64,
    fingerprints_of_json: fn(&[u8]) -> Result<Vec<Fingerprint>>,
}

pub(in crate::journal) const OF_EVENTS: Index = Index {
    table: EVENT_BATCHES,
    key: "last_seq",
    keys_per_span: 65_536,
    fingerprints_of_json: fingerprints_of_json::<Event>,
};
pub(in crate::journal) const OF_ENTRIES: Index = Index {
    table: ENTRY_CHUNKS,
    key: "rowid",
    keys_per_span: 4096,
    fingerprints_of_json: fingerprints_of_json::<Entry>,
};

fn fingerprints_of_json<T: Item>(row: &[u8]) -> Result<Vec<Fingerprint>> {
    Ok(decode::<T>(row)?.iter().flat_map(|item| item.names().ids().map(fingerprint)).collect())
}

impl Index {
    async fn indexed_through(self, db: &mut Connection) -> Result<i64> {
        let query = sql("select coalesce(max(last_key), 0) from id_index where log = $1 and bucket = 0");
        query.bind(self.table.name).fetch_one(db).await.reading()
    }

    /// Gives the keys of the rows that may hold one of the ids. A damaged row may hold any.
    pub async fn candidates(self, db: &mut Connection, ids: &[&str]) -> Result<BTreeSet<i64>> {
        let (through, mut keys) = (self.indexed_through(db).await?, BTreeSet::new());
        let mut by_bucket = vec![HashSet::new(); BUCKETS];
        for [bucket, first, second, _] in ids.iter().map(|id| fingerprint(id)) {
            by_bucket[usize::from(bucket)].insert([first, second]);
        }
        let mut unindexed = BTreeSet::from([(through + 1, i64::MAX)]);
        for (bucket, wanted) in (0i64..).zip(&by_bucket).filter(|(_, wanted)| !wanted.is_empty()) {
            let in_span = |(first, last, row): (i64, i64, Vec<u8>)| {
                let mut key = first;
                let postings = checked::decode::<Vec<Posting>>(&row)
                    .inspect_err(|_| _ = unindexed.insert((first, last)));
                for (rest, distance) in postings.into_iter().flatten() {
                    key += distance.cast_signed();
                    keys.extend(wanted.contains(&rest).then_some(key));
                }
                ControlFlow::Continue(())
            };
            let query =
                sql("select first_key, last_key, postings from id_index where log = $1 and bucket = $2");
            query.bind(self.table.name).bind(bucket).each(&mut *db, in_span).await.reading()?;
        }
        let searcher = Searcher::new(ids.iter().copied())?;
        for (first, last) in unindexed {
            self.visit_rows(db, first - 1, last, |key, row| {
                keys.extend(searcher.may_be_in(self.table, row).then_some(key));
                ControlFlow::Continue(())
            })
            .await?;
        }
        Ok(keys)
    }

    /// It reads a few rows at a time, so that no reader stays open for long.
    async fn visit_rows(
        self,
        db: &mut Connection,
        mut after: i64,
        last: i64,
        mut visit: impl FnMut(i64, &[u8]) -> ControlFlow<()>,
    ) -> Result<()> {
        let (Self { table: Table { name, column, .. }, key, .. }, mut count) = (self, ROWS_PER_READ);
        let query = format!(
            "select {key}, {column} from {name} where {key} > $1 and {key} <= $2 order by {key} limit $3"
        );
        let mut is_done = false;
        while std::mem::take(&mut count) == ROWS_PER_READ && !is_done {
            let query = sql(query.clone()).bind(after).bind(last).bind(ROWS_PER_READ);
            // A reply is read to its end, so that the connection can be used again.
            let each = |(key, row): (i64, Vec<u8>)| {
                (after, count, is_done) = (key, count + 1, is_done || visit(key, &row).is_break());
                ControlFlow::Continue(())
            };
            query.each(&mut *db, each).await.reading()?;
        }
        Ok(())
    }

    async fn add_span(self, journal: &Journal) -> Result<bool> {
        let (Self { table, key, .. }, mut borrowed) = (self, journal.readers().borrow().await.reading()?);
        let (db, name) = (borrowed.db(), table.name);
        let (through, retired) = (self.indexed_through(db).await?, retirements(db).await?);
        let ends = format!(
            "select coalesce((select min({key}) from {name} where {key} > $1), 0), coalesce((select max({key}) from {name}), 0)"
        );
        let (first, newest): (i64, i64) = sql(ends).bind(through).fetch_one(&mut *db).await.reading()?;
        if first == 0 || newest - first < self.keys_per_span {
            borrowed.is_clean = true;
            return Ok(false);
        }
        let (mut buckets, mut last, mut count) = (vec![(first, Vec::<Posting>::new()); BUCKETS], first, 0);
        self.visit_rows(db, through, newest, |key, row| {
            let own = match fingerprints(row) {
                Ok(Some(all)) => Ok(all.to_vec()),
                Ok(None) => (self.fingerprints_of_json)(row),
                Err(error) => Err(error),
            };
            for [bucket, one, other, _] in own.inspect_err(|_| journal.note_damage()).into_iter().flatten() {
                let (before, postings) = &mut buckets[usize::from(bucket)];
                postings.push(([one, other], (key - std::mem::replace(before, key)).unsigned_abs()));
                count += 1;
            }
            last = key;
            if count < MOST_POSTINGS { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        })
        .await?;
        borrowed.is_clean = true;
        drop(borrowed);
        let row = |(bucket, (_, postings)): (i64, _)| {
            Ok(values![name, bucket, first, last, checked::encode(&postings)?])
        };
        let rows = (0..).zip(buckets).map(row).collect::<Result<_>>()?;
        let mut write = journal.write().await?;
        if (through, retired)
            == (self.indexed_through(&mut write.db).await?, retirements(&mut write.db).await?)
        {
            let into = "id_index (log, bucket, first_key, last_key, postings)";
            insert_all(&mut write.db, into, rows, "").await.writing()?;
        }
        write.commit().await.map(|()| true)
    }

    /// Deletes the spans whose rows have all been pruned.
    async fn prune(self, journal: &Journal) -> Result<()> {
        let Self { table: Table { name, .. }, key, .. } = self;
        let query = format!(
            "select last_key from id_index where log = $1 and bucket = 0 \
             and not exists (select 1 from {name} where {key} between first_key and last_key) limit 64"
        );
        for last in sql(query).bind(name).fetch_all::<i64>(journal.readers()).await.reading()? {
            let mut write = journal.write().await?;
            let delete = sql("delete from id_index where log = ? and last_key = ? and bucket in ")
                .bind(name)
                .bind(last);
            delete.list(0..BUCKETS as i64).execute(&mut write.db).await.writing()?;
            write.commit().await?;
        }
        Ok(())
    }
}

/// No route can have the name of this log, whose head counts the times that chunks' keys were set free.
const RETIREMENTS: &str = "#retired";

async fn retirements(db: &mut Connection) -> Result<Option<i64>> {
    sql("select last_seq from heads where log = $1").bind(RETIREMENTS).fetch_optional(db).await.reading()
}

impl Write<'_> {
    /// SQLite gives the keys of the newest chunks out again once those are deleted, so no span may cover them.
    pub(in crate::journal) async fn unindex_deleted_chunks(&mut self) -> Result<()> {
        self.advance(RETIREMENTS, 1).await?;
        let delete = "delete from id_index where log = $1 and last_key > (select coalesce(max(rowid), 0) from entry_chunks)";
        sql(delete).bind(ENTRY_CHUNKS.name).defer(&mut self.db).await.writing()
    }
}

impl Journal {
    /// Adds a span to each index that lacks one, and returns true if any did.
    pub async fn index_ids(&self) -> Result<bool> {
        Ok(OF_EVENTS.add_span(self).await?
            | OF_ENTRIES.add_span(self).await?
            | self.index_disclosures().await?)
    }

    pub async fn prune_id_index(&self) -> Result<()> {
        OF_EVENTS.prune(self).await?;
        OF_ENTRIES.prune(self).await
    }

    pub(in crate::journal) async fn candidates(&self, index: Index, ids: &[&str]) -> Result<BTreeSet<i64>> {
        let mut borrowed = self.readers().borrow().await.reading()?;
        index.candidates(borrowed.db(), ids).await.inspect(|_| borrowed.is_clean = true)
    }
}
