//! Turns events and lifted marks into looks. An event only says which row to read.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use anyhow::Result;

use super::{Look, Peer, Side, Task, Why};
use crate::journal::Journal;
use crate::model::{Event, Selector, hash, ids};
use crate::sync::ledger::{DELETED_PEOPLE, Entry, registered_by};
use crate::sync::rows::{Catalogue, Class, RowKey, Table};

/// This tells, with no plugin and no query, which events may concern a peer.
#[derive(Default)]
pub(in crate::sync) struct Interest {
    pub selectors: Vec<Arc<Selector>>,
    /// These are hashes of the patients whom the site has registered, as of this count of registrations.
    registered: HashSet<i64>,
    registrations: i64,
}

impl Interest {
    pub fn has(&self, catalogue: &Catalogue, event: &Event) -> bool {
        let is_registered =
            |subject: &String| self.registered.contains(&hash(&[&subject.to_ascii_lowercase()]));
        let Some(tables) = catalogue.kinds.get(event.kind.as_str()) else {
            return event.is_tombstone() || !clob_holders(catalogue, event).is_empty();
        };
        self.selectors.iter().all(|selector| selector.selects(event))
            || event.is_tombstone()
            || tables.iter().any(|table| catalogue.tables[*table].class == Class::Named)
            || !self.registered.is_empty() && event.subject.as_ref().is_some_and(is_registered)
    }
}

/// Gives the tables, with their quoted columns, that may name the clob which this event says has changed.
fn clob_holders<'a>(catalogue: &'a Catalogue, event: &Event) -> Vec<(usize, &'a str)> {
    let holders = catalogue.tables.iter().enumerate().filter(|_| event.action == "UPDATED");
    let holder = |(place, table): (usize, &'a Table)| {
        let clob = table.rule.sync.clob.as_ref()?;
        let is_of_clob = catalogue.source().capture.rules.get(&clob.table)?.kind == event.kind;
        Some((place, table.shape.column(&clob.column).filter(|_| is_of_clob)?.quoted.as_str()))
    };
    holders.filter_map(holder).collect()
}

/// A backfill for other routes is no news, and there may be millions of its events.
pub(in crate::sync) fn is_news(event: &Event, route: &str, journal: &Journal) -> bool {
    event.is_for(route) && (event.is_tombstone() || !journal.is_erased(std::slice::from_ref(event)))
}

impl Peer {
    pub async fn renew(&mut self, interest: &mut Interest) -> Result<()> {
        if let Side::Parent(filters) = &self.side {
            let wrong = self.journal.wrong_selectors().await?;
            interest.selectors = filters.plan.trusted_selectors(&wrong).map(|(_, own)| own.clone()).collect();
        }
        if interest.registrations != self.state.registrations {
            let (mut registered, mut after) = (HashSet::new(), None);
            loop {
                let (entries, next) =
                    self.db.entries_page(&registered_by(&self.name), "1 = 1", after.as_ref(), 5000).await?;
                registered.extend(entries.iter().map(|(row, _)| hash(&[&row.key])));
                after = next;
                if after.is_none() {
                    break;
                }
            }
            (interest.registered, interest.registrations) = (registered, self.state.registrations);
        }
        Ok(())
    }

    /// Takes the next batch of events, and returns false if there was none.
    pub(super) async fn take_events(&mut self, interest: &Interest) -> Result<bool> {
        let (catalogue, after) = (self.catalogue(), self.state.events);
        let events =
            self.journal.events_for_route(after, std::slice::from_ref(&catalogue.describer.name)).await?;
        let (mut moved, mut deleted) = (HashSet::new(), BTreeSet::new());
        for event in events.groups().into_iter().flatten() {
            if event.is_tombstone() {
                let people = &catalogue.tables[catalogue.people].shape.name;
                self.state
                    .looks
                    .extend(self.is_parent().then(|| Look::new(people, &event.uuid, Why::IfKnown)));
            } else if is_news(event, &self.monitor.stage.name, &self.journal) {
                let is_wanted = interest.has(&catalogue, event);
                self.add_looks(&catalogue, event, is_wanted);
                for (table, column) in clob_holders(&catalogue, event) {
                    let rows = self.db.rows_with(table, column, &[&event.uuid], "").await?;
                    self.look_at(rows, Why::IfKnown);
                }
                // The source raises these when a patient, or a record, is gained or lost.
                let is_move = is_wanted && self.is_parent() && !event.unless.is_empty();
                let is_own_record = event.subject.as_ref() == Some(&event.uuid);
                let is_purge = is_own_record && event.action == "DELETED" && self.is_parent();
                let is_key = catalogue.tables[catalogue.people].is_key(&event.uuid);
                deleted.extend((is_purge && is_key).then(|| event.uuid.to_ascii_lowercase()));
                moved.extend(
                    event.subject.clone().filter(|_| is_move && (is_own_record || event.action == "DELETED")),
                );
            }
        }
        // No site may bring a purged patient back as a new one.
        let deleted = Vec::from_iter(deleted.iter().map(|key| (self.person(key), Entry::default())));
        self.db.put_entries(DELETED_PEOPLE, &deleted).await?;
        if !moved.is_empty() {
            self.state.tasks.push_back(Task::Recheck(Vec::from_iter(moved)));
        }
        self.state.events = events.end;
        Ok(events.end > after)
    }

    fn add_looks(&mut self, catalogue: &Catalogue, event: &Event, is_wanted: bool) {
        for table in catalogue
            .kinds
            .get(event.kind.as_str())
            .into_iter()
            .flatten()
            .map(|place| &catalogue.tables[*place])
        {
            let copies_key = |(_, column): &(&String, &String)| table.rule.sync.key.as_ref() == Some(column);
            let key = match table.rule.attributes.iter().find(copies_key) {
                Some((name, _)) => event.attribute(name),
                None => Some(event.uuid.as_str()),
            };
            let is_deleted = event.action == "DELETED";
            // A site that has lost a patient may get them back, and a site may have any member of staff's name.
            let is_quietly_wanted = is_deleted || table.goes_with_staff();
            let is_sent = self.is_parent() || table.class != Class::Metadata;
            if let Some(key) =
                key.filter(|key| is_sent && (is_wanted || is_quietly_wanted) && table.is_key(key))
            {
                let look =
                    Look::new(&table.shape.name, key, if is_wanted { Why::Changed } else { Why::IfKnown });
                self.state
                    .looks
                    .push_back(Look { deleted: is_deleted.then(|| event.subject.clone()), ..look });
            }
        }
    }

    pub(super) fn look_at(&mut self, rows: impl IntoIterator<Item = RowKey>, why: Why) {
        let tables = &self.db.catalogue.tables;
        self.state
            .looks
            .extend(rows.into_iter().map(|row| Look::new(&tables[row.table].shape.name, &row.key, why)));
    }

    /// A mark's id may be a patient's or any row's. It returns false if no mark has been lifted.
    pub(super) async fn take_lifted_marks(&mut self) -> Result<bool> {
        let (catalogue, lifts) = (self.catalogue(), self.journal.lifted_marks(self.state.lifts).await?);
        let Some((last, _)) = lifts.last() else { return Ok(false) };
        self.state.lifts = *last;
        let ids = Vec::from_iter(lifts.iter().flat_map(|(_, id)| ids::spellings(id)));
        let rows =
            (0..catalogue.tables.len()).flat_map(|table| ids.iter().map(move |id| RowKey::new(table, id)));
        let rows = Vec::from_iter(rows);
        let (people, others): (Vec<_>, Vec<_>) =
            self.db.find(&rows).await?.into_keys().partition(|row| row.table == catalogue.people);
        self.look_at(others, Why::Compared);
        self.state.tasks.push_back(Task::Recheck(people.into_iter().map(|row| row.key).collect()));
        Ok(true)
    }
}
