//! Reads through one of the logs' tables for the rows that may hold one of some ids.

use std::ops::ControlFlow;

use aho_corasick::AhoCorasick;
use anyhow::Result;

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
    pub json: &'static str,
}

pub(crate) const EVENT_BATCHES: Table = Table { name: "event_batches", log: "source", json: "events" };
pub(crate) const ENTRY_CHUNKS: Table = Table { name: "entry_chunks", log: "route", json: "entries" };
pub(crate) const GROUPS: Table = Table { name: "commits", log: "route", json: "ids" };

pub(crate) struct FoundRow {
    pub rowid: i64,
    /// The row belongs to the source or the route of this name.
    pub log: String,
    pub json: Vec<u8>,
}

pub(crate) struct Scan<'a> {
    journal: &'a Journal,
    table: Table,
    searcher: &'a AhoCorasick,
    after: i64,
}

/// Builds a searcher that finds out quickly whether some JSON can hold one of the ids.
pub(crate) fn searcher<'a>(ids: impl Iterator<Item = &'a str>) -> Result<AhoCorasick> {
    let quoted = ids.map(serde_json::to_string).collect::<Result<Vec<_>, _>>()?;
    Ok(AhoCorasick::builder().ascii_case_insensitive(true).build(quoted)?)
}

impl<'a> Scan<'a> {
    pub fn new(journal: &'a Journal, table: Table, searcher: &'a AhoCorasick) -> Self {
        Self { journal, table, searcher, after: 0 }
    }

    /// Returns what one more read has found, which may be nothing, or `None` at the table's end.
    pub async fn next(&mut self) -> Result<Option<Vec<FoundRow>>> {
        let (Table { name, log, json }, before) = (self.table, self.after);
        let text = format!(
            "select rowid, {log}, {json} from {name} where rowid > $1 order by rowid limit {ROWS_PER_READ}"
        );
        let (mut found, mut bytes) = (Vec::new(), 0);
        let search = |(rowid, log, json): (i64, String, Vec<u8>)| {
            self.after = rowid;
            if self.searcher.is_match(&json) {
                bytes += json.len();
                found.push(FoundRow { rowid, log, json });
            }
            if bytes < BATCH_BYTES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        sql(text).bind(before).each(self.journal.readers(), search).await.reading()?;
        Ok((self.after > before).then_some(found))
    }
}
