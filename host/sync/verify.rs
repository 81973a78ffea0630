//! Compares the child's rows with the parent's by their hashes. It reads the rows themselves, and trusts no agreement.
//!
//! A patient's hashes are added up, so a patient who is the same on both sides costs a few bytes on the link.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::child::Child;
use super::exchange::{Look, Peer, Reach, Seen, Why};
use super::ledger::Role;
use super::link::{Link, unexpected};
use super::rows::{Class, RowKey};
use super::wire::{ABSENT, Call, Reply, RowHash};
use crate::model::hash;

const ROWS_PER_PAGE: usize = 1000;
const PATIENTS_PER_PAGE: usize = 50;
/// A reply ends after this long, or with this many differences, and says where to go on from.
const LONGEST_RUN: Duration = Duration::from_secs(10);
const MOST_DIFFERENCES: usize = 2000;
/// The sync is given this many rows to repair at a time.
pub(crate) const REPAIRS_AT_ONCE: usize = 2000;

#[derive(Clone, Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct VerifyFrom {
    step: usize,
    after: Option<String>,
}

#[derive(Default, Serialize, Deserialize, ToSchema)]
pub(crate) struct Verified {
    /// This many rows were compared.
    pub rows: u64,
    /// This many of the child's patients are no longer served by the parent, and were not compared.
    pub unserved: u64,
    pub differences: Vec<Difference>,
    /// If there are more rows, give this to go on.
    pub next: Option<VerifyFrom>,
}

#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub(crate) struct Difference {
    pub table: String,
    pub uuid: String,
    pub patient: Option<String>,
    pub difference: Unlike,
}

#[derive(Clone, Copy, PartialEq, Serialize, Deserialize, ToSchema, strum::Display)]
#[serde(rename_all = "snake_case")]
pub(crate) enum Unlike {
    #[strum(to_string = "only the parent has it")]
    MissingAtChild,
    #[strum(to_string = "only the child has it")]
    MissingAtParent,
    #[strum(to_string = "its values differ")]
    Values,
}

/// This is what a patient's rows come to.
#[derive(Default)]
struct Total {
    sum: i64,
    count: u64,
    rows: Vec<RowHash>,
}

impl Peer {
    /// Reads the rows, and leaves out those that may not travel.
    async fn comparable(&mut self, mut rows: Vec<RowKey>) -> Result<Vec<(Seen, RowHash)>> {
        rows.retain(|row| {
            !row.key.starts_with('#') && self.theirs.tables.contains_key(&self.table_name(row))
        });
        let mut comparable = Vec::new();
        rows = Vec::from_iter(indexmap::IndexSet::<RowKey>::from_iter(rows));
        while !rows.is_empty() {
            let (mut all, _) =
                self.see_within(rows.clone(), false, crate::model::limits::BATCH_BYTES).await?;
            rows.drain(..all.len());
            all.retain(|seen| {
                seen.reach == Reach::Open
                    && seen.stored.is_some()
                    && (seen.role() != Some(Role::StubHere) || self.is_changed_stub(seen))
            });
            let dropped =
                self.dropped_by_filters(all.iter().filter(|seen| !seen.is_known()).collect()).await?;
            for mut seen in all.into_iter().filter(|seen| !dropped.contains(&seen.row)) {
                let own = RowHash {
                    table: self.table_name(&seen.row),
                    key: seen.row.key.clone(),
                    hash: self.shared_hash(&seen),
                };
                seen.stored.iter_mut().for_each(|stored| stored.record = Default::default());
                comparable.push((seen, own));
            }
        }
        Ok(comparable)
    }

    /// Lists a page of a metadata table, or of the site's patients.
    pub(super) async fn list(
        &mut self,
        table: &str,
        after: Option<String>,
    ) -> Result<(Vec<RowHash>, Option<String>)> {
        let catalogue = self.catalogue();
        let is_listed =
            |place: &usize| *place == catalogue.people || catalogue.tables[*place].class == Class::Metadata;
        let Some(place) = catalogue.place_of(table).filter(is_listed) else { return Ok(Default::default()) };
        let (rows, next) = self.db.page(place, after.as_deref(), ROWS_PER_PAGE).await?;
        Ok((self.comparable(rows).await?.into_iter().map(|(_, hash)| hash).collect(), next))
    }

    /// Gives each patient's total, or none for one who was shared and is served no longer.
    async fn totals(&mut self, mut patients: Vec<String>, keeps_rows: bool) -> Result<Vec<Option<Total>>> {
        patients.truncate(PATIENTS_PER_PAGE);
        let (mut walk, served) = self.served(&patients).await?;
        let mut totals: HashMap<String, Total> = HashMap::new();
        let mut in_two_steps = std::collections::HashSet::new();
        while let page = self.db.patients_page(&mut walk, ROWS_PER_PAGE).await?
            && !page.is_empty()
        {
            for (seen, row) in self.comparable(page).await? {
                let owners = seen.stored.map(|stored| stored.patients).unwrap_or_default();
                if owners.len() > 1 && !in_two_steps.insert(seen.row.clone()) {
                    continue;
                }
                for owner in owners {
                    let total = totals.entry(owner.to_ascii_lowercase()).or_default();
                    total.sum = total.sum.wrapping_add(hash(&[
                        &row.table,
                        &seen.row.folded(),
                        &row.hash.to_string(),
                    ]));
                    total.count += 1;
                    total.rows.extend(keeps_rows.then(|| row.clone()));
                }
            }
        }
        let total = |(key, served): (&String, Option<bool>)| {
            let total = totals.remove(&key.to_ascii_lowercase());
            served.map(|is_served| total.filter(|_| is_served).unwrap_or_default())
        };
        Ok(patients.iter().zip(served).map(total).collect())
    }

    pub(super) async fn sums(&mut self, patients: Vec<String>) -> Result<Vec<Option<i64>>> {
        Ok(self
            .totals(patients, false)
            .await?
            .into_iter()
            .map(|total| total.map(|total| total.sum))
            .collect())
    }

    /// A row that has vanished comes back, and the parent's metadata stands. The usual rules decide all else.
    async fn repair(&mut self, differences: &[Difference]) -> Result<()> {
        let rows = differences.iter().filter_map(|own| Some((self.row(&own.table, &own.uuid)?, own)));
        let rows: indexmap::IndexMap<RowKey, &Difference> = rows.collect();
        let (all, catalogue) = (self.see(rows.keys().cloned().collect(), false).await?, self.catalogue());
        let look = |(seen, Difference { table, uuid, difference, .. }): (&Seen, &Difference)| {
            let why = match difference {
                _ if catalogue.tables[seen.row.table].class == Class::Metadata || seen.has_vanished() => {
                    Why::Yielding
                }
                Unlike::MissingAtParent => Why::Overriding(ABSENT),
                _ => Why::Compared,
            };
            Look::new(table, uuid, why)
        };
        self.add_work(all.iter().zip(rows.into_values()).map(look).collect()).await
    }

    pub(super) async fn hashes(&mut self, patient: String) -> Result<Vec<RowHash>> {
        Ok(self.totals(vec![patient], true).await?.pop().flatten().unwrap_or_default().rows)
    }
}

impl Child<'_> {
    /// Compares for a while.
    pub async fn verify(&self, from: VerifyFrom) -> Result<Verified> {
        let mut link = Link::open(self.config, self.store.known().await?).await?;
        let (mut peer, _permit) = self.peer(&link.ours, &link.theirs).await?;
        let mut run = Run { peer: &mut peer, link: &mut link, found: Verified::default() };
        let verified = run.compare(from).await.map(|()| run.found);
        self.store.give_back(peer.db, verified).await
    }

    /// Has the running sync mend these differences.
    pub async fn repair(&self, differences: &[Difference]) -> Result<()> {
        let ours = self.store.known().await?;
        let (mut peer, _permit) = self.peer(&ours, &ours.greeting).await?;
        let repaired = peer.repair(differences).await;
        self.store.give_back(peer.db, repaired).await
    }
}

struct Run<'a, 'b> {
    peer: &'a mut Peer,
    link: &'a mut Link<'b>,
    found: Verified,
}

impl Run<'_, '_> {
    /// It goes through the parent's metadata and patients, and last through the child's own patients.
    async fn compare(&mut self, VerifyFrom { mut step, mut after }: VerifyFrom) -> Result<()> {
        let (catalogue, begun) = (self.peer.catalogue(), Instant::now());
        let listed =
            (0..catalogue.tables.len()).filter(|place| catalogue.tables[*place].class == Class::Metadata);
        let listed = Vec::from_iter(listed.chain([catalogue.people]));
        while step <= listed.len() {
            if begun.elapsed() > LONGEST_RUN || self.found.differences.len() >= MOST_DIFFERENCES {
                self.found.next = Some(VerifyFrom { step, after });
                break;
            }
            after = match listed.get(step) {
                Some(place) => self.compare_list(*place, after).await?,
                None => self.compare_patients(after).await?,
            };
            step += usize::from(after.is_none());
            self.peer.forget_patients();
        }
        Ok(())
    }

    async fn compare_list(&mut self, place: usize, after: Option<String>) -> Result<Option<String>> {
        let table = self.peer.table_name(&RowKey::new(place, ""));
        let Reply::List { rows, next } = self.link.call(Call::List { table, after }).await? else {
            return Err(unexpected());
        };
        let all = self.peer.see(rows.iter().map(|row| RowKey::new(place, &row.key)).collect(), false).await?;
        for (seen, theirs) in all.into_iter().zip(rows).filter(|(seen, _)| seen.reach != Reach::Closed) {
            let is_missing = seen.stored.is_none() || seen.role() == Some(Role::StubHere);
            if place != self.peer.db.catalogue.people {
                self.found.rows += 1;
                if is_missing || self.peer.shared_hash(&seen) != theirs.hash {
                    self.note(theirs, None, if is_missing { Unlike::MissingAtChild } else { Unlike::Values });
                }
            } else if is_missing {
                self.compare_rows(theirs.key, Vec::new()).await?;
            }
        }
        Ok(next)
    }

    async fn compare_patients(&mut self, after: Option<String>) -> Result<Option<String>> {
        let (people, next) =
            self.peer.db.page(self.peer.db.catalogue.people, after.as_deref(), PATIENTS_PER_PAGE).await?;
        let patients =
            Vec::from_iter(self.peer.comparable(people).await?.into_iter().map(|(_, row)| row.key));
        let (ours, theirs) = tokio::try_join!(
            self.peer.totals(patients.clone(), false),
            self.link.call(Call::Sums(patients.clone()))
        )?;
        let Reply::Sums(theirs) = theirs else { return Err(unexpected()) };
        anyhow::ensure!(theirs.len() == ours.len(), unexpected());
        for ((patient, ours), theirs) in patients.into_iter().zip(ours).zip(theirs) {
            match ours.zip(theirs) {
                Some((ours, theirs)) if ours.sum == theirs => self.found.rows += ours.count,
                Some(_) => {
                    let ours = self.peer.hashes(patient.clone()).await?;
                    self.compare_rows(patient, ours).await?;
                }
                None => self.found.unserved += 1,
            }
        }
        Ok(next)
    }

    async fn compare_rows(&mut self, patient: String, ours: Vec<RowHash>) -> Result<()> {
        let Reply::Hashes(theirs) = self.link.call(Call::Hashes(patient.clone())).await? else {
            return Err(unexpected());
        };
        let name = |row: &RowHash| (row.table.clone(), row.key.to_ascii_lowercase());
        let mut ours: indexmap::IndexMap<_, _> = ours.into_iter().map(|row| (name(&row), row)).collect();
        self.found.rows += theirs.len() as u64;
        for row in theirs {
            match ours.swap_remove(&name(&row)) {
                Some(own) if own.hash == row.hash => {}
                Some(_) => self.note(row, Some(&patient), Unlike::Values),
                None => self.note(row, Some(&patient), Unlike::MissingAtChild),
            }
        }
        self.found.rows += ours.len() as u64;
        ours.into_values().for_each(|row| self.note(row, Some(&patient), Unlike::MissingAtParent));
        Ok(())
    }

    fn note(&mut self, RowHash { table, key, .. }: RowHash, patient: Option<&String>, difference: Unlike) {
        self.found.differences.push(Difference { table, uuid: key, patient: patient.cloned(), difference });
    }
}
