use std::collections::BTreeSet;
use std::ops::Range;

use anyhow::Result;

use super::pages::fold;
use crate::model::{Domain, Draft, Entry, Event, Seq};
use crate::wire::ferroehr;

/// What a route is about to publish.
#[derive(Clone, Default)]
pub(crate) struct Publication {
    pub entries: Vec<Entry>,
    pub(super) commits: Vec<NewCommit>,
}

#[derive(Clone)]
pub(super) struct NewCommit {
    /// Indexes into the publication's entries.
    pub entries: Range<usize>,
    pub domain: Domain,
    pub event: Seq,
    /// None for a tombstone, which nothing hides.
    pub ids: Vec<String>,
    pub envelope: String,
}

impl Publication {
    /// `drafts` has a list for each event of the group. Gives the bytes that were added.
    pub fn add(&mut self, group: &[Event], drafts: Vec<Vec<Draft>>) -> Result<usize> {
        let (start, mut bytes) = (self.entries.len(), 0);
        if let Some(envelope) = &group[0].envelope
            && drafts.iter().any(|drafts| !drafts.is_empty())
        {
            let ids: BTreeSet<&str> =
                group.iter().filter(|event| !event.is_tombstone()).flat_map(Event::ids).collect();
            let passed = group.iter().zip(&drafts).map(|(event, drafts)| {
                let own = drafts.iter().find(|draft| draft.uuid == event.uuid).or(drafts.first());
                own.map(|draft| draft.links.as_slice())
            });
            let commit = NewCommit {
                entries: start..start + drafts.iter().map(Vec::len).sum::<usize>(),
                domain: envelope.domain,
                event: group[0].place(),
                ids: ids.into_iter().map(String::from).collect(),
                envelope: ferroehr::pass_on(&envelope.json, passed)?,
            };
            bytes += commit.envelope.len();
            self.commits.push(commit);
        }
        for (event, drafts) in group.iter().zip(drafts) {
            self.entries.extend(drafts.into_iter().map(|draft| Entry::new(event, draft)));
        }
        Ok(bytes + self.entries[start..].iter().map(Entry::size).sum::<usize>())
    }

    /// Gives the first entry from `start` on, if it is in the event's own category, the id and the
    /// page that the event had in its feed.
    pub fn take_over(&mut self, event: &Event, start: usize) {
        if let Some(original) = event.from_feed.as_ref().and_then(|from| from.original.as_ref())
            && let Some(entry) =
                self.entries[start..].iter_mut().find(|entry| fold(&entry.body.category) == fold(&event.kind))
        {
            entry.take_over(original);
        }
    }

    pub fn add_tombstones(&mut self, group: &[Event]) -> Result<usize> {
        self.add(group, group.iter().map(|event| vec![Draft::tombstone(event)]).collect())
    }
}

#[cfg(test)]
impl From<Vec<Entry>> for Publication {
    fn from(entries: Vec<Entry>) -> Self {
        Self { entries, commits: Vec::new() }
    }
}
