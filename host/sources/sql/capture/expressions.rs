//! Writes the SQL that copies a row's columns into an event, for triggers and backfills alike.

use super::rules::{Flag, Rule};
use super::schema::CapturedTable;
use super::variants;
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

/// A view is a row as the record of one owner.
pub(super) struct View<'a> {
    pub row: &'a str,
    /// This column stands in for the rule's `owner`.
    pub owner: Option<&'a String>,
    /// The event is no news to those who have the owners in these rows and columns.
    pub unless: Vec<(&'a str, &'a String)>,
}

impl<'a> View<'a> {
    /// Gives a view for each of a record's owners. No route gets the record twice.
    pub fn all(rule: &'a Rule, row: &'a str) -> Vec<Self> {
        let first = Self { row, owner: None, unless: Vec::new() };
        let both = rule.owner.as_ref().zip(rule.second_owner.as_ref());
        let second =
            both.map(|(first, second)| Self { row, owner: Some(second), unless: vec![(row, first)] });
        std::iter::once(first).chain(second).collect()
    }
}

/// Returns the SQL expressions for an event's uuid, subject and attributes.
pub(crate) fn copied(engine: Engine, form: Form, table: &CapturedTable<'_>, row: &str) -> [String; 3] {
    copied_in(engine, form, table, &View { row, owner: None, unless: Vec::new() })
}

pub(super) fn copied_in(
    engine: Engine,
    form: Form,
    table: &CapturedTable<'_>,
    view: &View<'_>,
) -> [String; 3] {
    let text_of = |row: &str, column: &String| {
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
    let text = |column: &String| {
        text_of(view.row, view.owner.filter(|_| table.rule.owner.as_ref() == Some(column)).unwrap_or(column))
    };
    let owner_attribute = table.rule.owner_attribute().unwrap_or_default();
    let marks = Vec::from_iter((1..=view.unless.len()).map(|number| variants::mark(number, owner_attribute)));
    let members = || {
        let own = table.rule.attributes.iter().map(|(name, column)| (name.as_str(), text(column)));
        own.chain(
            marks.iter().zip(&view.unless).map(|(mark, (row, column))| (mark.as_str(), text_of(row, column))),
        )
    };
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
