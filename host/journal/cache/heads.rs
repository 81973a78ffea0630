//! Remembers where each log and each Atom feed ends. No one else writes to a SQLite journal, so what
//! this process has committed need not be read back, and a commit is one call to SQLite's thread.

use std::collections::HashMap;

use crate::journal::Journal;
use crate::journal::logs::pages::LastPage;
use crate::model::Seq;

/// Plugins choose the categories, so there may be any number.
const MOST_FEEDS: usize = 4096;

#[derive(Default)]
pub(crate) struct HeadCache {
    /// Each log's name leads to its last `seq`, and to the time at which that was written.
    pub heads: HashMap<String, (Seq, i64)>,
    /// Each Atom feed's route and category lead to its last page.
    pub pages: HashMap<(String, String), LastPage>,
}

impl Journal {
    pub(in crate::journal) fn cache_heads(&self, committed: HeadCache) {
        if self.is_shared() {
            self.shared.terms.note_commit(committed.heads.iter().map(|(log, (head, _))| (log, *head)));
        } else {
            let mut head_cache = self.shared.head_cache.lock();
            head_cache.heads.extend(committed.heads);
            head_cache.pages.extend(committed.pages);
            if head_cache.pages.len() > MOST_FEEDS {
                head_cache.pages.clear();
            }
        }
    }

    /// Lets a stage skip a read at the end of a log. The stage gets a signal once the log grows.
    pub(in crate::journal) fn is_known_to_end_at(&self, log: &str, seq: Seq) -> bool {
        self.shared.head_cache.lock().heads.get(log).is_some_and(|(last, _)| *last == seq)
    }
}
