//! Holds the routes against Sync 2.0's configuration. Sync silently takes a category with no feed
//! for an empty one.

use indexmap::IndexSet;

use super::Config;
use crate::config::{Route, SyncClass, SyncClasses};
use crate::model::text::brief;

/// Sync rejects every category but these.
const ACCEPTED: &str = "allergy audit_message cohort drug_order encounter form location observation patient \
    patient_identifier patient_program person person_address person_attribute \
    person_name privilege program provider relationship test_order user visit visittype";

impl Config {
    /// Names what Sync could not get from any of these routes.
    pub fn sync_faults(&self, sync: &SyncClasses, routes: &[&Route]) -> Vec<String> {
        let mut faults = IndexSet::new();
        for (_, class) in &sync.0 {
            let SyncClass { category, open_mrs_class, .. } = class;
            let is_same =
                |other: &SyncClass| (&other.category, &other.open_mrs_class) == (category, open_mrs_class);
            let ways: IndexSet<&str> =
                sync.0.iter().filter(|(_, other)| is_same(other)).map(|(way, _)| way.as_str()).collect();
            let ways = Vec::from_iter(ways).join(" and ");
            let (what, shown) =
                (format!("{} is enabled for {ways} in Sync", brief(open_mrs_class)), brief(category));
            if !routes.iter().any(|route| self.publishes(route, class)) {
                faults
                    .insert(format!("{what}, but no enabled feed publishes it in the category \"{shown}\""));
            }
            let is_accepted = ACCEPTED.split(' ').any(|known| known == category);
            if !is_accepted && !category.eq_ignore_ascii_case("allergy") {
                faults.insert(format!("{what}, but Sync would reject its category \"{shown}\""));
            }
        }
        faults.into_iter().collect()
    }

    /// Names what Sync could not get from a route, by the route's own `sync_config`.
    pub fn sync_warnings(&self, route: &Route) -> Vec<String> {
        self.sync_faults(&route.sync_config, &[route])
    }

    fn publishes(&self, route: &Route, SyncClass { category, open_mrs_class, .. }: &SyncClass) -> bool {
        let mut sources = route.sources.iter().filter_map(|name| self.sources.get(name));
        let follows_feed = sources.any(|source| source.connector().is_feed());
        let by_class =
            route.feeds.of(open_mrs_class).and_then(|rule| rule.feed.category.as_ref()) == Some(category);
        by_class || follows_feed && route.feeds.of_category(category).is_some()
    }
}
