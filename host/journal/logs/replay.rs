//! Finds kept events, and records them once more so that routes take them again.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use uuid::Uuid;

use crate::journal::{Journal, JournalContext, sql};
use crate::model::limits::BATCH_BYTES;
use crate::model::{Event, Seq, groups};

/// Events are not indexed by their own id, so a search reads the log, for this long at most.
const LONGEST_SEARCH: Duration = Duration::from_secs(30);

impl Journal {
    /// Returns the group of the event that has this id, as it was first recorded.
    pub async fn group_with(&self, id: Uuid) -> Result<Option<Vec<Event>>> {
        let (begun, mut before) = (Instant::now(), i64::MAX);
        self.refresh_suppressions().await?;
        loop {
            let query = sql(
                "select last_seq from event_batches where last_seq < $1 order by last_seq desc limit 256",
            );
            let batches: Vec<i64> = query.bind(before).fetch_all(self.readers()).await.reading()?;
            let Some(oldest) = batches.last() else { return Ok(None) };
            before = *oldest;
            for last in batches {
                let events = self.read_batch(last).await?;
                if let Some(group) = groups(&events).find(|group| group.iter().any(|event| event.id == id)) {
                    let first =
                        self.group_at(group[0].place(), &group[0]).await?.unwrap_or_else(|| group.to_vec());
                    return Ok((!self.is_erased(&first)).then_some(first));
                }
                ensure!(
                    begun.elapsed() < LONGEST_SEARCH,
                    "no event after number {last} has this id, and older ones were not reached in time"
                );
            }
        }
    }

    /// Returns the groups that have this subject or uuid, each as it was first recorded and oldest first, or `None` if they
    /// have more than `most` events.
    pub async fn groups_about(&self, id: &str, most: usize) -> Result<Option<Vec<Vec<Event>>>> {
        let (mut found, mut next, mut bytes) = (BTreeMap::new(), Some(Seq(i64::MAX)), 0);
        while let Some(before) = next {
            let (hits, rest) = self.events_of(id, before, 100).await?;
            next = rest;
            for hit in hits.into_iter().filter(|hit| !hit.event.is_tombstone()) {
                let group = if hit.event.continued || hit.group != hit.event.place() {
                    self.group_at(hit.event.seq, &hit.event).await?
                } else {
                    Some(vec![hit.event])
                };
                bytes += group.iter().flatten().map(Event::size).sum::<usize>();
                // The hits come newest first, so an event takes the place of its copies.
                found.extend(group.map(|group| (hit.group, group)));
            }
            if found.len() > most || bytes > 8 * BATCH_BYTES {
                return Ok(None);
            }
        }
        Ok(Some(found.into_values().collect()))
    }

    /// Returns the group that has this event, or a copy of it, at this `seq`.
    async fn group_at(&self, seq: Seq, event: &Event) -> Result<Option<Vec<Event>>> {
        let events = self.events_after(Seq(seq.0 - 1), &[event.source.to_string()]).await?;
        let has_it = |group: &&[Event]| group.iter().any(|own| own.seq == seq && own.id == event.id);
        Ok(events.groups().into_iter().find(has_it).map(<[Event]>::to_vec))
    }

    /// Each copy keeps its event's id and place, so it counts as late, and an erasure reaches it as it does the event.
    pub async fn record_again(&self, all: Vec<Vec<Event>>) -> Result<()> {
        let mut write = self.write().await?;
        let mut batch = Vec::<Event>::new();
        let mut all = all.into_iter().filter(|group| !self.is_erased(group)).peekable();
        while let Some(group) = all.next() {
            let source = group[0].source.clone();
            batch.extend(group);
            let is_full = batch.len() >= 100 || batch.iter().map(Event::size).sum::<usize>() >= BATCH_BYTES;
            if is_full || all.peek().is_none_or(|next| next[0].source != source) {
                let numbers = write.number_events(batch.len()).await?;
                for (event, seq) in batch.iter_mut().zip(numbers.first.0..) {
                    (event.late_from, event.seq) = (Some(event.place()), Seq(seq));
                }
                write.append_events(&source, numbers, std::mem::take(&mut batch), None).await?;
            }
        }
        write.commit().await
    }
}
