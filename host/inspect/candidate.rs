//! A route as it would be after a change that an admin is thinking of.

use std::path::{Path, PathBuf};

use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use serde_json::{Map, Value as Json};
use utoipa::ToSchema;

use crate::config::{Document, Feeds, PluginName, Problems, Route, Settings, toml_key};

/// What is left out stays as it is.
#[derive(Default, Serialize, Deserialize, ToSchema)]
#[serde(default, deny_unknown_fields)]
pub(crate) struct Candidate {
    /// In place of the route's own `filters`. Those of its feed configuration still run first.
    pub filters: Option<Vec<String>>,
    /// By plugin: settings to lay over those of now, key by key.
    #[schema(value_type = HashMap<String, Object>)]
    pub settings: IndexMap<String, Map<String, Json>>,
    /// The text of another feed configuration.
    pub feeds: Option<String>,
    /// Files `NAME.wasm` on the router's machine, in place of the plugins of those names.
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
            changed.own_filters = names
                .iter()
                .map(|name| PluginName { name: name.clone(), place: route.place.clone() })
                .collect();
        }
        for (plugin, more) in &self.settings {
            changed.settings.entry(plugin.clone()).or_default().merge(&Settings::new(more.clone()));
        }
        Ok(changed)
    }

    /// The lines that make it so, in place of those with the same keys.
    pub fn lines(&self, name: &str, changed: &Route) -> Result<String, String> {
        let mut lines = Vec::from_iter(
            self.filters.as_ref().map(|names| format!("filters = {}", toml::Value::from(names.clone()))),
        );
        for (plugin, settings) in
            changed.settings.iter().filter(|(plugin, _)| self.settings.contains_key(*plugin))
        {
            lines.push(format!("settings.{} = {}", toml_key(plugin), settings.shown()?));
        }
        Ok(if lines.is_empty() {
            String::new()
        } else {
            format!("[routes.{}]\n{}\n", toml_key(name), lines.join("\n"))
        })
    }
}
