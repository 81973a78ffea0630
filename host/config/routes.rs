//! Reads a route's table.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Count, Feeds, Node, Place, PluginName, Settings, SyncClasses};

/// A route takes the events of some sources through its plugins, and publishes entries.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct Route {
    /// The route takes the events of the sources with these names.
    #[schemars(length(min = 1))]
    pub sources: Vec<String>,
    /// This file is a feed configuration. Without one every event goes out, with its kind as category
    /// and the links that it came with.
    #[serde(default)]
    pub feeds: Feeds,
    /// These plugins run as filters, after those that the feed configuration names.
    #[serde(default, rename = "filters")]
    #[schemars(extend("default" = []))]
    pub own_filters: Vec<PluginName>,
    /// Each `settings.PLUGIN` has that plugin's settings on this route, laid over its own key by key.
    #[serde(default)]
    pub settings: IndexMap<String, Settings>,
    /// These attributes go out with each entry.
    #[serde(default)]
    pub expose: Vec<String>,
    /// This file is Sync 2.0's configuration. feedweir warns of its classes that have no feed.
    #[serde(default)]
    pub sync_config: SyncClasses,
    #[serde(default)]
    pub atom: Atom,
    #[serde(skip)]
    pub place: Place,
    #[serde(skip)]
    pub written: Written,
}

/// Tells a key that is absent from one that is written with the same effect.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Written {
    pub has_filters: bool,
    /// The route has `settings = {}`.
    pub has_empty_settings: bool,
    /// The route names this feed configuration.
    pub feeds: Option<String>,
}

/// This is what happens to a route when something that narrows it goes missing.
#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum OnMissing {
    Hold,
    Warn,
}

/// These keys shape the route's Atom feeds.
#[derive(Clone, Copy, Debug, PartialEq, Deserialize, JsonSchema)]
#[serde(default)]
pub(crate) struct Atom {
    /// The pages are written for Sync 2.0's client, or for Bahmni's.
    pub dialect: Dialect,
    /// A page has this many entries. A change affects new pages only.
    pub page_size: Count<10_000>,
    /// If true, anyone may read the route's Atom feeds.
    pub public: bool,
}

impl Default for Atom {
    fn default() -> Self {
        Self { dialect: Dialect::Sync, page_size: Count(100), public: false }
    }
}

#[derive(Clone, Copy, Debug, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Dialect {
    Sync,
    Bahmni,
}

impl Route {
    /// Gives the filters in the order in which they run. One that is named twice runs once.
    pub fn filters(&self) -> impl Iterator<Item = &PluginName> {
        self.feeds.filters.iter().chain(&self.own_filters)
    }

    pub fn page_size(&self) -> i64 {
        self.atom.page_size.0 as i64
    }

    pub fn validate(&mut self, table: &Node) {
        let sources = table.child("sources");
        sources.require_items();
        self.sources.iter().for_each(|source| drop(sources.defined("source", source)));
        self.place = sources.place();
        let (has_filters, has_empty_settings) =
            (table.has("filters"), table.child("settings").is_empty_braces());
        self.written = Written { has_filters, has_empty_settings, feeds: table.child("feeds").string().ok() };
    }
}
