//! Writes and reads the event log.

use std::time::Duration;

use anyhow::Result;
use jiff::Timestamp;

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
}

impl Events {
    pub fn groups(&self) -> Vec<&[Event]> {
        let all = self.batches.iter().filter_map(|batch| batch.get()).flat_map(|events| groups(events));
        all.filter(|group| group[group.len() - 1].seq > self.after).collect()
    }
}

impl Write<'_> {
    /// Gives out the numbers for `count` events, which [`Self::append_events`] must then use.
    pub async fn number_events(&mut self, count: usize) -> Result<Numbers> {
        let (first, time) = self.advance(EVENT_LOG, count).await?;
        Ok(Numbers { first, last: Seq(first.0 + i64::try_from(count)? - 1), time })
    }

    /// Records the events, and carries out their tombstones. Returns how many events a mark kept out.
    pub async fn append_events(
        &mut self,
        source: &str,
        numbers: Numbers,
        mut events: Vec<Event>,
    ) -> Result<usize> {
        let arrived = events.len();
        retain_groups(&mut events, |group| self.journal.suppressions().may_record(group));
        self.erase(events.iter().filter(|event| event.is_tombstone()).collect()).await?;
        let json = super::entries::encode(&events, events.iter().map(Event::size).sum())?;
        let bytes = json.len();
        let Numbers { first, last, time } = numbers;
        let insert = "insert into event_batches (last_seq, first_seq, source, recorded_at, events) \
            values ($1, $2, $3, $4, $5)";
        let insert = sql(insert).bind(last.0).bind(first.0).bind(source).bind(time).bind(json);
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
        let query = "select first_seq, last_seq, source, cast(length(events) as bigint) from event_batches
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
                return Ok(Events { batches: Vec::new(), after, end: head });
            }
        }
        let run = |(first, last, writer, bytes): (i64, i64, String, i64)| {
            let items = Items::default();
            Run { writer, first: Seq(first), last: Seq(last), bytes: bytes as usize, items }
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
        let (mut events, mut all_bytes) = (Events { batches: Vec::new(), after, end: after }, 0);
        for run in next {
            let Run { last, bytes, .. } = run;
            if sources.contains(&run.writer) {
                let batch = self.shared.event_cache.share(run);
                batch.get_or_try_init(|| self.read_batch(last.0)).await?;
                events.batches.push(batch);
                all_bytes += bytes;
            }
            events.end = last;
            if all_bytes >= BATCH_BYTES || last.0 - after.0 >= BATCH_ITEMS as i64 {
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
        let json: Option<Vec<u8>> = query.fetch_optional(self.readers()).await.reading()?;
        json.map_or(Ok(Vec::new()), |json| serde_json::from_slice(&json).reading())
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
