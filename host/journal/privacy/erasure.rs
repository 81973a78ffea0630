//! Does the immediate part of an erasure: hides the subject, and deletes its parked items.

use std::collections::BTreeSet;
use std::ops::ControlFlow;

use aho_corasick::AhoCorasick;
use anyhow::Result;
use serde_json::Value;

use crate::journal::{JournalContext, Signal, Write, sql};
use crate::model::{Event, Seq};

/// An id this long does not turn up inside another word by chance.
const DISTINCTIVE_BYTES: usize = 16;

/// Builds a searcher that finds out quickly whether some JSON can hold one of the ids.
pub(crate) fn searcher<'a>(ids: impl Iterator<Item = &'a str>) -> Result<AhoCorasick> {
    let escaped = |id| serde_json::to_string(id).map(|quoted| quoted[1..quoted.len() - 1].to_owned());
    Ok(AhoCorasick::new(ids.map(escaped).collect::<Result<Vec<_>, _>>()?)?)
}

impl Write<'_> {
    pub(in crate::journal) async fn erase(&mut self, tombstones: Vec<&Event>) -> Result<()> {
        if tombstones.is_empty() {
            return Ok(());
        }
        for tombstone in &tombstones {
            let insert = sql("insert into erasures (id, event) values ($1, $2)");
            insert.bind(&tombstone.uuid).bind(tombstone.place().0).execute(&mut self.db).await.writing()?;
            for forget in [
                "delete from remembered where subject = $1",
                "delete from backfills where subject = $1",
                "delete from copies where subject = $1",
            ] {
                sql(forget).bind(&tombstone.uuid).execute(&mut self.db).await.writing()?;
            }
        }
        let searcher = searcher(tombstones.iter().map(|tombstone| tombstone.uuid.as_str()))?;
        let mut to_delete = Vec::new();
        let mut consider = |(id, event, item): (i64, i64, Vec<u8>)| {
            let found = searcher.find_overlapping_iter(&item).map(|found| found.pattern().as_usize());
            let found: BTreeSet<usize> =
                found.filter(|index| Seq(event) < tombstones[*index].place()).collect();
            let is_named = |item: Value| found.iter().any(|index| mentions(&item, &tombstones[*index].uuid));
            let is_erased = !found.is_empty() && serde_json::from_slice(&item).ok().is_none_or(is_named);
            to_delete.extend(is_erased.then_some(id));
            ControlFlow::Continue(())
        };
        sql("select id, event, item from parked").each(&mut self.db, &mut consider).await.reading()?;
        self.announce_suppressions().await?;
        for id in to_delete {
            sql("delete from parked where id = $1").bind(id).execute(&mut self.db).await.writing()?;
        }

        // The subject is hidden before the commit, so that no one can be served the tombstone and then the
        // subject. If the commit fails, the tombstone is only read again.
        for tombstone in tombstones {
            self.journal.shared.suppressions.write().erase(tombstone.uuid.clone(), tombstone.place());
        }
        self.signals.push(Signal::Erasures);
        Ok(())
    }
}

/// A short id counts only as a whole word: erasing `p1` must not delete what is parked of `p12`.
fn mentions(item: &Value, id: &str) -> bool {
    /// These members hold times, feedweir's ids or a row's number: patient 7 has nothing to do with row 7.
    const NUMBERING: [&str; 3] = ["id", "time", "occurred_at"];
    let is_distinctive = id.len() >= DISTINCTIVE_BYTES;
    let in_word = |c: char| c.is_alphanumeric() || c == '-' || c == '_';
    match item {
        Value::String(text) => text.match_indices(id).any(|(at, _)| {
            is_distinctive || !(text[..at].ends_with(in_word) || text[at + id.len()..].starts_with(in_word))
        }),
        Value::Array(items) => items.iter().any(|item| mentions(item, id)),
        Value::Object(members) => members.iter().any(|(name, item)| {
            (is_distinctive || !NUMBERING.contains(&name.as_str())) && mentions(item, id)
        }),
        _ => false,
    }
}
