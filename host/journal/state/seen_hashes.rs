//! Recognises what a server serves a second time.

use std::collections::HashSet;

use anyhow::Result;

use crate::journal::db::sql::insert_all;
use crate::journal::{Journal, JournalContext, Write, sql};
use crate::model::limits::BATCH_ITEMS;

/// For each source. A backup that is restored takes it back by fewer, or those come again as new.
const REMEMBERED: i64 = 100_000;

impl Journal {
    /// Those of the hashes that the source has journalled.
    pub async fn seen(&self, source: &str, hashes: &[i64]) -> Result<HashSet<i64>> {
        let mut found = HashSet::new();
        for hashes in hashes.chunks(BATCH_ITEMS) {
            let query = sql("select hash from seen where source = ? and hash in ")
                .bind(source)
                .list(hashes.iter().copied());
            found.extend(query.fetch_all::<i64>(self.readers()).await.reading()?);
        }
        Ok(found)
    }
}

impl Write<'_> {
    pub async fn remember(&mut self, source: &str, hashes: &[i64]) -> Result<()> {
        let last = sql("select coalesce(max(number), 0) from seen where source = $1").bind(source);
        let last: i64 = last.fetch_one(&mut self.db).await.reading()?;
        let rows =
            (last + 1..).zip(hashes).map(|(number, hash)| vec![source.into(), number.into(), (*hash).into()]);
        insert_all(&mut self.db, "seen (source, number, hash)", rows.collect(), "").await.writing()?;
        let forget =
            sql("delete from seen where source = $1 and number <= $2").bind(source).bind(last - REMEMBERED);
        forget.execute(&mut self.db).await.writing().map(drop)
    }
}
