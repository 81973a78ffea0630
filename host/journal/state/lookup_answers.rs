//! Lookups' last answers.

use std::collections::HashMap;

use anyhow::Result;

use crate::journal::db::sql::insert_all;
use crate::journal::{Journal, JournalContext, Write, sql};
use crate::model::limits::KEY_BYTES;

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
        let query =
            sql("select key, subject, answer from remembered where source = ? and lookup = ? and key in ");
        let query = query.bind(source).bind(lookup).list(keys.iter().copied());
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
        let mut rows = Vec::new();
        for (lookup, key, own) in answers.iter().filter(|(_, key, _)| key.len() <= KEY_BYTES) {
            rows.push(vec![
                source.into(),
                (*lookup).into(),
                key.into(),
                (&own.subject).into(),
                serde_json::to_string(&own.answer)?.into(),
            ]);
        }
        let end = " on conflict (source, lookup, key) do update set subject = excluded.subject, answer = excluded.answer";
        insert_all(&mut self.db, "remembered (source, lookup, key, subject, answer)", rows, end)
            .await
            .writing()
    }
}
