//! Writes the statements that store one record.

use std::collections::HashMap;

use super::catalogue::{Column, Kind, Part, Shape};
use super::record::{Fields, Record, RowKey};
use super::{Change, Db};
use crate::config::Engine;
use crate::model::text::listed;
use crate::sync::wire::Greeting;

pub(super) struct Statements<'a> {
    pub db: &'a Db,
    pub theirs: &'a Greeting,
    /// A reference to a row that has no number here is written as null.
    pub ids: &'a HashMap<RowKey, String>,
}

impl Statements<'_> {
    fn columns<'s>(&'s self, shape: &'s Shape, is_stub: bool) -> impl Iterator<Item = &'s Column> {
        let shared = shape.shared(self.theirs);
        let is_shared = move |column: &&Column| shared.is_some_and(|all| all.contains(column.name.as_str()));
        shape.columns.iter().filter(is_shared).filter(move |column| column.is_in_stub || !is_stub)
    }

    fn value(&self, column: &Column, fields: &Fields) -> String {
        let Some(text) = fields.get(&column.name) else { return "null".into() };
        let (db, is_mysql) = (self.db, self.db.sql.engine == Engine::MySql);
        match (column.target(&db.catalogue, text), &column.kind) {
            (Some(target), _) => self.ids.get(&target).map_or("null".into(), |id| db.literal(id)),
            (_, Kind::IdInText { .. }) if text.starts_with("@@") => db.literal(&text[1..]),
            (_, Kind::IdInText { .. }) if text.starts_with('@') => db.literal("0"),
            // In quotes, MySQL would take the digit for a byte.
            (_, Kind::Boolean) if is_mysql => format!("{} + 0", db.literal(text)),
            (_, Kind::Binary) if is_mysql => format!("unhex({})", db.literal(text)),
            (_, Kind::Binary) => format!("decode({}, 'hex')", db.literal(text)),
            _ => db.literal(text),
        }
    }

    /// The first column of an insert is the key, or a part's link.
    fn insert_into(&self, shape: &Shape, first: &str, is_stub: bool) -> String {
        let columns = self.columns(shape, is_stub).map(|column| column.quoted.as_str());
        format!("insert into {} ({}) values ", shape.quoted, listed(std::iter::once(first).chain(columns)))
    }

    fn values(&self, shape: &Shape, first: &str, fields: &Fields, is_stub: bool) -> String {
        let values = self.columns(shape, is_stub).map(|column| self.value(column, fields));
        format!("({})", listed(std::iter::once(self.db.literal(first)).chain(values)))
    }

    /// Gives the start of an insert, which rows of one table can share, and this row's values.
    pub fn insert(&self, Change { row, record, is_stub, .. }: &Change) -> (String, String) {
        let table = &self.db.catalogue.tables[row.table];
        let start = self.insert_into(&table.shape, &table.key, *is_stub);
        (start, self.values(&table.shape, &row.key, &record.fields, *is_stub))
    }

    /// Sets only the columns that differ, so that the application's triggers see no more than has changed.
    fn set(
        &self,
        shape: &Shape,
        (column, id): (&str, &str),
        [old, new]: [&Fields; 2],
        is_stub: bool,
    ) -> Option<String> {
        let changed =
            self.columns(shape, is_stub).filter(|column| old.get(&column.name) != new.get(&column.name));
        let list = listed(changed.map(|column| format!("{} = {}", column.quoted, self.value(column, new))));
        (!list.is_empty())
            .then(|| format!("update {} set {list} where {column} = {}", shape.quoted, self.db.literal(id)))
    }

    /// Gives what makes the stored record `old`, which has this number, into the change's. With `has_clob`, the clob
    /// that it names is there already, though `old` does not name it.
    pub fn update(
        &self,
        Change { row, record, is_stub, .. }: &Change,
        id: &str,
        old: &Record,
        has_clob: bool,
    ) -> Vec<String> {
        let table = &self.db.catalogue.tables[row.table];
        let own = self.set(&table.shape, (&table.id, id), [&old.fields, &record.fields], *is_stub);
        let parts = table.parts.iter().filter(|part| !is_stub && part.shape.shared(self.theirs).is_some());
        own.into_iter()
            .chain(parts.flat_map(|part| self.update_part(part, id, [old, record], has_clob)))
            .collect()
    }

    fn update_part(&self, part: &Part, id: &str, [old, new]: [&Record; 2], has_clob: bool) -> Vec<String> {
        let Part { shape, link, .. } = part;
        let rows = |record: &'_ Record| record.parts.get(&shape.name).cloned().unwrap_or_default();
        let (mut old_rows, new_rows) = (rows(old), rows(new));
        let insert = |id: &str, fields: &Fields| {
            self.insert_into(shape, link, false) + &self.values(shape, id, fields, false)
        };
        if let Some(column) = &part.named_by {
            // A clob is never deleted, since another row may name it.
            let (Some(uuid), Some(fields)) = (new.fields.get(column), new_rows.first()) else {
                return Vec::new();
            };
            let stored = old_rows.pop().filter(|_| old.fields.get(column) == Some(uuid));
            return match stored.or_else(|| has_clob.then(Fields::new)) {
                Some(stored) => Vec::from_iter(self.set(shape, (link, uuid), [&stored, fields], false)),
                None => vec![insert(uuid, fields)],
            };
        }
        if let ([old], [new], true) = (&old_rows[..], &new_rows[..], part.is_subclass) {
            return Vec::from_iter(self.set(shape, (link, id), [old, new], false));
        }
        let is_same = |one: &Fields, other: &Fields| {
            self.columns(shape, false).all(|column| one.get(&column.name) == other.get(&column.name))
        };
        let delete = |fields: &Fields| {
            let references =
                self.columns(shape, false).filter(|column| matches!(column.kind, Kind::Reference(_)));
            let tests = references.filter(|column| fields.contains_key(&column.name) && !part.is_subclass);
            let tests =
                tests.map(|column| format!(" and {} = {}", column.quoted, self.value(column, fields)));
            format!(
                "delete from {} where {link} = {}{}",
                shape.quoted,
                self.db.literal(id),
                String::from_iter(tests)
            )
        };
        let gone = old_rows.iter().filter(|old| !new_rows.iter().any(|new| is_same(old, new)));
        let added = new_rows.iter().filter(|new| !old_rows.iter().any(|old| is_same(old, new)));
        gone.map(delete).chain(added.map(|fields| insert(id, fields))).collect()
    }
}
