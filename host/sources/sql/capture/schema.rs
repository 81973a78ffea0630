//! Checks rules and lookups against what the database really has.

use anyhow::{Context, Result, bail, ensure};

use super::expressions::{Form, copied, is_set};
use super::rules::{Capture, KEYS, Lookup, Rule};
use crate::config::Engine;
use crate::model::text::{causes, did_you_mean, listed};
use crate::sources::sql::connection::{Connection, refusal, refusal_code};
use crate::sources::sql::dialect::{quote, quote_table};
use crate::sources::sql::layout::{self, Column, is_integer};

const BINARY_TYPES: [&str; 7] = ["binary", "blob", "bit", "geom", "point", "line", "polygon"];

#[derive(Default)]
pub(crate) struct Schema<'a> {
    pub tables: Vec<CapturedTable<'a>>,
    pub lookups: Vec<CheckedLookup<'a>>,
    /// Each note names a rule or a lookup that was skipped.
    pub notes: Vec<String>,
}

pub(crate) struct CapturedTable<'a> {
    pub name: &'a str,
    pub rule: &'a Rule,
    /// A walk reads the rows in the order of this unique column.
    pub key: Option<String>,
    pub key_is_integer: bool,
    /// These of the rule's columns are of MySQL's type TIMESTAMP.
    pub timestamps: Vec<String>,
}

impl<'a> CapturedTable<'a> {
    /// Describes a table that has not been looked at.
    pub fn unchecked(name: &'a str, rule: &'a Rule) -> Self {
        Self { name, rule, key: None, key_is_integer: false, timestamps: Vec::new() }
    }
}

pub(crate) struct CheckedLookup<'a> {
    pub name: &'a str,
    pub lookup: &'a Lookup,
    /// The query selects these columns after the key.
    pub columns: Vec<String>,
}

impl<'a> Schema<'a> {
    /// Says whether a row is not yet its whole event.
    pub fn needs_lookups(&self) -> bool {
        let adds = |rule: &Rule| rule.moves || rule.metadata || rule.second_owner.is_some();
        !self.lookups.is_empty() || self.tables.iter().any(|table| adds(table.rule))
    }

    pub fn table(&self, name: &str) -> Option<&CapturedTable<'a>> {
        self.tables.iter().find(|table| table.name == name)
    }

    /// Fails with a list of every fault that it finds. It changes nothing in the database.
    pub async fn check(db: &mut Connection, capture: &'a Capture) -> Result<Self> {
        let (mut schema, mut faults) = (Self::default(), Vec::new());
        let mut keep_fault = |result: Result<()>| match result {
            Err(error) if refusal(&error).is_some() || error.is::<Fault>() => {
                faults.push(causes(&error));
                Ok(())
            }
            other => other,
        };
        for (name, rule) in &capture.rules {
            let added = schema.add_rule(db, name, rule).await;
            keep_fault(added.with_context(|| format!("the rule for \"{name}\"")))?;
        }
        for (name, lookup) in &capture.lookups {
            let added = schema.add_lookup(db, name, lookup).await;
            keep_fault(added.with_context(|| format!("lookup \"{name}\"")))?;
        }
        ensure!(faults.is_empty(), "{}", faults.join("; "));
        Ok(schema)
    }

    async fn add_rule(&mut self, db: &mut Connection, name: &'a str, rule: &'a Rule) -> Result<()> {
        let engine = db.engine;
        let is_reachable = engine == Engine::Postgres || !name.contains('.');
        ensure!(is_reachable, Fault("its table must be in the database of `url`".into()));
        let Some(columns) = columns(db, name).await? else {
            ensure!(rule.is_optional, Fault("there is no such table".into()));
            self.notes.push(format!("Skipped \"{name}\": this database has no such table."));
            return Ok(());
        };
        let mut timestamps = Vec::new();
        for wanted in rule.columns() {
            let is_wanted = |column: &&Column| {
                column.name == wanted
                    || engine != Engine::Postgres && column.name.eq_ignore_ascii_case(wanted)
            };
            let missing = || {
                let hint = did_you_mean(wanted, columns.iter().map(|column| column.name.as_str()));
                Fault(format!("the table has no column \"{wanted}\"{hint}"))
            };
            let sql_type = &columns.iter().find(is_wanted).ok_or_else(missing)?.sql_type;
            timestamps.extend(
                (engine == Engine::MySql && sql_type.starts_with("timestamp")).then(|| wanted.to_owned()),
            );
            // Bytes that are no text would fail the application's write.
            let is_binary = BINARY_TYPES.iter().any(|binary| sql_type.contains(binary));
            let is_flag = rule.flag.is_some_and(|flag| flag.column() == wanted);
            let is_hex_content = sql_type == "bytea" && rule.content.as_deref() == Some(wanted);
            if engine == Engine::MySql && is_binary && !is_flag && !sql_type.starts_with("enum")
                || is_hex_content
            {
                let why = "a trigger can copy only text, numbers and times";
                bail!(Fault(format!("column \"{wanted}\" is {sql_type}, and {why}")));
            }
        }
        let unique = || columns.iter().filter(|column| column.unique.is_some());
        let integer = unique().find(|column| is_integer(engine, &column.sql_type));
        let key = integer.or_else(|| unique().next()).map(|column| column.name.clone()).or(rule.uuid.clone());
        let table = CapturedTable { name, rule, key, key_is_integer: integer.is_some(), timestamps };
        // A database takes a trigger that it cannot run, and then fails each of the application's writes.
        let expressions = copied(engine, Form::Current, &table, "t")
            .into_iter()
            .chain(rule.flag.map(|flag| is_set(engine, flag, "t")));
        let list = listed(expressions.chain(rule.owner.iter().map(|column| quote(engine, column))));
        db.texts(&format!("select {list} from {} t where 1 = 0", quote_table(engine, name))).await?;
        self.tables.push(table);
        Ok(())
    }

    async fn add_lookup(&mut self, db: &mut Connection, name: &'a str, lookup: &'a Lookup) -> Result<()> {
        if let Some(table) = &lookup.table
            && columns(db, table).await?.is_none()
        {
            self.notes
                .push(format!("Skipped the lookup \"{name}\": this database has no table \"{table}\"."));
            return Ok(());
        }
        let sql = lookup.query.replace(KEYS, "null");
        let columns = db.column_names(&sql).await?;
        let why = "its query must select the key, and then at least one more column";
        ensure!(columns.len() > 1, Fault(why.into()));
        // Preparing the query does not show whether it is permitted.
        db.texts(&sql).await?;
        if let Some(tree) = &lookup.tree {
            ensure!(
                columns.len() == 2,
                Fault("with `tree`, its query must select the key and one more column".into())
            );
            db.texts(&format!("{} where 1 = 0", tree.select(db.engine))).await?;
        }
        self.lookups.push(CheckedLookup { name, lookup, columns: columns[1..].to_vec() });
        Ok(())
    }
}

#[derive(Debug, thiserror::Error)]
#[error("{0}")]
struct Fault(String);

/// Returns None if there is no such table. MySQL lists no table that the user may not read, and such a
/// table must not pass for one that this installation lacks.
pub(crate) async fn columns(db: &mut Connection, table: &str) -> Result<Option<Vec<Column>>> {
    const NO_SUCH_TABLE: &str = "42S02";
    let columns = layout::columns(db, table).await?;
    if columns.is_empty() && db.engine == Engine::MySql {
        let probe = format!("select 1 from {} where 1 = 0", quote_table(db.engine, table));
        match db.texts(&probe).await {
            Err(error) if refusal_code(&error).as_deref() != Some(NO_SUCH_TABLE) => return Err(error),
            _ => {}
        }
    }
    Ok(Some(columns).filter(|columns| !columns.is_empty()))
}
