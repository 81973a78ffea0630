//! Finds rows by their keys, and reads them as records.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::{Context, Result};

use super::catalogue::{Column, Kind, Shape, Table};
use super::record::{Fields, Record, RowKey, is_uuid};
use super::{Db, cells};
use crate::config::Engine;
use crate::model::limits::{MIB, SYNCED_ROW_BYTES};
use crate::model::text::listed;
use crate::sources::sql::dialect::quote;
use crate::sync::wire::Trouble;

#[derive(Clone)]
pub(in crate::sync) struct Found {
    pub id: String,
    /// The row's large columns have this many bytes.
    pub size: usize,
    /// Another row has the same key.
    pub is_doubled: bool,
}

#[derive(Clone, Default)]
pub(in crate::sync) struct Stored {
    pub id: String,
    /// The key is spelled as the database has it.
    pub key: String,
    pub record: Record,
    /// These are the keys of the row's owners.
    pub patients: Vec<String>,
    /// The record is not whole, and must not be sent.
    pub fault: Option<Trouble>,
    /// The fault is only a reference to a row that is missing, so the row may be compared and overwritten.
    pub dangles: bool,
}

impl Stored {
    /// Gives the fault that has kept the row from being read at all.
    pub fn unread(&self) -> Option<Trouble> {
        self.fault.clone().filter(|_| !self.dangles)
    }
}

fn by_table<'a>(rows: impl IntoIterator<Item = (usize, &'a str)>) -> BTreeMap<usize, Vec<&'a str>> {
    let mut all: BTreeMap<usize, BTreeSet<&str>> = BTreeMap::new();
    rows.into_iter().for_each(|(table, text)| _ = all.entry(table).or_default().insert(text));
    all.into_iter().map(|(table, texts)| (table, Vec::from_iter(texts))).collect()
}

impl Db {
    /// It takes no lock: where a uuid has no index, that would lock the whole table.
    pub async fn find<'a>(
        &mut self,
        rows: impl IntoIterator<Item = &'a RowKey>,
    ) -> Result<HashMap<RowKey, Found>> {
        let (catalogue, mut found) = (self.catalogue.clone(), HashMap::new());
        let rows = rows.into_iter().filter(|row| catalogue.tables[row.table].is_key(&row.key));
        for (place, keys) in by_table(Vec::from_iter(rows.map(|row| (row.table, &*row.key)))) {
            let table = &catalogue.tables[place];
            let Table { id, key, shape, .. } = table;
            let compared = if table.rule.sync.key.is_some() { self.comparable(key) } else { key.clone() };
            let start = format!(
                "select {id}, {key}, {} from {} t where {}{compared} in",
                size_of(table),
                shape.quoted,
                table.when
            );
            // PostgreSQL minds a uuid's case, and the ledger does not keep it.
            let minds_case = self.sql.engine == Engine::Postgres && table.rule.sync.key.is_none();
            let cased = |key: &&str| [key.to_ascii_lowercase(), key.to_ascii_uppercase()];
            let others = Vec::from_iter(keys.iter().filter(|_| minds_case).flat_map(cased));
            let keys = BTreeSet::from_iter(keys.into_iter().chain(others.iter().map(String::as_str)));
            for row in self.select_in(&start, &Vec::from_iter(keys), "").await? {
                let [id, key, size] = cells(row);
                let new = Found { id, size: size.parse()?, is_doubled: false };
                let known = found.entry(RowKey { table: place, key }).or_insert_with(|| new.clone());
                known.is_doubled |= known.id != new.id;
            }
        }
        Ok(found)
    }

    /// Reads the rows that are still there. With `lock`, one that the application holds has the fault `Busy`.
    pub async fn read(
        &mut self,
        found: &HashMap<RowKey, Found>,
        lock: bool,
    ) -> Result<HashMap<RowKey, Stored>> {
        let (catalogue, mut all) = (self.catalogue.clone(), HashMap::with_capacity(found.len()));
        let faulty = |row: &RowKey, fault| Stored {
            id: found[row].id.clone(),
            key: row.key.clone(),
            fault: Some(fault),
            ..Stored::default()
        };
        let fit = found.iter().filter(|(_, found)| found.size <= SYNCED_ROW_BYTES);
        for (place, ids) in by_table(Vec::from_iter(fit.map(|(row, found)| (row.table, &*found.id)))) {
            let (shape, mut waiting) = (&catalogue.tables[place].shape, vec![&ids[..]]);
            while let Some(ids) = waiting.pop() {
                let read = if lock {
                    self.sql.execute("savepoint attempt").await?;
                    let read = self.read_table(place, ids, " for update").await;
                    self.recover(shape, read).await?
                } else {
                    Ok(self
                        .read_table(place, ids, "")
                        .await
                        .with_context(|| format!("cannot read \"{}\"", shape.name))?)
                };
                match (read, ids) {
                    (Ok(rows), _) => {
                        all.extend(rows.into_iter().map(|row| (RowKey::new(place, &row.key), row)))
                    }
                    (Err(fault), [id]) => {
                        let rows = found.iter().filter(|(row, found)| row.table == place && found.id == *id);
                        all.extend(rows.map(|(row, _)| (row.clone(), faulty(row, fault.clone()))));
                    }
                    (Err(_), _) => waiting.extend(<[_; 2]>::from(ids.split_at(ids.len() / 2))),
                }
            }
        }
        for (row, found) in
            found.iter().filter(|(_, found)| found.is_doubled || found.size > SYNCED_ROW_BYTES)
        {
            let why = match found.is_doubled {
                true => "two rows have this uuid: give one of them another".into(),
                false => format!("it is larger than the limit of {} MiB", SYNCED_ROW_BYTES / MIB),
            };
            let stored = all.entry(row.clone()).or_insert_with(|| faulty(row, Trouble::Busy));
            (stored.fault, stored.dangles) = (Some(Trouble::Unfit(why)), false);
        }
        Ok(all)
    }

    async fn read_table(&mut self, place: usize, ids: &[&str], lock: &str) -> Result<Vec<Stored>> {
        let (catalogue, engine) = (self.catalogue.clone(), self.sql.engine);
        let table = &catalogue.tables[place];
        let Table { id, key, shape, .. } = table;
        // MySQL would scan a small table, and wait for every row that is locked.
        let index = if engine == Engine::MySql { "force index (primary)" } else { "" };
        let start = format!(
            "select {id}, {key}{} from {} t {index} where {}{id} in",
            selected(engine, shape),
            shape.quoted,
            table.when
        );
        let mut rows = Vec::with_capacity(ids.len());
        for cells in self.select_in(&start, ids, lock).await? {
            let mut cells = cells.into_iter();
            let [id, key] = std::array::from_fn(|_| cells.next().flatten().unwrap_or_default());
            let record = Record { fields: fields(shape, cells), ..Record::default() };
            rows.push(Stored { id, key, record, ..Stored::default() });
        }
        for part in &table.parts {
            let link_of = |row: &Stored| match &part.named_by {
                Some(column) => row.record.fields.get(column).filter(|value| is_uuid(value)).cloned(),
                None => Some(row.id.clone()),
            };
            let (link, shape) = (&part.link, &part.shape);
            let start =
                format!("select {link}{} from {} where {link} in", selected(engine, shape), shape.quoted);
            let mut by_link: HashMap<String, Vec<Fields>> = HashMap::new();
            for cells in
                self.select_in(&start, &Vec::from_iter(rows.iter().filter_map(link_of)), lock).await?
            {
                let mut cells = cells.into_iter();
                let link = cells.next().flatten().unwrap_or_default().to_ascii_lowercase();
                by_link.entry(link).or_default().push(fields(shape, cells));
            }
            for row in &mut rows {
                let own = link_of(row).and_then(|link| by_link.get(&link.to_ascii_lowercase()));
                row.record.parts.extend(own.map(|own| (shape.name.clone(), own.clone())));
            }
        }
        self.mark_ids_in_text(table, &mut rows).await?;
        self.find_patients(place, &mut rows).await?;
        self.replace_numbers(table, &mut rows).await?;
        for row in &mut rows {
            let owners = table.owner_columns().filter_map(|column| row.record.fields.get(&column.name));
            row.patients.extend(owners.cloned());
        }
        Ok(rows)
    }

    /// Turns each id in text into `@TABLE/NUMBER`, and keeps other text in such a column from looking so.
    async fn mark_ids_in_text(&mut self, table: &Table, rows: &mut [Stored]) -> Result<()> {
        let catalogue = self.catalogue.clone();
        for column in &table.shape.columns {
            let Kind::IdInText { through, column: format } = &column.kind else { continue };
            let mut formats = HashMap::new();
            if let Some(through) = through
                && let Some(Kind::Reference(place)) = table.shape.column(through).map(|column| &column.kind)
            {
                let (Table { id, shape, .. }, format) =
                    (&catalogue.tables[*place], quote(self.sql.engine, format));
                let ids = Vec::from_iter(rows.iter().filter_map(|row| row.record.fields.get(through)));
                let start = format!("select {id}, {format} from {} where {id} in", shape.quoted);
                let found = self.select_in(&start, &ids, "");
                formats.extend(found.await?.into_iter().map(cells).map(<(String, String)>::from));
            }
            for fields in rows.iter_mut().map(|row| &mut row.record.fields) {
                let format = match through {
                    Some(through) => fields.get(through).and_then(|id| formats.get(id)),
                    None => fields.get(format.as_str()),
                };
                let target = format.and_then(|kind| catalogue.kinds.get(kind)?.first()).copied();
                if let Some(value) = fields.get_mut(&column.name) {
                    let is_number = value.trim().parse::<i32>().is_ok();
                    match target.filter(|_| is_number) {
                        Some(place) => {
                            *value = format!("@{}/{}", catalogue.tables[place].shape.name, value.trim())
                        }
                        None if value.starts_with('@') => value.insert(0, '@'),
                        None => {}
                    }
                }
            }
        }
        Ok(())
    }

    /// Fills in the patients of the rows that have no column for them.
    async fn find_patients(&mut self, place: usize, rows: &mut [Stored]) -> Result<()> {
        let catalogue = self.catalogue.clone();
        if place == catalogue.people {
            rows.iter_mut().for_each(|row| row.patients.push(row.key.clone()));
        } else if let Some((column, parent)) = catalogue.tables[place].parent_column()
            && let Some(owner) = catalogue.tables[parent].owner_columns().next()
        {
            let (parent, people) = (&catalogue.tables[parent], &catalogue.tables[catalogue.people]);
            let start = format!(
                "select r.{0}, p.{1} from {2} r join {3} p on p.{4} = r.{5} where r.{0} in",
                parent.id, people.key, parent.shape.quoted, people.shape.quoted, people.id, owner.quoted
            );
            let ids = Vec::from_iter(rows.iter().filter_map(|row| row.record.fields.get(&column.name)));
            let found = self.select_in(&start, &ids, "").await?;
            let found: HashMap<String, String> = found.into_iter().map(cells).map(Into::into).collect();
            for row in rows {
                row.patients
                    .extend(row.record.fields.get(&column.name).and_then(|id| found.get(id)).cloned());
            }
        }
        Ok(())
    }

    /// Puts each reference's key in the place of its number.
    async fn replace_numbers(&mut self, table: &Table, rows: &mut [Stored]) -> Result<()> {
        let catalogue = self.catalogue.clone();
        let numbers = Vec::from_iter(rows.iter().flat_map(|row| table.references(&catalogue, &row.record)));
        let mut keys = HashMap::new();
        for (place, ids) in
            by_table(Vec::from_iter(numbers.iter().map(|number| (number.table, &*number.key))))
        {
            let target = &catalogue.tables[place];
            let start =
                format!("select {0}, {1} from {2} where {0} in", target.id, target.key, target.shape.quoted);
            let found = self.select_in(&start, &ids, "").await?.into_iter().map(cells);
            keys.extend(found.map(|[id, key]| (RowKey { table: place, key: id }, key)));
        }
        for Stored { record, fault, dangles, .. } in rows {
            let mut replace = |shape: &Shape, fields: &mut Fields| {
                for column in &shape.columns {
                    let Some(value) = fields.get_mut(&column.name) else { continue };
                    let Some(number) = column.target(&catalogue, value) else { continue };
                    let target = &catalogue.tables[number.table];
                    let name = &target.shape.name;
                    match (keys.get(&number), &column.kind) {
                        (Some(key), Kind::Reference(_)) if target.is_key(key) => value.clone_from(key),
                        (Some(key), _) if target.is_key(key) => *value = format!("@{name}/{key}"),
                        // OpenMRS's own seed rows have such numbers.
                        (None, Kind::IdInText { .. }) => *value = format!("@{name}/"),
                        // Nothing has kept the row from being deleted, and the number means nothing elsewhere.
                        (None, _) if column.is_nullable && !column.has_foreign_key => {
                            _ = fields.remove(&column.name)
                        }
                        _ => {
                            let why = format!(
                                "{} names a row of {name} that is missing here, or has no uuid",
                                column.name
                            );
                            (*value, *fault, *dangles) = ("#".into(), Some(Trouble::Unfit(why)), true);
                        }
                    }
                }
            };
            replace(&table.shape, &mut record.fields);
            for part in &table.parts {
                let own = record.parts.get_mut(&part.shape.name).into_iter().flatten();
                own.for_each(|fields| replace(&part.shape, fields));
            }
        }
        Ok(())
    }
}

/// Gives an expression for the bytes in the large columns of the row `t`, and of its clob.
fn size_of(table: &Table) -> String {
    let lengths = |shape: &Shape, row: &str| {
        let large = shape.columns.iter().filter(|column| column.is_large);
        large.fold("0".to_owned(), |sum, column| {
            let text = if column.kind == Kind::Binary { "" } else { "concat" };
            format!("{sum} + coalesce(octet_length({text}({row}.{})), 0)", column.quoted)
        })
    };
    table.parts.iter().fold(lengths(&table.shape, "t"), |sum, part| {
        let Some(column) = part.named_by.as_ref().and_then(|name| table.shape.column(name)) else {
            return sum;
        };
        let (size, from) = (lengths(&part.shape, "c"), &part.shape.quoted);
        format!(
            "{sum} + coalesce((select max({size}) from {from} c where c.{} = t.{}), 0)",
            part.link, column.quoted
        )
    })
}

/// Lists the columns for a select, each after a comma.
fn selected(engine: Engine, shape: &Shape) -> String {
    let cell = |Column { quoted, kind, .. }: &Column| match (kind, engine) {
        (Kind::Boolean, Engine::MySql) => format!("{quoted} + 0"),
        (Kind::Boolean, _) => format!("{quoted}::int"),
        (Kind::Binary, Engine::MySql) => format!("lower(hex({quoted}))"),
        (Kind::Binary, _) => format!("encode({quoted}, 'hex')"),
        _ => quoted.clone(),
    };
    listed(std::iter::once(String::new()).chain(shape.columns.iter().map(cell)))
}

fn fields(shape: &Shape, cells: impl Iterator<Item = Option<String>>) -> Fields {
    let canonical = |column: &Column, text: String| match column.kind {
        Kind::Float => text.parse::<f64>().map_or(text, |number| number.to_string()),
        Kind::Fraction => {
            let text = text.trim_end_matches("+00");
            if text.contains('.') { text.trim_end_matches('0').trim_end_matches('.') } else { text }
                .to_owned()
        }
        _ => text,
    };
    let cells = shape.columns.iter().zip(cells);
    cells.filter_map(|(column, text)| Some((column.name.clone(), canonical(column, text?)))).collect()
}
