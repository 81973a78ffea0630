//! Writes a batch of records in the order of their references. Each is stored whole and exactly, or not at all.

use std::collections::{BTreeMap, HashMap, HashSet};

use anyhow::Result;

use super::catalogue::Table;
use super::record::is_uuid;
use super::statements::Statements;
use super::{Db, Record, RowKey, Stored};
use crate::model::limits::MIB;
use crate::model::text::{cut, listed};
use crate::sync::wire::{Greeting, Trouble};

pub(in crate::sync) struct Change {
    pub row: RowKey,
    pub record: Record,
    pub is_stub: bool,
    /// The row is there, and locked.
    pub stored: Option<Stored>,
}

/// A row that was written is given as it was read back.
pub(in crate::sync) type Written = Result<Stored, Trouble>;

/// A pass tries all the changes that are not known to fail.
struct Pass<'a> {
    changes: &'a [Change],
    theirs: &'a Greeting,
    places: &'a HashMap<RowKey, usize>,
    references: &'a [Vec<RowKey>],
    ids: HashMap<RowKey, String>,
    /// These changes, by their places, are yet to be written.
    waiting: HashSet<usize>,
    /// Each of these rows is stored as this record so far, because it is in a cycle.
    half_done: HashMap<usize, Record>,
    failures: &'a mut HashMap<usize, Trouble>,
}

impl Db {
    /// It must be called in a transaction. A reference to one of the `hidden` rows fails as if that were missing.
    pub async fn write(
        &mut self,
        mut changes: Vec<Change>,
        theirs: &Greeting,
        hidden: &HashSet<RowKey>,
    ) -> Result<Vec<Written>> {
        let catalogue = self.catalogue.clone();
        self.add_suffixes(&mut changes).await?;
        let references_of = |row: &RowKey, record| catalogue.tables[row.table].references(&catalogue, record);
        let references =
            Vec::from_iter(changes.iter().map(|change| references_of(&change.row, &change.record)));
        let former = changes
            .iter()
            .filter_map(|change| Some(references_of(&change.row, &change.stored.as_ref()?.record)));
        let former = Vec::from_iter(former.flatten());
        let found = self.find(references.iter().flatten().chain(&former)).await?;
        let is_doubled =
            |row: &&RowKey| !hidden.contains(row) && found.get(row).is_some_and(|found| found.is_doubled);
        let ambiguity = |(place, references): (usize, &Vec<RowKey>)| {
            let row = references.iter().find(is_doubled)?;
            let table = &catalogue.tables[row.table].shape.name;
            Some((
                place,
                Trouble::Unfit(format!("it refers to {table} {}, and two rows have that uuid", row.key)),
            ))
        };
        let mut failures: HashMap<usize, Trouble> =
            references.iter().enumerate().filter_map(ambiguity).collect();
        let found = found.into_iter().filter(|(row, found)| !found.is_doubled && !hidden.contains(row));
        let ids: HashMap<RowKey, String> = found.map(|(row, found)| (row, found.id)).collect();
        let places =
            HashMap::from_iter(changes.iter().enumerate().map(|(place, change)| (change.row.clone(), place)));

        self.sql.execute("savepoint pass").await?;
        let mut stored = loop {
            let waiting = (0..changes.len()).filter(|place| !failures.contains_key(place)).collect();
            let (changes, places, references, failures) =
                (&changes[..], &places, &references[..], &mut failures);
            let mut pass = Pass {
                changes,
                theirs,
                places,
                references,
                ids: ids.clone(),
                waiting,
                half_done: HashMap::new(),
                failures,
            };
            pass.drop_those_in_need(self);
            let known = pass.failures.len();
            pass.write_all(self).await?;
            let stored = pass.read_back(self).await?;
            if pass.failures.len() == known {
                break stored;
            }
            // A row that failed may be half written, and others may refer to it.
            self.sql.execute("rollback to savepoint pass").await?;
        };
        let outcome = |(place, change): (usize, &Change)| match failures.remove(&place) {
            Some(trouble) => Err(trouble),
            None => stored.remove(&change.row).ok_or(Trouble::Busy),
        };
        Ok(changes.iter().enumerate().map(outcome).collect())
    }

    /// Gives a stub's names that are taken a suffix.
    async fn add_suffixes(&mut self, changes: &mut [Change]) -> Result<()> {
        let (catalogue, mut taken) = (self.catalogue.clone(), HashSet::new());
        for Change { row, record, stored, .. } in changes.iter_mut().filter(|change| change.is_stub) {
            let Table { shape, rule, key, .. } = &catalogue.tables[row.table];
            let columns = Vec::from_iter(rule.sync.suffixed.iter().filter_map(|name| shape.column(name)));
            for column in &columns {
                let Some(value) = record.fields.get_mut(&column.name).filter(|value| !value.is_empty())
                else {
                    continue;
                };
                // OpenMRS lets one sign in by either, so a username must not be another's system id.
                let others =
                    listed(columns.iter().map(|other| format!("lower({})", self.comparable(&other.quoted))));
                let [text, own] = [&*value, &row.key].map(|text| self.literal(text));
                let query = format!(
                    "select 'x' from {} where lower({text}) in ({others}) and {key} <> {own} limit 1",
                    shape.quoted
                );
                let suffixed = format!("{}-{:.8}", cut(value, 38).trim_end_matches('…'), row.key);
                let has_suffix =
                    stored.as_ref().is_some_and(|row| row.record.fields.get(&column.name) == Some(&suffixed));
                let is_in_batch = !taken.insert((column.name.clone(), value.to_lowercase()));
                if has_suffix || is_in_batch || self.sql.text(&query).await?.is_some() {
                    *value = suffixed;
                }
            }
        }
        Ok(())
    }

    /// Says whether the record names a clob that is there already, and that the stored row does not name.
    pub async fn names_foreign_clob(&mut self, Change { row, record, stored, .. }: &Change) -> Result<bool> {
        let catalogue = self.catalogue.clone();
        for part in &catalogue.tables[row.table].parts {
            let Some((column, uuid)) =
                part.named_by.as_ref().and_then(|name| record.fields.get_key_value(name))
            else {
                continue;
            };
            let query =
                format!("select 'x' from {} where {} = {}", part.shape.quoted, part.link, self.literal(uuid));
            let is_new = stored.as_ref().is_none_or(|stored| stored.record.fields.get(column) != Some(uuid));
            if is_new && is_uuid(uuid) && self.sql.text(&query).await?.is_some() {
                return Ok(true);
            }
        }
        Ok(false)
    }
}

impl Pass<'_> {
    fn statements<'s>(&'s self, db: &'s Db) -> Statements<'s> {
        Statements { db, theirs: self.theirs, ids: &self.ids }
    }

    fn fail(&mut self, place: usize, trouble: Trouble) {
        self.waiting.remove(&place);
        self.half_done.remove(&place);
        self.failures.insert(place, trouble);
    }

    /// Gives the waiting changes that this one refers to, itself too.
    fn awaited(&self, place: usize) -> impl Iterator<Item = usize> {
        let places = self.references[place].iter().filter_map(|row| self.places.get(row).copied());
        places.filter(|other| self.waiting.contains(other) && !self.half_done.contains_key(other))
    }

    fn drop_those_in_need(&mut self, db: &Db) {
        loop {
            let is_coming =
                |row: &RowKey| self.places.get(row).is_some_and(|other| self.waiting.contains(other));
            let need = |place: &usize| {
                let row = self.references[*place]
                    .iter()
                    .find(|row| !self.ids.contains_key(row) && !is_coming(row))?;
                Some((
                    *place,
                    Trouble::Needs(db.catalogue.tables[row.table].shape.name.clone(), row.key.clone()),
                ))
            };
            let needs = Vec::from_iter(self.waiting.iter().filter_map(need));
            if needs.is_empty() {
                return;
            }
            needs.into_iter().for_each(|(place, need)| self.fail(place, need));
        }
    }

    async fn write_all(&mut self, db: &mut Db) -> Result<()> {
        while let Some(&first) = self.waiting.iter().min() {
            let known = self.failures.len();
            let mut ready = Vec::from_iter(
                self.waiting.iter().copied().filter(|place| self.awaited(*place).next().is_none()),
            );
            ready.sort_unstable();
            if ready.is_empty() {
                self.break_cycle(db, first).await?;
            } else {
                self.write_ready(db, &ready).await?;
            }
            if self.failures.len() > known {
                self.drop_those_in_need(db);
            }
        }
        Ok(())
    }

    async fn write_ready(&mut self, db: &mut Db, ready: &[usize]) -> Result<()> {
        let (catalogue, changes) = (db.catalogue.clone(), self.changes);
        let is_new = |place: &usize| changes[*place].stored.is_none() && !self.half_done.contains_key(place);
        let new = Vec::from_iter(ready.iter().copied().filter(is_new));
        self.insert(db, &new).await?;
        for &place in ready {
            if !self.waiting.remove(&place) {
                continue;
            }
            let change = &changes[place];
            let (id, old) = match (&change.stored, self.half_done.remove(&place)) {
                (Some(stored), _) => (&stored.id, stored.record.clone()),
                (None, Some(record)) => (&self.ids[&change.row], record),
                (None, None) if change.record.parts.is_empty() => continue,
                (None, None) => (
                    &self.ids[&change.row],
                    Record { fields: change.record.fields.clone(), ..Record::default() },
                ),
            };
            let table = &catalogue.tables[change.row.table];
            let has_clob = db.names_foreign_clob(change).await?;
            let statements = self.statements(db).update(change, id, &old, has_clob);
            if !statements.is_empty()
                && let Err(trouble) = db.attempt(&table.shape, &statements.join("; ")).await?
            {
                self.fail(place, trouble);
            }
        }
        Ok(())
    }

    /// Inserts the rows of each table with few statements, and halves one that fails until the faults are found.
    async fn insert(&mut self, db: &mut Db, places: &[usize]) -> Result<()> {
        let (catalogue, changes) = (db.catalogue.clone(), self.changes);
        let mut groups: BTreeMap<(usize, String), Vec<(usize, String)>> = BTreeMap::new();
        for &place in places {
            let (start, values) = self.statements(db).insert(&changes[place]);
            groups.entry((changes[place].row.table, start)).or_default().push((place, values));
        }
        for ((table, start), rows) in &groups {
            let mut waiting = vec![&rows[..]];
            while let Some(rows) = waiting.pop() {
                let bytes: usize = rows.iter().map(|(_, values)| values.len()).sum();
                let result = if bytes > MIB / 2 && rows.len() > 1 {
                    Err(Trouble::Busy)
                } else {
                    let statement = format!("{start}{}", listed(rows.iter().map(|(_, values)| values)));
                    db.attempt(&catalogue.tables[*table].shape, &statement).await?
                };
                match (result, rows) {
                    (Ok(()), _) => {}
                    (Err(trouble), [(place, _)]) => self.fail(*place, trouble),
                    (Err(_), _) => waiting.extend([&rows[rows.len() / 2..], &rows[..rows.len() / 2]]),
                }
            }
        }
        self.learn_ids(db, places).await
    }

    async fn learn_ids(&mut self, db: &mut Db, places: &[usize]) -> Result<()> {
        let inserted = Vec::from_iter(places.iter().copied().filter(|place| self.waiting.contains(place)));
        let mut found =
            db.find(Vec::from_iter(inserted.iter().map(|place| &self.changes[*place].row))).await?;
        for place in inserted {
            match found.remove_entry(&self.changes[place].row) {
                Some((row, found)) if !found.is_doubled => _ = self.ids.insert(row, found.id),
                Some(_) => self.fail(place, Trouble::Busy),
                None => self.fail(place, Trouble::Unfit("its uuid does not fit".into())),
            }
        }
        Ok(())
    }

    /// Inserts one row of the cycle that `start` leads to, without its references to the others.
    async fn break_cycle(&mut self, db: &mut Db, start: usize) -> Result<()> {
        let (catalogue, mut path) = (db.catalogue.clone(), vec![start]);
        let first = loop {
            let next = self.awaited(path[path.len() - 1]).next().unwrap_or(start);
            match path.iter().position(|place| *place == next) {
                Some(first) => break first,
                None => path.push(next),
            }
        };
        let unknown = |place: usize| {
            let Change { row, record, .. } = &self.changes[place];
            let columns = catalogue.tables[row.table].shape.columns.iter();
            let targets = columns.filter_map(|column| {
                Some((column, column.target(&catalogue, record.fields.get(&column.name)?)?))
            });
            Vec::from_iter(targets.filter(|(_, target)| !self.ids.contains_key(target)))
        };
        let required =
            |place: &usize| unknown(*place).iter().filter(|(column, _)| !column.is_nullable).count();
        let place = path[first..].iter().copied().min_by_key(required).unwrap_or(start);
        let (change, unknown) = (&self.changes[place], unknown(place));
        let mut partial = Record { fields: change.record.fields.clone(), ..Record::default() };
        if change.stored.is_none() {
            // A user may be their own creator, so a required reference names any row of its table for the moment.
            let mut ids = self.ids.clone();
            for (column, target) in unknown {
                partial.fields.remove(&column.name);
                let Table { id, shape, .. } = &catalogue.tables[target.table];
                if !column.is_nullable {
                    let any = db
                        .sql
                        .texts(&format!("select min({id}) from {}", shape.quoted))
                        .await?
                        .concat()
                        .pop()
                        .flatten();
                    ids.extend(any.map(|id| (target, id)));
                }
            }
            let (start, values) = Statements { db, theirs: self.theirs, ids: &ids }.insert(change);
            if let Err(trouble) =
                db.attempt(&catalogue.tables[change.row.table].shape, &(start + &values)).await?
            {
                self.fail(place, trouble);
                return Ok(());
            }
        }
        self.half_done.insert(place, partial);
        if change.stored.is_none() { self.learn_ids(db, &[place]).await } else { Ok(()) }
    }

    /// A database may round or cut a value with no error, so each row must read as it was sent.
    async fn read_back(&mut self, db: &mut Db) -> Result<HashMap<RowKey, Stored>> {
        let (catalogue, changes) = (db.catalogue.clone(), self.changes);
        let written = Vec::from_iter((0..changes.len()).filter(|place| !self.failures.contains_key(place)));
        let found = |place: &usize| {
            let Change { row, stored, .. } = &changes[*place];
            let id = stored.as_ref().map(|stored| &stored.id).or_else(|| self.ids.get(row))?.clone();
            Some((row.clone(), super::read::Found { id, size: 0, is_doubled: false }))
        };
        let stored = db.read(&written.iter().filter_map(found).collect(), false).await?;
        for place in written {
            let Change { row, record, is_stub, .. } = &changes[place];
            let (table, Some(now)) = (&catalogue.tables[row.table], stored.get(row)) else {
                self.fail(place, Trouble::Unfit("it is not a row that its table's rule takes".into()));
                continue;
            };
            let mut shared = table.shared(&now.record, self.theirs);
            if *is_stub {
                shared = table.stub(&shared);
                shared.fields.retain(|name, _| record.fields.contains_key(name));
            }
            if table.hash(&shared) != table.hash(record) {
                let columns = listed(shared.differences(record).into_iter().map(|(name, _)| name));
                self.fail(
                    place,
                    Trouble::Unfit(format!("a value does not fit {}: {columns}", table.shape.name)),
                );
            } else if let Some(fault) = &now.fault {
                self.fail(place, fault.clone());
            }
        }
        Ok(stored)
    }
}
