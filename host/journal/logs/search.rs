//! Finds what the journal holds of one id.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;

use super::encoding::{DamagedBatch, decode};
use super::entries::CHUNK_SPAN;
use super::id_index::{OF_ENTRIES, OF_EVENTS};
use crate::journal::{Journal, JournalContext, sql};
use crate::model::{Entry, Event, Seq, groups};

/// One statement reads this many chunks, which bounds the memory that a search takes.
const CHUNKS_PER_READ: usize = 32;
/// A search stops after this long, and tells the caller where to go on.
const LONGEST_SEARCH: Duration = Duration::from_secs(10);

pub(crate) struct FoundEvent {
    pub event: Event,
    /// The event's group is parked under this place, which is that of the group's first event.
    pub group: Seq,
    pub is_withheld: bool,
}

pub(crate) struct FoundEntry {
    pub entry: Entry,
    pub page: i64,
    pub is_withheld: bool,
}

impl Journal {
    /// Returns the newest events before `before` that have this subject or uuid, and the `seq` to go on from.
    pub async fn events_of(
        &self,
        id: &str,
        before: Seq,
        limit: usize,
    ) -> Result<(Vec<FoundEvent>, Option<Seq>)> {
        let (begun, mut hits) = (Instant::now(), Vec::new());
        let batches = self.candidates(OF_EVENTS, &[id]).await?;
        self.refresh_suppressions().await?;
        // The first batch that ends at `before` or later may have earlier events too.
        let newest = batches.range(before.0..).next().copied().unwrap_or(before.0);
        for last in batches.range(..=newest).rev() {
            if begun.elapsed() > LONGEST_SEARCH {
                return Ok((hits, Some(before.min(Seq(*last).next()))));
            }
            let events = match self.read_batch(*last).await {
                // The status tells of it.
                Err(error) if error.is::<DamagedBatch>() => continue,
                events => events?,
            };
            let kept: Vec<&[Event]> = groups(&events).filter(|group| !self.is_erased(group)).collect();
            for group in kept.into_iter().rev() {
                let is_wanted = |event: &&Event| event.seq < before && event.names().has(id);
                for event in group.iter().rev().filter(is_wanted) {
                    if hits.len() == limit {
                        return Ok((hits, Some(event.seq.next())));
                    }
                    let is_withheld = self.is_marked(group);
                    hits.push(FoundEvent { event: event.clone(), group: group[0].place(), is_withheld });
                }
            }
        }
        Ok((hits, None))
    }

    /// Visits the kept entries, of any route, that have one of these ids as their subject or uuid. The newest come first.
    /// Returns false if time ran out, or if some are damaged.
    pub async fn visit_entries_about(
        &self,
        ids: &[&str],
        mut visit: impl FnMut(&str, FoundEntry) -> ControlFlow<()>,
    ) -> Result<bool> {
        let (begun, mut is_whole) = (Instant::now(), true);
        let chunks = Vec::from_iter(self.candidates(OF_ENTRIES, ids).await?.into_iter().rev());
        for some in chunks.chunks(CHUNKS_PER_READ) {
            if begun.elapsed() > LONGEST_SEARCH {
                return Ok(false);
            }
            let query = sql("select route, page, entries from entry_chunks where rowid in ")
                .list(some.iter().copied());
            let rows: Vec<(String, i64, Vec<u8>)> =
                query.then(" order by rowid desc").fetch_all(self.readers()).await.reading()?;
            self.refresh_suppressions().await?;
            for (route, page, row) in rows {
                let entries = decode::<Entry>(&row).inspect_err(|_| self.note_damage());
                is_whole &= entries.is_ok();
                let about =
                    entries.into_iter().flatten().filter(|entry| ids.iter().any(|id| entry.names().has(id)));
                let kept = Vec::from_iter(
                    about.filter_map(|entry| self.suppressions().after_erasures(&route, entry)),
                );
                let hidden = self.hidden_as_last_loaded(&route, &Vec::from_iter(&kept)).await?;
                for (entry, is_withheld) in kept.into_iter().zip(hidden).rev() {
                    if visit(&route, FoundEntry { entry, page, is_withheld }).is_break() {
                        return Ok(is_whole);
                    }
                }
            }
        }
        Ok(is_whole)
    }

    /// Returns what a route has published for the events at these places, oldest first, under whatever ids. It takes
    /// longer the older they are.
    pub async fn entries_of(&self, route: &str, events: &[Seq]) -> Result<Vec<FoundEntry>> {
        let Some(oldest) = events.iter().min() else { return Ok(Vec::new()) };
        let query =
            sql("select page, entries from entry_chunks where route = ? and newest_event >= ? and (false");
        let query = events.iter().fold(query.bind(route).bind(oldest.0), |query, event| {
            query.then(" or ? between oldest_event and newest_event").bind(event.0)
        });
        let (mut found, mut result) = (Vec::new(), Ok(()));
        let keep = |(page, row): (i64, Vec<u8>)| {
            result = decode(&row).map(|entries| {
                let is_wanted = |entry: &Entry| events.contains(&entry.event) && !entry.is_blank();
                let wanted = entries.into_iter().filter(is_wanted);
                found.extend(wanted.map(|entry| FoundEntry { entry, page, is_withheld: false }));
            });
            if result.is_ok() { ControlFlow::Continue(()) } else { ControlFlow::Break(()) }
        };
        query.then(")").each(self.readers(), keep).await.reading().and(result)?;
        let hidden = self.hidden(route, &found.iter().map(|found| &found.entry).collect::<Vec<_>>()).await?;
        found.iter_mut().zip(hidden).for_each(|(found, hidden)| found.is_withheld = hidden);
        found.sort_by_key(|found| found.entry.seq);
        Ok(found)
    }

    /// Returns where the first kept batch of events after a `seq` begins, and when it was journalled.
    pub async fn next_kept_event(&self, after: Seq) -> Result<Option<(Seq, Timestamp)>> {
        let query =
            "select first_seq, recorded_at from event_batches where last_seq > $1 order by last_seq limit 1";
        start(sql(query).bind(after.0).fetch_optional(self.readers()).await.reading()?)
    }

    /// Returns the same of a route's entries.
    pub async fn next_kept_entry(&self, route: &str, after: Seq) -> Result<Option<(Seq, Timestamp)>> {
        let query = "select first_seq, published_at from entry_chunks
            where route = $1 and first_seq > $2 and last_seq > $3 order by first_seq limit 1";
        let query = sql(query).bind(route).bind(after.0 - CHUNK_SPAN).bind(after.0);
        start(query.fetch_optional(self.readers()).await.reading()?)
    }
}

fn start(row: Option<(i64, i64)>) -> Result<Option<(Seq, Timestamp)>> {
    row.map(|(seq, microseconds)| Ok((Seq(seq), Timestamp::from_microsecond(microseconds)?))).transpose()
}
