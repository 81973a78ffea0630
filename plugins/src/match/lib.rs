//! Keeps or drops events by globs on their kind, action and attributes.

use std::borrow::Cow;
use std::collections::BTreeMap;

use feedweir_plugin::{Event, Field, Filter, Result, Selector, Test, Verdict, export_filter};
use schemars::JsonSchema;
use serde::Deserialize;
use serde_json::Value;
use unicode_normalization::UnicodeNormalization;
use wildmatch::WildMatch;

/// Keeps or drops events by globs on their kind, action and attributes.
#[derive(Default, Deserialize, JsonSchema)]
#[serde(default, deny_unknown_fields)]
struct Match {
    /// If there are any of these rules, an event must match one.
    allow: Vec<Rule>,
    /// An event that matches one of these rules is dropped.
    deny: Vec<Rule>,
    /// This is what a test of an allow rule does if the event lacks its attribute.
    missing: Missing,
}

/// Matches when each of its tests does.
type Rule = BTreeMap<String, Globs>;

/// Matches when one of them does.
#[derive(Deserialize, JsonSchema)]
#[serde(try_from = "Value")]
#[schemars(with = "Value")]
struct Globs(Vec<WildMatch>);

#[derive(Default, Deserialize, JsonSchema, PartialEq)]
#[serde(rename_all = "lowercase")]
enum Missing {
    #[default]
    Fail,
    Pass,
}

impl TryFrom<Value> for Globs {
    type Error = &'static str;

    fn try_from(value: Value) -> std::result::Result<Self, Self::Error> {
        let glob = |value: &Value| match value {
            Value::String(text) => Ok(WildMatch::new(&composed(text))),
            Value::Number(_) | Value::Bool(_) => Ok(WildMatch::new(&value.to_string())),
            _ => Err("a test must be a glob or a list of globs"),
        };
        let values = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
        values.iter().map(glob).collect::<std::result::Result<_, _>>().map(Self)
    }
}

/// An accented letter may be stored as one character or as two, and a rule must catch both.
fn composed(text: &str) -> Cow<'_, str> {
    if text.is_ascii() { text.into() } else { text.nfc().collect() }
}

fn matches(rule: &Rule, event: &Event, when_missing: bool) -> bool {
    rule.iter().all(|(name, Globs(globs))| {
        let value = match name.as_str() {
            "kind" => Some(event.kind.as_str()),
            "action" => Some(event.action.as_str()),
            _ => event.attribute(name),
        };
        value.map(composed).map_or(when_missing, |value| globs.iter().any(|glob| glob.matches(&value)))
    })
}

/// A selector's patterns have no `?`, so theirs are wider than the rule's.
fn tests(rule: &Rule, or_absent: bool) -> impl Iterator<Item = Test> {
    rule.iter().map(move |(name, Globs(globs))| {
        let field = match name.as_str() {
            "kind" => Field::Kind,
            "action" => Field::Action,
            _ => Field::attribute(name),
        };
        Test { or_absent, ..Test::new(field, globs.iter().map(|glob| glob.to_string().replace('?', "*"))) }
    })
}

impl Filter for Match {
    fn evaluate(&self, event: &Event) -> Result<Verdict> {
        if let Some(index) = self.deny.iter().position(|rule| matches(rule, event, false)) {
            return Ok(Verdict::drop(format!("it matches deny rule {}", index + 1)));
        }
        // A deletion often lacks the attributes that its record had, and whoever got the record
        // has to hear that it is gone.
        let lenient = self.missing == Missing::Pass || event.action == "DELETED";
        if self.allow.is_empty() || self.allow.iter().any(|rule| matches(rule, event, lenient)) {
            Ok(Verdict::keep())
        } else {
            Ok(Verdict::drop("it matches no allow rule"))
        }
    }

    fn select(&self) -> Option<Selector> {
        let deleted = || Test::new(Field::Action, ["DELETED"]);
        let ways = self.allow.iter().flat_map(|rule| {
            [
                tests(rule, self.missing == Missing::Pass).collect(),
                tests(rule, true).chain([deleted()]).collect(),
            ]
        });
        Some(if self.allow.is_empty() { Selector::everything() } else { Selector { any_of: ways.collect() } })
    }
}

export_filter!(Match);
feedweir_plugin::export_description!(Match);
