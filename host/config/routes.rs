//! Reads a route's table.

use indexmap::IndexMap;
use schemars::JsonSchema;
use serde::{Deserialize, Serialize};

use super::{Count, FeedRule, Feeds, Node, Place, PluginName, Settings, SyncClasses};
use crate::model::{ERASURE, Event};

/// A route takes the events of some sources through its plugins, and publishes entries.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct Route {
    /// The route has the keys of this template, unless it has its own. Settings are merged key by key.
    pub template: Option<String>,
    /// The route takes the events of the sources with these names. It is needed unless the template gives it.
    #[serde(default)]
    #[schemars(length(min = 1), !default)]
    pub sources: Vec<String>,
    /// This file is a feed configuration. Without one every event goes out, with its kind as category
    /// and the links that it came with.
    #[serde(default)]
    pub feeds: Feeds,
    /// These plugins run as filters, after those that the feed configuration names.
    #[serde(default, rename = "filters")]
    #[schemars(extend("default" = []))]
    pub own_filters: Vec<PluginName>,
    /// This plugin builds the links of each feed that names no builder.
    #[serde(default)]
    pub builder: OwnPlugin,
    /// This plugin is the writer of each feed that names none.
    #[serde(default)]
    pub writer: OwnPlugin,
    /// Each `settings.PLUGIN` has that plugin's settings on this route, laid over its own key by key.
    #[serde(default)]
    pub settings: IndexMap<String, Settings>,
    /// These attributes go out with each entry. `"*"` stands for all.
    #[serde(default)]
    pub expose: Vec<String>,
    /// This file is Sync 2.0's configuration. feedweir warns of its classes that have no feed.
    #[serde(default)]
    pub sync_config: SyncClasses,
    /// If true, a new route gets a backfill of its own in place of the kept events, where its sources have capture rules.
    #[serde(default)]
    pub history: bool,
    /// A tombstone goes to the route always, or only if the route has published its subject.
    #[serde(default)]
    pub erasures: Erasures,
    #[serde(default)]
    pub atom: Atom,
    #[serde(skip)]
    pub template_settings: IndexMap<String, Settings>,
    /// With `history`, these of the route's sources can give it.
    #[serde(skip)]
    pub history_from: Vec<String>,
    #[serde(skip)]
    pub place: Place,
    /// The route's own table begins here, whereas `place` may be in its template.
    #[serde(skip)]
    pub table: Place,
    #[serde(skip)]
    pub written: Written,
}

/// A route names a plugin for its feeds, or writes `""` for none.
#[derive(Clone, Debug, Default, PartialEq, Deserialize, JsonSchema)]
#[serde(try_from = "Node")]
#[schemars(with = "String")]
pub(crate) struct OwnPlugin(pub Option<PluginName>);

impl TryFrom<Node> for OwnPlugin {
    type Error = String;

    fn try_from(node: Node) -> Result<Self, String> {
        (!node.is_empty_string()).then(|| node.try_into()).transpose().map(Self)
    }
}

/// Tells a key that is absent from one that is written with the same effect.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct Written {
    pub has_filters: bool,
    pub has_sync_config: bool,
    /// The route has `settings = {}`.
    pub has_empty_settings: bool,
    /// The route names this feed configuration.
    pub feeds: Option<String>,
    /// The line comes from the template.
    pub inherits_filters: bool,
    pub inherits_feeds: bool,
    pub inherits_writer: bool,
    /// The route has the line `writer`, which may be empty.
    pub has_writer: bool,
    /// The route has the line `erasures` itself, or else has it from its template.
    pub owns_erasures: bool,
    pub has_erasures: bool,
}

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize, Deserialize, JsonSchema)]
#[serde(rename_all = "lowercase")]
pub(crate) enum Erasures {
    #[default]
    All,
    Own,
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

    pub fn builder_of<'a>(&'a self, rule: &'a FeedRule) -> Option<&'a PluginName> {
        rule.builder.as_ref().or(self.builder.0.as_ref())
    }

    pub fn writer_of<'a>(&'a self, rule: &'a FeedRule) -> Option<&'a PluginName> {
        rule.writer.as_ref().or(self.writer.0.as_ref())
    }

    /// Says whether new entries can come in a category. A writer can choose any, so with one that is taken
    /// from whether the category `has_entries`.
    pub fn may_publish(&self, category: &str, has_entries: bool) -> bool {
        let is_asked = |name: &String| name.to_lowercase() == category.to_lowercase();
        let mut enabled = self.feeds.rules.iter().filter(|(_, rule)| rule.feed.enabled);
        category.eq_ignore_ascii_case(ERASURE)
            || enabled.any(|(kind, rule)| {
                rule.feed.category.as_ref().map_or_else(|| kind == "*" || is_asked(kind), is_asked)
                    || self.writer_of(rule).is_some() && has_entries
            })
    }

    /// Says whether the event is from one of the route's sources.
    pub fn takes(&self, event: &Event) -> bool {
        self.sources.iter().any(|source| *source == event.source)
    }

    pub fn exposes(&self, attribute: &str) -> bool {
        self.expose.iter().any(|name| name == attribute || name == "*")
    }

    pub fn page_size(&self) -> i64 {
        self.atom.page_size.0 as i64
    }

    /// Gives the settings of the template, and then the route's own.
    pub fn all_settings(&self) -> impl Iterator<Item = (&String, &Settings)> {
        self.template_settings.iter().chain(&self.settings)
    }

    /// Lays each route's table over its template's. The settings stay apart, since holds tell whose a key is.
    pub fn apply_templates(root: &Node) {
        let templates = root.child("templates");
        for route in root.child("routes").children().values() {
            if let Ok(name) = route.child("template").string() {
                route.inherit_all_but(&templates.child(&name), &["template", "settings"]);
            }
        }
    }

    pub fn validate_template(&self, table: &Node) {
        if table.has("template") {
            table.refuse("template", "is for routes: a template cannot build on another");
        }
        self.sources.iter().for_each(|source| drop(table.child("sources").defined("source", source)));
    }

    pub fn validate(&mut self, table: &Node, templates: &IndexMap<String, Self>) {
        let template = self.template.as_ref().map(|name| table.child("template").defined("template", name));
        let template = template.and_then(|name| templates.get(&name));
        if !table.has("sources") && table.has("template") == template.is_some() {
            table.refuse("sources", "is missing");
        }
        self.template_settings = template.map(|template| template.settings.clone()).unwrap_or_default();
        let sources = table.child("sources");
        sources.require_items();
        self.sources.iter().for_each(|source| drop(sources.defined("source", source)));
        (self.place, self.table) = (sources.place(), table.place());
        let inherits = |key: &str| table.has(key) && !table.owns(key);
        if inherits("filters") {
            // What a filter refuses is most often in the route's own settings.
            self.own_filters.iter_mut().for_each(|filter| filter.place = table.child("template").place());
        }
        self.written = Written {
            has_filters: table.has("filters"),
            has_sync_config: table.has("sync_config"),
            has_empty_settings: table.child("settings").is_empty_braces(),
            feeds: table.child("feeds").string().ok(),
            inherits_filters: inherits("filters"),
            inherits_feeds: inherits("feeds"),
            inherits_writer: inherits("writer"),
            has_writer: table.has("writer"),
            owns_erasures: table.has("erasures") && !inherits("erasures"),
            has_erasures: table.has("erasures"),
        };
    }
}
