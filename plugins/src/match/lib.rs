//! Keeps or drops events by globs on their kind, action and attributes.

use std::collections::BTreeMap;

use feedweir_plugin::{Event, Filter, Result, Verdict, export_filter};
use serde::Deserialize;
use serde_json::Value;
use wildmatch::WildMatch;

#[derive(Default, Deserialize)]
#[serde(default, deny_unknown_fields)]
struct Match {
    allow: Vec<Rule>,
    deny: Vec<Rule>,
    missing: Missing,
}

/// Matches when each of its tests does.
type Rule = BTreeMap<String, Globs>;

/// Matches when one of them does.
#[derive(Deserialize)]
#[serde(try_from = "Value")]
struct Globs(Vec<WildMatch>);

#[derive(Default, Deserialize, PartialEq)]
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
            Value::String(text) => Ok(WildMatch::new(text)),
            Value::Number(_) | Value::Bool(_) => Ok(WildMatch::new(&value.to_string())),
            _ => Err("a test must be a glob or a list of globs"),
        };
        let values = value.as_array().map_or(std::slice::from_ref(&value), Vec::as_slice);
        values.iter().map(glob).collect::<std::result::Result<_, _>>().map(Self)
    }
}

fn matches(rule: &Rule, event: &Event, when_missing: bool) -> bool {
    rule.iter().all(|(name, Globs(globs))| {
        let value = match name.as_str() {
            "kind" => Some(event.kind.as_str()),
            "action" => Some(event.action.as_str()),
            _ => event.attribute(name),
        };
        value.map_or(when_missing, |value| globs.iter().any(|glob| glob.matches(value)))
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
}

export_filter!(Match);
