//! Sees to it that a route with `erasures = "own"` tells of the deletion of every erased resource that it has had.
//!
//! Its filters cannot decide that, since what they went by is erased. A deletion may come after the erasure, or
//! just before it, when the route has not come to it yet.

use std::collections::HashSet;
use std::sync::Arc;

use anyhow::Result;

use crate::journal::Write;
use crate::model::ids::{fold, is_same};
use crate::model::{Entry, Event, Seq};

/// A scrub collects the deletions that it takes out of the event log.
#[derive(Default)]
pub(super) struct OwedDeletions {
    /// Each route has kept its entry for the deletion of this folded uuid.
    told: HashSet<(String, String)>,
    erased: Vec<Event>,
}

impl OwedDeletions {
    pub fn note_kept(&mut self, route: &str, entry: &Entry) {
        self.told
            .extend((!entry.is_blank()).then(|| (route.to_owned(), fold(&entry.body.uuid).into_owned())));
    }

    /// Keeps what a link can be made of, and says nothing but the ids.
    pub fn note_erased(&mut self, event: &Event) {
        if event.is_deletion() && event.envelope.is_none() && !event.continued {
            let Event {
                id, source, kind, action, uuid, subject, time, mut attributes, links, from_feed, ..
            } = event.clone();
            attributes.retain(|(_, value)| is_same(value, event.names().owner()));
            let from_feed = from_feed.map(|_| Box::default());
            let bare = Event {
                id,
                source,
                kind,
                action,
                uuid,
                subject,
                time,
                attributes,
                links,
                ..Event::default()
            };
            self.erased.push(Event { from_feed, ..bare });
        }
    }

    /// Records the deletions again, for the routes that have had their resources and have not told of them.
    pub async fn record(&mut self, write: &mut Write<'_>) -> Result<()> {
        let mut events = std::mem::take(&mut self.erased);
        write.address_deletions(events.iter_mut().collect()).await?;
        for event in &mut events {
            let uuid = fold(&event.uuid).into_owned();
            event.owed_to.retain(|route| self.told.insert((route.clone(), uuid.clone())));
            event.only_for = Some(Arc::new(event.owed_to.iter().cloned().collect()));
        }
        events.retain(|event| !event.owed_to.is_empty());
        for batch in events.chunk_by(|one, next| one.source == next.source) {
            let numbers = write.number_events(batch.len()).await?;
            let numbered = batch
                .iter()
                .zip(numbers.first.0..)
                .map(|(event, seq)| Event { seq: Seq(seq), ..event.clone() });
            write.append_events(&batch[0].source, numbers, numbered.collect(), None).await?;
        }
        Ok(())
    }
}

impl Write<'_> {
    /// Fills in whom each of these deletions is owed to.
    pub async fn address_deletions(&mut self, deletions: Vec<&mut Event>) -> Result<()> {
        if deletions.is_empty() || self.journal.suppressions().own_routes.is_empty() {
            return Ok(());
        }
        let published = self.published(&Vec::from_iter(deletions.iter().map(|event| event.names()))).await?;
        for (event, routes) in deletions.into_iter().zip(published.routes) {
            event.owed_to = routes.into_iter().filter(|route| self.journal.has_own_erasures(route)).collect();
        }
        Ok(())
    }
}
