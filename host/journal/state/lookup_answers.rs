//! Stores the last answer that each lookup gave for a key.

use std::collections::HashMap;

use anyhow::Result;

use crate::journal::db::{row::values, sql::insert_all};
use crate::journal::{Journal, JournalContext, Write, sql};
use crate::model::limits::KEY_BYTES;
use crate::model::{Names, ids};

const AWAIT_PURGE_MICROS: i64 = 90 * 86_400_000_000;

#[derive(Clone, PartialEq)]
pub(crate) struct Remembered {
    /// The subject is kept so that an erasure finds the answer.
    pub subject: Option<String>,
    /// The list is empty if the key has never had an answer.
    pub answer: Vec<(String, String)>,
    /// This is only what an erasure has left of the answer.
    pub is_erased: bool,
}

impl Journal {
    pub async fn remembered(
        &self,
        source: &str,
        lookup: &str,
        keys: &[&str],
    ) -> Result<HashMap<String, Remembered>> {
        let query = "select key, subject, answer, erased_at from remembered where source = ? and lookup = ? and key in ";
        let query = sql(query).bind(source).bind(lookup).list(keys.iter().copied());
        let rows: Vec<(String, Option<String>, String, Option<i64>)> =
            query.fetch_all(self.readers()).await.reading()?;
        let read = |(key, subject, answer, erased_at): (_, _, String, Option<_>)| {
            Ok((
                key,
                Remembered {
                    subject,
                    answer: serde_json::from_str(&answer)?,
                    is_erased: erased_at.is_some(),
                },
            ))
        };
        rows.into_iter().map(read).collect()
    }

    /// Deletes what erasures have left of answers, once no purge can be expected any more.
    pub async fn prune_erased_answers(&self) -> Result<()> {
        let before = jiff::Timestamp::now().as_microsecond() - AWAIT_PURGE_MICROS;
        let query = sql("select erased_at from remembered where erased_at < $1 limit 1").bind(before);
        if query.fetch_optional::<i64>(self.readers()).await.reading()?.is_none() {
            return Ok(());
        }
        let mut write = self.write().await?;
        sql("delete from remembered where erased_at < $1")
            .bind(before)
            .execute(&mut write.db)
            .await
            .writing()?;
        write.commit().await
    }
}

impl Write<'_> {
    /// The application may delete an erased subject's rows later, when no lookup can tell any more whose they were.
    /// So a key keeps the erased id, which its tombstone has anyway, and its kind. The rest goes.
    pub(in crate::journal) async fn erase_answers(&mut self, source: Option<&str>, id: &str) -> Result<()> {
        let delete =
            sql("delete from remembered where coalesce(source = ?, true) and subject in ").bind(source);
        let delete = delete.list(ids::spellings(id)).then(" returning source, lookup, key, subject, answer");
        let deleted: Vec<(String, String, String, String, String)> =
            delete.fetch_all(&mut self.db).await.writing()?;
        let mut rows = Vec::new();
        for (source, lookup, key, subject, answer) in deleted {
            let mut answer: Vec<(String, String)> = serde_json::from_str(&answer).unwrap_or_default();
            answer.retain(|(name, value)| name == "kind" || ids::is_same(value, id));
            // Any other key may be a resource's own id.
            if !answer.is_empty() && key.bytes().all(|byte| byte.is_ascii_digit()) {
                answer.extend(
                    answer
                        .iter()
                        .all(|(name, _)| name != "subject")
                        .then(|| ("subject".into(), subject.clone())),
                );
                rows.push(values![
                    source,
                    lookup,
                    key,
                    subject,
                    serde_json::to_string(&answer)?,
                    self.now_micros
                ]);
            }
        }
        insert_all(&mut self.db, "remembered (source, lookup, key, subject, answer, erased_at)", rows, "")
            .await
            .writing()
    }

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
            do update set subject = excluded.subject, answer = excluded.answer, erased_at = null";
        let into = "remembered (source, lookup, key, subject, answer)";
        insert_all(&mut self.db, into, rows, end).await.writing()
    }
}
