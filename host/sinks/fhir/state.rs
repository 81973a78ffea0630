//! Keeps what is known of one record on two servers: hashes and versions, and nothing of its content.
//!
//! The serialised forms here are part of the journal's format.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::resource::Resource;
use crate::model::Seq;

/// A write whose reply was lost can still land after the next one was sent.
const MOST_UNCONFIRMED: usize = 4;

/// Sides are numbered as in [`super::Fhir::sides`].
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct State {
    /// Each side had this hash after the last copy in either direction, or `None` if it had no record.
    /// The whole field is `None` before the first copy.
    pub hashes: Option<[Option<i64>; 2]>,
    /// feedweir last deleted the record on this side, whose entries about that deletion are only echoes.
    pub deleted_on: Option<usize>,
    /// This is true if the last copy was that deletion.
    pub is_deleted: bool,
    pub pending: Option<Pending>,
    /// If false, the hashes are those of journal format 1, and leave out the security labels.
    #[serde(default)]
    has_labels: bool,
    /// For each side, this is the newest event that withdrew the record there or brought it back.
    #[serde(default)]
    pub flagged_by: [Seq; 2],
    /// For each side, this is the newest event whose entry had the record written to the other side.
    #[serde(default)]
    pub copied_by: [Seq; 2],
}

/// These writes were about to be sent, and may or may not have landed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Pending {
    pub target: usize,
    /// The target had this hash and this version when the writes were sent.
    hash: Option<i64>,
    version: Option<String>,
    sent: Vec<Sent>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Sent {
    source: Option<i64>,
    /// A deletion has no leaves.
    leaves: Option<BTreeSet<i64>>,
    /// If the write only took values away, these are the leaves that it removed.
    removed: BTreeSet<i64>,
}

pub(super) fn hash_of(resource: Option<&Resource>) -> Option<i64> {
    resource.map(|resource| resource.hash)
}

impl State {
    /// Records that the two sides are in step after a copy to the side `to`.
    pub fn settle(&mut self, to: usize, from_hash: Option<i64>, to_hash: Option<i64>, is_deletion: bool) {
        self.hashes = Some(if to == 0 { [to_hash, from_hash] } else { [from_hash, to_hash] });
        self.deleted_on = is_deletion.then_some(to).or(self.deleted_on);
        (self.is_deleted, self.pending, self.has_labels) = (is_deletion, None, true);
    }

    /// Returns `None` before the first copy.
    pub fn has_changed(&self, side: usize, now: Option<&Resource>) -> Option<bool> {
        let known = self.hashes?[side];
        Some(known != hash_of(now) && (self.has_labels || known != now.map(|now| now.hash_without_labels)))
    }

    /// Records that `new` is about to be written over `old` on the side `to`. With no `new` it is a deletion.
    pub fn intend(&mut self, to: usize, source: Option<i64>, old: Option<&Resource>, new: Option<&Resource>) {
        let (before, leaves) = (old.map(Resource::leaves).unwrap_or_default(), new.map(Resource::leaves));
        let kept = leaves.as_ref().filter(|leaves| leaves.is_subset(&before));
        let removed = kept.map(|kept| &before - kept).unwrap_or_default();
        let earlier =
            self.pending.take().filter(|pending| pending.target == to && pending.is_target_unchanged(old));
        let mut sent = earlier.map(|pending| pending.sent).unwrap_or_default();
        let newest = Sent { source, leaves, removed };
        sent.retain(|other| *other != newest);
        sent.insert(0, newest);
        sent.truncate(MOST_UNCONFIRMED);
        let version = old.and_then(|old| old.version.clone());
        self.pending = Some(Pending { target: to, hash: hash_of(old), version, sent });
    }

    /// Finds out whether the target's change is one of the pending writes. `history` is oldest first.
    pub fn resolve(&mut self, now: Option<&Resource>, history: &[Resource]) {
        let Some(pending) = self.pending.take() else { return };
        let before =
            history.iter().rposition(|old| pending.version.is_some() && old.version == pending.version);
        let later = history[before.map_or(0, |index| index + 1)..].iter();
        // If the record is being created again, its versions from before the deletion do not count.
        let later = later.filter(|_| before.is_some() || self.hashes.is_none());
        for version in later.map(Some).chain([now]) {
            if let Some(sent) = pending.sent.iter().find(|sent| sent.is_in(version)) {
                return self.settle(pending.target, sent.source, hash_of(version), sent.leaves.is_none());
            }
        }
    }
}

impl Pending {
    pub fn is_target_unchanged(&self, now: Option<&Resource>) -> bool {
        hash_of(now) == self.hash && now.and_then(|now| now.version.as_ref()) == self.version.as_ref()
    }
}

impl Sent {
    fn is_in(&self, version: Option<&Resource>) -> bool {
        match (&self.leaves, version.map(Resource::leaves)) {
            (Some(sent), Some(has)) => {
                sent.is_subset(&has) && (self.removed.is_empty() || !self.removed.is_subset(&has))
            }
            (sent, has) => sent.is_none() && has.is_none(),
        }
    }
}
