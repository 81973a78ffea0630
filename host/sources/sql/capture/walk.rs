//! Reads existing records as the rows that their triggers would have made. It takes no lock.

use std::collections::HashMap;

use anyhow::{Context, Result};

use super::expressions::{Form, View, copied, copied_in, is_set};
use super::schema::{CapturedTable, Schema};
use crate::config::Engine;
use crate::model::Position;
use crate::model::text::listed;
use crate::sources::sql::Field;
use crate::sources::sql::connection::Connection;
use crate::sources::sql::dialect::{literal, quote, quote_table};
use crate::sources::sql::layout::Layout;
use crate::sources::sql::row::Row;

/// Live changes wait for one chunk at most.
const CHUNK: usize = 1000;

pub(crate) struct Walk<'a> {
    pub schema: &'a Schema<'a>,
    pub tables: Vec<&'a CapturedTable<'a>>,
    /// If set, only the rows of the subject that has this value in its `owner` column are read.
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
        let (engine, mut rows, mut room) = (db.engine, Vec::new(), CHUNK);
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
            let views = match &self.owner {
                Some(owner) => {
                    let Some((test, view)) = self.of_owner(engine, table, &literal(engine, owner)) else {
                        continue;
                    };
                    tests.push(test);
                    vec![view]
                }
                None => View::all(table.rule, "t")
                    .iter()
                    .map(|view| copied_in(engine, Form::Current, table, view))
                    .collect(),
            };
            if let Some(flag) = table.rule.flag.filter(|_| !self.with_flagged) {
                tests.push(format!("not {}", is_set(engine, flag, "t")));
            }
            let clauses = format!("{} order by {key} limit {room}", tests.join(" and "));
            let found = select(db, layout, table, "CREATED", &key, &views, &clauses).await?;
            room -= found.len() / views.len();
            for (key, row) in found {
                position.after = key;
                rows.push(row);
            }
            if room == 0 {
                return Ok((rows, false));
            }
        }
        Ok((rows, true))
    }

    /// Gives the condition for one owner's rows in a table, and the expressions that make them that owner's events.
    fn of_owner(
        &self,
        engine: Engine,
        table: &CapturedTable<'_>,
        owner: &str,
    ) -> Option<(String, [String; 3])> {
        let has_owner = |row: &str, column: &String| format!("{row}.{} = {owner}", quote(engine, column));
        let (rule, as_first) = (table.rule, copied(engine, Form::Current, table, "t"));
        match (&rule.owner, &rule.second_owner, &rule.parent) {
            (Some(first), None, _) => Some((has_owner("t", first), as_first)),
            (Some(first), Some(second), _) => {
                let view = View { row: "t", owner: Some(second), unless: Vec::new() };
                let (is_first, as_second) =
                    (has_owner("t", first), copied_in(engine, Form::Current, table, &view));
                let either = |part: usize| {
                    format!("case when {is_first} then {} else {} end", as_first[part], as_second[part])
                };
                Some((format!("({is_first} or {})", has_owner("t", second)), std::array::from_fn(either)))
            }
            (None, _, parent) => {
                let parent = parent.as_ref()?;
                let test = has_owner("p", self.schema.table(&parent.table)?.rule.owner.as_ref()?);
                let [column, key] = [&parent.column, parent.key()].map(|name| quote(engine, name));
                let from = quote_table(engine, &parent.table);
                Some((format!("t.{column} in (select p.{key} from {from} p where {test})"), as_first))
            }
        }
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
        for (owner, row) in
            select(db, layout, table, "UPDATED", &owner, &[copied(engine, Form::Current, table, "t")], &test)
                .await?
        {
            let uuid = row.cell(layout, Field::Uuid).and_then(|uuid| String::from_utf8(uuid.into()).ok());
            found.extend(uuid.zip(owner.map(|owner| (owner, row))));
        }
    }
    Ok(found)
}

/// Returns the records of `table` that belong to the records of its `parent` with these uuids, each with that uuid.
pub(super) async fn children_of(
    db: &mut Connection,
    layout: &Layout,
    table: &CapturedTable<'_>,
    parent: &CapturedTable<'_>,
    uuids: &[&str],
) -> Result<Vec<(Option<String>, Row)>> {
    let (Some(link), Some(uuid), false) = (&table.rule.parent, &parent.rule.uuid, uuids.is_empty()) else {
        return Ok(Vec::new());
    };
    let (engine, from) = (db.engine, quote_table(db.engine, parent.name));
    let [column, key, uuid] = [&link.column, link.key(), uuid].map(|name| quote(engine, name));
    let list = listed(uuids.iter().map(|uuid| literal(engine, uuid)));
    let is_there =
        table.rule.flag.map(|flag| format!(" and not {}", is_set(engine, flag, "t"))).unwrap_or_default();
    let test = format!("t.{column} in (select p.{key} from {from} p where p.{uuid} in ({list})){is_there}");
    let parent_uuid = format!("(select p.{uuid} from {from} p where p.{key} = t.{column})");
    select(db, layout, table, "CREATED", &parent_uuid, &[copied(engine, Form::Current, table, "t")], &test)
        .await
}

/// Returns a row for each of the `views` of each record that `clauses` select, with its value in `extra_column`.
pub(super) async fn select(
    db: &mut Connection,
    layout: &Layout,
    table: &CapturedTable<'_>,
    action: &str,
    extra_column: &str,
    views: &[[String; 3]],
    clauses: &str,
) -> Result<Vec<(Option<String>, Row)>> {
    let (list, from) = (listed(views.as_flattened()), quote_table(db.engine, table.name));
    let tests = String::from_iter(table.rule.tests(db.engine, "t").iter().map(|test| format!("{test} and ")));
    let sql = format!("select {extra_column}, {list} from {from} t where {tests}{clauses}");
    let records = db.texts(&sql).await.with_context(|| format!("cannot read \"{}\"", table.name))?;
    let mut rows = Vec::with_capacity(records.len() * views.len());
    for cells in records {
        let mut cells = cells.into_iter();
        let extra = cells.next().flatten();
        for _ in views {
            let [uuid, subject, attributes] = std::array::from_fn(|_| cells.next().flatten());
            let (kind, action) = (Some(table.rule.kind.clone()), Some(action.to_owned()));
            rows.push((extra.clone(), Row::of(layout, [kind, action, uuid, subject, attributes])));
        }
    }
    Ok(rows)
}
