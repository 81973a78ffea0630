//! Recognises what a server serves a second time.

use std::collections::HashSet;

use anyhow::Result;

use crate::journal::db::{row::values, sql::insert_all};
use crate::journal::{Journal, JournalContext, Write, sql};
use crate::model::limits::BATCH_ITEMS;

/// Each source keeps this many hashes. If a restored server goes back further, its items come again as new.
const REMEMBERED: i64 = 100_000;

impl Journal {
    /// Returns those of the hashes that the source has journalled.
    pub async fn seen_hashes(&self, source: &str, hashes: &[i64]) -> Result<HashSet<i64>> {
        let mut found = HashSet::new();
        for hashes in hashes.chunks(BATCH_ITEMS) {
            let query = sql("select hash from seen where source = ? and hash in ").bind(source);
            let query = query.list(hashes.iter().copied());
            found.extend(query.fetch_all::<i64>(self.readers()).await.reading()?);
        }
        Ok(found)
    }
}

impl Write<'_> {
    pub async fn remember_hashes(&mut self, source: &str, hashes: &[i64]) -> Result<()> {
        let last = sql("select coalesce(max(number), 0) from seen where source = $1").bind(source);
        let last: i64 = last.fetch_one(&mut self.db).await.reading()?;
        let rows = (last + 1..).zip(hashes).map(|(number, hash)| values![source, number, *hash]);
        insert_all(&mut self.db, "seen (source, number, hash)", rows.collect(), "").await.writing()?;
        let forget = sql("delete from seen where source = $1 and number <= $2");
        forget.bind(source).bind(last - REMEMBERED).execute(&mut self.db).await.writing().map(drop)
    }
}
