//! Stores the last answer that each lookup gave for a key.

use std::collections::HashMap;

use anyhow::Result;

use crate::journal::db::{row::values, sql::insert_all};
use crate::journal::{Journal, JournalContext, Write, sql};
use crate::model::Names;
use crate::model::limits::KEY_BYTES;

#[derive(Clone, PartialEq)]
pub(crate) struct Remembered {
    /// The subject is kept so that an erasure finds the answer.
    pub subject: Option<String>,
    /// The list is empty if the key has never had an answer.
    pub answer: Vec<(String, String)>,
}

impl Journal {
    pub async fn remembered(
        &self,
        source: &str,
        lookup: &str,
        keys: &[&str],
    ) -> Result<HashMap<String, Remembered>> {
        let query = "select key, subject, answer from remembered where source = ? and lookup = ? and key in ";
        let query = sql(query).bind(source).bind(lookup).list(keys.iter().copied());
        let rows: Vec<(String, Option<String>, String)> = query.fetch_all(self.readers()).await.reading()?;
        let read = |(key, subject, answer): (_, _, String)| {
            Ok((key, Remembered { subject, answer: serde_json::from_str(&answer)? }))
        };
        rows.into_iter().map(read).collect()
    }
}

impl Write<'_> {
    /// Each answer comes with the name of its lookup and with its key. A mark may keep it out.
    pub async fn remember_answers(
        &mut self,
        source: &str,
        answers: &[(&str, String, Remembered)],
    ) -> Result<()> {
        let mut rows = Vec::new();
        for (lookup, key, remembered) in answers.iter().filter(|(_, key, _)| key.len() <= KEY_BYTES) {
            let owner = remembered.subject.as_deref().unwrap_or(key);
            if self.journal.stops_recording(Names { source: Some(source), subject: None, uuid: owner }) {
                continue;
            }
            let answer = serde_json::to_string(&remembered.answer)?;
            rows.push(values![source, *lookup, key, &remembered.subject, answer]);
        }
        let end = " on conflict (source, lookup, key) \
            do update set subject = excluded.subject, answer = excluded.answer";
        let into = "remembered (source, lookup, key, subject, answer)";
        insert_all(&mut self.db, into, rows, end).await.writing()
    }
}
