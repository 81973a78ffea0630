//! The entry log, as sinks read it: by `seq`.

use anyhow::Result;
use futures_util::TryStreamExt;
use indexmap::IndexMap;
use jiff::Timestamp;

use super::pages::{LastPage, fold};
use super::{Journal, JournalContext, Publication, Signal, Stretch, Write};
use crate::model::limits::BATCH_BYTES;
use crate::model::{Entry, Seq};

/// No chunk spans this many numbers, so a read by `seq` knows how far back to look for the chunks
/// that reach into its range. It is part of the journal's format.
pub(super) const CHUNK_SPAN: i64 = 256;
/// A chunk is read whole, so it closes at this size.
const CHUNK_BYTES: usize = 256 * 1024;

struct Chunk<'a> {
    page: i64,
    bytes: usize,
    entries: Vec<&'a Entry>,
}

impl Chunk<'_> {
    fn takes(&self, entry: &Entry, page: i64) -> bool {
        page == self.page && self.bytes < CHUNK_BYTES && entry.seq.0 - self.entries[0].seq.0 < CHUNK_SPAN
    }
}

impl Write<'_> {
    /// Numbers the entries, and puts each on the last page of its category.
    pub async fn publish(&mut self, route: &str, page_size: i64, publication: Publication) -> Result<()> {
        let Publication { mut entries, commits } = publication;
        if entries.is_empty() {
            return Ok(());
        }
        let (mut seq, published_at) = self.advance(route, entries.len()).await?;
        for entry in &mut entries {
            (entry.seq, seq) = (seq, seq.next());
        }
        self.add_commits(route, &mut entries, commits).await?;
        // An erasure may have been recorded since their events were read.
        entries.iter_mut().filter(|entry| self.journal.veil().erased_entry(entry)).for_each(Entry::blank);
        let mut by_category: IndexMap<String, Vec<&Entry>> = IndexMap::new();
        for entry in &entries {
            by_category.entry(fold(&entry.body.category)).or_default().push(entry);
        }
        for (category, entries) in by_category {
            let mut last = LastPage::read(self, route, &category).await?;
            let mut chunks: Vec<Chunk<'_>> = Vec::new();
            for entry in entries {
                let bytes = entry.size();
                let page = last.add(entry, bytes, page_size);
                match chunks.last_mut().filter(|chunk| chunk.takes(entry, page)) {
                    Some(chunk) => {
                        chunk.bytes += bytes;
                        chunk.entries.push(entry);
                    }
                    None => chunks.push(Chunk { page, bytes, entries: vec![entry] }),
                }
            }
            for Chunk { page, entries, .. } in chunks {
                sqlx::query(
                    "insert into entry_chunks
                     (route, first_seq, last_seq, category, page, newest_event, published_at, entries)
                     values ($1, $2, $3, $4, $5, $6, $7, $8)",
                )
                .bind(route)
                .bind(entries.first().map(|entry| entry.seq.0))
                .bind(entries.last().map(|entry| entry.seq.0))
                .bind(&category)
                .bind(page)
                .bind(entries.iter().map(|entry| entry.event.0).max())
                .bind(published_at)
                .bind(serde_json::to_vec(&entries)?)
                .execute(&mut self.db)
                .await
                .writing()?;
            }
            last.save(self, route, &category).await?;
        }
        self.signals.push(Signal::Entries(route.to_owned()));
        Ok(())
    }
}

impl Journal {
    /// A route's entries among the next `limit` numbers, or fewer if they are large. Those that are
    /// erased or withheld are left out.
    pub async fn entries_after(&self, route: &str, after: Seq, limit: usize) -> Result<Stretch<Entry>> {
        // The head is read first: everything up to it is committed, whatever is added meanwhile.
        let head = self.entry_head(route).await?;
        let mut end = head.min(Seq(after.0 + i64::try_from(limit)?));
        if end <= after {
            return Ok(Stretch { items: Vec::new(), end: after });
        }
        macro_rules! reaching_into_range {
            ($columns:literal) => {
                sqlx::query_as(concat!(
                    "select ",
                    $columns,
                    " from entry_chunks where route = $1 and first_seq > $2 and first_seq <= $3 and last_seq > $4
                     order by first_seq"
                ))
                .bind(route)
                .bind(after.0 - CHUNK_SPAN)
                .bind(end.0)
                .bind(after.0)
                .fetch_all(self.readers())
            };
        }
        let sizes: Vec<(i64, u32)> = reaching_into_range!("first_seq, length(entries)").await.reading()?;
        if sizes.is_empty() {
            let next = sqlx::query_scalar(
                "select min(first_seq) - 1 from entry_chunks where route = $1 and first_seq > $2",
            );
            let pruned_to: Option<i64> =
                next.bind(route).bind(end.0).fetch_one(self.readers()).await.reading()?;
            return Ok(Stretch { items: Vec::new(), end: pruned_to.map_or(head, Seq).min(head) });
        }
        let mut bytes = 0;
        for (first_seq, size) in sizes {
            if bytes >= BATCH_BYTES && first_seq > after.next().0 {
                end = Seq(first_seq - 1);
                break;
            }
            bytes += size as usize;
        }
        let chunks: Vec<(Vec<u8>,)> = reaching_into_range!("entries").await.reading()?;
        let mut items = Vec::new();
        for (json,) in chunks {
            items.extend(decode(&json)?.into_iter().filter(|entry| entry.seq > after && entry.seq <= end));
        }
        self.blank_hidden(route, items.iter_mut().collect()).await?;
        items.retain(|entry| !entry.is_blank());
        items.sort_by_key(|entry| entry.seq);
        Ok(Stretch { items, end })
    }

    /// The cursor from which the next entry is the first that was journalled at a time or later.
    pub async fn entry_cursor_at(&self, route: &str, time: Timestamp) -> Result<Seq> {
        let head = self.entry_head(route).await?;
        let query = "select first_seq - 1 from entry_chunks where route = $1 and published_at >= $2 order by first_seq limit 1";
        let query = sqlx::query_scalar(query).bind(route).bind(time.as_microsecond());
        Ok(query.fetch_optional(self.readers()).await.reading()?.map_or(head, Seq))
    }

    /// Visits a route's entries of the events after one, in no order.
    pub async fn visit_entries_since(
        &self,
        route: &str,
        event: Seq,
        mut visit: impl FnMut(Entry),
    ) -> Result<()> {
        let query = sqlx::query_as("select entries from entry_chunks where route = $1 and newest_event > $2");
        let mut chunks = query.bind(route).bind(event.0).fetch(self.readers());
        while let Some::<(Vec<u8>,)>((json,)) = chunks.try_next().await.reading()? {
            decode(&json)?
                .into_iter()
                .filter(|entry| entry.event > event && !self.veil().erased_entry(entry))
                .for_each(&mut visit);
        }
        Ok(())
    }
}

pub(super) fn decode(json: &[u8]) -> Result<Vec<Entry>> {
    serde_json::from_slice(json).reading()
}
