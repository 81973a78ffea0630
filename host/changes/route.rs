//! Writes a change to one route into the files.

use std::path::PathBuf;
use std::sync::Arc;

use anyhow::{Context, Result};
use indexmap::IndexMap;
use serde_json::Value as Json;
use toml_edit::{InlineTable, Item, Table, TableLike};

use super::feed_file::{self, FeedChange};
use super::toml_values::set;
use crate::config::{Route, read_text};
use crate::inspect::Candidate;
use crate::root_config::{Config, Edit};

/// A route's own feed configuration is written into this folder.
pub(super) const OWN_FEEDS: &str = "feeds";

/// Whatever a change leaves out stays as it is.
#[derive(Default)]
pub(crate) struct RouteChange {
    pub filters: Option<Vec<String>>,
    /// These two are for the feeds that name none. An empty name stands for no plugin.
    pub builder: Option<String>,
    pub writer: Option<String>,
    /// Each plugin has its keys to set. One with no value is taken out of the route's table.
    pub settings: IndexMap<String, IndexMap<String, Option<Json>>>,
    /// This text takes the place of the whole feed configuration.
    pub feed_file: Option<String>,
    pub feeds: Vec<FeedChange>,
    /// If true, a feed configuration that others use too is changed for all. Otherwise the route gets a copy.
    pub shares_feeds: bool,
}

impl From<&Candidate> for RouteChange {
    fn from(Candidate { filters, settings, feeds, .. }: &Candidate) -> Self {
        let keys = |members: &serde_json::Map<_, _>| {
            members.clone().into_iter().map(|(key, value)| (key, Some(value))).collect()
        };
        let settings = settings.iter().map(|(plugin, members)| (plugin.clone(), keys(members))).collect();
        Self { filters: filters.clone(), settings, feed_file: feeds.clone(), ..Self::default() }
    }
}

/// Names the other routes, and the templates, that have the same file for their feed configuration.
pub(crate) fn sharing_feeds<'a>(config: &'a Config, name: &str) -> (Vec<&'a String>, Vec<&'a String>) {
    let is_same = |other: &Route| Arc::ptr_eq(&other.feeds.rules, &config.routes[name].feeds.rules);
    let routes = config.routes.iter().filter(|(own, route)| *own != name && is_same(route));
    let templates = config.templates.iter().filter(|(_, template)| is_same(template));
    (routes.map(|(name, _)| name).collect(), templates.map(|(name, _)| name).collect())
}

impl RouteChange {
    /// `config` must be as the files have it.
    pub fn edit(&self, config: &Config, name: &str) -> Result<Edit> {
        let (route, mut edit) = (config.route(name).map_err(anyhow::Error::msg)?, Edit::default());
        let own_feeds = self.edit_feeds(config, name, &mut edit)?;
        edit.change_toml(route.table.file(), |document| {
            let table = document
                .get_mut("routes")
                .and_then(|all| all.as_table_like_mut()?.get_mut(name)?.as_table_like_mut());
            let table = table.context("the route's file has changed since it was read: try again")?;
            let filters = self.filters.clone().map(Json::from);
            let [feeds, builder, writer] =
                [&own_feeds, &self.builder, &self.writer].map(|text| text.clone().map(Json::from));
            for (key, value) in
                [("feeds", feeds), ("filters", filters), ("builder", builder), ("writer", writer)]
            {
                value.map(|value| set(table, key, &value)).transpose()?;
            }
            self.settings.iter().try_for_each(|(plugin, keys)| edit_settings(table, plugin, keys))
        })?;
        Ok(edit)
    }

    /// Gives the name of a new file, if the route is to have one.
    fn edit_feeds(&self, config: &Config, name: &str, edit: &mut Edit) -> Result<Option<String>> {
        if self.feed_file.is_none() && self.feeds.is_empty() {
            return Ok(None);
        }
        let changed =
            |text: &str| feed_file::changed(self.feed_file.as_deref().unwrap_or(text), &self.feeds).map(Some);
        let file = config.routes[name].written.feeds.as_ref().map(|file| config.dir.join(file));
        let (routes, templates) = sharing_feeds(config, name);
        if let Some(file) =
            file.as_ref().filter(|_| self.shares_feeds || routes.is_empty() && templates.is_empty())
        {
            return edit.change_text(file, changed).map(|()| None);
        }
        let read =
            |file: PathBuf| read_text(&file).map_err(|why| anyhow::anyhow!("{} {why}", file.display()));
        let text = file.map_or_else(|| Ok(feed_file::EVERY_KIND.into()), read)?;
        let numbered = (2..).map(|number| format!("{OWN_FEEDS}/{name}-{number}.json"));
        let mut names = std::iter::once(format!("{OWN_FEEDS}/{name}.json")).chain(numbered);
        let own = names.find(|file| config.dir.join(file).symlink_metadata().is_err()).unwrap_or_default();
        edit.set_text(&config.dir.join(&own), changed(&text)?)?;
        Ok(Some(own))
    }
}

fn edit_settings(
    route: &mut dyn TableLike,
    plugin: &str,
    keys: &IndexMap<String, Option<Json>>,
) -> Result<()> {
    let mut dotted = Table::new();
    dotted.set_dotted(true);
    let all = inner_table(route, "settings", Item::Table(dotted))?;
    let own = inner_table(all, plugin, toml_edit::value(InlineTable::new()))?;
    let count = own.len();
    for (key, value) in keys {
        match value {
            Some(value) => set(own, key, value)?,
            None => _ = own.remove(key),
        }
    }
    if own.is_empty() {
        all.remove(plugin);
    } else if own.len() != count {
        // The space before the closing brace belongs to whichever value was last.
        all.get_mut(plugin)
            .and_then(Item::as_inline_table_mut)
            .filter(|own| !own.to_string().contains('#'))
            .map(InlineTable::fmt);
    }
    Ok(())
}

fn inner_table<'a>(outer: &'a mut dyn TableLike, key: &str, new: Item) -> Result<&'a mut dyn TableLike> {
    if !outer.contains_key(key) {
        outer.insert(key, new);
    }
    outer.get_mut(key).and_then(Item::as_table_like_mut).with_context(|| format!("\"{key}\" is no table"))
}
