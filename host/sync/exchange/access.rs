//! Reads rows together with what decides whether they may travel: whose they are, the marks, and the site's filters.

use std::collections::{HashMap, HashSet};

use anyhow::{Result, anyhow};
use parking_lot::Mutex;
use tokio_util::task::AbortOnDropHandle;

use super::{Peer, Side};
use crate::model::{Event, Names};
use crate::routing::{Plan, Router};
use crate::sync::agreement::Version;
use crate::sync::ledger::{Entry, Role, registered_by};
use crate::sync::rows::{Class, PatientWalk, RowKey, Stored, cells};
use crate::sync::wire::{ABSENT, GONE};

/// These are a site's filters, which run on the routes' threads.
pub(in crate::sync) struct Filters {
    pub plan: Plan,
    threads: tokio::runtime::Handle,
    /// The lock is never taken. It only lets threads share a reference to the filters.
    router: Mutex<Option<Router>>,
}

#[derive(Clone, Default)]
pub(super) struct Patient {
    pub id: Option<String>,
    /// A person behind a user or a provider is staff, and no subject unless they are a patient too.
    pub is_staff: bool,
    pub is_subject: bool,
    pub is_patient: bool,
    pub is_registered: bool,
    pub entry: Option<Entry>,
    /// Each of the site's filters keeps the person's own record, or does not.
    verdicts: Vec<bool>,
    /// Their rows are the site's.
    pub is_own: bool,
    pub is_withheld: bool,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(in crate::sync) enum Reach {
    Open,
    /// The row is another's, and the peer must not learn whether it exists.
    Foreign,
    /// The peer may have the row, but it is withheld, or its patient is no longer the site's.
    Closed,
    /// The site has the row, which now belongs to a foreign patient.
    Moved,
    /// The row is an erased patient's own, and the site has it.
    Erased,
}

/// This is a row as it stands between this side and the peer.
pub(in crate::sync) struct Seen {
    pub row: RowKey,
    pub stored: Option<Stored>,
    pub entry: Option<Entry>,
    pub reach: Reach,
    /// The stored row has this hash. Without a row it is [`GONE`] if there is a tombstone, and else [`ABSENT`].
    pub hash: i64,
    /// This folded key is that of the first owner who is the site's, or else of the first.
    pub patient: Option<String>,
}

impl Filters {
    pub fn new(plan: Plan, threads: tokio::runtime::Handle) -> Self {
        Self { plan, threads, router: Mutex::default() }
    }

    pub fn is_empty(&self) -> bool {
        self.plan.route.filters().next().is_none()
    }

    /// Gives each event back with each filter's verdict.
    async fn judge(&mut self, events: Vec<(String, Event)>) -> Result<Vec<(String, Event, Vec<bool>)>> {
        let mut router = self.router.get_mut().take().unwrap_or_else(|| Router::new(&self.plan, "sync"));
        let judging = self.threads.spawn(async move {
            let mut all = Vec::with_capacity(events.len());
            for (id, event) in events {
                let verdicts = router.verdicts(&event).await?;
                all.push((id, event, verdicts));
            }
            Ok::<_, String>((router, all))
        });
        let (router, all) = AbortOnDropHandle::new(judging).await?.map_err(|why| anyhow!(why))?;
        *self.router.get_mut() = Some(router);
        Ok(all)
    }
}

impl Seen {
    pub fn role(&self) -> Option<Role> {
        self.entry.as_ref().map(|entry| entry.role)
    }

    pub fn is_known(&self) -> bool {
        self.entry.as_ref().is_some_and(Entry::is_live)
    }

    /// The row has gone with no delete that was seen, as by TRUNCATE, or with one whose event is on its way.
    pub fn has_vanished(&self) -> bool {
        self.hash == ABSENT && self.is_known()
    }

    pub fn version(&self) -> Version {
        let (count, changed) = match &self.entry {
            Some(entry) if entry.role != Role::Moved => {
                (entry.count, entry.hash != self.hash || self.hash == GONE && entry.is_deleted)
            }
            _ => (0, self.stored.is_some()),
        };
        Version { count, changed, doubted: false }
    }
}

impl Peer {
    fn names<'a>(&'a self, patient: Option<&'a str>, key: &'a str) -> Names<'a> {
        Names { source: Some(&self.db.catalogue.describer.name), subject: patient, uuid: key }
    }

    pub(super) fn is_withheld(&self, patient: Option<&str>, key: &str) -> bool {
        let names = self.names(patient, key);
        self.journal.has_mark(names) || self.journal.was_erased(names)
    }

    /// The patient must have been loaded.
    pub(super) fn patient(&self, key: &str) -> &Patient {
        &self.patients[&self.person(key)]
    }

    pub(super) async fn load_patients(&mut self, keys: Vec<String>) -> Result<()> {
        let catalogue = self.catalogue();
        let new = keys.into_iter().map(|key| RowKey { table: catalogue.people, key });
        let new: HashSet<RowKey> = new.filter(|row| !self.patients.contains_key(row)).collect();
        if new.is_empty() {
            return Ok(());
        }
        let (found, people) = (self.db.find(&new).await?, &catalogue.tables[catalogue.people]);
        let ids = Vec::from_iter(found.values().map(|found| found.id.as_str()));
        let staff = people.referrers.iter().filter(|referrer| referrer.is_staff);
        let staff = self.listed_in(Vec::from_iter(staff.map(|own| (&own.table, &own.column))), &ids).await?;
        let subclasses =
            people.parts.iter().filter(|part| part.is_subclass).map(|part| (&part.shape.quoted, &part.link));
        let subclasses = Vec::from_iter(subclasses);
        let patients = self.listed_in(subclasses, &ids).await?;
        let mut entries = self.db.entries(&self.name, &new).await?;
        let registered = self.db.entries(&registered_by(&self.name), &new).await?;
        let judged = self.judge(catalogue.people, &ids).await?;
        let mut verdicts: HashMap<String, Vec<bool>> =
            judged.into_iter().map(|(id, _, all)| (id, all)).collect();
        self.journal.refresh_suppressions().await?;
        for row in new {
            let (id, entry) = (found.get(&row).map(|found| found.id.clone()), entries.remove(&row));
            let (role, is_registered) =
                (entry.as_ref().map(|entry| entry.role), registered.contains_key(&row));
            let is_staff = id.as_ref().is_some_and(|id| staff.contains(id));
            let is_patient = id.as_ref().is_some_and(|id| patients.contains(id));
            let is_subject = !is_staff || is_patient;
            let verdicts = id.as_ref().and_then(|id| verdicts.remove(id));
            let is_kept = verdicts.as_ref().is_some_and(|all| !all.contains(&false));
            let is_own = match &self.side {
                Side::Child(..) => is_subject,
                Side::Parent(_) if id.is_none() => entry.as_ref().is_some_and(Entry::was_shared),
                Side::Parent(filters) => is_subject && (filters.is_empty() || is_kept || is_registered),
            };
            let is_withheld = role == Some(Role::Erased) || self.is_withheld(Some(&row.key), &row.key);
            let verdicts = verdicts.unwrap_or_default();
            let patient = Patient {
                id,
                is_staff,
                is_subject,
                is_patient,
                is_registered,
                entry,
                verdicts,
                is_own,
                is_withheld,
            };
            self.patients.insert(row, patient);
        }
        Ok(())
    }

    /// Gives a walk over those of these patients who are served, and says of each whether they are. It does not say
    /// of one who was shared and is served no longer: only a foreign patient must pass for a missing one.
    pub async fn served(&mut self, keys: &[String]) -> Result<(PatientWalk, Vec<Option<bool>>)> {
        self.load_patients(keys.to_vec()).await?;
        let all = Vec::from_iter(keys.iter().map(|key| self.patient(key)));
        let is_served = |patient: &Patient| patient.is_own && !patient.is_withheld;
        let was_shared = |patient: &Patient| patient.entry.as_ref().is_some_and(Entry::was_shared);
        let ids = all.iter().filter(|patient| is_served(patient)).filter_map(|patient| patient.id.clone());
        let served = all
            .iter()
            .map(|patient| Some(is_served(patient)).filter(|is_served| *is_served || !was_shared(patient)));
        Ok((PatientWalk::new(ids.collect()), served.collect()))
    }

    /// Gives those of the ids that are in any of these quoted tables and columns.
    async fn listed_in(&mut self, places: Vec<(&String, &String)>, ids: &[&str]) -> Result<HashSet<String>> {
        let mut found = HashSet::new();
        for (table, column) in places {
            let rows = self
                .db
                .select_in(&format!("select {column} from {table} where {column} in"), ids, "")
                .await?;
            found.extend(rows.into_iter().flat_map(cells::<1>));
        }
        Ok(found)
    }

    async fn judge(&mut self, table: usize, ids: &[&str]) -> Result<Vec<(String, Event, Vec<bool>)>> {
        let (catalogue, mut all) = (self.catalogue(), Vec::new());
        let (Side::Parent(filters), table) = (&mut self.side, &catalogue.tables[table]) else {
            return Ok(all);
        };
        for ids in ids.chunks(1000).filter(|_| !filters.is_empty()).collect::<Vec<_>>() {
            let events = catalogue.describer.events(
                &mut self.db.sql,
                &self.journal,
                (&table.shape.name, &table.id),
                ids,
            );
            all.extend(filters.judge(events.await?).await?);
        }
        Ok(all)
    }

    /// Gives those of the rows that the site's filters drop, as one may that leaves out some concepts. For a patient
    /// whom the site has registered, a filter that drops the patient's own record does not count.
    pub async fn dropped_by_filters(&mut self, rows: Vec<&Seen>) -> Result<HashSet<RowKey>> {
        let mut by_table: HashMap<usize, HashMap<&str, &Seen>> = HashMap::new();
        if matches!(&self.side, Side::Parent(filters) if !filters.is_empty()) {
            for seen in rows.into_iter().filter(|seen| seen.row.table != self.db.catalogue.people) {
                by_table
                    .entry(seen.row.table)
                    .or_default()
                    .extend(seen.stored.as_ref().map(|row| (&*row.id, seen)));
            }
        }
        let mut dropped = HashSet::new();
        for (table, mut rows) in by_table {
            for (id, event, verdicts) in self.judge(table, &Vec::from_iter(rows.keys().copied())).await? {
                let patient = event.subject.and_then(|subject| self.patients.get(&self.person(&subject)));
                let of_patient =
                    patient.filter(|patient| patient.is_registered).map(|patient| &patient.verdicts);
                let is_excused = |filter: usize| of_patient.is_some_and(|all| all.get(filter) != Some(&true));
                if verdicts.iter().enumerate().all(|(filter, keeps)| *keeps || is_excused(filter)) {
                    rows.remove(&*id);
                }
            }
            dropped.extend(rows.into_values().map(|seen| seen.row.clone()));
        }
        Ok(dropped)
    }

    /// Reads distinct rows, and gives them in the same order.
    pub async fn see(&mut self, rows: Vec<RowKey>, lock: bool) -> Result<Vec<Seen>> {
        Ok(self.see_within(rows, lock, usize::MAX).await?.0)
    }

    /// Reads only the first rows, until their large columns come to `bytes`, and says how much they came to.
    pub async fn see_within(
        &mut self,
        mut rows: Vec<RowKey>,
        lock: bool,
        bytes: usize,
    ) -> Result<(Vec<Seen>, usize)> {
        let (mut found, mut size) = (self.db.find(&rows).await?, 0);
        let is_within = |row: &&RowKey| {
            let before = size;
            size += found.get(*row).filter(|_| before < bytes).map_or(0, |found| found.size);
            before < bytes
        };
        let within = rows.iter().take_while(is_within).count();
        rows.drain(within..).for_each(|row| _ = found.remove(&row));
        let mut stored = self.db.read(&found, lock).await?;
        let mut entries = self.db.entries(&self.name, &rows).await?;
        let owners = stored
            .values()
            .flat_map(|row| &row.patients)
            .chain(entries.values().flat_map(|own| &own.patient));
        let people = rows.iter().filter(|row| row.table == self.db.catalogue.people).map(|row| &row.key);
        let owners: HashSet<&String> = owners.chain(people).collect();
        self.load_patients(owners.into_iter().cloned().collect()).await?;
        let see = |row: RowKey| {
            let (stored, entry) = (stored.remove(&row), entries.remove(&row));
            let has_tombstone =
                |entry: &Entry| entry.role != Role::Moved && (entry.is_deleted || entry.hash == GONE);
            let hash = match &stored {
                Some(stored) => self.db.catalogue.tables[row.table].hash(&stored.record),
                None if entry.as_ref().is_some_and(has_tombstone) => GONE,
                None => ABSENT,
            };
            let row = stored.as_ref().map_or(row.clone(), |stored| RowKey::new(row.table, &stored.key));
            let mut seen = Seen { row, stored, entry, reach: Reach::Open, hash, patient: None };
            self.place(&mut seen);
            seen
        };
        Ok((rows.into_iter().map(see).collect(), size))
    }

    /// Fills in the row's patient and its reach.
    fn place(&self, seen: &mut Seen) {
        let catalogue = &self.db.catalogue;
        if catalogue.tables[seen.row.table].class != Class::Clinical {
            let is_withheld = catalogue.tables[seen.row.table].class == Class::Metadata
                && self.is_withheld(None, &seen.row.key);
            seen.reach = if is_withheld { Reach::Closed } else { Reach::Open };
            return;
        }
        let (is_person, former) =
            (seen.row.table == catalogue.people, seen.entry.as_ref().and_then(|own| own.patient.as_ref()));
        // A row that could not be read has no owners.
        let owners =
            match seen.stored.as_ref().filter(|stored| stored.fault.is_none() || !stored.patients.is_empty())
            {
                Some(stored) => Vec::from_iter(&stored.patients),
                None if is_person => vec![&seen.row.key],
                None => Vec::from_iter(former),
            };
        let own = owners.iter().find(|owner| self.patient(owner).is_own);
        let is_withheld = self.is_withheld(owners.first().map(|owner| owner.as_str()), &seen.row.key)
            || owners.iter().any(|owner| self.patient(owner).is_withheld);
        let has_left = |former: &String| !owners.iter().any(|owner| owner.eq_ignore_ascii_case(former));
        let is_shared = seen.entry.as_ref().is_some_and(Entry::was_shared);
        let is_erased = is_person && self.journal.was_erased(self.names(None, &seen.row.key));
        let is_unknown =
            seen.stored.as_ref().is_none_or(|stored| stored.fault.is_some() && owners.is_empty())
                && (seen.entry.is_none() || owners.is_empty());
        seen.reach = match own {
            _ if is_erased && self.is_parent() && seen.entry.as_ref().is_some_and(|own| own.count != 0) => {
                Reach::Erased
            }
            Some(_) if is_withheld => Reach::Closed,
            Some(_) => Reach::Open,
            None if is_unknown && !is_withheld => Reach::Open,
            None if !is_shared => Reach::Foreign,
            None if self.is_parent()
                && former.is_some_and(|own| has_left(own) && !self.patient(own).is_withheld) =>
            {
                Reach::Moved
            }
            None => Reach::Closed,
        };
        let patient = if seen.reach == Reach::Moved { former } else { own.or(owners.first()).copied() };
        seen.patient = patient.map(|patient| patient.to_ascii_lowercase());
    }

    /// Says whether the child has changed an outside relative, as by making them a patient.
    pub fn is_changed_stub(&self, seen: &Seen) -> bool {
        let is_stub = !self.is_parent()
            && seen.role() == Some(Role::StubHere)
            && seen.row.table == self.db.catalogue.people;
        is_stub && seen.reach == Reach::Open && seen.stored.is_some() && seen.version().changed
    }

    /// Gives the hash that the peer would have of the same row.
    pub fn shared_hash(&self, seen: &Seen) -> i64 {
        let table = &self.db.catalogue.tables[seen.row.table];
        seen.stored.as_ref().map_or(seen.hash, |stored| table.shared_hash(&stored.record, &self.theirs))
    }
}
