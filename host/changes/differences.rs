//! Shows what differs between two texts of a configuration file, key by key and with no secret. Comments are left out, since
//! an old password often lives on in one.

use indexmap::{IndexMap, IndexSet};
use serde::Serialize;
use serde_json::Value as Json;
use similar::{ChangeTag, TextDiff};

use super::feed_file::kind_of;
use crate::config::{Route, clean_text, toml_key};
use crate::model::Time;
use crate::model::text::{cut, first_few, listed};
use crate::root_config::{Deed, FileChange, Version};

const HIDDEN: &str = "(hidden)";
const VALUE_BYTES: usize = 300;
/// Any text in these sections is hidden, unless it has one of the keys below. A URL can hold a secret in any of its parts.
const CONNECTING: [&str; 6] = ["sources", "sinks", "sync", "clients", "server", "journal"];
const HARMLESS: [&str; 16] = [
    "type",
    "route",
    "source",
    "format",
    "preset",
    "table",
    "path",
    "processor",
    "scopes",
    "allow_from",
    "listen",
    "public_url",
    "node",
    "categories",
    "event_retention",
    "entry_retention",
];
/// Anywhere else, text is hidden if a key on the way to it has one of the first in its name, or one of the second as a word.
const SECRET_PARTS: [&str; 7] =
    ["token", "secret", "passw", "passphrase", "credential", "apikey", "authorization"];
const SECRET_WORDS: [&str; 7] = ["key", "keys", "pass", "pwd", "auth", "bearer", "salt"];

/// A key that is absent has no value. The key is empty where the difference is of the whole file.
#[derive(Serialize)]
pub(crate) struct Difference {
    pub file: String,
    pub key: String,
    pub before: Option<String>,
    pub after: Option<String>,
}

/// A version is listed in this form.
#[derive(Serialize)]
pub(crate) struct Listed {
    pub version: u64,
    pub at: Time,
    pub by: String,
    /// This is the command that has made it, or `edit`, or `first seen`.
    pub action: String,
    pub target: String,
    pub changes: Vec<Difference>,
}

pub(crate) fn listed_version(Version { number, at, deed, changes }: Version) -> Listed {
    let Deed { by, action, target, .. } = deed;
    let action = if changes.is_some() { action } else { "first seen".into() };
    let of_file = |(name, FileChange { before, after })| differences(name, before, after);
    Listed {
        version: number,
        at: at.into(),
        by,
        action,
        target,
        changes: changes.into_iter().flatten().flat_map(of_file).collect(),
    }
}

impl Difference {
    pub fn sentence(&self) -> String {
        let key = if self.key.is_empty() { String::new() } else { format!("{}: ", self.key) };
        match (&self.before, &self.after) {
            (Some(before), Some(after)) => format!("{key}{before} → {after}"),
            (None, Some(after)) => format!("{key}{after}"),
            (before, None) => format!("{key}removed, was {}", before.as_deref().unwrap_or_default()),
        }
    }
}

type Leaves = IndexMap<Vec<String>, Json>;

pub(crate) fn differences(file: String, before: Option<String>, after: Option<String>) -> Vec<Difference> {
    let whole = |before: Option<&str>, after: &str| {
        vec![Difference {
            file: file.clone(),
            key: String::new(),
            before: before.map(String::from),
            after: Some(after.into()),
        }]
    };
    let (is_absent, outcome) =
        (before.is_none() && after.is_none(), if after.is_some() { "valid" } else { "deleted" });
    // A route's own feed configuration comes and goes as a whole, and would bury the rest.
    if let (Some(text), None) | (None, Some(text)) = (&before, &after)
        && let Some(summary) = summary_of_feeds(text)
    {
        let [before, after] = [before, after].map(|text| text.map(|_| summary.clone()));
        return vec![Difference { file, key: String::new(), before, after }];
    }
    let (before, after) =
        match [before, after].map(|text| text.map_or(Some(Leaves::new()), |text| leaves(&text))) {
            _ if is_absent => return Vec::new(),
            [Some(before), Some(after)] if before == after => {
                return whole(None, "only its comments or its layout differ");
            }
            [Some(before), Some(after)] => (before, after),
            [None, Some(_)] => return whole(Some("not valid"), outcome),
            [_, None] => return whole(None, "it is not valid, and so is not shown"),
        };
    let paths = IndexSet::<_>::from_iter(before.keys().chain(after.keys()));
    let difference = |path: &Vec<String>| {
        let [before, after] = [&before, &after].map(|all| all.get(path).map(|value| shown(path, value)));
        let key = Vec::from_iter(path.iter().map(|key| toml_key(key))).join(".");
        Difference { file: file.clone(), key, before, after }
    };
    paths.into_iter().filter(|path| before.get(*path) != after.get(*path)).map(difference).collect()
}

fn summary_of_feeds(text: &str) -> Option<String> {
    let root: Json = serde_json::from_str(&clean_text(text).ok()?).ok()?;
    let enabled = root["feedConfigurations"].as_array()?.iter().filter(|feed| feed["enabled"] == true);
    Some(format!("a feed configuration that turns on [{}]", first_few(enabled.filter_map(kind_of), 8)))
}

/// Compares a route's feeds, whichever files they are in.
pub(crate) fn feed_differences(name: &str, before: &Route, after: &Route) -> Vec<Difference> {
    let [before, after] = [before, after].map(|route| {
        let feeds = listed(route.feeds.rules.iter().map(|(kind, rule)| match rule.feed.config.as_str() {
            "{}" => serde_json::json!({"kind": kind, "enabled": true}).to_string(),
            written => written.to_owned(),
        }));
        format!("{{\"feedConfigurations\": [{feeds}]}}")
    });
    let file = format!("the feeds of route {name}");
    if leaves(&before) == leaves(&after) { Vec::new() } else { differences(file, Some(before), Some(after)) }
}

/// Gives the lines that an edit takes out, and those that it puts in, each under the header of its table.
pub(crate) fn changed_lines(before: Option<&str>, after: Option<&str>) -> [String; 2] {
    let [before, after] =
        [before, after].map(|text| clean_text(text.unwrap_or_default()).unwrap_or_default());
    let diff = TextDiff::from_lines(&before, &after);
    [ChangeTag::Delete, ChangeTag::Insert].map(|tag| {
        let (mut lines, mut header) = (String::new(), None);
        for line in diff.iter_all_changes().filter(|line| [tag, ChangeTag::Equal].contains(&line.tag())) {
            let is_header = line.value().trim_start().starts_with('[');
            if line.tag() == tag {
                lines.extend(header.take().filter(|_| !is_header).into_iter().chain([line.to_string()]));
            } else if is_header {
                header = Some(line.to_string());
            }
        }
        lines
    })
}

fn leaves(text: &str) -> Option<Leaves> {
    let (text, mut all) = (clean_text(text).ok()?, Leaves::new());
    let mut root: Json = if text.trim_start().starts_with('{') {
        serde_json::from_str(&text).ok()?
    } else {
        toml::from_str(&text).ok()?
    };
    if let Some(Json::Array(feeds)) = root.as_object_mut()?.shift_remove("feedConfigurations") {
        feeds.iter().for_each(|feed| root[kind_of(feed).unwrap_or_default()] = feed.clone());
    }
    add_leaves(Vec::new(), root, &mut all);
    Some(all)
}

fn add_leaves(path: Vec<String>, value: Json, all: &mut Leaves) {
    match value {
        Json::Object(members) if !members.is_empty() || path.is_empty() => {
            members.into_iter().for_each(|(key, value)| add_leaves([&path[..], &[key]].concat(), value, all));
        }
        leaf => _ = all.insert(path, leaf),
    }
}

fn is_secret(key: &str) -> bool {
    let (key, has_capital) = (key.to_lowercase(), key.contains("Key"));
    has_capital
        || SECRET_PARTS.iter().any(|part| key.contains(part))
        || key.split(|c: char| !c.is_alphabetic()).any(|word| SECRET_WORDS.contains(&word))
}

/// Says whether a plugin's setting has text that the history would hide.
pub(crate) fn may_be_secret(key: &str, value: &Json) -> bool {
    without_secrets(value, is_secret(key)) != *value
}

fn shown(path: &[String], value: &Json) -> String {
    let is_hidden = match path {
        [section, .., key] if CONNECTING.contains(&section.as_str()) => {
            path.len() > 3 || !HARMLESS.contains(&key.as_str())
        }
        // A table's own name is no key.
        [section, _, keys @ ..] if ["routes", "templates", "plugins"].contains(&section.as_str()) => {
            keys.iter().any(|key| is_secret(key))
        }
        keys => keys.iter().any(|key| is_secret(key)),
    };
    match without_secrets(value, is_hidden) {
        Json::String(text) if text == HIDDEN => text,
        value => cut(&value.to_string(), VALUE_BYTES).into_owned(),
    }
}

fn without_secrets(value: &Json, is_hidden: bool) -> Json {
    let has_secret = |url: url::Url| {
        url.password().is_some()
            || !url.username().is_empty()
            || url.query_pairs().any(|(key, _)| is_secret(&key))
    };
    match value {
        Json::String(text) if is_hidden || url::Url::parse(text).is_ok_and(has_secret) => HIDDEN.into(),
        Json::Array(items) => items.iter().map(|item| without_secrets(item, is_hidden)).collect(),
        Json::Object(members) => members
            .iter()
            .map(|(key, value)| (key.clone(), without_secrets(value, is_hidden || is_secret(key))))
            .collect(),
        other => other.clone(),
    }
}
