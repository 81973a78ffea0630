//! Tells a bad entry from a destination that refuses everything, as one with a wrong secret does.
//!
//! The entries behind a refused one are offered in their order, until one passes. Those before it are
//! then offered once more, and are parked if they are still refused. Until one passes, the sink waits.

use std::collections::HashSet;
use std::time::{Duration, Instant};

use anyhow::Result;

use super::Delivery;
use crate::journal::CursorId;
use crate::model::text::causes;
use crate::model::{RetryAfter, Seq, State, hash, ids};
use crate::publishing::Outgoing;
use crate::sinks::connector::{Blame, Receipt, Refusal};

/// After looking ahead for this long, the sink waits, and then tries the refused entry again.
const LONGEST_LOOK: Duration = Duration::from_secs(1);
/// The waits grow with the age of the stall, from the first to the longest.
const FIRST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_millis(2500);
/// What was refused during an outage may pass after it, so the look begins again from time to time.
/// That is seldom, since a destination that recovers in the middle of a look gets one entry early.
const FIRST_NEW_LOOK: Duration = Duration::from_secs(15);
const LONGEST_NEW_LOOK: Duration = Duration::from_secs(300);
const READ_AT_ONCE: usize = 64;

pub(super) struct Stall {
    since: Instant,
    pub next_try: Instant,
    /// No entry up to this one has passed.
    looked_at: Seq,
    /// These are hashes of the ids of the entries up to there.
    waiting_ids: HashSet<i64>,
    /// This is set once the look has reached the newest entry.
    new_look_at: Option<Instant>,
}

/// This item was delivered before its turn.
pub(super) struct SentAhead {
    pub item: Outgoing,
    /// If true, an older entry of its resource has been delivered since, so it must be sent again.
    pub is_overtaken: bool,
}

impl Delivery<'_> {
    /// Deals with a refusal of the next item that is no ground for parking it yet.
    pub async fn stall_at(&mut self, item: &Outgoing, Refusal { error, blame, .. }: Refusal) -> Result<()> {
        let asked_wait = error.downcast_ref().map(|RetryAfter(wait)| *wait);
        let command = format!("`feedweir park {} {}`", self.monitor.stage.name, item.seq().0);
        if blame == Blame::Destination {
            let advice = format!("if the next entry is at fault, {command} sets it aside");
            return Err(self.stuck_at(item, error).context(advice));
        }
        let now = Instant::now();
        let fresh = Stall {
            since: now,
            next_try: now,
            looked_at: item.seq(),
            waiting_ids: HashSet::new(),
            new_look_at: None,
        };
        let mut stall = self.stall.take().unwrap_or(fresh);
        if stall.new_look_at.take_if(|at| *at <= now).is_some() {
            (stall.looked_at, stall.waiting_ids) = (item.seq(), HashSet::new());
        }
        self.would_overtake(&mut stall, item);
        // The item is named before the look too, for which the destination may be too slow or go down.
        self.monitor.update(|activity| activity.stuck_at = Some(item.seq()));
        if asked_wait.is_none() && self.look_ahead(&mut stall).await? {
            return Ok(());
        }
        let why = causes(&self.stuck_at(item, error));
        let advice = format!("It is parked once a later entry passes, or by {command}");
        self.monitor.set(State::Retrying, Some(format!("{why}. {advice}")));
        stall.next_try =
            Instant::now() + asked_wait.unwrap_or(stall.since.elapsed().clamp(FIRST_WAIT, LONGEST_WAIT));
        self.stall = Some(stall);
        Ok(())
    }

    /// A message is no entry with a `seq`, by which its receiver could put it in its place. So none may go
    /// before an older one that shares an id with it. The item's own ids count from now on.
    fn would_overtake(&self, stall: &mut Stall, item: &Outgoing) -> bool {
        let own = item.ids().into_iter().filter(|_| self.sink.makes_messages());
        let own = HashSet::from_iter(own.map(|id| hash(&[&ids::fold(id)])));
        let would = !own.is_disjoint(&stall.waiting_ids);
        stall.waiting_ids.extend(own);
        would
    }

    /// Returns true if an item has passed.
    async fn look_ahead(&mut self, stall: &mut Stall) -> Result<bool> {
        let begun = Instant::now();
        loop {
            let slice = self.reads.read(self.journal, None, stall.looked_at, READ_AT_ONCE).await?;
            if slice.end == stall.looked_at {
                let wait = stall.since.elapsed().clamp(FIRST_NEW_LOOK, LONGEST_NEW_LOOK);
                stall.new_look_at.get_or_insert_with(|| Instant::now() + wait);
                return Ok(false);
            }
            for item in slice.items {
                if self.ahead.has_passed(item.seq()) || self.would_overtake(stall, &item) {
                    stall.looked_at = item.seq();
                    continue;
                }
                match self.offer(&item).await? {
                    None => return Ok(false),
                    Some(Receipt::Delivered) => {
                        let is_overtaken = self.to_repeat.contains(&item.seq());
                        self.remember_if_early(&item).await?;
                        self.sent_ahead = Some(SentAhead { item, is_overtaken });
                        return Ok(true);
                    }
                    Some(_) => stall.looked_at = item.seq(),
                }
                if begun.elapsed() > LONGEST_LOOK {
                    return Ok(false);
                }
            }
            stall.looked_at = slice.end;
        }
    }

    /// Has the journal note an item that went before an older one of its resource, since this run may end
    /// before the item's turn comes.
    async fn remember_if_early(&mut self, item: &Outgoing) -> Result<()> {
        let Some(early) = item.entry().filter(|_| self.connection.needs_newest_last()) else { return Ok(()) };
        let mut after = self.cursor.seq;
        while after.next() < early.seq {
            let slice = self.reads.read(self.journal, None, after, READ_AT_ONCE).await?;
            let mut older =
                slice.items.iter().filter_map(Outgoing::entry).take_while(|entry| entry.seq < early.seq);
            if older.any(|entry| entry.is_of_same_resource(early)) {
                self.to_repeat.insert(early.seq);
                let mut write = self.journal.write().await?;
                write
                    .note_early(CursorId::on_entries(&self.monitor.stage, &self.reads.route), early.seq)
                    .await?;
                return write.commit().await;
            } else if slice.end == after {
                break;
            }
            after = slice.end;
        }
        Ok(())
    }

    /// Gives the items that went early ids of their own, so that they are not dropped when they come again.
    pub fn turn_into_repeats(&mut self, items: &mut Vec<Outgoing>) {
        self.to_repeat.retain(|seq| *seq > self.cursor.seq);
        if !self.to_repeat.is_empty() {
            let repeat = |item| match item {
                Outgoing::Entry(entry) if self.to_repeat.contains(&entry.seq) => Outgoing::repeat(entry),
                other => other,
            };
            *items = items.drain(..).map(repeat).collect();
        }
    }

    /// Counts the items that may go in one attempt without the one that was sent ahead.
    pub fn count_before_sent_ahead(&self, waiting: &[Outgoing]) -> usize {
        let ahead = self
            .sent_ahead
            .as_ref()
            .and_then(|ahead| waiting.binary_search_by_key(&ahead.item.seq(), Outgoing::seq).ok());
        ahead.unwrap_or(waiting.len())
    }

    pub fn note_overtaking(&mut self, delivered: &Outgoing) {
        if let Some(SentAhead { item: Outgoing::Entry(ahead), is_overtaken }) = &mut self.sent_ahead
            && self.connection.needs_newest_last()
        {
            *is_overtaken |= delivered.entry().is_some_and(|entry| entry.is_of_same_resource(ahead));
        }
    }
}
