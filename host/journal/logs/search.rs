//! Finds what the journal holds of one id. An index by id would slow the writes, so the log is scanned.

use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::Result;
use jiff::Timestamp;

use super::encoding::{decode, fingerprint};
use super::entries::CHUNK_SPAN;
use crate::journal::db::sql::Sql;
use crate::journal::{Journal, JournalContext, sql};
use crate::model::{Entry, Event, Seq, groups, ids};

/// One statement searches this many batches, so that no reader stays open for long.
const BATCHES_PER_READ: usize = 128;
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
        mut before: Seq,
        limit: usize,
    ) -> Result<(Vec<FoundEvent>, Option<Seq>)> {
        // A batch of format 1 has the id in quotes, and any other has its fingerprint.
        let mut signs = ids::spellings(id).iter().map(serde_json::to_vec).collect::<Result<Vec<_>, _>>()?;
        signs.push(fingerprint(id).into());
        let position = |number| match self.is_shared() {
            true => format!("cast(position(${number} in events) as bigint)"),
            false => format!("instr(events, ${number})"),
        };
        let position = Vec::from_iter((2..signs.len() + 2).map(position)).join(" + ");
        let text = format!(
            "select first_seq, last_seq, {position} from event_batches
             where last_seq <= coalesce((select min(last_seq) from event_batches where last_seq >= $1), $1)
             order by last_seq desc limit {BATCHES_PER_READ}"
        );
        let (begun, mut hits) = (Instant::now(), Vec::new());
        self.refresh_suppressions().await?;
        while begun.elapsed() < LONGEST_SEARCH {
            let query = signs.iter().fold(sql(text.clone()).bind(before.0 - 1), Sql::bind);
            let batches: Vec<(i64, i64, i64)> = query.fetch_all(self.readers()).await.reading()?;
            for (first, last, at) in &batches {
                let events = if *at > 0 { self.read_batch(*last).await? } else { Vec::new() };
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
                before = before.min(Seq(*first));
            }
            if batches.len() < BATCHES_PER_READ {
                return Ok((hits, None));
            }
        }
        Ok((hits, Some(before)))
    }

    /// Returns what a route has published for the events at these places, oldest first.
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
