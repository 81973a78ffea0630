//! Works out which plugins a route needs.

use std::collections::{BTreeSet, HashSet};
use std::sync::Arc;

use crate::config::{Place, PluginName, Route};
use crate::model::{Role, Selector};
use crate::plugins::{Plugin, Selecting};

/// A plan is a route with a plugin for each of its [`uses`], in their order.
#[derive(Clone, PartialEq)]
pub(crate) struct Plan {
    pub route: Arc<Route>,
    pub plugins: Vec<Plugin>,
    /// These are the selectors of the first filters, up to one that has none. That one may fail on an
    /// event or log it, so it must see the events that later filters would drop.
    pub selectors: Vec<Arc<Selector>>,
    /// The first filter that has no selector should have had one, and this says what went wrong.
    pub selector_fault: Option<String>,
}

impl Plan {
    pub fn new(route: Arc<Route>, plugins: Vec<(Plugin, Selecting)>) -> Self {
        let selectors: Vec<_> = plugins.iter().map_while(|(_, selecting)| selecting.clone().ok()?).collect();
        let fault = |(plugin, selecting): &(Plugin, Selecting)| {
            Some(format!("{plugin} {}", selecting.as_ref().err()?))
        };
        let selector_fault = plugins.get(selectors.len()).and_then(fault);
        Self {
            route,
            plugins: plugins.into_iter().map(|(plugin, _)| plugin).collect(),
            selectors,
            selector_fault,
        }
    }

    /// Gives the filters whose selectors are used. A version that was `wrong` on one route is trusted on none.
    pub fn trusted_selectors(
        &self,
        wrong: &BTreeSet<String>,
    ) -> impl Iterator<Item = (&Plugin, &Arc<Selector>)> {
        let all = self.plugins.iter().zip(&self.selectors);
        all.take_while(|(plugin, _)| !wrong.contains(plugin.module.version()))
    }

    /// Changes with the filters, their versions and their settings.
    pub fn digest_of_filters(&self) -> i64 {
        let filters = self.plugins.iter().filter(|plugin| plugin.role == Role::Filter);
        let parts = Vec::from_iter(
            filters.map(|filter| format!("{} {}", filter.module.version(), filter.settings.fingerprint())),
        );
        crate::model::hash(&Vec::from_iter(parts.iter().map(String::as_str)))
    }

    pub fn selector_warning(&self, wrong: &BTreeSet<String>) -> Option<String> {
        let why = match self.plugins[..self.selectors.len()].get(self.trusted_selectors(wrong).count()) {
            Some(filter) => format!("the selector of {filter} left out an event that the filter keeps"),
            None => self.selector_fault.clone()?,
        };
        Some(format!("{why}, so it is called for every event"))
    }
}

pub(crate) struct Use<'a> {
    pub name: &'a str,
    pub role: Role,
    pub place: &'a Place,
    /// An automatic builder is named nowhere, and is used because it exists.
    pub automatic: bool,
}

/// Lists each plugin once for each of its roles, the filters first and in order. Disabled feeds need nothing.
pub(crate) fn uses<'a>(route: &'a Route, available: impl Iterator<Item = &'a str>) -> Vec<Use<'a>> {
    let named =
        |PluginName { name, place }: &'a PluginName, role| Use { name, role, place, automatic: false };
    let feeds = || route.feeds.rules.iter().filter(|(_, rule)| rule.feed.enabled);
    let filters = route.filters().map(|filter| named(filter, Role::Filter));
    let builders = feeds().filter_map(|(_, rule)| Some(named(route.builder_of(rule)?, Role::FeedBuilder)));
    let writers = feeds().filter_map(|(_, rule)| Some(named(route.writer_of(rule)?, Role::FeedWriter)));
    let is_wanted = |name: &&str| {
        let fits = |simple| {
            feeds().any(|(kind, rule)| {
                route.builder_of(rule).is_none() && (kind == "*" || simple_kind(kind) == simple)
            })
        };
        automatic_builder_kind(name).is_some_and(fits)
    };
    let automatic = available.filter(is_wanted);
    let automatic =
        automatic.map(|name| Use { name, role: Role::FeedBuilder, place: &route.place, automatic: true });

    let all = filters.chain(builders).chain(writers).chain(automatic);
    let mut seen = HashSet::new();
    all.filter(|used| seen.insert((used.name, used.role))).collect()
}

/// Returns `PersonName` for `atomfeed.PersonNameFeedBuilder`.
pub(crate) fn automatic_builder_kind(plugin: &str) -> Option<&str> {
    plugin.strip_prefix("atomfeed.")?.strip_suffix("FeedBuilder")
}

/// Returns `PersonName` for `org.openmrs.PersonName`, as Java's `getSimpleName` has it.
pub(super) fn simple_kind(kind: &str) -> &str {
    kind.rsplit(['.', '$']).next().unwrap_or(kind)
}
