//! A record is a row with its parts, in a form that is the same in every database.

use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};
use sha2::{Digest, Sha256};

use super::catalogue::{Catalogue, Column, Kind, Shape, Table};
use crate::model::Word;
use crate::sync::wire::Greeting;

/// A null is left out. A reference is its row's key, and an id in text is `@TABLE/KEY`. In such a column,
/// `@TABLE/` is a number that names no row, which is written as 0, and other text that starts with `@` has it twice.
pub(in crate::sync) type Fields = BTreeMap<Word, String>;

#[derive(Clone, Debug, Default, PartialEq, Serialize, Deserialize)]
pub(in crate::sync) struct Record {
    pub fields: Fields,
    #[serde(default, skip_serializing_if = "BTreeMap::is_empty")]
    pub parts: BTreeMap<String, Vec<Fields>>,
}

/// Names a row. Two keys that differ only in case are one, as they are in MySQL.
#[derive(Clone, Debug)]
pub(in crate::sync) struct RowKey {
    pub table: usize,
    pub key: String,
}

impl RowKey {
    pub fn new(table: usize, key: &str) -> Self {
        Self { table, key: key.into() }
    }

    pub fn folded(&self) -> String {
        self.key.to_ascii_lowercase()
    }
}

impl PartialEq for RowKey {
    fn eq(&self, other: &Self) -> bool {
        self.table == other.table && self.key.eq_ignore_ascii_case(&other.key)
    }
}

impl Eq for RowKey {}

impl std::hash::Hash for RowKey {
    fn hash<H: std::hash::Hasher>(&self, state: &mut H) {
        state.write_usize(self.table);
        let mut folded = [0; 40];
        folded.iter_mut().zip(self.key.bytes()).for_each(|(to, byte)| *to = byte.to_ascii_lowercase());
        state.write(&folded);
    }
}

impl Column {
    /// Gives the row that a value of this column refers to.
    pub fn target(&self, catalogue: &Catalogue, value: &str) -> Option<RowKey> {
        match self.kind {
            Kind::Reference(table) => Some(RowKey::new(table, value)),
            Kind::IdInText { .. } => {
                let (table, key) =
                    value.strip_prefix('@')?.split_once('/').filter(|(_, key)| !key.is_empty())?;
                Some(RowKey::new(catalogue.place_of(table)?, key))
            }
            _ => None,
        }
    }
}

impl Shape {
    pub fn shared<'a>(&'a self, theirs: &'a Greeting) -> Option<&'a BTreeSet<String>> {
        theirs.tables.get(&self.name)
    }

    fn hash(&self, fields: &Fields, mut hash: Sha256) -> i64 {
        for column in &self.columns {
            let Some(value) = fields.get(&column.name) else { continue };
            hash.update(&*column.name);
            hash.update((value.len() as u64).to_be_bytes());
            match column.kind {
                Kind::Reference(_) => hash.update(value.to_ascii_lowercase()),
                Kind::IdInText { .. } if value.starts_with('@') && !value.starts_with("@@") => {
                    hash.update(value.to_ascii_lowercase())
                }
                _ => hash.update(value),
            }
        }
        hash.finalize().iter().take(8).fold(0, |number, byte| number << 8 | i64::from(*byte))
    }

    fn keep_shared(&self, fields: &Fields, theirs: &Greeting) -> Fields {
        let shared = self.shared(theirs);
        let kept = fields.iter().filter(|(name, _)| shared.is_some_and(|all| all.contains(name.as_str())));
        kept.map(|(name, value)| (name.clone(), value.clone())).collect()
    }
}

impl Table {
    /// Databases keep these hashes, so this must never change. A new column that is null does not change one.
    pub fn hash(&self, record: &Record) -> i64 {
        let of_parts = self.parts.iter().flat_map(|part| {
            let rows = record.parts.get(&part.shape.name).into_iter().flatten();
            rows.map(|fields| part.shape.hash(fields, Sha256::new_with_prefix(&part.shape.name)))
        });
        of_parts.fold(self.shape.hash(&record.fields, Sha256::new()), i64::wrapping_add)
    }

    /// Leaves out what the other side lacks.
    pub fn shared(&self, record: &Record, theirs: &Greeting) -> Record {
        let parts = self.parts.iter().filter(|part| part.shape.shared(theirs).is_some()).filter_map(|part| {
            let rows = record.parts.get(&part.shape.name)?.iter();
            Some((
                part.shape.name.clone(),
                rows.map(|fields| part.shape.keep_shared(fields, theirs)).collect(),
            ))
        });
        Record { fields: self.shape.keep_shared(&record.fields, theirs), parts: parts.collect() }
    }

    pub fn shared_hash(&self, record: &Record, theirs: &Greeting) -> i64 {
        self.hash(&self.shared(record, theirs))
    }

    pub fn stub(&self, record: &Record) -> Record {
        let columns = self.shape.columns.iter().filter(|column| column.is_in_stub);
        let fields = columns
            .filter_map(|column| Some((column.name.clone(), record.fields.get(&column.name)?.clone())));
        Record { fields: fields.collect(), ..Record::default() }
    }

    /// Gives each value that is not null, the parts' too, with its column.
    fn values<'a>(&'a self, record: &'a Record) -> impl Iterator<Item = (&'a Column, &'a String)> {
        let of_parts = self.parts.iter().flat_map(|part| {
            record.parts.get(&part.shape.name).into_iter().flatten().map(|fields| (&part.shape, fields))
        });
        std::iter::once((&self.shape, &record.fields)).chain(of_parts).flat_map(|(shape, fields)| {
            shape.columns.iter().filter_map(|column| Some((column, fields.get(&column.name)?)))
        })
    }

    pub fn references(&self, catalogue: &Catalogue, record: &Record) -> Vec<RowKey> {
        self.values(record).filter_map(|(column, value)| column.target(catalogue, value)).collect()
    }

    /// Says whether a record from elsewhere has only columns and parts that travel here.
    pub fn knows_all_of(&self, record: &Record) -> bool {
        let is_part = |(name, rows): (&String, &Vec<Fields>)| {
            self.parts.iter().any(|part| part.shape.name == *name && (rows.len() == 1 || !part.is_subclass))
        };
        let all = record.fields.len() + record.parts.values().flatten().map(Fields::len).sum::<usize>();
        record.parts.iter().all(is_part) && self.values(record).count() == all
    }

    pub fn is_key(&self, key: &str) -> bool {
        if self.rule.sync.key.is_some() { is_name(key) } else { is_uuid(key) }
    }
}

fn is_name(key: &str) -> bool {
    (1..=255).contains(&key.len()) && !key.starts_with('#')
}

/// A uuid need not have the usual form. But a collation may take two for equal that differ by an accent or by a
/// last space, so it may have neither.
pub(super) fn is_uuid(key: &str) -> bool {
    is_name(key) && !key.ends_with(' ') && key.bytes().all(|byte| byte == b' ' || byte.is_ascii_graphic())
}

impl Record {
    pub fn size(&self) -> usize {
        let all = std::iter::once(&self.fields).chain(self.parts.values().flatten());
        all.flatten().map(|(name, value)| name.len() + value.len()).sum()
    }

    /// Gives the name of each column or part that differs, with both values.
    pub fn differences(&self, other: &Self) -> Vec<(String, [Option<String>; 2])> {
        let flat = |record: &Self| {
            let mut all = BTreeMap::from_iter(
                record.fields.iter().map(|(name, text)| (name.to_string(), text.clone())),
            );
            for (part, rows) in &record.parts {
                let mut rows = Vec::from_iter(rows.iter().filter_map(|row| serde_json::to_string(row).ok()));
                rows.sort();
                all.insert(part.clone(), rows.join(" "));
            }
            all
        };
        let (own, others) = (flat(self), flat(other));
        let names = BTreeSet::from_iter(own.keys().chain(others.keys()));
        let pairs =
            names.into_iter().map(|name| (name.clone(), [own.get(name).cloned(), others.get(name).cloned()]));
        pairs.filter(|(_, [own, others])| own != others).collect()
    }
}
