//! Generates the triggers of capture rules, and compares them with those in the database.
//!
//! A trigger's name holds a hash of the outbox's name, which tells a source's triggers from all others,
//! and a hash of the trigger's text. So names alone show whether the database is up to date.

use anyhow::Result;
use sha2::{Digest, Sha256};

use super::rules::{Flag, Rule};
use super::schema::Schema;
use crate::config::Engine;
use crate::formats::dotted_name::name_part;
use crate::model::text::listed;
use crate::sources::sql::connection::Connection;
use crate::sources::sql::dialect::{literal, quote, quote_table};

pub(crate) struct Trigger {
    pub name: String,
    pub table: String,
    pub statements: Vec<String>,
}

/// The triggers in the database differ from the configuration in these ways.
pub(crate) struct TriggerDifference {
    pub missing: Vec<Trigger>,
    /// The triggers with these names match no current rule.
    pub outdated: Vec<String>,
}

/// Returns the SQL expressions for an event's uuid, subject and attributes.
pub(crate) fn copied(engine: Engine, rule: &Rule, row: &str) -> [String; 3] {
    let text = |column: &String| match engine {
        // With columns of different collations, json_object would fail.
        Engine::MySql => format!("convert({row}.{} using utf8mb4)", quote(engine, column)),
        _ => format!("cast({row}.{} as text)", quote(engine, column)),
    };
    let member = |(name, column): (&String, &String)| format!("{}, {}", literal(engine, name), text(column));
    let members = listed(rule.attributes.iter().map(member));
    let attributes = match engine {
        _ if members.is_empty() => "null".into(),
        Engine::Postgres => format!("json_build_object({members})::text"),
        _ => format!("json_object({members})"),
    };
    let [uuid, subject] =
        [&rule.uuid, &rule.subject].map(|column| column.as_ref().map_or("null".into(), text));
    [uuid, subject, attributes]
}

/// Returns an SQL condition, which is never null, for whether a row's flag is set.
pub(crate) fn is_set(engine: Engine, flag: Flag, row: &str) -> String {
    match engine {
        Engine::Postgres => format!("coalesce({row}.{}::text not in ('false', '0'), false)", flag.column()),
        _ => format!("coalesce({row}.{} <> 0, 0)", flag.column()),
    }
}

/// Returns the statements that the trigger for one operation runs.
fn body(engine: Engine, outbox: &str, rule: &Rule, operation: &str) -> String {
    let raise = |action: &str, condition: Option<String>| {
        let values = copied(engine, rule, if operation == "delete" { "old" } else { "new" }).join(", ");
        let values = format!("{}, {}, {values}", literal(engine, &rule.kind), literal(engine, action));
        let insert =
            format!("insert into {} (kind, action, uuid, subject, attributes)", quote_table(engine, outbox));
        match condition {
            None => format!("  {insert}\n  values ({values});\n"),
            Some(condition) if engine == Engine::Sqlite => {
                format!("  {insert}\n  select {values}\n  where {condition};\n")
            }
            // With `insert … select`, InnoDB would lock the whole outbox.
            Some(condition) => {
                format!("  if {condition} then\n    {insert}\n    values ({values});\n  end if;\n")
            }
        }
    };
    match (operation, &rule.action, rule.flag) {
        (_, Some(action), _) => raise(action, None),
        ("insert", ..) => raise("CREATED", None),
        ("delete", ..) if rule.uuid.is_none() => String::new(),
        ("delete", ..) => raise("DELETED", None),
        (.., None) => raise("UPDATED", None),
        (.., Some(flag)) => {
            let [old, new] = ["old", "new"].map(|row| is_set(engine, flag, row));
            let action = flag.column().to_uppercase();
            let set = raise(&action, Some(format!("{new} and not {old}")));
            let unset = raise(&format!("UN{action}"), Some(format!("{old} and not {new}")));
            raise("UPDATED", None) + &set + &unset
        }
    }
}

fn prefix(outbox: &str) -> String {
    format!("feedweir_{:.4}_", hex::encode(Sha256::digest(outbox)))
}

pub(crate) fn of_rule(engine: Engine, outbox: &str, table: &str, rule: &Rule) -> Vec<Trigger> {
    let trigger = |operation: &str| {
        let body = Some(body(engine, outbox, rule, operation)).filter(|body| !body.is_empty())?;
        let hash = hex::encode(Sha256::new().chain_update(table).chain_update(&body).finalize());
        let table_part = name_part(Some(table)).replace('-', "_").to_lowercase();
        let name = format!("{}{table_part:.30}_{operation}_{hash:.8}", prefix(outbox));
        let head =
            format!("create trigger {name} after {operation} on {} for each row", quote_table(engine, table));
        let statements = match engine {
            // The function runs as its owner, so that the application needs no privilege on the outbox.
            Engine::Postgres => {
                let body = format!("$_{hash:.8}$\nbegin\n{body}  return null;\nend\n$_{hash:.8}$");
                let function = format!("create function {name}() returns trigger language plpgsql");
                let function = format!("{function}\nsecurity definer set search_path from current as {body}");
                vec![function, format!("{head} execute function {name}()")]
            }
            _ => vec![format!("{head} begin\n{body}end")],
        };
        Some(Trigger { name, table: table.to_owned(), statements })
    };
    ["insert", "update", "delete"].into_iter().filter_map(trigger).collect()
}

pub(crate) fn drop_statement(engine: Engine, name: &str) -> String {
    match engine {
        Engine::Postgres => format!("drop function if exists {}() cascade", quote(engine, name)),
        _ => format!("drop trigger if exists {}", quote(engine, name)),
    }
}

/// Returns the names of this outbox's triggers, each with whether it is in force.
pub(crate) async fn installed(db: &mut Connection, outbox: &str) -> Result<Vec<(String, bool)>> {
    let sql = match db.engine {
        Engine::Postgres => {
            "select proname, (select max(1) from pg_trigger where tgfoid = p.oid and tgenabled in ('O', 'A'))
             from pg_proc p where proname like 'feedweir%' and pg_function_is_visible(oid)"
        }
        Engine::MySql => {
            "select trigger_name, 1 from information_schema.triggers where trigger_schema = database()"
        }
        Engine::Sqlite => "select name, 1 from sqlite_schema where type = 'trigger'",
    };
    let prefix = prefix(outbox);
    let of_outbox = |row: Vec<Option<String>>| {
        Some((row[0].clone().filter(|name| name.starts_with(&prefix))?, row[1].is_some()))
    };
    Ok(db.texts(sql).await?.into_iter().filter_map(of_outbox).collect())
}

impl TriggerDifference {
    pub async fn find(db: &mut Connection, outbox: &str, schema: &Schema<'_>) -> Result<Self> {
        let (engine, installed) = (db.engine, installed(db, outbox).await?);
        let mut wanted: Vec<Trigger> =
            schema.tables.iter().flat_map(|table| of_rule(engine, outbox, table.name, table.rule)).collect();
        let is_outdated = |name: &String| wanted.iter().all(|trigger| trigger.name != *name);
        let outdated = installed.iter().map(|(name, _)| name.clone()).filter(is_outdated).collect();
        wanted.retain(|trigger| !installed.contains(&(trigger.name.clone(), true)));
        Ok(Self { missing: wanted, outdated })
    }

    /// Returns None if nothing differs.
    pub fn warning(&self, source: &str) -> Option<String> {
        let mut tables: Vec<&str> = self.missing.iter().map(|trigger| trigger.table.as_str()).collect();
        tables.dedup();
        let what = match (tables.is_empty(), self.outdated.is_empty()) {
            (true, true) => return None,
            (true, false) => "some belong to no rule".into(),
            _ => format!("those of {} are missing, outdated or hidden from this user", tables.join(", ")),
        };
        Some(format!(
            "the triggers in the database differ from the configuration: {what}. Run `feedweir outbox install {source}`"
        ))
    }
}
