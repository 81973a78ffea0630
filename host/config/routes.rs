use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde_json::{Map, Value as Json, json};

use super::document::{Document, Place};
use super::feeds::{Feeds, PluginName};
use super::plugins::Settings;
use super::sync::SyncClasses;
use super::table::Table;
use super::values::{FromToml, Value};
use crate::model::Role;

const LARGEST_PAGE: usize = 10_000;

#[derive(Clone, Debug, PartialEq)]
pub(crate) struct Route {
    pub sources: Vec<String>,
    pub feeds: Feeds,
    /// Those that the feed configuration names.
    pub feed_filters: Vec<PluginName>,
    pub own_filters: Vec<PluginName>,
    pub settings: IndexMap<String, (Settings, Place)>,
    pub expose: Vec<String>,
    pub atom: Atom,
    /// Empty without `sync_config`.
    pub sync: SyncClasses,
    pub place: Place,
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) struct Atom {
    pub dialect: Dialect,
    pub page_size: i64,
    pub public: bool,
}

impl Default for Atom {
    fn default() -> Self {
        Self { dialect: Dialect::Sync, page_size: 100, public: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq)]
pub(crate) enum Dialect {
    Sync,
    Bahmni,
}

impl FromToml for Dialect {
    fn from_toml(value: Value<'_>) -> Result<Self, String> {
        value.one_of(&[("sync", Self::Sync), ("bahmni", Self::Bahmni)])
    }
}

impl Route {
    /// In the order in which they run. One that is named twice runs once.
    pub fn filters(&self) -> impl Iterator<Item = &PluginName> {
        self.feed_filters.iter().chain(&self.own_filters)
    }

    /// A route with one plugin and one feed for every kind, to try that plugin on.
    pub fn around(
        plugin: &str,
        role: Role,
        feed: &Map<String, Json>,
        expose: Vec<String>,
    ) -> anyhow::Result<Self> {
        let mut enabled = feed.clone();
        enabled.retain(|key, _| !["openMrsClass", "feedBuilder", "feedWriter"].contains(&key.as_str()));
        enabled.extend([("kind".into(), "*".into()), ("enabled".into(), true.into())]);
        let mut file = json!({"feedConfigurations": [enabled]});
        match role {
            Role::Filter => file["feedFilters"] = json!([plugin]),
            Role::FeedBuilder => file["feedConfigurations"][0]["feedBuilder"] = plugin.into(),
            Role::FeedWriter => file["feedConfigurations"][0]["feedWriter"] = plugin.into(),
        }
        let document = Document::new(Path::new("feed"), Some(file.to_string()));
        let ((mut feeds, feed_filters), place) = (Feeds::read(&document), document.line(1));
        if let Some(problem) = document.finish().0.0.first() {
            anyhow::bail!("its feed is not valid: {}", problem.message);
        }
        feeds.0.values_mut().for_each(|rule| rule.feed.config = json!(feed).to_string());
        Ok(Self {
            sources: Vec::new(),
            feeds,
            feed_filters,
            own_filters: Vec::new(),
            settings: IndexMap::new(),
            expose,
            atom: Atom::default(),
            sync: SyncClasses::default(),
            place,
        })
    }

    pub(super) fn read(mut table: Table<'_>, defined_sources: &[String]) -> Option<Self> {
        let sources: Option<Vec<String>> = table.need("sources");
        if sources.as_ref().is_some_and(Vec::is_empty) {
            table.refuse::<()>("sources", "is empty");
        }
        let sources = sources.unwrap_or_default();
        for source in &sources {
            table.check_name("sources", source, "source", defined_sources);
        }

        let (feeds, feed_filters) = included(&mut table, "feeds", Feeds::read);
        let own: Vec<String> = table.get("filters").unwrap_or_default();
        let own_filters =
            own.into_iter().map(|name| PluginName { name, place: table.place("filters") }).collect();

        let mut by_plugin = table.table("settings");
        let names = by_plugin.keys();
        let read_settings = |name: String| {
            let settings = (by_plugin.get(&name)?, by_plugin.place(&name));
            Some((name, settings))
        };
        Some(Self {
            sources,
            feeds,
            feed_filters,
            own_filters,
            settings: names.into_iter().filter_map(read_settings).collect(),
            expose: table.get("expose").unwrap_or_default(),
            atom: Atom::read(table.table("atom")),
            sync: included(&mut table, "sync_config", SyncClasses::read),
            place: table.place("sources"),
        })
    }
}

/// What is in the file that a key names.
fn included<T: Default>(table: &mut Table<'_>, key: &str, read: fn(&Document) -> T) -> T {
    table.get::<PathBuf>(key).map_or_else(T::default, |path| {
        let document = Document::open(&path);
        let read = read(&document);
        table.document.include(document);
        read
    })
}

impl Atom {
    fn read(mut table: Table<'_>) -> Self {
        let default = Self::default();
        let page_size = table.count("page_size", LARGEST_PAGE).map(|size| size as i64);
        Self {
            dialect: table.get("dialect").unwrap_or(default.dialect),
            page_size: page_size.unwrap_or(default.page_size),
            public: table.get("public").unwrap_or(default.public),
        }
    }
}
