//! Entries that were just committed, kept for a sink, so that it need not read them back.

use std::collections::VecDeque;
use std::sync::{Mutex, MutexGuard, PoisonError};

use crate::model::limits::{BATCH_ITEMS, FRESH_BYTES};
use crate::model::{Entry, Seq};

#[derive(Default)]
pub(super) struct Fresh(Mutex<VecDeque<Run>>);

/// Of one commit: never empty, and with no number missing.
pub(super) struct Run {
    pub route: String,
    pub entries: Vec<Entry>,
    pub bytes: usize,
}

/// Sinks that keep up are never this many commits behind.
const MOST_RUNS: usize = 64;

impl Fresh {
    pub fn add(&self, run: Run) {
        let mut runs = self.runs();
        runs.push_back(run);
        while runs.len() > MOST_RUNS || runs.iter().map(|run| run.bytes).sum::<usize>() > FRESH_BYTES {
            runs.pop_front();
        }
    }

    /// Those that follow a `seq`. The first sink to ask gets them, and any other reads the journal.
    pub fn take(&self, route: &str, mut after: Seq) -> Vec<Entry> {
        let (mut runs, mut taken) = (self.runs(), Vec::new());
        runs.retain_mut(|run| {
            let (first, last) = (run.entries[0].seq, run.entries[run.entries.len() - 1].seq);
            let is_next =
                run.route == route && (first..=last).contains(&after.next()) && taken.len() < BATCH_ITEMS;
            if is_next {
                run.entries.retain(|entry| entry.seq > after);
                if taken.is_empty() {
                    taken = std::mem::take(&mut run.entries)
                } else {
                    taken.append(&mut run.entries)
                }
                after = last;
            }
            !is_next
        });
        taken
    }

    pub fn forget(&self) {
        self.runs().clear();
    }

    fn runs(&self) -> MutexGuard<'_, VecDeque<Run>> {
        self.0.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
