//! Writes the SQL that copies a row's columns into an event, for triggers and backfills alike.

use super::rules::Flag;
use super::schema::CapturedTable;
use crate::config::Engine;
use crate::model::text::listed;
use crate::sources::sql::dialect::{literal, quote};

/// Triggers of the first form are still installed in places. They are known by the hash of their text,
/// so that text must never change.
#[derive(Clone, Copy, PartialEq)]
pub(crate) enum Form {
    First,
    Current,
}

/// Returns the SQL expressions for an event's uuid, subject and attributes.
pub(crate) fn copied(engine: Engine, form: Form, table: &CapturedTable<'_>, row: &str) -> [String; 3] {
    let text = |column: &String| {
        let value = format!("{row}.{}", quote(engine, column));
        match engine {
            // A TIMESTAMP would be written in the zone of whoever changed the row. Zero is its "no date".
            Engine::MySql if form == Form::Current && table.timestamps.contains(column) => format!(
                "convert(if(unix_timestamp({value}) > 0, cast('1970-01-01' as datetime) + interval unix_timestamp({value}) second, null) using utf8mb4)"
            ),
            // Columns of different collations could not be joined.
            Engine::MySql => format!("convert({value} using utf8mb4)"),
            _ => format!("cast({value} as text)"),
        }
    };
    let members = || table.rule.attributes.iter().map(|(name, column)| (name.as_str(), text(column)));
    let arguments = listed(members().map(|(name, value)| format!("{}, {value}", literal(engine, name))));
    let attributes = match (engine, form) {
        _ if arguments.is_empty() => "null".into(),
        (Engine::Postgres, Form::First) => format!("json_build_object({arguments})::text"),
        (Engine::Postgres, Form::Current) => format!("pg_catalog.json_build_object({arguments})::text"),
        (Engine::MySql, Form::Current) => json_by_hand(members()),
        _ => format!("json_object({arguments})"),
    };
    let [uuid, subject] =
        [&table.rule.uuid, &table.rule.subject].map(|column| column.as_ref().map_or("null".into(), text));
    [uuid, subject, attributes]
}

/// MySQL 5.6 has no JSON functions. A backslash is written in hex, since `sql_mode` decides what it means in quotes.
fn json_by_hand<'a>(members: impl Iterator<Item = (&'a str, String)>) -> String {
    let member = |(name, value): (&str, String)| {
        let start = literal(Engine::MySql, &format!("{}:\"", serde_json::Value::from(name)));
        format!(
            "concat({start}, replace(replace({value}, _utf8mb4 x'5c', _utf8mb4 x'5c5c'), '\"', _utf8mb4 x'5c22'), '\"')"
        )
    };
    // A member whose value is null is left out. Control characters can only be within values.
    let object = format!("concat('{{', concat_ws(',', {}), '}}')", listed(members.map(member)));
    let escape = |json, code: u8| {
        format!("replace({json}, x'{code:02x}', x'{}')", hex::encode(format!("\\u{code:04x}")))
    };
    format!("convert({} using utf8mb4)", (0..b' ').fold(object, escape))
}

/// Returns an SQL condition, which is never null, for whether a row's flag is set.
pub(crate) fn is_set(engine: Engine, flag: Flag, row: &str) -> String {
    match engine {
        Engine::Postgres => format!("coalesce({row}.{}::text not in ('false', '0'), false)", flag.column()),
        _ => format!("coalesce({row}.{} <> 0, 0)", flag.column()),
    }
}
