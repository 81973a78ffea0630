//! Finds what in a database would lose or reorder events, though no statement fails.

use anyhow::{Result, bail};

use super::SqlSource;
use super::capture::schema::Schema;
use super::connection::Connection;
use super::dialect::{is_mysql_table, literal, quote_table};
use crate::config::Engine;
use crate::model::text::listed;

#[derive(Clone, Copy, PartialEq, PartialOrd)]
pub(super) enum Gravity {
    Warning,
    /// `outbox install` refuses it, and a source that has it goes on with a warning.
    RefusedAtInstall,
    StopsSource,
}

pub(super) struct Hazard {
    pub gravity: Gravity,
    pub text: String,
}

/// Row-level security may hide rows of this table from feedweir's role.
pub(super) struct SecuredTable {
    name: String,
    bare_name: String,
    role: String,
    is_outbox: bool,
    pub is_captured: bool,
    hides_all: bool,
}

/// Fails if a hazard is at least as grave as `refused`, and otherwise returns a warning for each.
pub(super) async fn check(
    db: &mut Connection,
    source: &SqlSource,
    order: &str,
    schema: &Schema<'_>,
    refused: Gravity,
) -> Result<Vec<String>> {
    let hazards = match db.engine {
        Engine::Postgres => {
            let mut all = hidden_rows(db, source, schema).await?;
            all.extend(cached_order(db, &source.table, order).await?);
            all.extend(child_tables(db, schema).await?);
            all
        }
        Engine::MySql => Vec::from_iter(no_transactions(db, &source.table).await?),
        Engine::Sqlite => Vec::new(),
    };
    let (grave, others): (Vec<_>, Vec<_>) = hazards.into_iter().partition(|hazard| hazard.gravity >= refused);
    if !grave.is_empty() {
        bail!("{}", Vec::from_iter(grave.into_iter().map(|hazard| hazard.text)).join(" "));
    }
    Ok(others.into_iter().map(|hazard| hazard.text).collect())
}

fn regclass(table: &str) -> String {
    format!("to_regclass({})", literal(Engine::Postgres, &quote_table(Engine::Postgres, table)))
}

fn captured(schema: &Schema<'_>) -> String {
    listed(schema.tables.iter().map(|table| regclass(table.name)).chain(["null".into()]))
}

/// Lists the tables of which PostgreSQL may keep rows from this role. A policy of `true` keeps none.
pub(super) async fn secured_tables(
    db: &mut Connection,
    outbox: &str,
    schema: &Schema<'_>,
) -> Result<Vec<SecuredTable>> {
    if db.engine != Engine::Postgres {
        return Ok(Vec::new());
    }
    let sql = format!(
        "with secured as (
             select oid, relname, oid = {} as is_outbox from pg_class where relrowsecurity and row_security_active(oid)
         ), by_command as (
             select s.*, count(*) filter (where p.polpermissive) = 0 as hides_all,
                 bool_or(p.polpermissive and pg_get_expr(p.polqual, s.oid) = 'true') is not true
                     or bool_or(not p.polpermissive and pg_get_expr(p.polqual, s.oid) <> 'true') is true as hides_some
             from secured s join (values ('r'), ('d')) c (command) on command = 'r' or is_outbox
                 left join pg_policy p on p.polrelid = s.oid and p.polcmd::text in (command, '*') and exists (
                     select from unnest(p.polroles) role where case role when 0 then true else pg_has_role(role, 'usage') end)
             group by s.oid, relname, is_outbox, command
         )
         select oid::regclass::text, relname::text, quote_ident(current_user), is_outbox, oid in ({}), bool_or(hides_all) from by_command
         where hides_some group by oid, relname, is_outbox order by 1",
        regclass(outbox),
        captured(schema)
    );
    let table = |row: Vec<Option<String>>| {
        let [name, bare_name, role, flags @ ..]: [Option<String>; 6] = row.try_into().ok()?;
        let [is_outbox, is_captured, hides_all] = flags.map(|flag| flag.as_deref() == Some("t"));
        Some(SecuredTable {
            name: name?,
            bare_name: bare_name?,
            role: role?,
            is_outbox,
            is_captured,
            hides_all,
        })
    };
    Ok(db.texts(&sql).await?.into_iter().filter_map(table).collect())
}

impl SecuredTable {
    pub fn is_named(&self, table: &str) -> bool {
        table.rsplit('.').next() == Some(&self.bare_name)
    }

    pub fn describe(&self) -> String {
        let Self { name, role, hides_all, .. } = self;
        format!(
            "row-level security {} rows of {name} from the role {role}. Give it BYPASSRLS, or a policy: \
             CREATE POLICY feedweir_sees_all ON {name} TO {role} USING (true);",
            if *hides_all { "hides all" } else { "may hide" }
        )
    }
}

async fn hidden_rows(db: &mut Connection, source: &SqlSource, schema: &Schema<'_>) -> Result<Vec<Hazard>> {
    let tables = secured_tables(db, &source.table, schema).await?;
    let hazard = |table: SecuredTable| {
        let is_read =
            table.is_outbox || schema.lookups.iter().any(|checked| checked.lookup.reads(&table.bare_name));
        let gravity = if is_read && table.hides_all { Gravity::StopsSource } else { Gravity::Warning };
        (is_read || table.is_captured).then(|| Hazard { gravity, text: table.describe() })
    };
    Ok(tables.into_iter().filter_map(hazard).collect())
}

/// Each session takes a block of numbers from such a sequence, so a later change can get a lower one.
async fn cached_order(db: &mut Connection, table: &str, order: &str) -> Result<Option<Hazard>> {
    let (relation, column) = (regclass(table), literal(Engine::Postgres, order));
    let sql = format!(
        "select seqrelid::regclass::text from pg_sequence, pg_attribute a
         where seqcache > 1 and a.attrelid = {relation} and a.attname = {column} and seqrelid in (
             select objid from pg_depend where classid = 'pg_class'::regclass and refobjid = a.attrelid and refobjsubid = a.attnum
             union select refobjid from pg_depend join pg_attrdef d on classid = 'pg_attrdef'::regclass and objid = d.oid
                 where d.adrelid = a.attrelid and d.adnum = a.attnum)"
    );
    let hazard = |sequence: String| {
        let why = format!(
            "the sequence of \"{order}\" has a CACHE, so a record's changes can be read in the wrong order"
        );
        Hazard {
            gravity: Gravity::RefusedAtInstall,
            text: format!("{why}. Mend it: ALTER SEQUENCE {sequence} CACHE 1;"),
        }
    };
    Ok(db.text(&sql).await?.map(hazard))
}

/// A partition gets its table's triggers, but a table that merely inherits does not.
async fn child_tables(db: &mut Connection, schema: &Schema<'_>) -> Result<Option<Hazard>> {
    let sql = format!(
        "select string_agg(inhrelid::regclass::text, ', ' order by inhrelid) from pg_inherits join pg_class c on c.oid = inhrelid
         where not c.relispartition and inhparent in ({0}) and (inhrelid in ({0})) is not true",
        captured(schema)
    );
    let text = |children| {
        format!("changes to {children} raise no events: a table that inherits needs a rule of its own.")
    };
    Ok(db.text(&sql).await?.map(|children| Hazard { gravity: Gravity::Warning, text: text(children) }))
}

pub(super) async fn no_transactions(db: &mut Connection, table: &str) -> Result<Option<Hazard>> {
    let sql = format!(
        "select engine from information_schema.tables join information_schema.engines using (engine) where transactions = 'NO' and {}",
        is_mysql_table(table)
    );
    let hazard = |engine: String| {
        let why = format!("the outbox is a {engine} table, so a change that is rolled back still goes out");
        let text =
            format!("{why}. Mend it: ALTER TABLE {} ENGINE = InnoDB;", quote_table(Engine::MySql, table));
        Hazard { gravity: Gravity::Warning, text }
    };
    Ok(db.text(&sql).await?.map(hazard))
}
