//! The event log.

use anyhow::Result;
use jiff::Timestamp;

use super::{EVENT_LOG, Journal, JournalContext, Signal, Stretch, Write};
use crate::model::limits::{BATCH_BYTES, BATCH_ITEMS};
use crate::model::{Event, Seq, retain_groups};

/// Numbers that were given out for a batch.
pub(crate) struct Numbers {
    pub first: Seq,
    last: Seq,
    time: i64,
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
        retain_groups(&mut events, |group| self.journal.veil().records(group));
        self.erase(events.iter().filter(|event| event.is_tombstone()).collect()).await?;
        sqlx::query(
            "insert into event_batches (last_seq, first_seq, source, recorded_at, events) values ($1, $2, $3, $4, $5)",
        )
        .bind(numbers.last.0)
        .bind(numbers.first.0)
        .bind(source)
        .bind(numbers.time)
        .bind(serde_json::to_vec(&events)?)
        .execute(&mut self.db)
        .await
        .writing()?;
        self.signals.push(Signal::Events);
        Ok(arrived - events.len())
    }
}

impl Journal {
    /// The next events of some sources: about one batch, in whole groups.
    pub async fn events_after(&self, after: Seq, sources: &[String]) -> Result<Stretch<Event>> {
        let sizes: Vec<(i64, u32)> = sqlx::query_as(
            "select last_seq, length(events) from event_batches where last_seq > $1 order by last_seq limit 256",
        )
        .bind(after.0)
        .fetch_all(self.readers())
        .await
        .reading()?;
        let (mut end, mut bytes) = (after, 0);
        for (last_seq, size) in sizes {
            (end, bytes) = (Seq(last_seq), bytes + size as usize);
            if bytes >= BATCH_BYTES || end.0 - after.0 >= BATCH_ITEMS as i64 {
                break;
            }
        }
        let mut items = Vec::new();
        if end > after {
            let batches: Vec<(String, Vec<u8>)> = sqlx::query_as(
                "select source, events from event_batches where last_seq > $1 and last_seq <= $2 order by last_seq",
            )
            .bind(after.0)
            .bind(end.0)
            .fetch_all(self.readers())
            .await
            .reading()?;
            for (_, json) in batches.into_iter().filter(|(source, _)| sources.contains(source)) {
                items.extend(serde_json::from_slice::<Vec<Event>>(&json).reading()?);
            }
            retain_groups(&mut items, |group| {
                group.iter().any(|event| event.seq > after) && !self.is_erased(group)
            });
        }
        Ok(Stretch { items, end })
    }

    /// One event, if it is still kept.
    pub async fn event(&self, seq: Seq, sources: &[String]) -> Result<Option<Event>> {
        let stretch = self.events_after(Seq(seq.0 - 1), sources).await?;
        Ok(stretch.items.into_iter().find(|event| event.seq == seq))
    }

    /// The cursor from which the next event is the first that was journalled at a time or later.
    pub async fn event_cursor_at(&self, time: Timestamp) -> Result<Seq> {
        let head = self.event_head().await?;
        let query = sqlx::query_scalar(
            "select first_seq - 1 from event_batches where recorded_at >= $1 order by last_seq limit 1",
        );
        Ok(query
            .bind(time.as_microsecond())
            .fetch_optional(self.readers())
            .await
            .reading()?
            .map_or(head, Seq))
    }
}
