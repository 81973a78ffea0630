//! Writes and reads the event log.

use std::time::Duration;

use anyhow::{Context, Result};
use jiff::Timestamp;

use super::encoding::{Packed, decode};
use crate::journal::cache::tail::{Items, Run};
use crate::journal::{EVENT_LOG, Journal, JournalContext, Signal, Write, sql};
use crate::model::limits::{BATCH_BYTES, BATCH_ITEMS};
use crate::model::{Event, Seq, groups, retain_groups};

/// The event log has given out these numbers for one batch.
pub(crate) struct Numbers {
    pub first: Seq,
    last: Seq,
    time: i64,
}

/// Holds a stretch of the event log. Numbers up to `end` that are not in it do not concern the caller.
pub(crate) struct Events {
    batches: Vec<Items<Event>>,
    after: Seq,
    pub end: Seq,
    pub bytes: usize,
}

impl Events {
    /// Takes on the stretch that follows, and returns false if that is empty.
    pub fn extend(&mut self, next: Self) -> bool {
        self.batches.extend(next.batches);
        self.bytes += next.bytes;
        std::mem::replace(&mut self.end, next.end) < next.end
    }

    pub fn groups(&self) -> Vec<&[Event]> {
        let all = self.batches.iter().filter_map(|batch| batch.get()).flat_map(|events| groups(events));
        all.filter(|group| group[group.len() - 1].seq > self.after).collect()
    }
}

fn size_in_memory(event: &Event) -> usize {
    let links: usize = event.links.iter().map(|link| link.href.len()).sum();
    let content = event.from_feed.as_ref().and_then(|from| from.content.as_ref());
    let envelope = event.envelope.as_ref().map(|envelope| &envelope.json);
    event.size() + links + content.into_iter().chain(envelope).map(String::len).sum::<usize>()
}

impl Write<'_> {
    /// Gives out the numbers for `count` events, which [`Self::append_events`] must then use.
    pub async fn number_events(&mut self, count: usize) -> Result<Numbers> {
        let (first, time) = self.advance(EVENT_LOG, count).await?;
        Ok(Numbers { first, last: Seq(first.0 + i64::try_from(count)? - 1), time })
    }

    /// Records the events, and carries out their tombstones. Returns how many events a mark kept out.
    /// `packed` may hold the very same events, numbered from 0.
    pub async fn append_events(
        &mut self,
        source: &str,
        numbers: Numbers,
        mut events: Vec<Event>,
        packed: Option<Packed>,
    ) -> Result<usize> {
        let arrived = events.len();
        retain_groups(&mut events, |group| {
            !self.journal.predates_restored_erasure(&group[0])
                && self.journal.suppressions().may_record(group)
        });
        self.erase(events.iter().filter(|event| event.is_tombstone()).collect()).await?;
        let Numbers { first, last, time } = numbers;
        let (packed, base) = match packed.filter(|_| events.len() == arrived) {
            Some(packed) => (packed, first.0),
            None => (Packed::of(events.iter())?, 0),
        };
        let (row, bytes) = (packed.seal(base)?, packed.plain_bytes);
        let insert = "insert into event_batches (last_seq, first_seq, source, recorded_at, events) \
            values ($1, $2, $3, $4, $5)";
        let insert = sql(insert).bind(last.0).bind(first.0).bind(source).bind(time).bind(row);
        insert.defer(&mut self.db).await.writing()?;
        self.signals.push(Signal::Events);
        let unrecorded = arrived - events.len();
        let items = Items::new(events.into());
        self.events_to_cache.push(Run { writer: source.to_owned(), first, last, bytes, items });
        Ok(unrecorded)
    }
}

impl Journal {
    /// Makes a source wait for routes that have kept up so far, since reading a batch back costs a third as
    /// much as routing it. A route that is slow or paused holds a source up just once, and briefly.
    pub async fn wait_for_routes(&self) {
        let _ =
            tokio::time::timeout(Duration::from_millis(100), self.shared.event_cache.wait_for_room()).await;
    }

    /// Returns about one batch of the next events of these sources. Some of them may have been erased.
    pub async fn events_after(&self, after: Seq, sources: &[String]) -> Result<Events> {
        let query = "select first_seq, last_seq, source from event_batches
            where last_seq > $1 order by last_seq limit 256";
        let read = || sql(query).bind(after.0).fetch_all(self.readers());
        let mut rows = read().await.reading()?;
        // What is up to the head and still not there on a second look has been pruned.
        if rows.is_empty()
            && let head = self.event_head().await?
            && head > after
        {
            rows = read().await.reading()?;
            if rows.is_empty() {
                return Ok(Events { batches: Vec::new(), after, end: head, bytes: 0 });
            }
        }
        let run = |(first, last, writer): (i64, i64, String)| {
            let items = Items::default();
            Run { writer, first: Seq(first), last: Seq(last), bytes: 0, items }
        };
        self.gather(after, sources, rows.into_iter().map(run).collect()).await
    }

    /// Returns a route's next events as [`Self::events_after`] does, but from the cache if they are there.
    pub async fn events_for_route(&self, after: Seq, sources: &[String]) -> Result<Events> {
        // Another node may have pruned what this one remembers.
        let next = if self.is_shared() { Vec::new() } else { self.shared.event_cache.following(None, after) };
        if next.is_empty() && !self.is_known_to_end_at(EVENT_LOG, after) {
            self.events_after(after, sources).await
        } else {
            self.gather(after, sources, next).await
        }
    }

    async fn gather(&self, after: Seq, sources: &[String], next: Vec<Run<Event>>) -> Result<Events> {
        let mut events = Events { batches: Vec::new(), after, end: after, bytes: 0 };
        for run in next {
            let (last, bytes, is_cached) = (run.last, run.bytes, run.items.initialized());
            if sources.contains(&run.writer) {
                let batch = self.shared.event_cache.share(run);
                let items = match batch.get_or_try_init(|| self.read_batch(last.0)).await {
                    // What comes before a damaged batch is still routed.
                    Err(_) if events.end > after => break,
                    items => items?,
                };
                // A run that comes from the journal does not know its size.
                events.bytes += if is_cached { bytes } else { items.iter().map(size_in_memory).sum() };
                events.batches.push(batch);
            }
            events.end = last;
            if events.bytes >= BATCH_BYTES || last.0 - after.0 >= BATCH_ITEMS as i64 {
                break;
            }
        }
        if !events.batches.is_empty() {
            self.refresh_suppressions().await?;
        }
        Ok(events)
    }

    /// Returns the events of the batch that ends at `last`, or none if it has just been pruned.
    pub(in crate::journal) async fn read_batch(&self, last: i64) -> Result<Vec<Event>> {
        let query = sql("select events from event_batches where last_seq = $1").bind(last);
        let row: Option<Vec<u8>> = query.fetch_optional(self.readers()).await.reading()?;
        let events = row.map_or(Ok(Vec::new()), |row| decode(&row)).inspect_err(|_| self.note_damage());
        events.with_context(|| {
            format!("cannot read the batch that ends with event {last} (`feedweir seek NAME {last}` moves past it)")
        })
    }

    /// Returns one event, unless it has been pruned or erased.
    pub async fn event(&self, seq: Seq, sources: &[String]) -> Result<Option<Event>> {
        let events = self.events_after(Seq(seq.0 - 1), sources).await?;
        let kept = events.groups().into_iter().filter(|group| !self.is_erased(group));
        Ok(kept.flatten().find(|event| event.seq == seq).cloned())
    }

    /// Returns the cursor just before the first event that was journalled at `time` or later.
    pub async fn event_cursor_at(&self, time: Timestamp) -> Result<Seq> {
        let head = self.event_head().await?;
        let query =
            "select first_seq - 1 from event_batches where recorded_at >= $1 order by last_seq limit 1";
        let query = sql(query).bind(time.as_microsecond());
        Ok(query.fetch_optional(self.readers()).await.reading()?.map_or(head, Seq))
    }
}
