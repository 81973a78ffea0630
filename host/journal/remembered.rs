//! Lookups' last answers.

use std::collections::HashMap;

use anyhow::Result;

use super::{Journal, JournalContext, Write};

#[derive(Clone, PartialEq)]
pub(crate) struct Remembered {
    /// Whose it is, so that an erasure finds it.
    pub subject: Option<String>,
    /// Empty if the key has never had one.
    pub answer: Vec<(String, String)>,
}

impl Journal {
    pub async fn remembered(
        &self,
        source: &str,
        lookup: &str,
        keys: &[&str],
    ) -> Result<HashMap<String, Remembered>> {
        let query = sqlx::query_as(
            "select key, subject, answer from remembered
             where source = $1 and lookup = $2 and key in (select value from json_each($3))",
        );
        let query = query.bind(source).bind(lookup).bind(serde_json::to_string(keys)?);
        let rows: Vec<(String, Option<String>, String)> = query.fetch_all(self.readers()).await.reading()?;
        let read = |(key, subject, answer): (_, _, String)| {
            Ok((key, Remembered { subject, answer: serde_json::from_str(&answer)? }))
        };
        rows.into_iter().map(read).collect()
    }
}

impl Write<'_> {
    /// Each has its lookup and its key.
    pub async fn remember_answers(
        &mut self,
        source: &str,
        answers: &[(&str, String, Remembered)],
    ) -> Result<()> {
        if answers.is_empty() {
            return Ok(());
        }
        let row = |(lookup, key, own): &(&str, String, Remembered)| {
            Ok(serde_json::json!([lookup, key, own.subject, serde_json::to_string(&own.answer)?]))
        };
        let rows = serde_json::to_string(&answers.iter().map(row).collect::<Result<Vec<_>>>()?)?;
        let query = sqlx::query(
            "insert into remembered (source, lookup, key, subject, answer)
             select $1, value ->> 0, value ->> 1, value ->> 2, value ->> 3 from json_each($2) where true
             on conflict (source, lookup, key) do update set subject = excluded.subject, answer = excluded.answer",
        );
        query.bind(source).bind(rows).execute(&mut self.db).await.writing().map(drop)
    }
}
