//! The entry log, as format `ferroehr` reads it: one envelope for each commit.

use std::ops::ControlFlow;

use anyhow::Result;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::publication::NewCommit;
use super::sql::insert_all;
use super::{Journal, JournalContext, Stretch, Write, sql};
use crate::model::limits::BATCH_BYTES;
use crate::model::{Domain, Draft, Entry, InCommit, Seq};

#[derive(Serialize, Deserialize)]
pub(crate) struct Commit {
    /// That of its last entry.
    pub seq: Seq,
    pub event: Seq,
    pub label: Label,
    pub ids: Vec<String>,
    /// A JSON object, as yet with no `seq`.
    pub envelope: String,
}

/// What a sink knows a commit by: all of it is its first entry's. Part of the journal's format.
#[derive(Serialize, Deserialize)]
pub(crate) struct Label {
    pub id: Uuid,
    pub kind: String,
    pub action: String,
    pub category: String,
}

/// None once the commit is scrubbed.
pub(super) fn read_ids(json: &[u8]) -> Option<Vec<String>> {
    serde_json::from_slice(json).ok()
}

impl Write<'_> {
    /// The entries have their numbers.
    pub(super) async fn add_commits(
        &mut self,
        route: &str,
        entries: &mut [Entry],
        commits: Vec<NewCommit>,
    ) -> Result<()> {
        let mut rows = Vec::new();
        for NewCommit { entries: range, domain, event, ids, envelope } in commits {
            let entries = &mut entries[range];
            let (first, last) = (entries[0].seq, entries[entries.len() - 1].seq);
            if self.journal.veil().erased(ids.iter().map(String::as_str), event) {
                entries.iter_mut().for_each(Entry::blank);
                continue;
            }
            for entry in entries.iter_mut() {
                let shared = ids.iter().any(|id| entry.ids().all(|own| own != id));
                entry.commit = Some(InCommit { last, shared });
            }
            let Draft { kind, action, category, .. } = entries[0].body.clone();
            let label = Label { id: entries[0].id, kind, action, category };
            let [first, last, event, count] =
                [first.0, last.0, event.0, last.0 - first.0 + 1].map(Into::into);
            let [ids, envelope] = [serde_json::to_vec(&ids)?, envelope.into()].map(Into::into);
            rows.push(vec![
                route.into(),
                first,
                last,
                domain.word().into(),
                event,
                count,
                ids,
                envelope,
                serde_json::to_string(&label)?.into(),
            ]);
        }
        let into = "commits (route, first_seq, last_seq, domain, event, unpruned, ids, envelope, label)";
        insert_all(&mut self.db, into, rows, "").await.writing()
    }
}

impl Journal {
    /// The next commits of one domain or of both, less those that are erased or withheld.
    pub async fn commits_after(
        &self,
        route: &str,
        domain: Option<Domain>,
        after: Seq,
        limit: usize,
    ) -> Result<Stretch<Commit>> {
        let head = self.entry_head(route).await?;
        macro_rules! select {
            ($test:literal) => {
                concat!(
                    "select last_seq, event, ids, envelope, label from commits where route = $1 and last_seq > $2 and last_seq <= $3 ",
                    $test,
                    " order by last_seq limit $4"
                )
            };
        }
        let text = if domain.is_some() {
            select!("and domain = $5")
        } else {
            select!("and cast($5 as text) is null")
        };
        let query = sql(text).bind(route).bind(after.0).bind(head.0).bind(i64::try_from(limit)?);
        let (mut rows, mut bytes) = (Vec::new(), 0);
        let keep = |row: (i64, i64, Vec<u8>, Vec<u8>, String)| {
            bytes += row.3.len();
            rows.push(row);
            if bytes < BATCH_BYTES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        query.bind(domain.map(Domain::word)).each(self.readers(), keep).await.reading()?;
        self.refresh_veil().await?;
        let last = rows.last().filter(|_| rows.len() == limit || bytes >= BATCH_BYTES);
        let (mut items, end) = (Vec::new(), last.map_or(head.max(after), |row| Seq(row.0)));
        for (seq, event, ids, envelope, label) in rows {
            if let Some(ids) = read_ids(&ids) {
                let (label, envelope) = (serde_json::from_str(&label)?, String::from_utf8(envelope)?);
                let commit = Commit { seq: Seq(seq), event: Seq(event), label, ids, envelope };
                items.extend(Some(commit).filter(|commit| !self.hides_commit(commit)));
            }
        }
        Ok(Stretch { items, end })
    }

    /// The `seq` of a domain's last commit.
    pub async fn last_commit(&self, route: &str, domain: Domain) -> Result<Seq> {
        let query = sql("select coalesce(max(last_seq), 0) from commits where route = $1 and domain = $2");
        query.bind(route).bind(domain.word()).fetch_one(self.readers()).await.reading().map(Seq)
    }

    /// The `seq` just before the first entry of a domain's next commit.
    pub async fn before_next_commit(&self, route: &str, domain: Domain, after: Seq) -> Result<Option<Seq>> {
        let query = "select first_seq - 1 from commits where route = $1 and domain = $2 and last_seq > $3 order by last_seq limit 1";
        let query = sql(query).bind(route).bind(domain.word()).bind(after.0);
        Ok(query.fetch_optional(self.readers()).await.reading()?.map(Seq))
    }

    pub(super) async fn commit_is_hidden(&self, route: &str, last: Seq) -> Result<bool> {
        let query = sql("select ids, event from commits where route = $1 and last_seq = $2");
        let row: Option<(Vec<u8>, i64)> =
            query.bind(route).bind(last.0).fetch_optional(self.readers()).await.reading()?;
        Ok(row.is_none_or(|(ids, event)| self.hides_ids(&ids, event)))
    }

    pub(super) fn hides_commit(&self, commit: &Commit) -> bool {
        self.veil().hides(commit.ids.iter().map(String::as_str), commit.event)
    }

    fn hides_ids(&self, json: &[u8], event: i64) -> bool {
        read_ids(json).is_none_or(|ids| self.veil().hides(ids.iter().map(String::as_str), Seq(event)))
    }
}
