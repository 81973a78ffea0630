//! Recognises what a server serves a second time.

use std::collections::HashSet;

use anyhow::Result;

use super::{Journal, JournalContext, Write};

/// For each source. A backup that is restored takes it back by fewer, or those come again as new.
const REMEMBERED: i64 = 100_000;

impl Journal {
    /// Those of the hashes that the source has journalled.
    pub async fn seen(&self, source: &str, hashes: &[i64]) -> Result<HashSet<i64>> {
        let query = sqlx::query_scalar(
            "select hash from seen where source = $1 and hash in (select value from json_each($2))",
        );
        let found = query
            .bind(source)
            .bind(serde_json::to_string(hashes)?)
            .fetch_all(self.readers())
            .await
            .reading()?;
        Ok(found.into_iter().collect())
    }
}

impl Write<'_> {
    pub async fn remember(&mut self, source: &str, hashes: &[i64]) -> Result<()> {
        let last =
            sqlx::query_scalar("select coalesce(max(number), 0) from seen where source = $1").bind(source);
        let last: i64 = last.fetch_one(&mut self.db).await.reading()?;
        let insert = sqlx::query(
            "insert into seen (source, number, hash) select $1, $2 + 1 + key, value from json_each($3)",
        );
        insert
            .bind(source)
            .bind(last)
            .bind(serde_json::to_string(hashes)?)
            .execute(&mut self.db)
            .await
            .writing()?;
        let forget = sqlx::query("delete from seen where source = $1 and number <= $2")
            .bind(source)
            .bind(last - REMEMBERED);
        forget.execute(&mut self.db).await.writing().map(drop)
    }
}
