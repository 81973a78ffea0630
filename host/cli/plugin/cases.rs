//! Reads a plugin's test cases, and compares what the plugin did with what a case expects.

use std::path::{Path, PathBuf};

use anyhow::{Result, anyhow, ensure};
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value, json};
use similar::TextDiff;
use uuid::Uuid;

use super::processing::{Input, Replies};
use crate::cli::read_file;
use crate::config::{Document, Feeds, FileSettings, Problems, Route, Settings};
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
    settings: Map<String, Value>,
    /// The path starts from the plugin's folder.
    settings_file: Option<PathBuf>,
    #[serde(default)]
    pub feed: Map<String, Value>,
    #[serde(default)]
    pub expose: Vec<String>,
    event: Option<CaseEvent>,
    /// A processor's case has this in place of `event`.
    entry: Option<CaseEvent>,
    #[serde(default)]
    record: Value,
    #[serde(default)]
    replies: Replies,
    pub expect: CaseResult,
}

#[derive(Clone, Default, Deserialize)]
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
    category: Option<String>,
    content: Option<String>,
    #[serde(default)]
    links: IndexMap<String, String>,
    #[serde(default)]
    tags: Vec<String>,
}

/// Both what a case expects and what the plugin did take this form.
#[derive(Clone, PartialEq, Deserialize, Serialize)]
#[serde(rename_all = "lowercase")]
pub(super) enum CaseResult {
    /// The filter kept the event, and gave it these tags.
    Keep(Vec<String>),
    /// The filter dropped the event for this reason. In an expectation, null stands for any reason.
    Drop(Option<String>),
    Links(Map<String, Value>),
    /// In an expectation, each entry has only the members that matter.
    Entries(Vec<Map<String, Value>>),
    /// So has each of a processor's messages.
    Messages(Vec<Map<String, Value>>),
    /// In an expectation, a part of the message is enough.
    Error(String),
}

pub(super) fn read(path: &Path) -> Result<Vec<Case>> {
    let text = read_file(path)?;
    let mut cases: Vec<Case> =
        serde_json::from_str(&text).map_err(|error| anyhow!("{}: {error}", path.display()))?;
    ensure!(!cases.is_empty(), "{} has no cases", path.display());
    for (case, number) in cases.iter_mut().zip(1..).filter(|(case, _)| case.name.is_empty()) {
        case.name = format!("case {number}");
    }
    if let Some(case) = cases.iter().find(|case| case.event.is_some() == case.entry.is_some()) {
        anyhow::bail!("{}: \"{}\" must have `event`, or for a processor `entry`", path.display(), case.name);
    }
    Ok(cases)
}

impl Case {
    pub fn settings(&self, dir: &Path) -> Result<Settings> {
        let mut settings = Settings::new(self.settings.clone());
        if let Some(file) = &self.settings_file {
            let document = Document::open(&dir.join(file));
            settings.file = Some(FileSettings::read(&document));
            let (problems, _) = document.finish();
            ensure!(problems.is_empty(), problems);
        }
        Ok(settings)
    }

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
        let (Problems(problems), _) = document.finish();
        if let Some(problem) = problems.first() {
            anyhow::bail!("its feed is not valid: {}", problem.message);
        }
        std::sync::Arc::make_mut(&mut feeds.rules)
            .values_mut()
            .for_each(|rule| rule.feed.config = json!(self.feed).to_string());
        Ok(Route { feeds, expose: self.expose.clone(), ..Route::default() })
    }

    /// Returns the role that the case is for, if it shows that.
    pub fn role(&self) -> Option<Role> {
        self.entry.as_ref().map(|_| Role::Processor).or(self.expect.role())
    }

    fn given(&self) -> CaseEvent {
        self.event.clone().or(self.entry.clone()).unwrap_or_default()
    }

    pub fn for_processor(&self) -> Input<'_> {
        Input::new(&self.event(), self.given().category.as_deref(), &self.record, &self.replies)
    }

    /// Returns the case's event as a source would give it.
    pub fn event(&self) -> Event {
        let given = &self.given();
        let text = |value: &Value| value.as_str().map_or_else(|| value.to_string(), String::from);
        let attributes = given.attributes.iter().filter(|(_, value)| !value.is_null());
        let links = given.links.iter().map(|(name, href)| Link { name: name.into(), href: href.clone() });
        Event {
            id: given.id,
            source: given.source.as_deref().unwrap_or("test").into(),
            kind: given.kind.as_str().into(),
            action: given.action.as_str().into(),
            uuid: given.uuid.clone(),
            subject: given.subject.clone(),
            time: given.time.into(),
            attributes: attributes.map(|(name, value)| (name.clone(), text(value))).collect(),
            title: given.title.clone(),
            content: given.content.clone(),
            links: links.collect(),
            tags: given.tags.clone(),
            ..Event::default()
        }
    }
}

impl CaseResult {
    /// Returns the role that gives this kind of result. Any role may give an error.
    pub fn role(&self) -> Option<Role> {
        match self {
            Self::Keep(_) | Self::Drop(_) => Some(Role::Filter),
            Self::Links(_) => Some(Role::FeedBuilder),
            Self::Entries(_) => Some(Role::FeedWriter),
            Self::Messages(_) => Some(Role::Processor),
            Self::Error(_) => None,
        }
    }

    pub fn of(outcome: Outcome, role: Role, event: &Event) -> Self {
        let object = |value: Value| if let Value::Object(members) = value { members } else { Map::new() };
        let drafts = match outcome {
            Outcome::Dropped { reason, .. } => return Self::Drop(reason),
            Outcome::Failed(fault) => return Self::Error(fault.sentence),
            Outcome::Unpublishable(why) => return Self::Error(why),
            Outcome::LeftOut | Outcome::NoNews => return Self::Drop(None),
            Outcome::NoFeed => return Self::Error("the feed is disabled".into()),
            Outcome::Publish(drafts) => drafts.into_iter(),
        };
        match role {
            Role::Filter => {
                let tags = drafts.flat_map(|draft| draft.tags).filter(|tag| tag.filter.is_some());
                Self::Keep(tags.map(|tag| tag.value).collect())
            }
            Role::FeedBuilder => {
                Self::Links(drafts.flat_map(|draft| object(json!(Links(&draft.links)))).collect())
            }
            Role::FeedWriter | Role::Processor => {
                let entries = drafts.map(|draft| object(json!(JsonEntry::from(&Entry::new(event, draft)))));
                let is_stable = |(member, _): &(String, Value)| member != "seq" && member != "id";
                Self::Entries(entries.map(|entry| entry.into_iter().filter(is_stable).collect()).collect())
            }
        }
    }

    /// Returns how `got` differs from this expectation, or `None` if it meets it.
    pub fn diff(&self, got: Self) -> Option<String> {
        let got = match (self, got) {
            (Self::Drop(None), Self::Drop(_)) => return None,
            (Self::Error(part), Self::Error(message)) if message.contains(part) => return None,
            (Self::Entries(expected), Self::Entries(got)) => Self::Entries(as_far_as(expected, got)),
            (Self::Messages(expected), Self::Messages(got)) => Self::Messages(as_far_as(expected, got)),
            (_, got) => got,
        };
        let [expected, got] = [self, &got].map(|verdict| format!("{:#}\n", json!(verdict)));
        let diff =
            || TextDiff::from_lines(&expected, &got).unified_diff().header("expected", "got").to_string();
        (expected != got).then(diff)
    }
}

/// Leaves each object only the members that the expected one has.
fn as_far_as(expected: &[Map<String, Value>], mut got: Vec<Map<String, Value>>) -> Vec<Map<String, Value>> {
    for (expected, got) in expected.iter().zip(&mut got) {
        // The order of an object's members means nothing, unlike that of an entry's links.
        let pick = |(member, wanted): (&String, &Value)| {
            let value = got.remove(member).unwrap_or_default();
            let is_same = member != "links" && value == *wanted;
            (member.clone(), if is_same { wanted.clone() } else { value })
        };
        *got = expected.iter().map(pick).collect();
    }
    got
}
