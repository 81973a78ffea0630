//! Keeps a resource's newest entry last. A retried event is published after the ones that came
//! behind it, and a client would otherwise take, say, its UPDATED for later than their DELETED.

use std::collections::HashMap;

use anyhow::Result;
use uuid::Uuid;

use crate::journal::Journal;
use crate::model::{Entry, Seq};

/// Returns the entries to publish again after `pending`, of which those at the indexes `late` are late.
pub(super) async fn repeats(
    journal: &Journal,
    route: &str,
    pending: &[Entry],
    late: &[usize],
) -> Result<Vec<Entry>> {
    // For each resource, by uuid and then by kind, this keeps the event of its last pending entry, and
    // the entries of the newest event after that one.
    let mut resources: HashMap<&str, HashMap<&str, (Seq, Vec<Entry>)>> = HashMap::new();
    for entry in late.iter().map(|index| &pending[*index]) {
        resources.entry(&entry.body.uuid).or_default().entry(&entry.body.kind).or_default();
    }
    for entry in pending {
        let found = resources.get_mut(&*entry.body.uuid).and_then(|kinds| kinds.get_mut(&*entry.body.kind));
        if let Some((last, _)) = found {
            *last = entry.event;
        }
    }
    let Some(since) = resources.values().flat_map(HashMap::values).map(|(last, _)| *last).min() else {
        return Ok(Vec::new());
    };

    let mut consider = |entry: Entry| {
        let found = resources.get_mut(&*entry.body.uuid).and_then(|kinds| kinds.get_mut(&*entry.body.kind));
        let Some((_, newest)) = found.filter(|(last, _)| entry.event > *last && !entry.is_tombstone()) else {
            return;
        };
        newest.retain(|known| known.event >= entry.event);
        // An earlier retry may have repeated it already.
        if newest.iter().all(|known| known.event == entry.event && known.body != entry.body) {
            newest.push(entry);
        }
    };
    journal.visit_entries_since(route, since, &mut consider).await?;
    pending.iter().filter(|entry| entry.event > since).cloned().for_each(consider);

    let mut repeats: Vec<Entry> =
        resources.into_values().flat_map(HashMap::into_values).flat_map(|(_, newest)| newest).collect();
    repeats.sort_by_key(|entry| (entry.event, entry.id));
    let as_new = |entry: Entry| Entry { id: Uuid::now_v7(), group: None, original: None, ..entry };
    Ok(repeats.into_iter().map(as_new).collect())
}
