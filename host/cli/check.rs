use std::path::{Path, PathBuf};

use anyhow::Result;
use futures_util::{FutureExt, StreamExt};
use serde_json::json;

use super::Reported;
use super::print::{self, Format};
use crate::config::{Settings, SyncClasses};
use crate::http::Listener;
use crate::model::text::{causes, count, printable};
use crate::model::{StageId, StageKind};
use crate::plugins::Runtime;
use crate::root_config::{Config, Reading};
use crate::sources::Tried;
use crate::supervisor::{Catalog, Readiness, Resolution, find_plugins};
use crate::sync::{Stores, syncable};

const CONNECTIONS_AT_ONCE: usize = 32;

#[derive(clap::Args)]
pub(super) struct Arguments {
    /// Also check that each class in this configuration of Sync 2.0 has a feed
    #[arg(long, value_name = "FILE")]
    sync: Option<PathBuf>,
    /// Also connect to each source and sink. Nothing is taken, sent or changed
    #[arg(long)]
    connect: bool,
    #[command(flatten)]
    format: Format,
}

pub(super) async fn run(file: &Path, Arguments { sync, connect, format }: Arguments) -> Result<()> {
    let Reading { config, problems, .. } = Reading::of(file);
    let (mut problems, mut warnings, mut connections) = (problems.lines(), Vec::new(), Vec::new());
    if let Some(config) = &config {
        let resolution = resolve(config).await?;
        problems.extend(resolution.blocking_problems().iter().map(ToString::to_string));
        for (name, plugin) in resolution.plugins.iter().filter(|(_, plugin)| plugin.used_by.is_empty()) {
            let message = plugin.error.as_ref().map(|error| format!("plugin \"{name}\": {error}"));
            problems.extend(match config.plugins.get(name) {
                Some(definition) => message.map(|message| definition.place.problem(message).to_string()),
                None => message.filter(|_| plugin.is_file).map(|message| printable(&message)),
            });
        }
        let tls_error = Listener::load_tls(&config.server).await.err();
        problems.extend(tls_error.map(|error| printable(&causes(&error))));
        warnings = find_warnings(config, &resolution);
        let routes: Vec<_> = config.routes.values().map(|route| &**route).collect();
        problems.extend(match sync.as_deref().map(SyncClasses::load) {
            Some(Ok(classes)) => {
                config.sync_faults(&classes, &routes).iter().map(|fault| printable(fault)).collect()
            }
            Some(Err(unread)) => unread.lines(),
            None => Vec::new(),
        });
        for (stage, found) in if connect { try_connections(config).await } else { Vec::new() } {
            let line = |text: &str| printable(&format!("{stage}: {text}"));
            match found {
                Ok(Tried { found, warnings: more }) => {
                    connections.push(line(&found));
                    warnings.extend(more.iter().map(|warning| line(warning)));
                }
                Err(error) => problems.push(line(&causes(&error))),
            }
        }
        // A database that cannot be reached has its own line.
        if connect && let Ok(faults) = config.location_faults().await {
            warnings.extend(
                faults.iter().map(|(route, fault)| printable(&format!("route \"{route}\": {fault}"))),
            );
        }
    }

    if format.json {
        print::json(
            &json!({"ok": problems.is_empty(), "problems": problems, "warnings": warnings, "connections": connections}),
        );
    } else {
        connections.iter().for_each(print::line);
        warnings.iter().for_each(|warning| eprintln!("warning: {warning}"));
        problems.iter().for_each(|problem| eprintln!("error: {problem}"));
        if let Some(config) = config.filter(|_| problems.is_empty()) {
            let sources = count(config.sources.len(), "source", "sources");
            let routes = count(config.routes.len(), "route", "routes");
            let sinks = count(config.sinks.len(), "sink", "sinks");
            let but = (!warnings.is_empty())
                .then(|| format!(" It has {}.", count(warnings.len(), "warning", "warnings")));
            print::line(format!(
                "{} is valid: {sources}, {routes}, {sinks}.{}",
                file.display(),
                but.unwrap_or_default()
            ));
        }
    }
    if problems.is_empty() { Ok(()) } else { Err(Reported.into()) }
}

async fn try_connections(config: &Config) -> Vec<(StageId, Result<Tried>)> {
    let sources = config.sources.iter().map(|(name, source)| {
        async move { (StageKind::Source.named(name), source.connector().try_connection(name).await) }
            .boxed_local()
    });
    let sinks = config.sinks.iter().map(|(name, sink)| {
        let tried = sink.try_connection();
        async move { (StageKind::Sink.named(name), tried.await.map(Tried::from)) }.boxed_local()
    });
    let (stores, sites) = (&Stores::default(), config.synced_sites());
    let synced = config.sources.iter().filter(|(name, _)| config.is_synced(name));
    let writes =
        synced.filter_map(|(name, source)| Some((name, syncable(source).ok()?))).map(|(name, source)| {
            let (store, has_sites) = (stores.of(name, source), !sites.is_empty());
            async move { (StageKind::Source.named(name), store.try_writes(has_sites).await) }.boxed_local()
        });
    let syncs = config.sync.keys().filter_map(|name| Some((name, config.sync_named(name)?)));
    let syncs = syncs.map(|(name, (sync, source))| {
        let store = stores.of(&sync.source, source);
        async move { (StageKind::Sync.named(name), sync.try_connection(&store).await) }.boxed_local()
    });
    let all = sources.chain(writes).chain(sinks).chain(syncs);
    futures_util::stream::iter(all).buffered(CONNECTIONS_AT_ONCE).collect().await
}

/// Loads and tries the plugins as `run` would.
async fn resolve(config: &Config) -> Result<Resolution> {
    Ok(catalog(config)?.resolve_fully(config, &find_plugins(&config.plugin_dirs), &[]).await)
}

pub(super) fn catalog(config: &Config) -> Result<Catalog> {
    Ok(Catalog::new(runtime(config)?, tokio::runtime::Handle::current()))
}

pub(super) fn runtime(config: &Config) -> Result<std::sync::Arc<Runtime>> {
    // The cache is not created here: it could end up belonging to someone other than the router's user.
    let cache = Some(config.journal.cache_dir.clone()).filter(|cache| cache.is_dir());
    Runtime::new(cache.as_deref(), &config.plugin_dirs)
}

/// Returns warnings about what is valid, but probably not what was meant.
fn find_warnings(config: &Config, resolution: &Resolution) -> Vec<String> {
    let mut warnings: Vec<String> =
        config.warnings.iter().chain(&config.doubts()).map(ToString::to_string).collect();
    warnings.extend(config.dead_links());
    for (route_name, route) in &config.routes {
        let faults = config.sync_warnings(route);
        warnings.extend(faults.iter().map(|fault| printable(&format!("route \"{route_name}\": {fault}"))));
        let Some(Readiness::Ready(plan)) = resolution.routes.get(route_name) else {
            continue;
        };
        let used = |name: &str| plan.plugins.iter().any(|plugin| plugin.name == name);
        for (plugin, Settings { place, .. }) in route.settings.iter().filter(|(plugin, _)| !used(plugin)) {
            let unused = format!("route \"{route_name}\" has settings for \"{plugin}\", but does not use it");
            warnings.push(place.problem(unused).to_string());
        }
    }
    let is_unread = |source: &&String| config.routes.values().all(|route| !route.sources.contains(source));
    let unread = config.sources.keys().filter(is_unread).filter(|source| !config.is_synced(source));
    warnings.extend(unread.map(|source| format!("no route takes the events of source \"{source}\"")));
    warnings
}
