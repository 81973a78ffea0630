//! Keeps the newest commits of a log in memory, so that a stage which keeps up need not read them
//! back and parse them. The event log has one such cache, and the entry logs share another.
//!
//! All of a source's routes read the same events, so they [`TailCache::share`] them, and the source
//! waits for room. A route seldom has more than one sink, so that sink may [`TailCache::take`] the entries.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Weak};

use parking_lot::Mutex;
use tokio::sync::{Notify, OnceCell};

use crate::model::Seq;
use crate::model::limits::{BATCH_ITEMS, TAIL_CACHE_BYTES};

/// Stages that keep up are never this many commits behind.
const MOST_RUNS: usize = 256;

/// The stages that need these items share one copy. If it is not filled yet, the first one reads it.
pub(crate) type Items<T> = Arc<OnceCell<Vec<T>>>;

/// One commit added the numbers from `first` to `last` to a log.
#[derive(Clone)]
pub(crate) struct Run<T> {
    /// This source recorded the events, or this route published the entries.
    pub writer: String,
    pub first: Seq,
    pub last: Seq,
    pub bytes: usize,
    pub items: Items<T>,
}

pub(crate) struct TailCache<T> {
    tail: Mutex<Tail<T>>,
    was_read: Notify,
}

struct Tail<T> {
    runs: VecDeque<Run<T>>,
    /// The items that any stage still holds can be found here by their last `seq`, cached or not.
    in_use: HashMap<Seq, Weak<OnceCell<Vec<T>>>>,
    newest_read: Seq,
    newest_evicted: Seq,
}

impl<T> Default for TailCache<T> {
    fn default() -> Self {
        let runs = VecDeque::new();
        let tail = Tail { runs, in_use: HashMap::new(), newest_read: Seq(0), newest_evicted: Seq(0) };
        Self { tail: tail.into(), was_read: Notify::new() }
    }
}

impl<T: Clone> TailCache<T> {
    pub fn add(&self, run: Run<T>) {
        let Tail { runs, newest_evicted, .. } = &mut *self.tail.lock();
        runs.push_back(run);
        let mut bytes: usize = runs.iter().map(|run| run.bytes).sum();
        while (runs.len() > MOST_RUNS || bytes > TAIL_CACHE_BYTES)
            && let Some(oldest) = runs.pop_front()
        {
            (*newest_evicted, bytes) = (oldest.last, bytes - oldest.bytes);
        }
    }

    /// Gives about one batch of the runs that follow a `seq` with no number missing. With a `writer`,
    /// only the runs of that source or route count.
    pub fn following(&self, writer: Option<&str>, after: Seq) -> Vec<Run<T>> {
        let (tail, mut reached) = (self.tail.lock(), after);
        let is_wanted = |run: &&Run<T>| run.last > after && writer.is_none_or(|name| name == run.writer);
        let is_next = |run: &&Run<T>| {
            let fits = reached.0 - after.0 < BATCH_ITEMS as i64 && run.first <= reached.next();
            reached = run.last;
            fits
        };
        tail.runs.iter().filter(is_wanted).take_while(is_next).cloned().collect()
    }

    /// Hands over the items of [`Self::following`] without a copy. The next to ask reads the journal.
    /// It is for a cache whose runs are all filled when they are added.
    pub fn take(&self, writer: &str, after: Seq) -> impl Iterator<Item = T> + use<T> {
        let runs = self.following(Some(writer), after);
        if let Some(newest) = runs.last() {
            let stays = |run: &Run<T>| run.writer != writer || run.last <= after || run.last > newest.last;
            self.tail.lock().runs.retain(stays);
        }
        runs.into_iter().flat_map(|run| Arc::unwrap_or_clone(run.items).into_inner().unwrap_or_default())
    }

    /// Notes that a stage reads a run, and gives the copy of its items that other stages hold, if any.
    pub fn share(&self, Run { last, items, .. }: Run<T>) -> Items<T> {
        let Tail { in_use, newest_read, runs, .. } = &mut *self.tail.lock();
        *newest_read = last.max(*newest_read);
        self.was_read.notify_waiters();
        // The map is swept only when it would otherwise grow.
        if in_use.len() == in_use.capacity() {
            in_use.retain(|_, items| items.strong_count() > 0);
        }
        let cached = runs.iter().rfind(|run| run.last == last).map(|run| run.items.clone());
        let items = cached.or_else(|| in_use.get(&last)?.upgrade()).unwrap_or(items);
        in_use.insert(last, Arc::downgrade(&items));
        items
    }

    /// Returns once one more run would push out none that a stage is about to ask for.
    pub async fn wait_for_room(&self) {
        loop {
            let was_read = self.was_read.notified();
            if !self.is_full() {
                return;
            }
            was_read.await;
        }
    }

    fn is_full(&self) -> bool {
        let Tail { runs, newest_read, newest_evicted, .. } = &*self.tail.lock();
        let unread: usize = runs.iter().filter(|run| run.last > *newest_read).map(|run| run.bytes).sum();
        // Stages that have fallen out of the cache read the journal, so waiting would gain them nothing.
        let stages_keep_up = newest_read >= newest_evicted;
        let likely_next = runs.back().map_or(0, |run| run.bytes);
        stages_keep_up && unread > 0 && unread + likely_next > TAIL_CACHE_BYTES
    }

    /// Forgets the runs up to `last`, since what is pruned must not be served from memory.
    pub fn drop_through(&self, last: Seq) {
        self.tail.lock().runs.retain(|run| run.last > last);
    }

    pub fn clear(&self) {
        *self.tail.lock() = Self::default().tail.into_inner();
    }
}

#[cfg(test)]
#[path = "../../../tests/unit/tail_cache.rs"]
mod tests;
