//! Adds to a message what its rows refer to and the peer lacks, and takes out the rows that refer to what it may not have.

use std::collections::{HashMap, HashSet};

use anyhow::Result;
use indexmap::IndexMap;

use super::offer::Picked;
use super::{Look, Peer, Reach, Seen, Why};
use crate::sync::ledger::Role;
use crate::sync::rows::{Class, RowKey};
use crate::sync::wire::{Body, Offer, Trouble};

impl Peer {
    pub(super) fn references_in(&self, row: &RowKey, offer: &Offer) -> Vec<RowKey> {
        let catalogue = &self.db.catalogue;
        match &offer.body {
            Body::Row(record) | Body::Stub(record) => {
                catalogue.tables[row.table].references(catalogue, record)
            }
            _ => Vec::new(),
        }
    }

    pub(super) async fn add_references(&mut self, picked: &mut Picked) -> Result<()> {
        // Each row that has been considered has whether it was for an offer that must be complete.
        let (mut considered, mut barred) = (HashMap::<RowKey, bool>::new(), HashSet::new());
        let mut fresh = Vec::from_iter(picked.keys().cloned());
        while !fresh.is_empty() {
            let (mut wanted, mut staff) = (IndexMap::<RowKey, bool>::new(), Vec::new());
            for row in fresh.drain(..) {
                let (offer, _) = &picked[&row];
                let is_named = self.db.catalogue.tables[row.table].class == Class::Named;
                for target in self.references_in(&row, offer) {
                    if is_named && target.table == self.db.catalogue.people {
                        staff.push((target.clone(), offer.is_complete));
                    }
                    *wanted.entry(target).or_default() |= offer.is_complete;
                }
            }
            let names = self.names_of_staff(staff).await?;
            names
                .iter()
                .for_each(|(name, is_complete)| *wanted.entry(name.clone()).or_default() |= is_complete);
            wanted.retain(|row, is_complete| considered.get(row).is_none_or(|was| *is_complete && !was));
            considered.extend(wanted.iter().map(|(row, is_complete)| (row.clone(), *is_complete)));
            let entries = self.db.entries(&self.name, wanted.keys()).await?;
            wanted.retain(|row, is_complete| match picked.get_mut(row) {
                Some((offer @ Offer { body: Body::Row(_) | Body::Stub(_), .. }, _)) => {
                    fresh.extend((*is_complete && !offer.is_complete).then(|| row.clone()));
                    offer.is_complete |= *is_complete;
                    false
                }
                _ => *is_complete || !entries.get(row).is_some_and(|entry| entry.is_live()),
            });
            let all = self.see(wanted.keys().cloned().collect(), false).await?;
            let is_clinical =
                |seen: &&Seen| self.db.catalogue.tables[seen.row.table].class == Class::Clinical;
            let open =
                Vec::from_iter(all.iter().filter(is_clinical).filter(|seen| seen.reach == Reach::Open));
            let dropped = self.dropped_by_filters(open).await?;
            for (seen, is_complete) in all.iter().zip(wanted.into_values()) {
                if let Some(fault) = seen.stored.as_ref().and_then(|stored| stored.fault.as_ref()) {
                    self.park(
                        &Look::new(&self.table_name(&seen.row), &seen.row.key, Why::Changed),
                        seen.patient.clone(),
                        fault,
                    );
                }
                let body = self.body_when_named(seen, names.contains_key(&seen.row));
                match body.filter(|_| !dropped.contains(&seen.row)) {
                    Some(body) => {
                        let why = if is_complete { Why::Complete } else { Why::Changed };
                        let look = Look::new(&self.table_name(&seen.row), &seen.row.key, why);
                        picked.insert(seen.row.clone(), self.make_offer(seen, look, body));
                        fresh.push(seen.row.clone());
                    }
                    None if self.db.catalogue.tables[seen.row.table].class == Class::Clinical
                        && self.is_parent() =>
                    {
                        barred.insert(seen.row.clone());
                    }
                    None => {}
                }
            }
        }
        self.take_out_dependants(picked, barred);
        Ok(())
    }

    /// Gives the rows that go along with these people, each with the flag that its person has.
    async fn names_of_staff(&mut self, staff: Vec<(RowKey, bool)>) -> Result<HashMap<RowKey, bool>> {
        let (catalogue, mut names) = (self.catalogue(), HashMap::new());
        self.load_patients(staff.iter().map(|(person, _)| person.key.clone()).collect()).await?;
        for (person, is_complete) in staff {
            let patient = self.patient(&person.key).clone();
            let Some(id) = patient.id.filter(|_| !patient.is_withheld) else { continue };
            for (place, table) in
                catalogue.tables.iter().enumerate().filter(|(_, table)| table.goes_with_staff())
            {
                let Some(owner) = table.owner_columns().next() else { continue };
                let flag =
                    table.rule.flag.map(|flag| format!("and cast({} as char) in ('0', 'f')", flag.column()));
                let rows = self.db.rows_with(place, &owner.quoted, &[&id], &flag.unwrap_or_default()).await?;
                names.extend(rows.into_iter().map(|row| (row, is_complete)));
            }
        }
        Ok(names)
    }

    fn body_when_named(&self, seen: &Seen, is_of_staff: bool) -> Option<Body> {
        let catalogue = &self.db.catalogue;
        let table = &catalogue.tables[seen.row.table];
        let record = &seen.stored.as_ref().filter(|stored| stored.fault.is_none())?.record;
        let is_copy = seen.role() == Some(Role::StubHere);
        let is_person = seen.row.table == catalogue.people;
        let may_be_stub = match seen.patient.as_ref().map(|patient| self.patient(patient)) {
            Some(person) if is_person => person.is_staff || !person.is_withheld,
            _ => is_of_staff && !self.is_withheld(None, &seen.row.key),
        };
        match table.class {
            _ if table.shape.shared(&self.theirs).is_none() => None,
            Class::Metadata if !self.is_parent() => None,
            Class::Clinical | Class::Metadata
                if seen.reach == Reach::Open && (self.is_parent() || !is_copy) =>
            {
                Some(Body::Row(table.shared(record, &self.theirs)))
            }
            Class::Metadata => None,
            Class::Clinical if !may_be_stub => None,
            _ => Some(Body::Stub(table.shared(&table.stub(record), &self.theirs))),
        }
    }

    /// Even the uuid of a row that the site may not have must stay here.
    fn take_out_dependants(&mut self, picked: &mut Picked, mut barred: HashSet<RowKey>) {
        while !barred.is_empty() {
            let bar = |(row, (offer, _)): (&RowKey, &(Offer, _))| {
                Some((
                    row.clone(),
                    self.references_in(row, offer).into_iter().find(|target| barred.contains(target))?,
                ))
            };
            let dependants = Vec::from_iter(picked.iter().filter_map(bar));
            barred.clear();
            for (row, target) in dependants {
                if let Some((_, offered)) = picked.swap_remove(&row) {
                    self.park(
                        &offered.look,
                        offered.patient,
                        &Trouble::Needs(self.table_name(&target), target.key),
                    );
                    barred.insert(row);
                }
            }
        }
    }
}
