//! Decides whose version of a row stands. It does no I/O, and both sides run the same rules.

use serde::{Deserialize, Serialize};

/// A side that gives way in a conflict sets its count to this, which is below any other.
pub(super) const YIELDING: i64 = -1;

/// This is how one side's row stands to the last agreement that the side knows of.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
#[serde(default)]
pub(super) struct Version {
    /// The count is 0 before the first agreement, and grows with each. Only a restore makes two sides' differ.
    pub count: i64,
    /// The row has been written or deleted since.
    pub changed: bool,
    /// The application may have written that change from a stale cache.
    pub doubted: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Verdict {
    /// Both have the same already.
    Agree,
    TakeTheirs,
    KeepOurs,
    Conflict,
}

impl Version {
    fn has_news_for(self, other: Self) -> bool {
        self.changed || self.count > other.count
    }
}

/// `is_same` says whether the columns that both sides have are equal.
pub(super) fn decide(ours: Version, theirs: Version, is_same: bool) -> Verdict {
    match (ours.has_news_for(theirs), theirs.has_news_for(ours)) {
        _ if is_same => Verdict::Agree,
        (false, true) if !theirs.doubted || ours.count == YIELDING => Verdict::TakeTheirs,
        (true, false) => Verdict::KeepOurs,
        _ => Verdict::Conflict,
    }
}

/// Decides at the child for a row that only goes down. The parent's stands, unless that would undo an edit.
pub(super) fn decide_metadata(ours: Version, theirs: Version, is_same: bool) -> Verdict {
    match (ours.changed && ours.count > 0, theirs.has_news_for(ours)) {
        _ if is_same => Verdict::Agree,
        (false, _) => Verdict::TakeTheirs,
        (true, false) => Verdict::KeepOurs,
        (true, true) => Verdict::Conflict,
    }
}

/// Gives the count of a new agreement. It is at least the time in milliseconds, so that a count which a restore has
/// undone on both sides is not given out again for other content.
pub(super) fn next_count(ours: Version, theirs: Version, now_millis: i64) -> i64 {
    if !ours.has_news_for(theirs) && !theirs.has_news_for(ours) {
        return ours.count;
    }
    ours.count.max(theirs.count).saturating_add(1).max(now_millis)
}

/// The two sides take turns, and each message names the one that it answers. A side stores its last message
/// with the rows that it wrote, so both are restored together.
#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct Numbers {
    pub id: i64,
    pub answers_id: i64,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(super) enum Arrival {
    /// The message answers our last one, and so settles what that offered.
    Next,
    /// We have taken this message before, and our answer was lost. It is sent again, without its offers.
    Repeat,
    /// One side has been restored. Nothing in the message is taken, and both compare all their rows.
    Stranger,
}

pub(super) fn arrival(last_sent: Numbers, came: Numbers) -> Arrival {
    if came.answers_id == last_sent.id {
        Arrival::Next
    } else if came.id == last_sent.answers_id {
        Arrival::Repeat
    } else {
        Arrival::Stranger
    }
}

#[cfg(test)]
#[path = "../../tests/unit/agreement.rs"]
mod tests;
