//! Checks the rows that are about to be written against this side's own data, as it was before the batch.
//! The parent trusts nothing that a site sends.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::receive::{Incoming, Step, failed};
use super::{Peer, Reach};
use crate::sync::ledger::{DELETED_PEOPLE, Entry, Role, STUB_PEOPLE};
use crate::sync::rows::{Change, Class, RowKey};
use crate::sync::wire::{Answer, Body, Trouble};

/// The batch brings these people, who are new to the parent.
#[derive(Default)]
struct Newcomers {
    patients: HashSet<RowKey>,
    stubs: HashSet<RowKey>,
    /// These are there already, as no more than staff or another site's stub. After a restore, any site may name them.
    harmless: HashSet<RowKey>,
}

fn is_written(incoming: &&mut Incoming) -> bool {
    incoming.step == Step::Write
}

impl Peer {
    /// Ends the steps that may not be taken, and gives the rows that the others may not refer to.
    pub(super) async fn guard(&mut self, batch: &mut [Incoming]) -> Result<HashSet<RowKey>> {
        let (catalogue, mut targets) = (self.catalogue(), HashSet::new());
        for Incoming { offer, seen, .. } in batch.iter_mut().filter(is_written) {
            targets.extend(self.references_in(&seen.row, offer));
        }
        targets.retain(|row| catalogue.tables[row.table].class == Class::Clinical);
        let (people, others): (Vec<_>, Vec<_>) =
            targets.into_iter().partition(|row| row.table == catalogue.people);
        self.load_patients(people.iter().map(|row| row.key.clone()).collect()).await?;
        let mut newcomers = self.admit_people(batch).await?;
        let stubs = self.db.entries(STUB_PEOPLE, &people).await?;
        let is_harmless = |row: &&RowKey| {
            let person = self.patient(&row.key);
            !person.is_patient && (person.is_staff || stubs.contains_key(row))
        };
        newcomers.harmless = people.iter().filter(is_harmless).cloned().collect();
        for incoming in batch.iter_mut().filter(is_written) {
            if let Some(step) = self.objection(incoming, &newcomers).await? {
                incoming.step = step;
            }
        }
        if !self.is_parent() {
            return Ok(HashSet::new());
        }
        self.refuse_hidden_rows(batch).await?;
        self.drop_unnamed_stubs(batch);
        let may_be_named = |row: &RowKey| {
            let person = self.patient(&row.key);
            person.id.is_none()
                || person.is_own
                || newcomers.harmless.contains(row)
                || person.entry.as_ref().is_some_and(Entry::is_live)
        };
        let mut hidden: HashSet<RowKey> = people.into_iter().filter(|row| !may_be_named(row)).collect();
        let all = self.see(others, false).await?;
        let unknown = all.iter().filter(|seen| seen.reach == Reach::Open && !seen.is_known());
        hidden.extend(self.dropped_by_filters(unknown.collect()).await?);
        hidden.extend(all.into_iter().filter(|seen| seen.reach != Reach::Open).map(|seen| seen.row));
        Ok(hidden)
    }

    /// A person is new if no row, tombstone or erasure has that uuid.
    async fn admit_people(&mut self, batch: &mut [Incoming]) -> Result<Newcomers> {
        let (people, mut newcomers) = (self.db.catalogue.people, Newcomers::default());
        let mut all =
            Vec::from_iter(batch.iter_mut().filter(is_written).filter(|own| own.seen.row.table == people));
        let deleted =
            self.db.entries(DELETED_PEOPLE, Vec::from_iter(all.iter().map(|own| &own.seen.row))).await?;
        for Incoming { offer, seen, step, .. } in &mut all {
            let (person, is_stub) = (self.patient(&seen.row.key), matches!(offer.body, Body::Stub(_)));
            let is_new = seen.stored.is_none() && !deleted.contains_key(&seen.row);
            // Someone of the site's staff becomes its patient, unless they have become anyone's meanwhile.
            let is_own_stub = seen.role() == Some(Role::StubHere) && !person.is_subject;
            if person.is_withheld && !(is_stub && seen.stored.is_some()) {
                *step =
                    if self.is_parent() { failed(Trouble::Refused) } else { Step::Answer(Answer::Ignored) };
            } else if is_stub && (is_new || is_own_stub || !self.is_parent()) {
                newcomers.stubs.insert(seen.row.clone());
            } else if is_stub {
                *step =
                    if seen.stored.is_some() { Step::Answer(Answer::Kept) } else { failed(Trouble::Refused) };
            } else if is_new || is_own_stub || person.is_own || !self.is_parent() {
                newcomers.patients.insert(seen.row.clone());
            } else {
                *step = failed(Trouble::Refused);
            }
        }
        Ok(newcomers)
    }

    async fn objection(
        &mut self,
        Incoming { offer, seen, .. }: &Incoming,
        new: &Newcomers,
    ) -> Result<Option<Step>> {
        let (catalogue, is_parent) = (self.catalogue(), self.is_parent());
        let (table, refused) = (&catalogue.tables[seen.row.table], Some(failed(Trouble::Refused)));
        let (Body::Row(record) | Body::Stub(record)) = &offer.body else { return Ok(refused) };
        let owners = table.owner_columns().filter_map(|column| record.fields.get(&column.name));
        let owners = Vec::from_iter(owners.map(|key| self.person(key)));
        let is_stub_here = |person: &RowKey| {
            let known = self.patient(&person.key);
            let is_copy = known.entry.as_ref().is_some_and(|entry| entry.role == Role::StubHere);
            new.stubs.contains(person) || is_copy && !(is_parent && known.is_subject)
        };
        let is_own = |person: &RowKey| self.patient(&person.key).is_own || new.patients.contains(person);
        let is_withheld = self.is_withheld(owners.first().map(|owner| &*owner.key), &seen.row.key)
            || owners.iter().any(|owner| self.patient(&owner.key).is_withheld);
        let objection = match (table.class, &offer.body) {
            _ if seen.row.table == catalogue.people => None,
            (Class::Clinical, _) if is_withheld && !is_parent => Some(Step::Answer(Answer::Ignored)),
            (Class::Clinical, _) if is_withheld => refused,
            (Class::Clinical, Body::Stub(_)) => {
                let is_of_stub =
                    table.goes_with_staff() && owners.len() == 1 && owners.iter().all(is_stub_here);
                let stays = seen
                    .stored
                    .as_ref()
                    .is_none_or(|row| row.patients.iter().map(|key| self.person(key)).eq(owners.clone()));
                (!is_of_stub || !stays).then_some(Step::Answer(Answer::Kept))
            }
            _ if !is_parent => None,
            // To be made staff would have a relative's name sent to the site.
            (Class::Named, _) => {
                let mut people = self
                    .references_in(&seen.row, offer)
                    .into_iter()
                    .filter(|row| row.table == catalogue.people);
                let may_be_staff = |person: &RowKey| {
                    let known = self.patient(&person.key);
                    known.is_staff
                        || new.harmless.contains(person)
                        || known.id.is_none()
                        || is_own(person)
                        || is_stub_here(person)
                };
                let outsider = people.find(|person| !may_be_staff(person));
                outsider.map(|person| failed(Trouble::Needs(self.table_name(&person), person.key)))
            }
            // The row that it belongs to is checked as a reference.
            _ if table
                .parent_column()
                .is_some_and(|(column, _)| record.fields.contains_key(&column.name)) =>
            {
                None
            }
            _ if owners.iter().any(is_own) => None,
            // A foreign patient gets the answer of one who is missing, whom the site then sends.
            _ => match owners.first() {
                Some(owner) if self.patient(&owner.key).entry.is_none() => {
                    Some(failed(Trouble::Needs(self.table_name(owner), owner.key.clone())))
                }
                _ => refused,
            },
        };
        if objection.is_none() && is_parent && table.rule.sync.clob.is_some() {
            let (row, stored) = (seen.row.clone(), seen.stored.clone());
            let change = Change { row, record: record.clone(), is_stub: false, stored };
            return Ok(self.db.names_foreign_clob(&change).await?.then(|| failed(Trouble::Refused)));
        }
        Ok(objection)
    }

    /// A row of the site's patient that its filters keep from it is as foreign as any.
    async fn refuse_hidden_rows(&mut self, batch: &mut [Incoming]) -> Result<()> {
        let catalogue = self.catalogue();
        let is_unknown = |Incoming { seen, .. }: &&Incoming| {
            catalogue.tables[seen.row.table].class == Class::Clinical
                && seen.reach == Reach::Open
                && !seen.is_known()
        };
        let unknown = Vec::from_iter(batch.iter().filter(is_unknown).map(|incoming| &incoming.seen));
        let dropped = self.dropped_by_filters(unknown).await?;
        for Incoming { offer, step, .. } in
            batch.iter_mut().filter(|incoming| dropped.contains(&incoming.seen.row))
        {
            *step = match offer.body {
                Body::Hash(_) => Step::Answer(Answer::Wanted),
                Body::Absent | Body::Deleted => Step::Answer(Answer::Ignored),
                _ => failed(Trouble::Refused),
            };
        }
        Ok(())
    }

    /// A new stub is taken only where a row that is taken names it, or it goes with one that is.
    fn drop_unnamed_stubs(&self, batch: &mut [Incoming]) {
        let is_new_stub = |Incoming { offer, seen, .. }: &Incoming| {
            matches!(offer.body, Body::Stub(_)) && seen.stored.is_none()
        };
        let (mut unnamed, mut waiting, mut with_staff) = (HashMap::new(), Vec::new(), Vec::new());
        for incoming in batch.iter().filter(|incoming| incoming.step == Step::Write) {
            let (row, references) =
                (&incoming.seen.row, self.references_in(&incoming.seen.row, &incoming.offer));
            if !is_new_stub(incoming) {
                waiting.extend(references);
                continue;
            }
            if self.db.catalogue.tables[row.table].goes_with_staff() {
                with_staff.push((row.clone(), references.clone()));
            }
            unnamed.insert(row.clone(), references);
        }
        loop {
            while let Some(row) = waiting.pop() {
                waiting.extend(unnamed.remove(&row).into_iter().flatten());
            }
            let has_person = |(_, references): &mut (RowKey, Vec<RowKey>)| {
                references
                    .iter()
                    .all(|row| row.table != self.db.catalogue.people || !unnamed.contains_key(row))
            };
            waiting.extend(with_staff.extract_if(.., has_person).map(|(row, _)| row));
            if waiting.is_empty() {
                break;
            }
        }
        let unnamed = batch.iter_mut().filter(|incoming| unnamed.contains_key(&incoming.seen.row));
        unnamed.for_each(|incoming| incoming.step = Step::Answer(Answer::Ignored));
    }
}
