//! Collects what a route or a source is about to publish.

use std::collections::BTreeSet;

use anyhow::Result;

use crate::formats::ferroehr;
use crate::journal::{NewGroup, fold_category};
use crate::model::{Draft, Entry, Event};

#[derive(Clone, Default)]
pub(crate) struct Publication {
    pub entries: Vec<Entry>,
    pub groups: Vec<NewGroup>,
}

impl Publication {
    /// Adds a group's entries, and returns their size in bytes. `drafts` has a list for each of its events.
    pub fn add(&mut self, group: &[Event], drafts: Vec<Vec<Draft>>) -> Result<usize> {
        let (start, mut bytes) = (self.entries.len(), 0);
        if let Some(envelope) = &group[0].envelope
            && drafts.iter().any(|drafts| !drafts.is_empty())
        {
            let ids: BTreeSet<&str> = group
                .iter()
                .filter(|event| !event.is_tombstone())
                .flat_map(|event| event.names().ids())
                .collect();
            let passed = group.iter().zip(&drafts).map(|(event, drafts)| {
                let draft = drafts.iter().find(|draft| draft.uuid == event.uuid).or(drafts.first());
                draft.map(|draft| draft.links.as_slice())
            });
            let new_group = NewGroup {
                entries: start..start + drafts.iter().map(Vec::len).sum::<usize>(),
                partition: envelope.partition.clone(),
                event: group[0].place(),
                ids: ids.into_iter().map(String::from).collect(),
                envelope: ferroehr::outgoing_envelope(&envelope.json, passed)?,
            };
            bytes += new_group.envelope.len();
            self.groups.push(new_group);
        }
        for (event, drafts) in group.iter().zip(drafts) {
            self.entries.extend(drafts.into_iter().map(|draft| Entry::new(event, draft)));
        }
        Ok(bytes + self.entries[start..].iter().map(Entry::size).sum::<usize>())
    }

    /// Hands the id and the page that an event had in its feed to the first entry, from `start` on, that
    /// is in the event's own category.
    pub fn take_over(&mut self, event: &Event, start: usize) {
        let Some(original) = event.from_feed.as_ref().and_then(|from| from.original.as_ref()) else { return };
        let in_category = |entry: &Entry| fold_category(&entry.body.category) == fold_category(&event.kind);
        if let Some(entry) = self.entries[start..].iter_mut().find(|entry| in_category(entry)) {
            entry.take_over(original);
        }
    }

    pub fn add_tombstones(&mut self, group: &[Event]) -> Result<usize> {
        self.add(group, group.iter().map(|event| vec![Draft::tombstone(event)]).collect())
    }
}
