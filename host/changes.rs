//! Prepares the changes that commands and the console make to routes and plugins, and the way back.

mod differences;
mod feed_file;
mod plugin_files;
mod revert;
mod route;
mod scope;
mod toml_values;

use anyhow::{Result, ensure};

pub(crate) use differences::{
    Difference, Listed, changed_lines, differences, feed_differences, listed_version, may_be_secret,
};
pub(crate) use feed_file::FeedChange;
pub(crate) use plugin_files::{KeptPlugin, upload_target};
pub(crate) use revert::Revert;
pub(crate) use route::{RouteChange, sharing_feeds};
pub(crate) use scope::require_within_scope;

use crate::backup::blocking;
use crate::config::Problems;
use crate::root_config::Config;
use crate::supervisor::{Catalog, find_plugins};

/// Names the routes that `after` adds or changes.
pub(crate) fn changed_routes(before: Option<&Config>, after: &Config) -> Vec<String> {
    let is_changed = |name: &&String| {
        before.is_none_or(|before| {
            let (route, rules) = (&after.routes[*name], after.routes[*name].feeds.rules.values());
            let mut builders = rules.filter_map(|rule| route.builder_of(rule));
            before.is_changing(name, after)
                || builders.any(|own| before.plugins.get(&own.name) != after.plugins.get(&own.name))
        })
    };
    after.routes.keys().filter(is_changed).cloned().collect()
}

/// Fails unless these routes' plugins are there, and take their settings.
pub(crate) async fn try_plugins(config: &Config, routes: &[String], mut catalog: Catalog) -> Result<()> {
    let (mut config, dirs) = (config.clone(), config.plugin_dirs.clone());
    config.routes = routes.iter().filter_map(|name| config.routes.swap_remove_entry(name)).collect();
    config.sinks.retain(|_, sink| config.routes.contains_key(&sink.reads.route));
    let files = blocking(move || Ok(find_plugins(&dirs))).await?;
    let problems = catalog.resolve_fully(&config, &files, &[]).await.blocking_problems();
    ensure!(problems.is_empty(), Problems(problems));
    Ok(())
}
