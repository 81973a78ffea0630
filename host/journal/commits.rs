//! The entry log, as format `ferroehr` reads it: one envelope for each commit.

use anyhow::Result;
use futures_util::TryStreamExt;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::publication::NewCommit;
use super::{Journal, JournalContext, Stretch, Write};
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
            sqlx::query(
                "insert into commits (route, first_seq, last_seq, domain, event, unpruned, ids, envelope, label)
                 values ($1, $2, $3, $4, $5, $3 - $2 + 1, $6, $7, $8)",
            )
            .bind(route)
            .bind(first.0)
            .bind(last.0)
            .bind(domain.word())
            .bind(event.0)
            .bind(serde_json::to_vec(&ids)?)
            .bind(envelope.as_bytes()).bind(serde_json::to_string(&label)?)
            .execute(&mut self.db)
            .await
            .writing()?;
        }
        Ok(())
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
        let sql = if domain.is_some() { select!("and domain = $5") } else { select!("and $5 is null") };
        let query = sqlx::query_as(sql).bind(route).bind(after.0).bind(head.0).bind(i64::try_from(limit)?);
        let mut rows = query.bind(domain.map(Domain::word)).fetch(self.readers());
        let (mut items, mut count, mut bytes) = (Vec::new(), 0, 0);
        while let Some::<(i64, i64, Vec<u8>, Vec<u8>, String)>((seq, event, ids, envelope, label)) =
            rows.try_next().await.reading()?
        {
            (count, bytes) = (count + 1, bytes + envelope.len());
            if let Some(ids) = read_ids(&ids) {
                let (label, envelope) = (serde_json::from_str(&label)?, String::from_utf8(envelope)?);
                let commit = Commit { seq: Seq(seq), event: Seq(event), label, ids, envelope };
                items.extend(Some(commit).filter(|commit| !self.hides_commit(commit)));
            }
            if count == limit || bytes >= BATCH_BYTES {
                return Ok(Stretch { items, end: Seq(seq) });
            }
        }
        Ok(Stretch { items, end: head.max(after) })
    }

    /// The `seq` of a domain's last commit.
    pub async fn last_commit(&self, route: &str, domain: Domain) -> Result<Seq> {
        let query = sqlx::query_scalar(
            "select coalesce(max(last_seq), 0) from commits where route = $1 and domain = $2",
        );
        query.bind(route).bind(domain.word()).fetch_one(self.readers()).await.reading().map(Seq)
    }

    /// The `seq` just before the first entry of a domain's next commit.
    pub async fn before_next_commit(&self, route: &str, domain: Domain, after: Seq) -> Result<Option<Seq>> {
        let query = "select first_seq - 1 from commits where route = $1 and domain = $2 and last_seq > $3 order by last_seq limit 1";
        let query = sqlx::query_scalar(query).bind(route).bind(domain.word()).bind(after.0);
        Ok(query.fetch_optional(self.readers()).await.reading()?.map(Seq))
    }

    pub(super) async fn commit_is_hidden(&self, route: &str, last: Seq) -> Result<bool> {
        let query = sqlx::query_as("select ids, event from commits where route = $1 and last_seq = $2");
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
