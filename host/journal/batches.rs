//! Batches of events in memory, so that a hundred routes share one copy, and a fresh batch is not
//! read back and parsed at all.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tokio::sync::{Notify, OnceCell};

use crate::model::limits::FRESH_BYTES;
use crate::model::{Event, Seq};

/// Whoever needs it first fills it.
pub(super) type Batch = Arc<OnceCell<Vec<Event>>>;

/// Each is a few dozen bytes, and routes that keep up are never this far behind.
const MOST_FRESH: usize = 256;

/// A row of `event_batches`, but for its events.
#[derive(Clone)]
pub(super) struct Committed {
    pub first: Seq,
    pub last: Seq,
    pub source: String,
    pub bytes: usize,
}

#[derive(Default)]
pub(super) struct Batches(Mutex<Kept>, Notify);

#[derive(Default)]
struct Kept {
    /// By last `seq`.
    in_use: HashMap<Seq, Weak<OnceCell<Vec<Event>>>>,
    /// The newest, which stay even while no one holds them.
    fresh: VecDeque<(Committed, Batch)>,
    /// The newest that a route has asked for, and the newest that is no longer fresh.
    taken: Seq,
    dropped: Seq,
}

impl Kept {
    fn is_full(&self) -> bool {
        let fresh = || self.fresh.iter().map(|(batch, _)| batch);
        let waiting: usize = fresh().filter(|batch| batch.last > self.taken).map(|batch| batch.bytes).sum();
        let next = fresh().next_back().map_or(0, |batch| batch.bytes);
        self.taken >= self.dropped && waiting > 0 && waiting + next > FRESH_BYTES
    }
}

impl Batches {
    pub fn take(&self, last: Seq) -> Batch {
        let batch = self.get(last);
        let taken = &mut self.kept().taken;
        *taken = last.max(*taken);
        self.1.notify_waiters();
        batch
    }

    /// Returns once another batch would push out none that the routes are about to ask for.
    pub async fn room(&self) {
        loop {
            let taken = self.1.notified();
            if !self.kept().is_full() {
                return;
            }
            taken.await;
        }
    }

    fn get(&self, last: Seq) -> Batch {
        let in_use = &mut self.kept().in_use;
        in_use.get(&last).and_then(Weak::upgrade).unwrap_or_else(|| {
            if in_use.len() == in_use.capacity() {
                in_use.retain(|_, batch| batch.strong_count() > 0);
            }
            let batch = Batch::default();
            in_use.insert(last, Arc::downgrade(&batch));
            batch
        })
    }

    pub fn add(&self, committed: Committed, events: Vec<Event>) {
        let batch = self.get(committed.last);
        let _ = batch.set(events);
        let Kept { fresh, dropped, .. } = &mut *self.kept();
        fresh.push_back((committed, batch));
        let mut bytes: usize = fresh.iter().map(|(batch, _)| batch.bytes).sum();
        while (fresh.len() > MOST_FRESH || bytes > FRESH_BYTES)
            && let Some((oldest, _)) = fresh.pop_front()
        {
            (*dropped, bytes) = (oldest.last, bytes - oldest.bytes);
        }
    }

    /// The fresh ones that follow a `seq` with no number missing.
    pub fn following(&self, mut after: Seq) -> Vec<Committed> {
        let fresh = &self.kept().fresh;
        let later =
            fresh.range(fresh.partition_point(|(batch, _)| batch.last <= after)..).map(|(batch, _)| batch);
        later
            .take_while(|batch| batch.first <= std::mem::replace(&mut after, batch.last).next())
            .cloned()
            .collect()
    }

    /// So that none that is pruned is served from memory.
    pub fn drop_through(&self, last: Seq) {
        self.kept().fresh.retain(|(batch, _)| batch.last > last);
    }

    pub fn forget(&self) {
        *self.kept() = Kept::default();
    }

    fn kept(&self) -> MutexGuard<'_, Kept> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
