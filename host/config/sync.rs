//! Reads Sync 2.0's configuration. Sync takes a category with no feed for an empty one, silently.

use std::path::Path;

use indexmap::IndexSet;
use serde::Deserialize;
use serde_json::Value;

use super::document::Document;
use super::{Config, Problems, Route, Source};
use crate::model::text::brief;

const ACCEPTED: [&str; 23] = [
    "allergy",
    "audit_message",
    "cohort",
    "drug_order",
    "encounter",
    "form",
    "location",
    "observation",
    "patient",
    "patient_identifier",
    "patient_program",
    "person",
    "person_address",
    "person_attribute",
    "person_name",
    "privilege",
    "program",
    "provider",
    "relationship",
    "test_order",
    "user",
    "visit",
    "visittype",
];

/// The classes that are enabled, each with its direction.
#[derive(Clone, Debug, Default, PartialEq)]
pub(crate) struct SyncClasses(Vec<(&'static str, Class)>);

#[derive(Clone, Debug, PartialEq, Deserialize)]
#[serde(rename_all = "camelCase")]
struct Class {
    category: String,
    open_mrs_class: String,
    #[serde(default)]
    enabled: Value,
}

#[derive(Deserialize)]
struct Direction {
    #[serde(default)]
    classes: Vec<Class>,
}

#[derive(Deserialize)]
struct File {
    push: Option<Direction>,
    pull: Option<Direction>,
}

impl SyncClasses {
    pub fn load(path: &Path) -> Result<Self, Problems> {
        let document = Document::open(path);
        let classes = Self::read(&document);
        let (problems, _) = document.finish();
        if problems.is_empty() { Ok(classes) } else { Err(problems) }
    }

    pub(super) fn read(document: &Document) -> Self {
        let refuse = |line, why: String| {
            document.add(document.line(line).problem(format!("not Sync 2.0's configuration: {why}")))
        };
        match document.text().map(serde_json::from_str) {
            None => {}
            Some(Err(error)) => refuse(error.line(), error.to_string()),
            Some(Ok(File { push: None, pull: None })) => {
                refuse(1, "it has no \"push\" and no \"pull\"".into())
            }
            Some(Ok(File { push, pull })) => {
                let named = |(word, direction): (_, Option<Direction>)| {
                    direction
                        .into_iter()
                        .flat_map(|direction| direction.classes)
                        .map(move |class| (word, class))
                };
                let classes = [("push", push), ("pull", pull)].into_iter().flat_map(named);
                let is_enabled =
                    |class: &Class| class.enabled.to_string().trim_matches('"').eq_ignore_ascii_case("true");
                return Self(classes.filter(|(_, class)| is_enabled(class)).collect());
            }
        }
        Self::default()
    }
}

impl Config {
    /// What Sync could not get from any of these routes.
    pub fn sync_faults(&self, sync: &SyncClasses, routes: &[&Route]) -> Vec<String> {
        let mut faults = IndexSet::new();
        for (_, class) in &sync.0 {
            let Class { category, open_mrs_class, .. } = class;
            let is_same =
                |other: &Class| (&other.category, &other.open_mrs_class) == (category, open_mrs_class);
            let ways: IndexSet<&str> =
                sync.0.iter().filter(|(_, other)| is_same(other)).map(|(way, _)| *way).collect();
            let what = format!(
                "{} is enabled for {} in Sync",
                brief(open_mrs_class),
                Vec::from_iter(ways).join(" and ")
            );
            if !routes.iter().any(|route| self.publishes(route, class)) {
                faults.insert(format!(
                    "{what}, but no enabled feed publishes it in the category \"{}\"",
                    brief(category)
                ));
            }
            if !ACCEPTED.contains(&category.as_str()) && !category.eq_ignore_ascii_case("allergy") {
                faults.insert(format!("{what}, but Sync would reject its category \"{}\"", brief(category)));
            }
        }
        faults.into_iter().collect()
    }

    /// For a route with `sync_config`.
    pub fn sync_warnings(&self, route: &Route) -> Vec<String> {
        self.sync_faults(&route.sync, &[route])
    }

    fn publishes(&self, route: &Route, Class { category, open_mrs_class, .. }: &Class) -> bool {
        let follows_feed =
            route.sources.iter().any(|name| self.sources.get(name).is_some_and(Source::is_feed));
        let by_class =
            route.feeds.of(open_mrs_class).and_then(|rule| rule.feed.category.as_ref()) == Some(category);
        by_class || follows_feed && route.feeds.of_category(category).is_some()
    }
}
