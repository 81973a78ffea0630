//! Remembers how far beyond its cursor a sink has got, when it sends several entries at once.

use serde::{Deserialize, Serialize};

use crate::journal::Cursor;
use crate::model::Seq;

/// The serialised form is a cursor's state, and part of the journal's format.
#[derive(Clone, Default, Serialize, Deserialize)]
pub(crate) struct Ahead {
    /// The sink is done with all entries up to this one, but for those that wait.
    read_to: Seq,
    /// These are sorted runs, each with its first and its last `seq`.
    waiting: Vec<(Seq, Seq)>,
}

impl Ahead {
    pub fn of(cursor: &Cursor) -> Option<Self> {
        serde_json::from_slice(&cursor.state).ok()
    }

    pub(super) fn reach_of(cursor: &Cursor) -> Seq {
        Self::of(cursor).map_or(cursor.seq, |ahead| ahead.read_to.max(cursor.seq))
    }

    /// Gives `None` once the cursor alone says as much.
    pub(super) fn as_state(&self, cursor: Seq) -> Option<Vec<u8>> {
        (self.read_to > cursor).then(|| serde_json::to_vec(self).ok())?
    }

    pub fn has_passed(&self, seq: Seq) -> bool {
        self.passed_from(Seq(seq.0 - 1)) >= seq
    }

    /// Gives the end of the run of passed entries that begins behind `after`.
    pub(super) fn passed_from(&self, after: Seq) -> Seq {
        let next = self.waiting.get(self.waiting.partition_point(|(_, last)| *last <= after));
        next.map_or(self.read_to, |(first, _)| Seq(first.0 - 1)).max(after)
    }

    /// Takes in that, of the entries up to `read_to`, just these sorted ones are waiting now.
    pub(super) fn update(&mut self, read_to: Seq, waiting: impl Iterator<Item = Seq>) {
        let unread = self.waiting.iter().filter(|(_, last)| *last > read_to);
        let unread = unread.map(|(first, last)| (read_to.next().max(*first), *last));
        let mut runs: Vec<(Seq, Seq)> = Vec::new();
        for (first, last) in waiting.map(|seq| (seq, seq)).chain(unread) {
            match runs.last_mut().filter(|(_, end)| end.next() == first) {
                Some((_, end)) => *end = last,
                None => runs.push((first, last)),
            }
        }
        *self = Self { read_to: self.read_to.max(read_to), waiting: runs };
    }
}
