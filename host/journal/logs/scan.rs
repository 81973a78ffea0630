//! Reads through one of the logs' tables for the rows that may hold one of some ids.

use std::collections::HashSet;
use std::ops::ControlFlow;

use aho_corasick::AhoCorasick;
use anyhow::Result;

use super::encoding::{Fingerprint, fingerprint, fingerprints};
use crate::journal::{Journal, JournalContext, sql};
use crate::model::limits::BATCH_BYTES;

/// One read takes this many rows, so that no reader stays open for long.
const ROWS_PER_READ: usize = 512;

#[derive(Clone, Copy)]
pub(crate) struct Table {
    pub name: &'static str,
    /// This column says whose row it is.
    log: &'static str,
    /// This column is searched.
    pub column: &'static str,
}

pub(crate) const EVENT_BATCHES: Table = Table { name: "event_batches", log: "source", column: "events" };
pub(crate) const ENTRY_CHUNKS: Table = Table { name: "entry_chunks", log: "route", column: "entries" };
pub(crate) const GROUPS: Table = Table { name: "commits", log: "route", column: "ids" };

pub(crate) struct FoundRow {
    pub rowid: i64,
    /// The row belongs to the source or the route of this name.
    pub log: String,
    pub bytes: Vec<u8>,
}

pub(crate) struct Scan<'a> {
    journal: &'a Journal,
    table: Table,
    searcher: &'a Searcher,
    after: i64,
}

/// Finds out quickly whether a row can hold one of some ids.
pub(crate) struct Searcher {
    in_json: AhoCorasick,
    fingerprints: HashSet<Fingerprint>,
}

impl Searcher {
    pub fn new<'a>(ids: impl Iterator<Item = &'a str>) -> Result<Self> {
        let (quoted, fingerprints): (Vec<_>, _) =
            ids.map(|id| (serde_json::Value::from(id).to_string(), fingerprint(id))).unzip();
        Ok(Self { in_json: AhoCorasick::builder().ascii_case_insensitive(true).build(quoted)?, fingerprints })
    }

    /// A damaged row cannot be ruled out.
    pub fn may_be_in(&self, table: Table, row: &[u8]) -> bool {
        match if table.name == GROUPS.name { Ok(None) } else { fingerprints(row) } {
            Ok(Some(all)) => all.iter().any(|one| self.fingerprints.contains(one)),
            Ok(None) => self.in_json.is_match(row),
            Err(_) => true,
        }
    }
}

impl<'a> Scan<'a> {
    pub fn new(journal: &'a Journal, table: Table, searcher: &'a Searcher) -> Self {
        Self { journal, table, searcher, after: 0 }
    }

    /// Returns what one more read has found, which may be nothing, or `None` at the table's end.
    pub async fn next(&mut self) -> Result<Option<Vec<FoundRow>>> {
        let (Table { name, log, column }, before) = (self.table, self.after);
        let text = format!(
            "select rowid, {log}, {column} from {name} where rowid > $1 order by rowid limit {ROWS_PER_READ}"
        );
        let (mut found, mut bytes) = (Vec::new(), 0);
        let search = |(rowid, log, row): (i64, String, Vec<u8>)| {
            self.after = rowid;
            if self.searcher.may_be_in(self.table, &row) {
                bytes += row.len();
                found.push(FoundRow { rowid, log, bytes: row });
            }
            if bytes < BATCH_BYTES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        sql(text).bind(before).each(self.journal.readers(), search).await.reading()?;
        Ok((self.after > before).then_some(found))
    }
}
