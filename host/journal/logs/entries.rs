//! Reads the entry log by `seq`, as sinks do.

use std::ops::ControlFlow;

use anyhow::Result;
use jiff::Timestamp;

use super::encoding::{decode, fingerprint, fingerprints};
use crate::journal::{Journal, JournalContext, LogSlice, sql};
use crate::model::limits::{BATCH_BYTES, BATCH_ITEMS};
use crate::model::{Entry, Seq};

/// No chunk spans this many numbers, so a read by `seq` knows how far back to look for the chunks
/// that reach into its range. It is part of the journal's format.
pub(crate) const CHUNK_SPAN: i64 = 256;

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
        let chunks: Vec<(i64, i64, Vec<u8>)> =
            reaching_into_range!("first_seq, last_seq, entries").await.reading()?;
        // A chunk may unpack to far more than its stored size.
        let (mut items, mut bytes) = (Vec::new(), 0);
        for (first_seq, last_seq, row) in chunks {
            let entries = (bytes < BATCH_BYTES || first_seq <= after.next().0).then(|| decode::<Entry>(&row));
            let entries = match entries {
                Some(Ok(entries)) => entries,
                Some(Err(error)) if first_seq <= after.next().0 => {
                    return Err(self.damaged_entries(error, Seq(last_seq)));
                }
                // What comes before a damaged chunk still goes out.
                _ => {
                    end = Seq(first_seq - 1);
                    break;
                }
            };
            bytes += entries.iter().map(Entry::size).sum::<usize>();
            items.extend(entries);
        }
        items.retain(|entry| entry.seq > after && entry.seq <= end);
        items.sort_by_key(|entry| entry.seq);
        self.without_hidden(route, items, end).await
    }

    pub(super) fn damaged_entries(&self, error: anyhow::Error, Seq(last): Seq) -> anyhow::Error {
        self.note_damage();
        error.context(format!(
            "the entries up to seq {last} cannot be read (`feedweir seek NAME {last}` moves past them)"
        ))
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

    /// Says whether the route has published, after this entry, that its resource was deleted.
    pub async fn is_deleted_later(&self, route: &str, entry: &Entry) -> Result<bool> {
        let query =
            sql("select entries from entry_chunks where route = $1 and first_seq > $2 order by first_seq");
        let (wanted, mut result) = (fingerprint(&entry.body.uuid), Ok(false));
        let deletes =
            |later: &Entry| later.seq > entry.seq && later.is_deletion() && later.is_of_same_resource(entry);
        let each = |row: Vec<u8>| {
            result = fingerprints(&row).and_then(|all| {
                Ok(all.is_none_or(|all| all.contains(&wanted)) && decode(&row)?.iter().any(deletes))
            });
            if matches!(result, Ok(false)) { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        query
            .bind(route)
            .bind(entry.seq.0 - CHUNK_SPAN)
            .each(self.readers(), each)
            .await
            .reading()
            .and(result)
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
        let each = |row: Vec<u8>| {
            let is_wanted =
                |entry: &Entry| entry.event > event && !self.suppressions().erased.has_entry(route, entry);
            result = decode(&row).map(|entries| entries.into_iter().filter(is_wanted).for_each(&mut visit));
            if result.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        query.bind(route).bind(event.0).each(self.readers(), each).await.reading().and(result)
    }
}
