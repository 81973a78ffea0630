//! Keeps a resource's newest entry last. A retried event is published after the ones that came
//! behind it, and a client would otherwise take, say, its UPDATED for later than their DELETED.

use std::collections::HashMap;

use anyhow::Result;
use uuid::Uuid;

use crate::journal::Journal;
use crate::model::ids::fold;
use crate::model::{Entry, Seq};

/// A resource has its last pending entry, and the entries of the newest event after that one.
type Resource<'a> = (&'a Entry, Vec<Entry>);
/// The keys are folded uuids, which resources of different kinds or sources may share.
type Resources<'a> = HashMap<String, Vec<Resource<'a>>>;

fn find<'r, 'a>(resources: &'r mut Resources<'a>, entry: &Entry) -> Option<&'r mut Resource<'a>> {
    if resources.is_empty() {
        return None;
    }
    resources.get_mut(&*fold(&entry.body.uuid))?.iter_mut().find(|(last, _)| last.is_of_same_resource(entry))
}

/// Returns the entries to publish again after `pending`, of which those at the indexes `late` are late.
pub(super) async fn repeats(
    journal: &Journal,
    route: &str,
    pending: &[Entry],
    late: &[usize],
) -> Result<Vec<Entry>> {
    let mut resources = Resources::new();
    for entry in late.iter().map(|index| &pending[*index]) {
        if find(&mut resources, entry).is_none() {
            resources.entry(fold(&entry.body.uuid).into_owned()).or_default().push((entry, Vec::new()));
        }
    }
    for entry in pending {
        find(&mut resources, entry).into_iter().for_each(|(last, _)| *last = entry);
    }
    let Some(since) = resources.values().flatten().map(|(last, _)| last.event).min() else {
        return Ok(Vec::new());
    };

    let mut consider = |entry: Entry| {
        let found = find(&mut resources, &entry);
        let Some((_, newest)) = found.filter(|(last, _)| entry.event > last.event && !entry.is_tombstone())
        else {
            return;
        };
        newest.retain(|known| known.event >= entry.event);
        // A retry or a replay may have published it again, and the last time counts. A pending entry has no `seq` yet.
        let is_alike = |known: &Entry| {
            (&known.body.action, &known.body.category) == (&entry.body.action, &entry.body.category)
        };
        newest.retain(|known| {
            known.event > entry.event || !is_alike(known) || entry.seq != Seq(0) && known.seq > entry.seq
        });
        if newest.iter().all(|known| known.event == entry.event && !is_alike(known)) {
            newest.push(entry);
        }
    };
    journal.visit_entries_since(route, since, &mut consider).await?;
    pending.iter().filter(|entry| entry.event > since).cloned().for_each(consider);

    let mut repeats: Vec<Entry> = resources.into_values().flatten().flat_map(|(_, newest)| newest).collect();
    repeats.sort_by_key(|entry| (entry.event, entry.id));
    let as_new = |entry: Entry| Entry { id: Uuid::now_v7(), group: None, original: None, ..entry };
    Ok(repeats.into_iter().map(as_new).collect())
}
