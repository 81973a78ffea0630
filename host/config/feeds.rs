//! Reads a feed configuration: OpenMRS's JSON, with a few additions.

use std::sync::Arc;

use indexmap::IndexMap;
use serde::de::{Deserialize, DeserializeOwned, Deserializer, MapAccess, Visitor};
use serde_json::value::RawValue;

use super::{Document, Node, Place};
use crate::model::text::{brief, did_you_mean, nearest};
use crate::model::{Feed, Link};

const FILTER_KEYS: [&str; 2] = ["feedFilterBeans", "feedFilters"];
const FEED_KEYS: [&str; 8] =
    ["openMrsClass", "kind", "enabled", "title", "category", "linkTemplates", "feedBuilder", "feedWriter"];
/// OpenMRS has these names for what happens when no plugin is named.
const BUILT_IN: [&str; 3] =
    ["atomfeed.DefaultFeedBuilder", "atomfeed.DefaultFeedWriter1_9", "atomfeed.DefaultFeedWriter2_0"];

#[derive(Clone, Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(try_from = "Node")]
#[schemars(with = "String")]
pub(crate) struct PluginName {
    pub name: String,
    pub place: Place,
}

impl TryFrom<Node> for PluginName {
    type Error = String;

    fn try_from(node: Node) -> Result<Self, String> {
        Ok(Self { name: node.string()?, place: node.place() })
    }
}

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct FeedRule {
    pub feed: Feed,
    pub builder: Option<PluginName>,
    pub writer: Option<PluginName>,
    /// The feed has the member `feedWriter`, which may be empty or name the built-in writer.
    pub names_writer: bool,
    pub place: Place,
}

#[derive(Clone, Debug, PartialEq, serde::Deserialize, schemars::JsonSchema)]
#[serde(try_from = "Node")]
#[schemars(with = "String")]
pub(crate) struct Feeds {
    /// The key is a kind, or `*` for every kind that is not listed. Routes that name one file share these.
    pub rules: Arc<IndexMap<String, FeedRule>>,
    pub filters: Vec<PluginName>,
    /// The file has a list of filters, which may be empty.
    pub names_filters: bool,
}

impl TryFrom<Node> for Feeds {
    type Error = String;

    fn try_from(node: Node) -> Result<Self, String> {
        Document::read_named(&node, |document| Self::read(document))
    }
}

/// With no feed configuration, every event goes out.
impl Default for Feeds {
    fn default() -> Self {
        let feed = Feed { enabled: true, config: "{}".into(), ..Feed::default() };
        let rule =
            FeedRule { feed, builder: None, writer: None, names_writer: false, place: Place::default() };
        Self { rules: Arc::new([("*".into(), rule)].into()), filters: Vec::new(), names_filters: false }
    }
}

impl Feeds {
    /// Returns a kind's feed, if that is enabled.
    pub fn of(&self, kind: &str) -> Option<&FeedRule> {
        self.rules.get(kind).or_else(|| self.rules.get("*")).filter(|rule| rule.feed.enabled)
    }

    /// Returns the enabled feed for an event from another feed, whose kind is its category.
    pub fn of_category(&self, category: &str) -> Option<&FeedRule> {
        let is_named = |name: &String| name.eq_ignore_ascii_case(category);
        let by_kind = self.rules.iter().find(|(kind, _)| is_named(kind)).map(|(_, rule)| rule);
        let by_category =
            || self.rules.values().rfind(|rule| rule.feed.category.as_ref().is_some_and(is_named));
        by_kind.or_else(by_category).or_else(|| self.rules.get("*")).filter(|rule| rule.feed.enabled)
    }

    /// Lists the categories of the enabled feeds, as far as the file names them.
    pub fn categories(&self) -> indexmap::IndexSet<&String> {
        let enabled = self.rules.iter().filter(|(_, rule)| rule.feed.enabled);
        enabled
            .map(|(kind, rule)| rule.feed.category.as_ref().unwrap_or(kind))
            .filter(|name| *name != "*")
            .collect()
    }

    pub fn read(document: &Document) -> Self {
        let (mut feeds, mut filters, mut names_filters) = (IndexMap::new(), Vec::new(), false);
        let reader = Reader(document);
        let root = document.text().and_then(|text| {
            let not_json = |error: serde_json::Error| {
                document.add(document.line(error.line()).problem(format!("not valid JSON: {error}")));
            };
            serde_json::from_str(text).map_err(not_json).ok()
        });
        for (key, value) in root.and_then(|root| reader.object(root, "the file")).unwrap_or_default() {
            if FILTER_KEYS.contains(&key.as_str()) {
                names_filters |= value.get() != "null";
                filters.extend(
                    reader.list(value, &key).into_iter().filter_map(|name| reader.plugin(name, &key)),
                );
            } else if key == "feedConfigurations" {
                // As in OpenMRS, the last feed of a kind wins.
                feeds.extend(reader.list(value, &key).into_iter().filter_map(|feed| reader.feed(feed)));
            } else if !document.is_full() {
                let hint = did_you_mean(&key, FILTER_KEYS.into_iter().chain(["feedConfigurations"]));
                reader.refuse::<()>(value, format!("unknown key \"{}\"{hint}", brief(&key)));
            }
        }
        Self { rules: feeds.into(), filters, names_filters }
    }
}

/// Values stay unparsed slices of the document until they are needed, which gives each its line.
struct Reader<'a>(&'a Document);

type Object<'a> = IndexMap<String, &'a RawValue>;

impl<'a> Reader<'a> {
    fn feed(&self, value: &'a RawValue) -> Option<(String, FeedRule)> {
        let mut members = self.object(value, "a feed")?;
        self.check_for_slips(&members);
        members.retain(|_, value| value.get() != "null");
        let text = |key| members.get(key).and_then(|value| self.text(value, key));
        let plugin =
            |key| self.plugin(members.get(key)?, key).filter(|plugin| !BUILT_IN.contains(&&*plugin.name));
        let feed = Feed {
            enabled: members.get("enabled").and_then(|value| self.boolean(value)).unwrap_or(false),
            title: text("title"),
            category: text("category"),
            link_templates: members
                .get("linkTemplates")
                .map(|value| self.templates(value))
                .unwrap_or_default(),
            config: value.get().to_owned(),
        };
        let (names_writer, place) = (members.contains_key("feedWriter"), self.place(value));
        let rule = FeedRule {
            feed,
            builder: plugin("feedBuilder"),
            writer: plugin("feedWriter"),
            names_writer,
            place,
        };
        let kind = match (members.contains_key("openMrsClass"), members.contains_key("kind")) {
            (false, false) => self.refuse(value, "a feed needs \"openMrsClass\" or \"kind\""),
            (true, true) if text("kind") != text("openMrsClass") => {
                self.refuse(value, "\"openMrsClass\" and \"kind\" mean the same, but differ here")
            }
            _ => text("kind").or_else(|| text("openMrsClass")),
        };
        Some((kind?, rule))
    }

    /// Other members are for plugins. One that is a slip of the finger away from a known key is
    /// refused all the same: it would turn a feed off, or leave its writer out, without a word.
    fn check_for_slips(&self, members: &Object<'a>) {
        for (key, value) in members.iter().filter(|(key, _)| !FEED_KEYS.contains(&key.as_str())) {
            let absent = FEED_KEYS.into_iter().filter(|known| !members.contains_key(*known));
            if FILTER_KEYS.contains(&key.as_str()) {
                self.refuse::<()>(
                    value,
                    format!("\"{key}\" has no effect in a feed: move it to the top level"),
                );
            } else if let Some((_, meant)) =
                nearest(key, absent).filter(|(edits, meant)| *edits <= meant.len() / 5)
            {
                self.refuse::<()>(
                    value,
                    format!("unknown key \"{}\" (did you mean \"{meant}\"?)", brief(key)),
                );
            }
        }
    }

    fn templates(&self, value: &'a RawValue) -> Vec<Link> {
        let link = |(name, href): (String, &'a RawValue)| {
            Some(Link { href: self.text(href, &name)?, name: name.into() })
        };
        self.object(value, "\"linkTemplates\"").unwrap_or_default().into_iter().filter_map(link).collect()
    }

    fn plugin(&self, value: &RawValue, key: &str) -> Option<PluginName> {
        let name = self.typed::<String>(value, key, "a plugin's name")?;
        (!name.trim().is_empty())
            .then(|| PluginName { name: name.trim().to_owned(), place: self.place(value) })
    }

    fn boolean(&self, value: &RawValue) -> Option<bool> {
        let word = value.get().trim_matches('"').trim().to_ascii_lowercase();
        word.parse().ok().or_else(|| self.refuse(value, "\"enabled\" must be true or false"))
    }

    fn text(&self, value: &RawValue, key: &str) -> Option<String> {
        match self.typed::<String>(value, key, "a string")?.trim() {
            "" => self.refuse(value, format!("\"{}\" is empty", brief(key))),
            text => Some(text.to_owned()),
        }
    }

    fn typed<T: DeserializeOwned>(&self, value: &RawValue, key: &str, what: &str) -> Option<T> {
        let wrong = || self.refuse(value, format!("\"{}\" must hold {what}", brief(key)));
        serde_json::from_str(value.get()).ok().or_else(wrong)
    }

    fn list(&self, value: &'a RawValue, key: &str) -> Vec<&'a RawValue> {
        let list = serde_json::from_str::<Option<_>>(value.get()).ok();
        list.or_else(|| self.refuse(value, format!("\"{key}\" must be a list"))).flatten().unwrap_or_default()
    }

    fn object(&self, value: &'a RawValue, what: &str) -> Option<Object<'a>> {
        let Ok(Members(members)) = serde_json::from_str(value.get()) else {
            return self.refuse(value, format!("{what} must be a JSON object"));
        };
        let mut object = Object::new();
        for (key, value) in members {
            if object.contains_key(&key) {
                self.refuse::<()>(value, format!("\"{}\" is given twice", brief(&key)));
            }
            object.insert(key, value);
        }
        Some(object)
    }

    fn refuse<T>(&self, value: &RawValue, message: impl Into<String>) -> Option<T> {
        self.0.add(self.place(value).problem(message));
        None
    }

    fn place(&self, value: &RawValue) -> Place {
        self.0.place(value.get().as_ptr().addr() - self.0.text().unwrap_or_default().as_ptr().addr())
    }
}

/// Unlike a map, this keeps an object's repeated members, so that they can be refused.
struct Members<'a>(Vec<(String, &'a RawValue)>);

impl<'de> Deserialize<'de> for Members<'de> {
    fn deserialize<D: Deserializer<'de>>(deserializer: D) -> Result<Self, D::Error> {
        deserializer.deserialize_map(Self(Vec::new()))
    }
}

impl<'de> Visitor<'de> for Members<'de> {
    type Value = Self;

    fn expecting(&self, f: &mut std::fmt::Formatter<'_>) -> std::fmt::Result {
        f.write_str("an object")
    }

    fn visit_map<A: MapAccess<'de>>(mut self, mut map: A) -> Result<Self, A::Error> {
        while let Some(member) = map.next_entry()? {
            self.0.push(member);
        }
        Ok(self)
    }
}
