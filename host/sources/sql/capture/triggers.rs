//! Generates the triggers of capture rules.
//!
//! A trigger's name holds a hash of the outbox's name, which tells a source's triggers from all others,
//! and a hash of the trigger's text. So names alone show whether the database is up to date.

use sha2::{Digest, Sha256};

use super::expressions::{Form, View, copied_in, is_set};
use super::schema::CapturedTable;
use crate::config::Engine;
use crate::formats::dotted_name::name_part;
use crate::sources::sql::dialect::{POSTGRES_TEXT_FORMS, literal, quote, quote_table};

/// PostgreSQL puts the outbox's schema in this word's place, so the statements fit any database.
const OUTBOX_SCHEMA: &str = "@outbox_schema@";

pub(crate) struct Trigger {
    pub name: String,
    pub table: String,
    pub operation: &'static str,
    pub statements: Vec<String>,
}

/// Returns the statements that the trigger for one operation runs. `outbox` is quoted already.
fn body(engine: Engine, form: Form, outbox: &str, table: &CapturedTable<'_>, operation: &str) -> String {
    let rule = table.rule;
    let insert = |view: &View<'_>, action: &str, condition: Option<&String>| {
        let values = copied_in(engine, form, table, view).join(", ");
        let values = format!("{}, {}, {values}", literal(engine, &rule.kind), literal(engine, action));
        let insert = format!("insert into {outbox} (kind, action, uuid, subject, attributes)");
        let tests = condition.cloned().into_iter().chain(rule.tests(engine, view.row));
        match tests.reduce(|all, test| format!("{all} and {test}")) {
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
    let views = View::all(rule, if operation == "delete" { "old" } else { "new" });
    let raise = |action: &str, condition: Option<String>| {
        String::from_iter(views.iter().map(|view| insert(view, action, condition.as_ref())))
    };
    // The routes that have a former owner, and no present one, are told that the record is gone.
    let owners = || rule.owner.iter().chain(&rule.second_owner);
    let leaving = owners().filter(|_| rule.moves && operation == "update").map(|owner| {
        let view =
            View { row: "old", owner: Some(owner), unless: owners().map(|owner| ("new", owner)).collect() };
        insert(&view, "DELETED", Some(&format!("old.{0} <> new.{0}", quote(engine, owner))))
    });
    String::from_iter(leaving)
        + &match (operation, &rule.action, rule.flag) {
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

pub(super) fn prefix(outbox: &str) -> String {
    format!("feedweir_{:.4}_", hex::encode(Sha256::digest(outbox)))
}

/// Only the names of the first form's triggers are of any use.
pub(crate) fn of_table(engine: Engine, form: Form, outbox: &str, table: &CapturedTable<'_>) -> Vec<Trigger> {
    let (quoted_outbox, quoted_table) = (quote_table(engine, outbox), quote_table(engine, table.name));
    let in_body = match (engine, form) {
        (Engine::Postgres, Form::Current) => {
            format!(
                "{OUTBOX_SCHEMA}.{}",
                quote(engine, outbox.split_once('.').map_or(outbox, |(_, name)| name))
            )
        }
        _ => quoted_outbox.clone(),
    };
    let trigger = |operation: &'static str| {
        let body = Some(body(engine, form, &in_body, table, operation)).filter(|body| !body.is_empty())?;
        let hash = hex::encode(Sha256::new().chain_update(table.name).chain_update(&body).finalize());
        let table_part = name_part(Some(table.name)).replace('-', "_").to_lowercase();
        let name = format!("{}{table_part:.30}_{operation}_{hash:.8}", prefix(outbox));
        let head = format!("create trigger {name} after {operation} on {quoted_table} for each row");
        let statements = match engine {
            Engine::Postgres => {
                let function = postgres_function(&name, &hash[..8], &body, [&quoted_outbox, &quoted_table]);
                vec![function, format!("{head} execute function {name}()")]
            }
            _ => vec![format!("{head} begin\n{body}end")],
        };
        Some(Trigger { name, table: table.name.to_owned(), operation, statements })
    };
    ["insert", "update", "delete"]
        .into_iter()
        .take(if table.rule.only_inserts { 1 } else { 3 })
        .filter_map(trigger)
        .collect()
}

/// The function runs as its owner, so that the application needs no privilege on the outbox. Therefore no
/// temporary table may stand in for anything, and no one may put the function on a table of their own. Only
/// the captured table's owner may use it, which PostgreSQL asks for when a partition is added.
fn postgres_function(name: &str, tag: &str, body: &str, tables: [&str; 2]) -> String {
    let [outbox, table] = tables
        .map(|table| format!("from pg_class where oid = {}::regclass", literal(Engine::Postgres, table)));
    let settings = POSTGRES_TEXT_FORMS.join(" ");
    format!(
        "do $do_{tag}$ begin
execute replace($sql_{tag}$
create function {name}() returns trigger language plpgsql security definer
set search_path = pg_catalog, {OUTBOX_SCHEMA}, pg_temp
{settings}
as $_{tag}$
begin
{body}  return null;
end
$_{tag}$$sql_{tag}$, '{OUTBOX_SCHEMA}', (select relnamespace::regnamespace::text {outbox}));
revoke all on function {name}() from public;
execute 'grant execute on function {name}() to ' || (select relowner::regrole::text {table});
end $do_{tag}$"
    )
}

pub(crate) fn drop_statement(engine: Engine, name: &str) -> String {
    match engine {
        Engine::Postgres => format!("drop function if exists {}() cascade", quote(engine, name)),
        _ => format!("drop trigger if exists {}", quote(engine, name)),
    }
}
