//! What is known of one record on two servers. It is hashes and versions, and nothing of the record.
//!
//! The serialised forms here are part of the journal's format.

use std::collections::BTreeSet;

use serde::{Deserialize, Serialize};

use super::resource::Resource;

/// A write whose reply was lost can still land after the next one was sent.
const MOST_UNCONFIRMED: usize = 4;

/// Sides are numbered as in [`super::Fhir::sides`].
#[derive(Clone, Default, PartialEq, Serialize, Deserialize)]
pub(super) struct State {
    /// Each side's hash after the last copy in either direction, or none where it had no record.
    /// None as a whole before the first.
    pub hashes: Option<[Option<i64>; 2]>,
    /// The side on which feedweir last deleted it. That side's own entries of that are echoes.
    pub deleted_on: Option<usize>,
    /// Whether the last copy was that deletion.
    pub is_deleted: bool,
    pub pending: Option<Pending>,
}

/// Writes that were about to be sent, and may or may not have landed.
#[derive(Clone, PartialEq, Serialize, Deserialize)]
pub(super) struct Pending {
    pub target: usize,
    /// Of the target, when they were sent.
    hash: Option<i64>,
    version: Option<String>,
    sent: Vec<Sent>,
}

#[derive(Clone, PartialEq, Serialize, Deserialize)]
struct Sent {
    source: Option<i64>,
    /// None for a deletion.
    leaves: Option<BTreeSet<i64>>,
    /// Where the write only took values away: those.
    removed: BTreeSet<i64>,
}

pub(super) fn hash_of(resource: Option<&Resource>) -> Option<i64> {
    resource.map(|resource| resource.hash)
}

impl State {
    /// The two sides are in step.
    pub fn settle(
        &mut self,
        target: usize,
        source_hash: Option<i64>,
        target_hash: Option<i64>,
        is_deletion: bool,
    ) {
        self.hashes = Some(if target == 0 { [target_hash, source_hash] } else { [source_hash, target_hash] });
        self.deleted_on = is_deletion.then_some(target).or(self.deleted_on);
        (self.is_deleted, self.pending) = (is_deletion, None);
    }

    /// Before a write of `new`, or with none a deletion, over `old`.
    pub fn expect(
        &mut self,
        target: usize,
        source: Option<i64>,
        old: Option<&Resource>,
        new: Option<&Resource>,
    ) {
        let (before, leaves) = (old.map(Resource::leaves).unwrap_or_default(), new.map(Resource::leaves));
        let removed =
            leaves.as_ref().filter(|leaves| leaves.is_subset(&before)).map(|leaves| &before - leaves);
        let earlier =
            self.pending.take().filter(|pending| pending.target == target && pending.is_before(old));
        let mut sent = earlier.map(|pending| pending.sent).unwrap_or_default();
        let this = Sent { source, leaves, removed: removed.unwrap_or_default() };
        sent.retain(|other| *other != this);
        sent.insert(0, this);
        sent.truncate(MOST_UNCONFIRMED);
        self.pending = Some(Pending {
            target,
            hash: hash_of(old),
            version: old.and_then(|old| old.version.clone()),
            sent,
        });
    }

    /// Finds out whether the target's change is one of the pending writes. `history` is oldest first.
    pub fn resolve(&mut self, now: Option<&Resource>, history: &[Resource]) {
        let Some(pending) = self.pending.take() else { return };
        let before =
            history.iter().rposition(|old| pending.version.is_some() && old.version == pending.version);
        let later = history[before.map_or(0, |index| index + 1)..].iter();
        // Of a record that is being made anew, what an earlier life held counts for nothing.
        let later = later.filter(|_| before.is_some() || self.hashes.is_none());
        for version in later.map(Some).chain([now]) {
            if let Some(sent) = pending.sent.iter().find(|sent| sent.is_in(version)) {
                return self.settle(pending.target, sent.source, hash_of(version), sent.leaves.is_none());
            }
        }
    }
}

impl Pending {
    /// Whether the target is still as it was.
    pub fn is_before(&self, now: Option<&Resource>) -> bool {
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
