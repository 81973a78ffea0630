//! Walks tables and patients, for a first sync, a comparison, or a patient who has come back.

use anyhow::Result;

use super::{Peer, Side, Task, Why};
use crate::model::hash;
use crate::sync::ledger::Entry;
use crate::sync::rows::{Class, PatientWalk, RowKey};

/// So many people are judged at once, and their rows then walked together.
const PEOPLE_PER_STEP: usize = 100;
/// The state is written whole, so with more work than this it is dropped for one comparison.
const MOST_WORK: usize = 20_000;

impl Peer {
    /// Gives a digest of all that decides which rows travel.
    pub fn conditions(&self) -> i64 {
        let mut parts = Vec::from_iter(self.theirs.tables.keys().cloned());
        parts.extend(self.db.catalogue.tables.iter().map(|table| table.shape.name.clone()));
        if let Side::Parent(filters) = &self.side {
            parts.push(filters.plan.digest_of_filters().to_string());
        }
        hash(&Vec::from_iter(parts.iter().map(String::as_str)))
    }

    /// Walks all rows at the first connection, and again whenever more of them may travel.
    pub(super) fn walk_if_due(&mut self) {
        if self.state.looks.len() + self.state.later.len() + self.state.tasks.len() > MOST_WORK {
            self.state.looks.retain(|look| look.deleted.is_some() || look.why >= Why::Yielding);
            self.state.looks.truncate(MOST_WORK / 2);
            self.state.later.clear();
            self.state.asks_comparison = true;
            self.start_comparison("too many single rows wait to be looked at");
        } else if self.state.walked_under != self.conditions() {
            self.start_walk(self.state.is_comparing());
        }
    }

    pub(super) fn start_comparison(&mut self, why: &str) {
        self.monitor.warn(&format!("all rows are compared, because {why}"));
        self.state.tasks.clear();
        self.start_walk(true);
    }

    fn start_walk(&mut self, compares: bool) {
        let (catalogue, is_parent) = (self.catalogue(), self.is_parent());
        self.state.walked_under = self.conditions();
        let tasks = &mut self.state.tasks;
        tasks.retain(|task| {
            !matches!(task, Task::Table { .. } | Task::Everyone { .. } | Task::Tombstones { .. })
        });
        let metadata = catalogue.tables.iter().filter(|table| is_parent && table.class == Class::Metadata);
        tasks.extend(metadata.map(|table| Task::Table {
            table: table.shape.name.clone(),
            after: None,
            compares,
        }));
        tasks.push_back(Task::Everyone { after: None, compares });
        tasks.extend(compares.then_some(Task::Tombstones { after: None }));
    }

    /// Looks at all rows of those of these patients whose rows may travel. With `tells_peer`, it does so too.
    pub(super) async fn recheck(&mut self, mut patients: Vec<String>, tells_peer: bool) -> Result<()> {
        patients.truncate(MOST_WORK);
        patients.retain(|key| self.db.catalogue.tables[self.db.catalogue.people].is_key(key));
        for patients in patients.chunks(PEOPLE_PER_STEP) {
            self.load_patients(patients.to_vec()).await?;
            let is_open = |key: &&String| self.patient(key).is_own && !self.patient(key).is_withheld;
            let is_shared = |key: &&String| !self.is_parent() || self.patient(key).entry.is_some();
            let told = Vec::from_iter(patients.iter().filter(is_open).filter(is_shared).cloned());
            self.state.recheck.extend(told.into_iter().filter(|_| tells_peer));
            // A site that asks for a patient may have lost rows of theirs.
            self.walk_patients(patients, self.is_parent() && !tells_peer);
        }
        Ok(())
    }

    /// The patients must have been loaded.
    pub(super) fn walk_patients(&mut self, keys: &[String], compares: bool) {
        let open = keys.iter().map(|key| self.patient(key)).filter(|own| own.is_own && !own.is_withheld);
        let ids = Vec::from_iter(open.filter_map(|patient| patient.id.clone()));
        let known = keys.iter().filter(|key| self.patient(key).entry.is_some());
        let patients = Vec::from_iter(known.map(|key| key.to_ascii_lowercase()));
        if !patients.is_empty() {
            self.state.tasks.push_front(Task::Departed { patients, after: None });
        }
        if !ids.is_empty() {
            self.state.tasks.push_front(Task::Patients { walk: PatientWalk::new(ids), compares });
        }
    }

    /// Turns one page of the first task into looks, and returns false if there is no task.
    pub(super) async fn take_task(&mut self, limit: usize) -> Result<bool> {
        let Some(task) = self.state.tasks.pop_front() else { return Ok(false) };
        let why = |compares| if compares { Why::Compared } else { Why::Walked };
        let rest = match task {
            Task::Table { table, after, compares } => {
                let Some(RowKey { table: place, .. }) = self.row(&table, "") else { return Ok(true) };
                let (rows, after) = self.db.page(place, after.as_deref(), limit).await?;
                self.look_at(rows, why(compares));
                after.is_some().then_some(Task::Table { table, after, compares })
            }
            Task::Everyone { after, compares } => {
                let (rows, after) =
                    self.db.page(self.db.catalogue.people, after.as_deref(), PEOPLE_PER_STEP).await?;
                if after.is_some() {
                    self.state.tasks.push_front(Task::Everyone { after, compares });
                }
                let keys = Vec::from_iter(rows.into_iter().map(|row| row.key));
                self.load_patients(keys.clone()).await?;
                self.walk_patients(&keys, compares);
                // The site may not have heard of an erasure, whose patient no walk comes to.
                let withheld = keys.iter().filter(|key| self.is_parent() && self.patient(key).is_withheld);
                let withheld = Vec::from_iter(withheld.map(|key| self.person(key)));
                self.look_at(withheld, why(compares));
                None
            }
            Task::Patients { mut walk, compares } => {
                let rows = self.db.patients_page(&mut walk, limit).await?;
                let has_more = rows.len() == limit;
                self.look_at(rows, why(compares));
                has_more.then_some(Task::Patients { walk, compares })
            }
            Task::Departed { patients, after } => {
                let test = format!("patient in ({})", self.db.list(&patients));
                let (entries, after) =
                    self.db.entries_page(&self.name, &test, after.as_ref(), 5 * limit).await?;
                let live = entries.into_iter().filter(|(_, entry)| entry.is_live());
                let departed = self.departed(Vec::from_iter(live)).await?;
                self.look_at(departed, Why::IfKnown);
                after.is_some().then_some(Task::Departed { patients, after })
            }
            Task::Tombstones { after } => {
                // The page is not narrowed to them, so that no query reads the whole ledger.
                let (entries, after) =
                    self.db.entries_page(&self.name, "1 = 1", after.as_ref(), 5 * limit).await?;
                let dead = entries.into_iter().filter(|(_, entry)| entry.is_deleted || !entry.is_live());
                self.look_at(Vec::from_iter(dead.map(|(row, _)| row)), Why::Compared);
                after.is_some().then_some(Task::Tombstones { after })
            }
            Task::Recheck(patients) => self.recheck(patients, true).await.map(|()| None)?,
        };
        rest.into_iter().for_each(|task| self.state.tasks.push_front(task));
        Ok(true)
    }

    /// Gives the rows that were deleted, or that now have another patient than their entries say.
    async fn departed(&mut self, entries: Vec<(RowKey, Entry)>) -> Result<Vec<RowKey>> {
        let owners = self.db.owners_of(Vec::from_iter(entries.iter().map(|(row, _)| row))).await?;
        let has_left = |(row, entry): &(RowKey, Entry)| {
            entry.is_deleted
                || owners
                    .get(row)
                    .is_some_and(|all| entry.patient.as_ref().is_none_or(|own| !all.contains(own)))
        };
        Ok(entries.into_iter().filter(has_left).map(|(row, _)| row).collect())
    }
}
