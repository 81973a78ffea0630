//! Chooses the kind of field for one setting by its JSON Schema, and turns the field's text into a value and back.

use serde_json::{Map, Value as Json};

use crate::config::toml_key;
use crate::model::text::is_disruptive;

/// A schema's references may form a circle.
const DEEPEST: usize = 4;

#[derive(PartialEq)]
pub(super) enum Input {
    Choice(Vec<Json>),
    Text,
    Number,
    /// A list of texts has one on each line.
    Lines,
    /// A list of tables has one on each line, without its braces.
    Rules,
    /// A table has a line `key = value` for each member.
    Table,
    /// Any other value is written as in the configuration.
    Toml,
}

/// Lists what a value may be, apart from null.
fn alternatives<'a>(schema: &'a Json, root: &'a Json, depth: usize) -> Vec<&'a Json> {
    let target = schema["$ref"].as_str().and_then(|to| root.pointer(to.strip_prefix('#')?));
    let parts = ["anyOf", "oneOf", "allOf"].into_iter().filter_map(|key| schema[key].as_array()).flatten();
    match Vec::from_iter(target.into_iter().chain(parts)) {
        _ if schema["type"] == "null" => Vec::new(),
        inner if inner.is_empty() || depth > DEEPEST => vec![schema],
        inner => inner.into_iter().flat_map(|inner| alternatives(inner, root, depth + 1)).collect(),
    }
}

fn types(schema: &Json) -> Vec<&str> {
    let all = schema["type"].as_array().map_or(std::slice::from_ref(&schema["type"]), Vec::as_slice);
    all.iter().map(|name| name.as_str().unwrap_or("any")).filter(|name| *name != "null").collect()
}

impl Input {
    /// A value that the schema's field could not show as it is gets a field for TOML.
    pub fn of(schema: &Json, root: &Json, value: Option<&Json>) -> Self {
        let all = alternatives(schema, root, 0);
        let kinds = Vec::from_iter(all.iter().flat_map(|own| types(own)));
        let listed =
            |own: &&Json| own["enum"].as_array().cloned().or_else(|| Some(vec![own.get("const")?.clone()]));
        let items = all
            .iter()
            .filter(|own| types(own).contains(&"array"))
            .flat_map(|own| alternatives(&own["items"], root, 0));
        let input = match (
            all.iter().map(listed).collect::<Option<Vec<_>>>(),
            &kinds[..],
            &Vec::from_iter(items.flat_map(types))[..],
        ) {
            (Some(choices), ..) => {
                Self::Choice(choices.concat().into_iter().filter(|choice| !choice.is_null()).collect())
            }
            (_, ["boolean"], _) => Self::Choice(vec![true.into(), false.into()]),
            (_, ["string"], _) => Self::Text,
            (_, ["integer" | "number"], _) => Self::Number,
            (_, ["object"], _) => Self::Table,
            (.., ["string"]) => Self::Lines,
            (.., ["object"]) => Self::Rules,
            _ => Self::Toml,
        };
        let survives = |value: &Json| {
            let text = input.write(value);
            !text.chars().any(|c| is_disruptive(c) && (c != '\n' || input == Self::Text))
                && input.read(text.trim()).is_ok_and(|read| {
                    read == *value || input == Self::Lines && read == serde_json::json!([value])
                })
        };
        if value.is_none_or(survives) { input } else { Self::Toml }
    }

    pub fn hint(&self) -> Option<&'static str> {
        match self {
            Self::Lines => Some("One on each line, with no quotes."),
            Self::Rules => Some("One on each line, written as: name = \"value\", other = \"value\""),
            Self::Table => Some("One on each line, written as: name = \"value\""),
            Self::Toml => Some("Written as in feedweir.toml, with text in quotes."),
            _ => None,
        }
    }

    pub fn write(&self, value: &Json) -> String {
        let plain = |value: &Json| value.as_str().map_or_else(|| as_toml(value), String::from);
        match (self, value) {
            (Self::Lines, Json::Array(items)) => Vec::from_iter(items.iter().map(plain)).join("\n"),
            (Self::Rules, Json::Array(items)) => {
                let rule = |item: &Json| {
                    item.as_object().map(|members| members_as_toml(members, ", ")).unwrap_or_default()
                };
                Vec::from_iter(items.iter().map(rule)).join("\n")
            }
            (Self::Table, Json::Object(members)) => members_as_toml(members, "\n"),
            (Self::Toml, _) => as_toml(value),
            _ => plain(value),
        }
    }

    /// An error completes a sentence that starts with the setting's name.
    pub fn read(&self, text: &str) -> Result<Json, String> {
        let lines = text.lines().map(str::trim).filter(|line| !line.is_empty());
        match self {
            Self::Choice(all) => {
                all.iter().find(|own| self.write(own) == text).cloned().ok_or("is none of its choices".into())
            }
            Self::Text => Ok(text.into()),
            Self::Number => value_of(text).ok().filter(Json::is_number).ok_or("must be a number".into()),
            // A list that is pasted from a file must not become one odd text.
            Self::Lines if text.starts_with("[\"") || text.starts_with("['") || text == "[]" => {
                value_of(text)
            }
            Self::Lines => Ok(lines.map(without_quotes).collect()),
            Self::Rules if text.starts_with('[') => value_of(text),
            Self::Rules => {
                lines
                    .map(|line| line.trim_end_matches(','))
                    .map(|line| {
                        if line.starts_with('{') {
                            value_of(line)
                        } else {
                            value_of(&format!("{{ {line} }}"))
                        }
                    })
                    .collect()
            }
            Self::Table if text.starts_with('{') => value_of(text),
            Self::Table => toml::from_str(text).map(json_of).map_err(not_toml),
            Self::Toml => value_of(text),
        }
    }
}

pub(super) fn without_quotes(text: &str) -> &str {
    text.strip_prefix('"')
        .and_then(|rest| rest.strip_suffix('"'))
        .filter(|inner| !inner.contains('"'))
        .unwrap_or(text)
}

fn as_toml(value: &Json) -> String {
    toml::Value::try_from(value).map_or_else(|_| value.to_string(), |value| value.to_string())
}

fn members_as_toml(members: &Map<String, Json>, between: &str) -> String {
    Vec::from_iter(members.iter().map(|(key, value)| format!("{} = {}", toml_key(key), as_toml(value))))
        .join(between)
}

fn value_of(text: &str) -> Result<Json, String> {
    text.parse().map(json_of).map_err(not_toml)
}

fn not_toml(error: toml::de::Error) -> String {
    format!(
        "is not valid TOML: {}. Write names and values as in: name = \"value\"",
        error.message().trim_end()
    )
}

/// A plugin gets a date as text.
fn json_of(value: toml::Value) -> Json {
    match value {
        toml::Value::Datetime(time) => time.to_string().into(),
        toml::Value::Array(items) => items.into_iter().map(json_of).collect(),
        toml::Value::Table(members) => {
            members.into_iter().map(|(key, value)| (key, json_of(value))).collect()
        }
        other => serde_json::json!(other),
    }
}

#[cfg(test)]
#[path = "../../../../tests/unit/setting_input.rs"]
mod tests;
