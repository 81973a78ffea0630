//! Works out how far an Atom client has come, from the pages that it asks for.
//!
//! A client with a marker asks for that page by its number, and goes on from there. One without asks for
//! `recent` and walks back, and has not been served what lies before the page that it has reached.

use std::ops::Range;

/// Entries are counted within their feed. Those of a journal of format 1 have counts below 1.
pub(crate) struct ServedPage {
    pub number: i64,
    pub is_asked_as_recent: bool,
    /// The feed's count was at the start of this range before the page's entries, and at its end after them.
    pub counts: Range<i64>,
    /// The count stood here before the oldest page that is kept.
    pub oldest_count: i64,
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FeedPosition {
    /// The client may still need this page and the later ones.
    pub page: i64,
    /// It has been served the entries up to this count.
    pub through: i64,
    /// On its way back from `recent`, it has been served these too.
    pub ahead: Range<i64>,
}

impl FeedPosition {
    pub fn after(before: Option<&Self>, served: &ServedPage) -> Self {
        let start = Self { page: 0, through: served.oldest_count, ahead: 0..0 };
        let (before, Range { start, end }) = (before.cloned().unwrap_or(start), served.counts.clone());
        let is_on_its_way = !before.ahead.is_empty();
        let run = if is_on_its_way && end == before.ahead.start {
            start..before.ahead.end
        } else if !served.is_asked_as_recent {
            return Self { page: served.number, through: end, ahead: 0..0 };
        } else if is_on_its_way && start <= before.ahead.end {
            start.min(before.ahead.start)..end
        } else {
            start..end
        };
        match run.start <= before.through.max(served.oldest_count) {
            true => Self { page: served.number, through: run.end, ahead: 0..0 },
            false => Self { ahead: run, ..before },
        }
    }

    /// Counts the entries that the client has not been served, of a feed that has come to `count`.
    pub fn behind(&self, count: i64) -> u64 {
        (count - self.through - (self.ahead.end - self.ahead.start)).max(0).unsigned_abs()
    }
}

#[cfg(test)]
#[path = "../../tests/unit/feed_position.rs"]
mod tests;
