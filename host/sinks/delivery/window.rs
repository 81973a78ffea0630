//! Decides which of the entries that a sink has read may be sent now. It does no I/O.
//!
//! An entry waits for the older ones that share a subject or a uuid with it, and for no other.

use std::collections::{BTreeMap, BTreeSet, HashMap, VecDeque};
use std::sync::Arc;
use std::time::{Duration, Instant};

use crate::model::limits::{BATCH_BYTES, BATCH_ITEMS};
use crate::model::{Seq, ids};
use crate::publishing::Outgoing;

/// No more is read while this much waits, which bounds memory. Entries that are done take none.
const MOST_WAITING: usize = 16 * BATCH_ITEMS;
const MOST_BYTES: usize = 4 * BATCH_BYTES;
/// The waits grow with the age of a failure, from the first to the longest.
const FIRST_WAIT: Duration = Duration::from_millis(100);
const LONGEST_WAIT: Duration = Duration::from_millis(2500);
/// When so many entries have failed and none has passed, the server is taken to be down, and gets one request at a time.
const FAILURES_OF_AN_OUTAGE: usize = 8;

#[derive(Default)]
pub(super) struct Window {
    /// So many entries may be under way.
    concurrency: usize,
    waiting: BTreeMap<Seq, Arc<Outgoing>>,
    bytes: usize,
    /// Each folded id has the waiting entries that name it, oldest first.
    queues: HashMap<String, VecDeque<Seq>>,
    /// These are first in each of their queues, and have not been tried. The subjects take turns: if the oldest
    /// entry went first, the last few subjects of a backlog would be left to go on alone.
    ready: VecDeque<Seq>,
    under_way: BTreeSet<Seq>,
    /// These have failed, and may be tried again at these times.
    resting: BTreeSet<(Instant, Seq)>,
    failing_since: HashMap<Seq, Instant>,
    /// So many entries have failed for the first time since one last passed.
    failures: usize,
    outage_since: Option<Instant>,
    /// In an outage, nothing is started before this time.
    closed_until: Option<Instant>,
    /// Nor is anything before this time, which the server has named.
    asked_until: Option<Instant>,
    /// A parked entry with these ids is being retried. The entries that share one wait here meanwhile.
    held_ids: BTreeSet<String>,
    held: Vec<Seq>,
    /// In an outage, new entries and failed ones take turns, since the fault may lie with a few subjects after all.
    is_turn_of_new: bool,
}

fn keys(item: &Outgoing) -> BTreeSet<String> {
    item.ids().into_iter().map(|id| ids::fold(id).into_owned()).collect()
}

fn wait_since(since: Instant, now: Instant) -> Duration {
    (now - since).clamp(FIRST_WAIT, LONGEST_WAIT)
}

impl Window {
    pub fn new(concurrency: usize) -> Self {
        Self { concurrency, ..Self::default() }
    }

    /// Says whether reading on could give the sink something to send, and may be done.
    pub fn wants_more(&self) -> bool {
        self.has_room()
            && self.ready.is_empty()
            && self.waiting.len() < MOST_WAITING
            && self.bytes < MOST_BYTES
    }

    /// Entries must come in their order.
    pub fn add(&mut self, item: Outgoing) {
        let seq = item.seq();
        keys(&item).into_iter().for_each(|key| self.queues.entry(key).or_default().push_back(seq));
        self.bytes += item.size();
        self.waiting.insert(seq, Arc::new(item));
        self.note_if_ready(seq);
    }

    fn note_if_ready(&mut self, seq: Seq) {
        if keys(&self.waiting[&seq]).iter().all(|key| self.queues[key].front() == Some(&seq)) {
            self.ready.push_back(seq);
        }
    }

    pub fn waiting(&self) -> impl Iterator<Item = Seq> {
        self.waiting.keys().copied()
    }

    pub fn under_way(&self) -> usize {
        self.under_way.len()
    }

    fn has_room(&self) -> bool {
        self.under_way.len() + usize::from(!self.held_ids.is_empty()) < self.concurrency
    }

    /// Starts no entry that shares an id with this one, until [`Self::release`]. It returns true once none is under way.
    pub fn hold_for(&mut self, item: &Outgoing) -> bool {
        self.held_ids = keys(item);
        let mut firsts = self.held_ids.iter().filter_map(|key| self.queues.get(key)?.front());
        self.under_way.len() < self.concurrency && !firsts.any(|seq| self.under_way.contains(seq))
    }

    pub fn release(&mut self) {
        self.held_ids.clear();
        self.ready.extend(self.held.drain(..));
    }

    /// Entries that have failed get half of the places at most, so that subjects which hang cannot take them all.
    fn next_retry(&self) -> Option<Instant> {
        let retries = self.under_way.iter().filter(|seq| self.failing_since.contains_key(seq)).count();
        self.resting.first().filter(|_| retries < self.concurrency.div_ceil(2)).map(|(due, _)| *due)
    }

    /// Gives the next entry to send, which is under way until it is finished or has failed.
    pub fn start(&mut self, now: Instant) -> Option<Arc<Outgoing>> {
        while self.next_start(now)? <= now {
            let is_turn_of_new = self.outage_since.is_some() && self.is_turn_of_new && !self.ready.is_empty();
            let takes_new = is_turn_of_new || self.next_retry().is_none_or(|due| due > now);
            let seq = if takes_new { self.ready.pop_front()? } else { self.resting.pop_first()?.1 };
            let item = self.waiting.get(&seq)?.clone();
            if !self.held_ids.is_empty() && !keys(&item).is_disjoint(&self.held_ids) {
                self.held.push(seq);
                continue;
            }
            self.is_turn_of_new = !takes_new;
            self.closed_until = self.outage_since.map(|since| now + wait_since(since, now));
            self.under_way.insert(seq);
            return Some(item);
        }
        None
    }

    /// Gives the time from which [`Self::start`] may have something, unless that waits for an attempt to end.
    pub fn next_start(&self, now: Instant) -> Option<Instant> {
        let due = if self.ready.is_empty() { self.next_retry()? } else { now };
        Some(due).max(self.closed_until).max(self.asked_until).filter(|_| self.has_room())
    }

    /// The destination has confirmed an entry, so it is up.
    pub fn note_success(&mut self) {
        (self.failures, self.outage_since) = (0, None);
    }

    /// The entry needs no further attempt. Even in an outage, only a failure makes the next one wait.
    pub fn finish(&mut self, seq: Seq) {
        self.closed_until = None;
        let Some(item) = self.waiting.remove(&seq) else { return };
        self.under_way.remove(&seq);
        self.failing_since.remove(&seq);
        self.bytes -= item.size();
        let mut next = BTreeSet::new();
        for key in keys(&item) {
            let queue = self.queues.entry(key.clone()).or_default();
            queue.pop_front();
            match queue.front() {
                Some(first) => _ = next.insert(*first),
                None => _ = self.queues.remove(&key),
            }
        }
        next.into_iter().for_each(|seq| self.note_if_ready(seq));
    }

    /// The entry is to be tried again. `asked_wait` is the server's `Retry-After`, which holds for all entries.
    pub fn fail(&mut self, seq: Seq, now: Instant, asked_wait: Option<Duration>) {
        self.under_way.remove(&seq);
        self.failures += usize::from(!self.failing_since.contains_key(&seq));
        let since = *self.failing_since.entry(seq).or_insert(now);
        self.resting.insert((now + wait_since(since, now), seq));
        self.asked_until = self.asked_until.max(asked_wait.map(|wait| now + wait));
        if self.failures >= FAILURES_OF_AN_OUTAGE {
            self.outage_since.get_or_insert(now);
        }
    }
}

#[cfg(test)]
#[path = "../../../tests/unit/window.rs"]
mod tests;
