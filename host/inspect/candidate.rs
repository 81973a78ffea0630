//! Builds a route as it would be after a change that an admin is thinking of.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};
use utoipa::ToSchema;

use crate::config::{Document, Feeds, PluginName, Problems, Route, Settings, toml_key};

/// A candidate is a change to a route. Whatever it leaves out stays as it is.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Candidate {
    /// These filters replace the route's own `filters`. Those of its feed configuration still run first.
    pub filters: Option<Vec<String>>,
    /// Each plugin's settings here are laid over its current ones, key by key.
    #[schema(value_type = HashMap<String, Object>)]
    pub settings: IndexMap<String, Map<String, Json>>,
    /// This text replaces the route's feed configuration.
    pub feeds: Option<String>,
    /// These files `NAME.wasm` on the router's machine replace the plugins of those names.
    #[schema(value_type = Vec<String>)]
    pub plugins: Vec<PathBuf>,
}

impl Candidate {
    pub fn apply(&self, route: &Route) -> Result<Route, Problems> {
        let mut changed = route.clone();
        if let Some(text) = &self.feeds {
            let document = Document::new(Path::new("the feed configuration"), Some(text.clone()));
            changed.feeds = Feeds::read(&document);
            let (problems, _) = document.finish();
            if !problems.is_empty() {
                return Err(problems);
            }
        }
        if let Some(names) = &self.filters {
            let filter = |name: &String| PluginName { name: name.clone(), place: route.place.clone() };
            changed.own_filters = names.iter().map(filter).collect();
        }
        for (plugin, more) in &self.settings {
            changed.settings.entry(plugin.clone()).or_default().merge(&Settings::new(more.clone()));
        }
        Ok(changed)
    }

    /// Returns the lines of configuration that make the change, in place of those with the same keys.
    pub fn lines(&self, name: &str, changed: &Route) -> Result<String, String> {
        let mut lines = String::new();
        if self.feeds.is_some() {
            lines +=
                &format!("feeds = \"feeds/{name}.json\" # save the new feed configuration in this file\n");
        }
        if let Some(names) = &self.filters {
            lines += &format!("filters = {}\n", toml::Value::from(names.clone()));
        }
        for (plugin, settings) in &changed.settings {
            if self.settings.contains_key(plugin) {
                lines += &format!("settings.{} = {}\n", toml_key(plugin), settings.shown()?);
            }
        }
        Ok(if lines.is_empty() { lines } else { format!("[routes.{}]\n{lines}", toml_key(name)) })
    }
}
