//! The event log.

use std::ops::RangeInclusive;

use anyhow::Result;

use super::{EVENT_LOG, Journal, JournalContext, Signal, Stretch, Write};
use crate::model::limits::{BATCH_BYTES, BATCH_ITEMS};
use crate::model::{Event, Seq};

impl Write<'_> {
    /// Numbers for a batch, which `append_events` must then use.
    pub async fn number_events(&mut self, count: usize) -> Result<RangeInclusive<Seq>> {
        let (first, _) = self.advance(EVENT_LOG, count).await?;
        Ok(first..=Seq(first.0 + i64::try_from(count)? - 1))
    }

    pub async fn append_events(
        &mut self,
        source: &str,
        numbers: RangeInclusive<Seq>,
        events: &[Event],
    ) -> Result<()> {
        sqlx::query(
            "insert into event_batches (last_seq, first_seq, source, recorded_at, events) values ($1, $2, $3, $4, $5)",
        )
        .bind(numbers.end().0)
        .bind(numbers.start().0)
        .bind(source)
        .bind(self.now)
        .bind(serde_json::to_vec(events)?)
        .execute(&mut self.db)
        .await
        .writing()?;
        self.signals.push(Signal::Events);
        Ok(())
    }
}

impl Journal {
    /// The next events of some sources: about one batch.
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
                let events: Vec<Event> = serde_json::from_slice(&json).reading()?;
                items.extend(events.into_iter().filter(|event| event.seq > after));
            }
        }
        Ok(Stretch { items, end })
    }

    /// One event, if it is still kept.
    pub async fn event(&self, seq: Seq, sources: &[String]) -> Result<Option<Event>> {
        let stretch = self.events_after(Seq(seq.0 - 1), sources).await?;
        Ok(stretch.items.into_iter().next().filter(|event| event.seq == seq))
    }
}
