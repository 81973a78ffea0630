//! Gives a key of a TOML table another value, and keeps the comments in and around it.

use anyhow::{Context, Result};
use serde_json::Value as Json;
use toml_edit::{Array, ArrayOfTables, Item, RawString, TableLike, Value};

use crate::config::toml_text;

pub(super) fn set(table: &mut dyn TableLike, key: &str, value: &Json) -> Result<()> {
    let text = toml_text(value).with_context(|| format!("\"{key}\" holds what TOML cannot"))?;
    put(table, key, text.parse()?)
}

fn put(table: &mut dyn TableLike, key: &str, mut new: Value) -> Result<()> {
    match (table.get_mut(key), &new) {
        (Some(Item::Value(old)), _) if is_same(old, &new) => {}
        (Some(Item::Value(old)), _) => {
            if let (Value::Array(old), Value::Array(items)) = (&*old, &new)
                && bare(&old.clone().into()).contains('\n')
            {
                new = in_lines(old, items).parse()?;
            }
            *new.decor_mut() = old.decor().clone();
            *old = new;
        }
        (Some(Item::Table(old)), Value::InlineTable(members)) if !members.is_empty() => {
            old.retain(|key, _| members.contains_key(key));
            members.iter().try_for_each(|(key, value)| put(old, key, value.clone().decorated(" ", "")))?;
        }
        (Some(Item::ArrayOfTables(old)), Value::Array(items))
            if !items.is_empty() && items.iter().all(Value::is_inline_table) =>
        {
            *old = as_headers(old, items);
        }
        _ => {
            table.remove(key);
            table.insert(key, Item::Value(new));
        }
    }
    Ok(())
}

fn bare(value: &Value) -> String {
    value.clone().decorated("", "").to_string()
}

fn is_same(one: &Value, other: &Value) -> bool {
    bare(one).parse::<toml::Value>().ok() == bare(other).parse().ok()
}

/// Writes a list with an item on each line. An item that stays keeps the comments above and beside it. Of one that goes, those
/// above it stay, since they are often items that are switched off.
fn in_lines(old: &Array, new: &Array) -> String {
    fn text(part: Option<&RawString>) -> &str {
        part.and_then(RawString::as_str).unwrap_or_default()
    }
    // Each gap between two items has the comment beside the first, and the lines of comments above the second.
    let ends = std::iter::once("").chain(old.iter().map(|item| text(item.decor().suffix())));
    let starts = old.iter().map(|item| text(item.decor().prefix())).chain([text(Some(old.trailing()))]);
    let gap = |(end, start)| {
        let whole = format!("{end}{start}");
        let (beside, rest) = whole.split_once('\n').unwrap_or_default();
        let above = rest.lines().filter(|line| line.contains('#')).map(|line| format!("{line}\n"));
        (beside.trim_end().to_owned(), above.collect::<String>())
    };
    let mut gaps = Vec::from_iter(ends.zip(starts).map(gap));
    let indent =
        old.iter().find_map(|item| Some(text(item.decor().prefix()).rsplit_once('\n')?.1)).unwrap_or("  ");
    let mut lines = format!("[{}\n", gaps[0].0);
    for item in new {
        lines += &match old
            .iter()
            .position(|own| is_same(own, item))
            .and_then(|place| Some((place, old.get(place)?)))
        {
            Some((place, own)) => {
                format!("{}{indent}{},{}\n", std::mem::take(&mut gaps[place].1), bare(own), gaps[place + 1].0)
            }
            None => format!("{indent}{},\n", bare(item)),
        };
    }
    lines + &gaps.into_iter().map(|(_, above)| above).collect::<String>() + "]"
}

/// A table that stays is left as it is written. A new one takes the place, and the comment, of one that goes.
fn as_headers(old: &ArrayOfTables, new: &Array) -> ArrayOfTables {
    let is_of =
        |table: &toml_edit::Table, item: &Value| is_same(&table.clone().into_inline_table().into(), item);
    let mut gone = old.iter().filter(|table| !new.iter().any(|item| is_of(table, item)));
    let table = |item: &Value| {
        old.iter().find(|table| is_of(table, item)).cloned().or_else(|| {
            let mut table = item.as_inline_table()?.clone().into_table();
            gone.next().inspect(|gone| *table.decor_mut() = gone.decor().clone());
            Some(table)
        })
    };
    let (mut all, mut places) =
        (ArrayOfTables::from_iter(new.iter().filter_map(table)), old.iter().map(toml_edit::Table::position));
    all.iter_mut().for_each(|table| table.set_position(places.next().flatten()));
    all
}

#[cfg(test)]
#[path = "../../tests/unit/toml_values.rs"]
mod tests;
