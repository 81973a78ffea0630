//! Batches of events in memory, so that a hundred routes share one copy, and a fresh batch is not
//! read back and parsed at all.

use std::collections::{HashMap, VecDeque};
use std::sync::{Arc, Mutex, MutexGuard, PoisonError, Weak};

use tokio::sync::OnceCell;

use crate::model::limits::BATCH_BYTES;
use crate::model::{Event, Seq};

/// Whoever needs it first fills it.
pub(super) type Batch = Arc<OnceCell<Vec<Event>>>;

/// Each is a few dozen bytes, and routes that keep up are never this far behind.
const MOST_FRESH: usize = 256;

#[derive(Default)]
pub(super) struct Batches(Mutex<Kept>);

#[derive(Default)]
struct Kept {
    /// By last `seq`.
    in_use: HashMap<Seq, Weak<OnceCell<Vec<Event>>>>,
    /// The newest, each with its size, which stay even while no one holds them.
    fresh: VecDeque<(Batch, usize)>,
}

impl Batches {
    pub fn get(&self, last: Seq) -> Batch {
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

    pub fn add(&self, last: Seq, events: Vec<Event>, bytes: usize) {
        let batch = self.get(last);
        let _ = batch.set(events);
        let fresh = &mut self.kept().fresh;
        fresh.push_back((batch, bytes));
        while fresh.len() > MOST_FRESH || fresh.iter().map(|(_, bytes)| bytes).sum::<usize>() > BATCH_BYTES {
            fresh.pop_front();
        }
    }

    pub fn forget(&self) {
        *self.kept() = Kept::default();
    }

    fn kept(&self) -> MutexGuard<'_, Kept> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
