//! The event log.

use anyhow::Result;
use jiff::Timestamp;

use crate::journal::cache::tail::{Items, Run};
use crate::journal::{EVENT_LOG, Journal, JournalContext, Signal, Write, sql};
use crate::model::limits::{BATCH_BYTES, BATCH_ITEMS};
use crate::model::{Event, Seq, groups, retain_groups};

/// Numbers that were given out for a batch.
pub(crate) struct Numbers {
    pub first: Seq,
    last: Seq,
    time: i64,
}

/// A run of the event log. Numbers up to `end` that are not in it do not concern the caller.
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
    /// `append_events` must then use them.
    pub async fn number_events(&mut self, count: usize) -> Result<Numbers> {
        let (first, time) = self.advance(EVENT_LOG, count).await?;
        Ok(Numbers { first, last: Seq(first.0 + i64::try_from(count)? - 1), time })
    }

    /// Carries out the tombstones among them. Gives the number of events that a mark kept out.
    pub async fn append_events(
        &mut self,
        source: &str,
        numbers: Numbers,
        mut events: Vec<Event>,
    ) -> Result<usize> {
        let arrived = events.len();
        retain_groups(&mut events, |group| self.journal.shared.suppressions.read().records(group));
        self.erase(events.iter().filter(|event| event.is_tombstone()).collect()).await?;
        let json = super::entries::encode(&events, events.iter().map(Event::size).sum())?;
        let bytes = json.len();
        sql(
            "insert into event_batches (last_seq, first_seq, source, recorded_at, events) values ($1, $2, $3, $4, $5)",
        )
        .bind(numbers.last.0)
        .bind(numbers.first.0)
        .bind(source)
        .bind(numbers.time)
        .bind(json).defer(&mut self.db)
        .await
        .writing()?;
        self.signals.push(Signal::Events);
        let unrecorded = arrived - events.len();
        let Numbers { first, last, .. } = numbers;
        let items = Items::new(events.into());
        self.events_to_cache.push(Run { writer: source.to_owned(), first, last, bytes, items });
        Ok(unrecorded)
    }
}

impl Journal {
    /// Lets routes that have kept up so far keep up, since reading a batch back costs a third as much
    /// as routing it. One that is slow or paused holds a source up just once, and briefly.
    pub async fn wait_for_routes(&self) {
        let _ =
            tokio::time::timeout(std::time::Duration::from_millis(100), self.shared.event_cache.room()).await;
    }

    /// The next events of some sources: about one batch. Some may have been erased.
    pub async fn events_after(&self, after: Seq, sources: &[String]) -> Result<Events> {
        let query = "select first_seq, last_seq, source, cast(length(events) as bigint) from event_batches
            where last_seq > $1 order by last_seq limit 256";
        let rows: Vec<(i64, i64, String, i64)> =
            sql(query).bind(after.0).fetch_all(self.readers()).await.reading()?;
        let run = |(first, last, writer, bytes)| Run {
            writer,
            first: Seq(first),
            last: Seq(last),
            bytes: bytes as usize,
            items: Items::default(),
        };
        self.gather(after, sources, rows.into_iter().map(run).collect()).await
    }

    /// The same for a route, from memory where that has them.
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

    /// Empty if it has just been pruned.
    pub(in crate::journal) async fn read_batch(&self, last: i64) -> Result<Vec<Event>> {
        let query = sql("select events from event_batches where last_seq = $1").bind(last);
        let json: Option<Vec<u8>> = query.fetch_optional(self.readers()).await.reading()?;
        json.map_or(Ok(Vec::new()), |json| serde_json::from_slice(&json).reading())
    }

    /// One event, if it is still kept.
    pub async fn event(&self, seq: Seq, sources: &[String]) -> Result<Option<Event>> {
        let events = self.events_after(Seq(seq.0 - 1), sources).await?;
        Ok(events
            .groups()
            .into_iter()
            .filter(|group| !self.is_erased(group))
            .flatten()
            .find(|event| event.seq == seq)
            .cloned())
    }

    /// The cursor from which the next event is the first that was journalled at a time or later.
    pub async fn event_cursor_at(&self, time: Timestamp) -> Result<Seq> {
        let head = self.event_head().await?;
        let query =
            sql("select first_seq - 1 from event_batches where recorded_at >= $1 order by last_seq limit 1");
        Ok(query
            .bind(time.as_microsecond())
            .fetch_optional(self.readers())
            .await
            .reading()?
            .map_or(head, Seq))
    }
}
