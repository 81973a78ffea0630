//! Writes the entry log, and reads it by `seq`, as sinks do.

use std::ops::ControlFlow;

use anyhow::Result;
use indexmap::IndexMap;
use jiff::Timestamp;

use super::groups::NewGroup;
use super::pages::{LastPage, fold_category};
use crate::journal::cache::tail::{Items, Run};
use crate::journal::db::{row::values, sql::insert_all};
use crate::journal::{Journal, JournalContext, LogSlice, Signal, Write, sql};
use crate::model::limits::{BATCH_BYTES, BATCH_ITEMS};
use crate::model::{Entry, Seq};

/// No chunk spans this many numbers, so a read by `seq` knows how far back to look for the chunks
/// that reach into its range. It is part of the journal's format.
pub(crate) const CHUNK_SPAN: i64 = 256;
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
    pub async fn publish(
        &mut self,
        route: &str,
        page_size: i64,
        mut entries: Vec<Entry>,
        groups: Vec<NewGroup>,
    ) -> Result<()> {
        if entries.is_empty() {
            return Ok(());
        }
        let (mut seq, time) = self.advance(route, entries.len()).await?;
        for entry in &mut entries {
            (entry.seq, seq) = (seq, seq.next());
        }
        self.add_groups(route, &mut entries, groups).await?;
        // An erasure may have been recorded since their events were read.
        let erased =
            entries.iter_mut().filter(|entry| self.journal.suppressions().erased.has_entry(route, entry));
        erased.for_each(Entry::blank);
        let mut by_category: IndexMap<String, Vec<&Entry>> = IndexMap::new();
        for run in entries.chunk_by(|entry, next| entry.body.category == next.body.category) {
            by_category.entry(fold_category(&run[0].body.category)).or_default().extend(run);
        }
        let (mut rows, mut all_bytes) = (Vec::new(), 0);
        for (category, entries) in by_category {
            let mut last_page = LastPage::read(self, route, &category).await?;
            let mut chunks: Vec<Chunk<'_>> = Vec::new();
            for entry in entries {
                let bytes = entry.size();
                let page = last_page.add(entry, bytes, page_size);
                match chunks.last_mut().filter(|chunk| chunk.takes(entry, page)) {
                    Some(chunk) => {
                        chunk.bytes += bytes;
                        chunk.entries.push(entry);
                    }
                    None => chunks.push(Chunk { page, bytes, entries: vec![entry] }),
                }
            }
            for Chunk { page, entries, bytes } in chunks {
                all_bytes += bytes;
                let (first, last) = (entries[0].seq.0, entries[entries.len() - 1].seq.0);
                let events = || entries.iter().map(|entry| entry.event.0);
                let (oldest, newest) = (events().min(), events().max());
                let json = encode(&entries, bytes)?;
                rows.push(values![route, first, last, category.clone(), page, oldest, newest, time, json]);
            }
            last_page.save(self, route, &category).await?;
        }
        let into = "entry_chunks (route, first_seq, last_seq, category, page, oldest_event, newest_event, \
            published_at, entries)";
        insert_all(&mut self.db, into, rows, "").await.writing()?;
        let signal = Signal::Entries(route.to_owned());
        if self.journal.shared.signals.is_watched(&signal) {
            let (first, last) = (entries[0].seq, Seq(seq.0 - 1));
            let items = Items::new(entries.into());
            self.entries_to_cache.push(Run { writer: route.into(), first, last, bytes: all_bytes, items });
        }
        self.signals.push(signal);
        Ok(())
    }
}

impl Journal {
    /// Returns a route's entries among the next `limit` numbers, or fewer if they are large. Entries that
    /// are erased or withheld are left out.
    pub async fn entries_after(&self, route: &str, after: Seq, limit: usize) -> Result<LogSlice<Entry>> {
        // The head is read first: everything up to it is committed, whatever is added meanwhile.
        let head = self.entry_head(route).await?;
        let mut end = head.min(Seq(after.0 + i64::try_from(limit)?));
        if end <= after {
            return Ok(LogSlice::empty(after));
        }
        macro_rules! reaching_into_range {
            ($columns:literal) => {
                sql(concat!(
                    "select ",
                    $columns,
                    " from entry_chunks where route = $1 and first_seq > $2 and first_seq <= $3 \
                    and last_seq > $4
                     order by first_seq"
                ))
                .bind(route)
                .bind(after.0 - CHUNK_SPAN)
                .bind(end.0)
                .bind(after.0)
                .fetch_all(self.readers())
            };
        }
        let sizes: Vec<(i64, i64)> =
            reaching_into_range!("first_seq, cast(length(entries) as bigint)").await.reading()?;
        if sizes.is_empty() {
            let next = sql("select min(first_seq) - 1 from entry_chunks where route = $1 and first_seq > $2");
            let pruned_to: Option<i64> =
                next.bind(route).bind(end.0).fetch_one(self.readers()).await.reading()?;
            return Ok(LogSlice::empty(pruned_to.map_or(head, Seq).min(head)));
        }
        let mut bytes = 0;
        for (first_seq, size) in sizes {
            if bytes >= BATCH_BYTES && first_seq > after.next().0 {
                end = Seq(first_seq - 1);
                break;
            }
            bytes += size as usize;
        }
        let chunks: Vec<Vec<u8>> = reaching_into_range!("entries").await.reading()?;
        let mut items = Vec::new();
        for json in chunks {
            items.extend(decode(&json)?.into_iter().filter(|entry| entry.seq > after && entry.seq <= end));
        }
        items.sort_by_key(|entry| entry.seq);
        self.without_hidden(route, items, end).await
    }

    /// Returns a sink's next entries as [`Self::entries_after`] does, but from the cache if they are there.
    pub async fn entries_for_sink(&self, route: &str, after: Seq) -> Result<LogSlice<Entry>> {
        let cached =
            Vec::from_iter(self.shared.entry_cache.take(route, after).filter(|entry| entry.seq > after));
        match cached.last().map(|last| last.seq) {
            Some(end) => self.without_hidden(route, cached, end).await,
            None if self.is_known_to_end_at(route, after) => Ok(LogSlice::empty(after)),
            None => self.entries_after(route, after, BATCH_ITEMS).await,
        }
    }

    async fn without_hidden(&self, route: &str, mut items: Vec<Entry>, end: Seq) -> Result<LogSlice<Entry>> {
        let hidden = self.blank_hidden(route, items.iter_mut().collect()).await?;
        items.retain(|entry| !entry.is_blank());
        Ok(LogSlice { items, end, hidden })
    }

    /// Returns the cursor just before the first entry that was journalled at `time` or later.
    pub async fn entry_cursor_at(&self, route: &str, time: Timestamp) -> Result<Seq> {
        let head = self.entry_head(route).await?;
        let query = "select first_seq - 1 from entry_chunks where route = $1 and published_at >= $2 \
            order by first_seq limit 1";
        let query = sql(query).bind(route).bind(time.as_microsecond());
        Ok(query.fetch_optional(self.readers()).await.reading()?.map_or(head, Seq))
    }

    /// Visits the entries that a route published for the events after `event`, in no particular order.
    pub async fn visit_entries_since(
        &self,
        route: &str,
        event: Seq,
        mut visit: impl FnMut(Entry),
    ) -> Result<()> {
        let query = sql("select entries from entry_chunks where route = $1 and newest_event > $2");
        let mut result = Ok(());
        let each = |json: Vec<u8>| {
            let is_wanted =
                |entry: &Entry| entry.event > event && !self.suppressions().erased.has_entry(route, entry);
            result = decode(&json).map(|entries| entries.into_iter().filter(is_wanted).for_each(&mut visit));
            if result.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        query.bind(route).bind(event.0).each(self.readers(), each).await.reading().and(result)
    }
}

pub(crate) fn decode(json: &[u8]) -> Result<Vec<Entry>> {
    serde_json::from_slice(json).reading()
}

/// Encodes events or entries. `bytes` is the size of their texts, so that the buffer need not grow.
pub(crate) fn encode(items: &[impl serde::Serialize], bytes: usize) -> Result<Vec<u8>> {
    let mut json = Vec::with_capacity(bytes + items.len() * 320);
    serde_json::to_writer(&mut json, items)?;
    Ok(json)
}
