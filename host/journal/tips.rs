//! Where each log and each Atom feed ends. No one else writes to a SQLite journal, so what this
//! process has committed need not be read back, and a commit is one call to SQLite's thread.

use std::collections::HashMap;
use std::sync::{MutexGuard, PoisonError};

use super::Journal;
use super::pages::LastPage;
use crate::model::Seq;

/// Plugins choose the categories, so there may be any number.
const MOST_FEEDS: usize = 4096;

#[derive(Default)]
pub(super) struct Tips {
    /// By log: its last `seq`, and when that was written.
    pub heads: HashMap<String, (Seq, i64)>,
    /// By route and category.
    pub pages: HashMap<(String, String), LastPage>,
}

impl Journal {
    /// Empty on PostgreSQL.
    pub(super) fn tips(&self) -> MutexGuard<'_, Tips> {
        self.0.tips.lock().unwrap_or_else(PoisonError::into_inner)
    }

    pub(super) fn keep_tips(&self, committed: Tips) {
        if !self.is_shared() {
            let mut tips = self.tips();
            tips.heads.extend(committed.heads);
            tips.pages.extend(committed.pages);
            if tips.pages.len() > MOST_FEEDS {
                tips.pages.clear();
            }
        }
    }

    /// For a stage, which gets a signal once this changes.
    pub(super) fn is_known_to_end_at(&self, log: &str, seq: Seq) -> bool {
        self.tips().heads.get(log).is_some_and(|(last, _)| *last == seq)
    }
}
