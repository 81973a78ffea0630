//! A plugin's test cases, and how a result is held against one.

use std::path::Path;

use anyhow::{Result, anyhow, ensure};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use uuid::Uuid;

use crate::config::{Document, Feeds, Route, read_text};
use crate::formats::json::{JsonEntry, Links};
use crate::model::{Entry, Event, Link, Role};
use crate::routing::Outcome;

pub(super) const FILE: &str = "cases.json";

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
pub(super) struct Case {
    #[serde(default)]
    pub name: String,
    #[serde(default)]
    pub settings: Map<String, Value>,
    #[serde(default)]
    pub feed: Map<String, Value>,
    #[serde(default)]
    pub expose: Vec<String>,
    event: CaseEvent,
    pub expect: CaseResult,
}

#[derive(Deserialize)]
#[serde(deny_unknown_fields)]
struct CaseEvent {
    kind: String,
    action: String,
    uuid: String,
    #[serde(default)]
    id: Uuid,
    source: Option<String>,
    subject: Option<String>,
    #[serde(default)]
    time: jiff::Timestamp,
    #[serde(default)]
    attributes: Map<String, Value>,
    title: Option<String>,
    #[serde(default)]
    links: IndexMap<String, String>,
    #[serde(default)]
    tags: Vec<String>,
}

/// What a case expects, and what it got.
#[derive(Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum CaseResult {
    /// The filter's tags.
    Keep(Vec<String>),
    /// The reason; where it is expected, null stands for any.
    Drop(Option<String>),
    Links(Map<String, Value>),
    /// Where they are expected, each has only the members that matter.
    Entries(Vec<Map<String, Value>>),
    /// Where it is expected, a part of the message.
    Error(String),
}

pub(super) fn read(path: &Path) -> Result<Vec<Case>> {
    let text = read_text(path).map_err(|why| anyhow!("{} {why}", path.display()))?;
    let mut cases: Vec<Case> =
        serde_json::from_str(&text).map_err(|error| anyhow!("{}: {error}", path.display()))?;
    ensure!(!cases.is_empty(), "{} has no cases", path.display());
    for (case, number) in cases.iter_mut().zip(1..).filter(|(case, _)| case.name.is_empty()) {
        case.name = format!("case {number}");
    }
    Ok(cases)
}

impl Case {
    /// Gives a route with only this plugin, and with the case's feed for every kind.
    pub fn route(&self, plugin: &str, role: Role) -> Result<Route> {
        let mut feed = self.feed.clone();
        feed.retain(|key, _| !["openMrsClass", "feedBuilder", "feedWriter"].contains(&key.as_str()));
        let named = |wanted| (role == wanted).then_some(plugin);
        let plugins = [("feedBuilder", named(Role::FeedBuilder)), ("feedWriter", named(Role::FeedWriter))];
        feed.extend(plugins.into_iter().filter_map(|(key, name)| Some((key.into(), name?.into()))));
        feed.extend([("kind".into(), "*".into()), ("enabled".into(), true.into())]);
        let file = json!({"feedConfigurations": [feed], "feedFilters": Vec::from_iter(named(Role::Filter))});
        let document = Document::new(Path::new("feed"), Some(file.to_string()));
        let mut feeds = Feeds::read(&document);
        if let Some(problem) = document.finish().0.0.first() {
            anyhow::bail!("its feed is not valid: {}", problem.message);
        }
        feeds.rules.values_mut().for_each(|rule| rule.feed.config = json!(self.feed).to_string());
        Ok(Route { feeds, expose: self.expose.clone(), ..Route::default() })
    }

    /// As a source would give it.
    pub fn event(&self) -> Event {
        let given = &self.event;
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let attributes = given.attributes.iter().filter(|(_, value)| !value.is_null());
        Event {
            id: given.id,
            source: given.source.clone().unwrap_or_else(|| "test".into()),
            kind: given.kind.clone(),
            action: given.action.clone(),
            uuid: given.uuid.clone(),
            subject: given.subject.clone(),
            time: given.time.into(),
            attributes: attributes.map(|(name, value)| (name.clone(), text(value))).collect(),
            title: given.title.clone(),
            links: given
                .links
                .iter()
                .map(|(name, href)| Link { name: name.clone(), href: href.clone() })
                .collect(),
            tags: given.tags.clone(),
            ..Event::default()
        }
    }
}

impl CaseResult {
    /// The role that this is a result of.
    pub fn role(&self) -> Option<Role> {
        match self {
            Self::Keep(_) | Self::Drop(_) => Some(Role::Filter),
            Self::Links(_) => Some(Role::FeedBuilder),
            Self::Entries(_) => Some(Role::FeedWriter),
            Self::Error(_) => None,
        }
    }

    pub fn of(outcome: Outcome, role: Role, event: &Event) -> Self {
        let object = |value: Value| if let Value::Object(members) = value { members } else { Map::new() };
        let drafts = match outcome {
            Outcome::Dropped { reason, .. } => return Self::Drop(reason),
            Outcome::Failed(why) | Outcome::Unpublishable(why) => return Self::Error(why),
            Outcome::NoFeed => return Self::Error("the feed is disabled".into()),
            Outcome::Publish(drafts) => drafts.into_iter(),
        };
        match role {
            Role::Filter => Self::Keep(
                drafts
                    .flat_map(|draft| draft.tags)
                    .filter(|tag| tag.filter.is_some())
                    .map(|tag| tag.value)
                    .collect(),
            ),
            Role::FeedBuilder => {
                Self::Links(drafts.flat_map(|draft| object(json!(Links(&draft.links)))).collect())
            }
            Role::FeedWriter => {
                let entries = drafts.map(|draft| object(json!(JsonEntry::from(&Entry::new(event, draft)))));
                let settled = |(member, _): &(String, Value)| member != "seq" && member != "id";
                Self::Entries(entries.map(|entry| entry.into_iter().filter(settled).collect()).collect())
            }
        }
    }

    /// None if what it got is what is expected.
    pub fn diff(&self, got: Self) -> Option<String> {
        let got = match (self, got) {
            (Self::Drop(None), Self::Drop(_)) => return None,
            (Self::Error(part), Self::Error(message)) if message.contains(part) => return None,
            (Self::Entries(expected), Self::Entries(mut got)) => {
                for (expected, got) in expected.iter().zip(&mut got) {
                    // The order of an entry's attributes means nothing, unlike that of its links.
                    let pick = |(member, wanted): (&String, &Value)| {
                        let value = got.remove(member).unwrap_or_default();
                        (
                            member.clone(),
                            if member == "attributes" && value == *wanted { wanted.clone() } else { value },
                        )
                    };
                    *got = expected.iter().map(pick).collect();
                }
                Self::Entries(got)
            }
            (_, got) => got,
        };
        let [expected, got] = [self, &got].map(|verdict| format!("{:#}\n", json!(verdict)));
        let diff = || {
            similar::TextDiff::from_lines(&expected, &got)
                .unified_diff()
                .header("expected", "got")
                .to_string()
        };
        (expected != got).then(diff)
    }
}
