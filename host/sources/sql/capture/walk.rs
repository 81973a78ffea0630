//! Reads existing records as the rows that their triggers would have made. It takes no lock.

use std::collections::HashMap;

use anyhow::{Context, Result};

use super::expressions::{Form, copied, is_set};
use super::schema::CapturedTable;
use crate::model::Position;
use crate::sources::sql::Field;
use crate::sources::sql::connection::Connection;
use crate::sources::sql::dialect::{literal, quote, quote_table};
use crate::sources::sql::layout::Layout;
use crate::sources::sql::row::Row;

/// Live changes wait for one chunk at most.
const CHUNK: usize = 1000;

pub(crate) struct Walk<'a> {
    pub tables: Vec<&'a CapturedTable<'a>>,
    /// If set, only the rows that have this value in their `owner` column are read.
    pub owner: Option<String>,
    pub with_flagged: bool,
}

impl Walk<'_> {
    /// Returns the next chunk of rows and whether it is the last, and moves the position past it.
    pub async fn next(
        &self,
        db: &mut Connection,
        layout: &Layout,
        position: &mut Position,
    ) -> Result<(Vec<Row>, bool)> {
        let (engine, mut rows) = (db.engine, Vec::new());
        for table in &self.tables[self.index(position)..] {
            if position.table.as_deref() != Some(table.name) {
                *position = Position { table: Some(table.name.to_owned()), after: None };
            }
            let Some(key) = table.key.as_ref().map(|key| format!("t.{}", quote(engine, key))) else {
                continue;
            };
            let mut tests = vec![match &position.after {
                Some(after) => format!("{key} > {}", literal(engine, after)),
                None => format!("{key} is not null"),
            }];
            match (&self.owner, &table.rule.owner) {
                (Some(owner), Some(column)) => {
                    tests.push(format!("t.{} = {}", quote(engine, column), literal(engine, owner)))
                }
                (Some(_), None) => continue,
                (None, _) => {}
            }
            if let Some(flag) = table.rule.flag.filter(|_| !self.with_flagged) {
                tests.push(format!("not {}", is_set(engine, flag, "t")));
            }
            let clauses = format!("{} order by {key} limit {}", tests.join(" and "), CHUNK - rows.len());
            for (key, row) in select(db, layout, table, "CREATED", &key, &clauses).await? {
                position.after = key;
                rows.push(row);
            }
            if rows.len() == CHUNK {
                return Ok((rows, false));
            }
        }
        Ok((rows, true))
    }

    /// Estimates the progress from the keys, since counting a large table would hold up live changes.
    pub async fn percent(&self, db: &mut Connection, position: &Position) -> Result<i64> {
        let (mut done, mut all) = (0, 1);
        for (index, table) in self.tables.iter().enumerate() {
            let Some(key) = table.key.as_ref().filter(|_| table.key_is_integer) else { continue };
            let sql =
                format!("select max({}) from {}", quote(db.engine, key), quote_table(db.engine, table.name));
            let number = |text: Option<&String>| {
                text.and_then(|text| text.parse::<i128>().ok()).unwrap_or_default().max(0)
            };
            let last = number(db.texts(&sql).await?.iter().flatten().flatten().next());
            all += last;
            done += match index.cmp(&self.index(position)) {
                std::cmp::Ordering::Less => last,
                std::cmp::Ordering::Equal => number(position.after.as_ref()).min(last),
                std::cmp::Ordering::Greater => 0,
            };
        }
        Ok(i64::try_from(100 * done / all)?)
    }

    /// Finds the position's table. If that is no longer among the tables, the walk starts again.
    fn index(&self, position: &Position) -> usize {
        self.tables.iter().position(|table| position.table.as_deref() == Some(table.name)).unwrap_or_default()
    }
}

/// Returns, for each subject, the value in its rows' `owner` column and its own record as UPDATED. A
/// subject's own record is the first one whose uuid is the subject.
pub(crate) async fn own_records(
    db: &mut Connection,
    layout: &Layout,
    tables: &[CapturedTable<'_>],
    subjects: &[&str],
) -> Result<HashMap<String, (String, Row)>> {
    let (engine, mut found) = (db.engine, HashMap::new());
    for table in tables {
        let wanted = subjects.iter().filter(|subject| !found.contains_key(**subject));
        let wanted: Vec<String> = wanted.map(|subject| literal(engine, subject)).collect();
        let (Some(uuid), Some(owner), false) = (&table.rule.uuid, &table.rule.owner, wanted.is_empty())
        else {
            continue;
        };
        let owner = format!("t.{}", quote(engine, owner));
        let test = format!("t.{} in ({})", quote(engine, uuid), wanted.join(","));
        for (owner, row) in select(db, layout, table, "UPDATED", &owner, &test).await? {
            let uuid = row.cell(layout, Field::Uuid).and_then(|uuid| String::from_utf8(uuid.into()).ok());
            found.extend(uuid.zip(owner.map(|owner| (owner, row))));
        }
    }
    Ok(found)
}

/// Returns the rows that `clauses` select, each with its value in `extra_column`.
async fn select(
    db: &mut Connection,
    layout: &Layout,
    table: &CapturedTable<'_>,
    action: &str,
    extra_column: &str,
    clauses: &str,
) -> Result<Vec<(Option<String>, Row)>> {
    let list = copied(db.engine, Form::Current, table, "t").join(", ");
    let from = quote_table(db.engine, table.name);
    let sql = format!("select {extra_column}, {list} from {from} t where {clauses}");
    let row = |cells: Vec<Option<String>>| {
        let [extra, uuid, subject, attributes] = cells.try_into().unwrap_or_default();
        let (kind, action) = (Some(table.rule.kind.clone()), Some(action.to_owned()));
        (extra, Row::of(layout, [kind, action, uuid, subject, attributes]))
    };
    let rows = db.texts(&sql).await.with_context(|| format!("cannot read \"{}\"", table.name))?;
    Ok(rows.into_iter().map(row).collect())
}
