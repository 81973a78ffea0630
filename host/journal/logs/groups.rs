//! Reads the entry log by groups. A group is the entries of events that came in one envelope. It is
//! served, withheld and erased as one, and belongs to a partition, in which each reader has a cursor.
//! The table of groups is called `commits`, and its column for the partition is called `domain`.

use std::ops::{ControlFlow, Range};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use uuid::Uuid;

use super::checked::{self, Damaged};
use crate::journal::db::row::{Value, values};
use crate::journal::privacy::erased::ErasedIds;
use crate::journal::{Journal, JournalContext, LogSlice, sql};
use crate::model::limits::BATCH_BYTES;
use crate::model::{Draft, Entry, InGroup, Seq, Word};

#[derive(Serialize, Deserialize)]
pub(crate) struct Group {
    /// A group has the `seq` of its last entry.
    pub seq: Seq,
    pub event: Seq,
    pub label: Label,
    pub ids: Vec<String>,
    /// The envelope is a JSON object, which gets its `seq` only on the way out.
    pub envelope: String,
}

/// Describes a group that is about to be published.
#[derive(Clone)]
pub(crate) struct NewGroup {
    /// These are indexes into the entries that are published with it.
    pub entries: Range<usize>,
    pub partition: String,
    pub event: Seq,
    /// A tombstone's group has no ids, since nothing may hide it.
    pub ids: Vec<String>,
    pub envelope: String,
}

/// A sink knows a group by these fields of its first entry. They are part of the journal's format.
#[derive(Serialize, Deserialize)]
pub(crate) struct Label {
    pub id: Uuid,
    pub kind: Word,
    pub action: Word,
    pub category: Word,
    /// A group of journal format 1 does not name its source.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub source: Option<Word>,
}

/// Returns `None` once the group has been scrubbed.
pub(crate) fn read_ids(json: &[u8]) -> Option<Vec<String>> {
    serde_json::from_slice(json).ok()
}

pub(crate) fn checksum_of(ids: &[u8], envelope: &[u8]) -> i64 {
    checked::checksum(&[ids, envelope].concat())
}

/// Makes the groups' rows, and links their entries to them. The entries must already be numbered.
pub(super) fn group_rows(
    route: &str,
    entries: &mut [Entry],
    groups: &[NewGroup],
    erased: &ErasedIds,
) -> Result<Vec<Vec<Value<'static>>>> {
    let mut rows = Vec::new();
    for NewGroup { entries: range, partition, event, ids, envelope } in groups {
        let entries = &mut entries[range.clone()];
        let (first, last) = (entries[0].seq.0, entries[entries.len() - 1].seq.0);
        if erased.has_any(ids.iter().map(String::as_str), *event) {
            for entry in entries {
                entry.blank();
                entry.group = None;
            }
            continue;
        }
        for entry in entries.iter_mut() {
            let shared = ids.iter().any(|id| !entry.names().has(id));
            entry.group = Some(InGroup { last: Seq(last), shared });
        }
        let Draft { kind, action, category, .. } = entries[0].body.clone();
        let (id, source) = (entries[0].id, entries[0].source.clone());
        let label = serde_json::to_string(&Label { id, kind, action, category, source })?;
        let (ids, envelope) = (serde_json::to_vec(&ids)?, envelope.clone().into_bytes());
        let (route, partition, count) = (route.to_owned(), partition.clone(), last - first + 1);
        let checksum = checksum_of(&ids, &envelope);
        rows.push(values![route, first, last, partition, event.0, count, ids, envelope, label, checksum]);
    }
    Ok(rows)
}

impl Journal {
    /// Returns the next groups of one partition or of all, without those that are erased or withheld.
    pub async fn groups_after(
        &self,
        route: &str,
        partition: Option<&str>,
        after: Seq,
        limit: usize,
    ) -> Result<LogSlice<Group>> {
        let head = self.entry_head(route).await?;
        macro_rules! select {
            ($test:literal) => {
                concat!(
                    "select last_seq, event, ids, envelope, label, checksum from commits \
                    where route = $1 and last_seq > $2 and last_seq <= $3 ",
                    $test,
                    " order by last_seq limit $4"
                )
            };
        }
        let text = match partition {
            Some(_) => select!("and domain = $5"),
            None => select!("and cast($5 as text) is null"),
        };
        let query = sql(text).bind(route).bind(after.0).bind(head.0).bind(i64::try_from(limit)?);
        let (mut rows, mut bytes, mut damaged) = (Vec::new(), 0, None);
        let keep = |(seq, event, ids, envelope, label, checksum): (
            i64,
            i64,
            Vec<u8>,
            Vec<u8>,
            String,
            Option<i64>,
        )| {
            if checksum.is_some_and(|checksum| checksum != checksum_of(&ids, &envelope)) {
                damaged = Some(Seq(seq));
                return ControlFlow::Break(());
            }
            bytes += envelope.len();
            rows.push((seq, event, ids, envelope, label));
            if bytes < BATCH_BYTES { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        query.bind(partition).each(self.readers(), keep).await.reading()?;
        self.refresh_suppressions().await?;
        if let Some(seq) = damaged.filter(|_| rows.is_empty()) {
            return Err(self.damaged_entries(Damaged.into(), seq));
        }
        let last = rows.last().filter(|_| rows.len() == limit || bytes >= BATCH_BYTES || damaged.is_some());
        let mut slice = LogSlice::empty(last.map_or(head.max(after), |(seq, ..)| Seq(*seq)));
        for (seq, event, ids, envelope, label) in rows {
            if let Some(ids) = read_ids(&ids) {
                let (label, envelope) = (serde_json::from_str(&label)?, String::from_utf8(envelope)?);
                let group = Group { seq: Seq(seq), event: Seq(event), label, ids, envelope };
                if self.hides_group(&group) { slice.hidden.push(group.seq) } else { slice.items.push(group) }
            }
        }
        Ok(slice)
    }

    /// Returns the `seq` of a partition's last group.
    pub async fn last_group(&self, route: &str, partition: &str) -> Result<Seq> {
        let query = sql("select coalesce(max(last_seq), 0) from commits where route = $1 and domain = $2");
        query.bind(route).bind(partition).fetch_one(self.readers()).await.reading().map(Seq)
    }

    /// Returns the `seq` just before the first entry of a partition's next group.
    pub async fn before_next_group(&self, route: &str, partition: &str, after: Seq) -> Result<Option<Seq>> {
        let query = "select first_seq - 1 from commits where route = $1 and domain = $2 and last_seq > $3 \
            order by last_seq limit 1";
        let query = sql(query).bind(route).bind(partition).bind(after.0);
        Ok(query.fetch_optional(self.readers()).await.reading()?.map(Seq))
    }

    pub(in crate::journal) async fn group_is_hidden(
        &self,
        route: &str,
        source: Option<&str>,
        last: Seq,
    ) -> Result<bool> {
        let query = sql("select ids, event from commits where route = $1 and last_seq = $2");
        let row: Option<(Vec<u8>, i64)> =
            query.bind(route).bind(last.0).fetch_optional(self.readers()).await.reading()?;
        let Some((json, event)) = row else { return Ok(true) };
        let Some(ids) = read_ids(&json) else { return Ok(true) };
        Ok(self.suppressions().hides_group(source, &ids, Seq(event)))
    }

    pub fn hides_group(&self, group: &Group) -> bool {
        self.suppressions().hides_group(group.label.source.as_deref(), &group.ids, group.event)
    }
}
