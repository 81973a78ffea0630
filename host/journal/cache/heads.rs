//! Remembers where each log and each Atom feed ends. No one else writes to a SQLite journal, so what
//! this process has committed need not be read back. On PostgreSQL it is a guess, which a write checks.

use std::collections::HashMap;

use crate::journal::logs::pages::LastPage;
use crate::journal::{Journal, Write};
use crate::model::Seq;

/// Plugins choose the categories, so a route may have any number.
const MOST_FEEDS_OF_A_ROUTE: usize = 256;

#[derive(Default)]
pub(crate) struct HeadCache {
    by_log: HashMap<String, LogEnd>,
}

#[derive(Default)]
pub(crate) struct LogEnd {
    pub last: Seq,
    pub written_at: i64,
    /// Some of the route's categories lead to their last page here.
    pub pages: HashMap<String, LastPage>,
}

impl HeadCache {
    pub fn advance(&mut self, log: String, LogEnd { last, written_at, pages }: LogEnd) {
        let end = self.by_log.entry(log).or_default();
        if end.pages.len() > MOST_FEEDS_OF_A_ROUTE {
            end.pages.clear();
        }
        (end.last, end.written_at) = (last, written_at);
        end.pages.extend(pages);
    }

    /// Gives a route's last `seq` and the last page of each of the categories, if it knows them all.
    pub fn end_of<'a>(
        &self,
        route: &str,
        categories: impl Iterator<Item = &'a String>,
    ) -> Option<(Seq, Vec<LastPage>)> {
        let end = self.by_log.get(route)?;
        Some((end.last, categories.map(|category| end.pages.get(category).copied()).collect::<Option<_>>()?))
    }

    /// Another node may have published on the route.
    pub fn forget_unless_at(&mut self, route: &str, last: Seq) {
        if self.head(route).is_some_and(|(known, _)| known != last) {
            self.by_log.remove(route);
        }
    }

    fn head(&self, log: &str) -> Option<(Seq, i64)> {
        self.by_log.get(log).map(|end| (end.last, end.written_at))
    }
}

impl Write<'_> {
    /// Gives a log's last `seq` and the time at which that was written, if they need not be read.
    pub(in crate::journal) fn known_head(&self, log: &str) -> Option<(Seq, i64)> {
        self.head_cache.head(log).or_else(|| self.journal.sure_head(log))
    }
}

impl Journal {
    pub(in crate::journal) fn cache_heads(&self, committed: HeadCache) {
        if self.is_shared() {
            self.shared.terms.note_commit(committed.by_log.iter().map(|(log, end)| (log, end.last)));
        }
        let mut head_cache = self.shared.head_cache.lock();
        committed.by_log.into_iter().for_each(|(log, end)| head_cache.advance(log, end));
    }

    /// Lets a stage skip a read at the end of a log. The stage gets a signal once the log grows.
    pub(in crate::journal) fn is_known_to_end_at(&self, log: &str, seq: Seq) -> bool {
        self.sure_head(log).is_some_and(|(last, _)| last == seq)
    }

    fn sure_head(&self, log: &str) -> Option<(Seq, i64)> {
        self.shared.head_cache.lock().head(log).filter(|_| !self.is_shared())
    }
}
