//! What the supervisor knows at one moment, and the status that an admin gets from it.

use std::collections::BTreeMap;
use std::sync::Arc;

use anyhow::Result;
use serde_json::{Map, Value, json};
use tracing::{error, info, warn};

use super::{Handle, PluginStatus};
use crate::config::{Config, Problems};
use crate::journal::CursorId;
use crate::model::{Monitor, StageId, StageKind};

pub(crate) struct Snapshot {
    /// The one in force.
    pub config: Arc<Config>,
    /// Why that is not the one on disk.
    pub config_error: Option<Problems>,
    pub monitors: BTreeMap<StageId, Monitor>,
    pub plugins: BTreeMap<String, PluginStatus>,
    /// Whether start-up is over.
    pub ready: bool,
}

impl Snapshot {
    pub(super) fn new(config: Arc<Config>) -> Self {
        Self { config, config_error: None, monitors: BTreeMap::new(), plugins: BTreeMap::new(), ready: false }
    }

    pub(super) fn log_changes(&self, before: &Self) {
        let (config, earlier) = (&self.config, &before.config);
        if !Arc::ptr_eq(config, earlier) {
            info!("the configuration is reloaded");
            let fixed =
                [("server", config.server != earlier.server), ("journal", config.journal != earlier.journal)];
            for (section, _) in fixed.into_iter().filter(|(_, changed)| *changed) {
                warn!("[{section}] has changed, and that takes a restart");
            }
        }
        if self.config_error != before.config_error {
            for line in self.config_error.iter().flat_map(Problems::lines) {
                error!("the last good configuration stays in force: {line}");
            }
        }
        for (name, plugin) in &self.plugins {
            let was = before.plugins.get(name);
            match (&plugin.error, &plugin.digest) {
                (Some(error), _) if was.is_none_or(|was| was.error != plugin.error) => {
                    error!("plugin \"{name}\": {error}")
                }
                (None, Some(digest))
                    if plugin.is_file && was.is_none_or(|was| was.digest != plugin.digest) =>
                {
                    info!("plugin \"{name}\" is loaded ({digest:.12})");
                }
                _ => {}
            }
        }
    }
}

impl Handle {
    /// The body of `/admin/status`.
    pub async fn status(&self) -> Result<Value> {
        let (snapshot, journal) = (self.snapshot(), &self.journal);
        let parked = journal.parked_counts().await?;
        let mut stages = StageKind::ALL.map(|_| Map::new());
        for (id, monitor) in &snapshot.monitors {
            let (state, error) = monitor.state();
            let (parked, retrying) = parked.get(id).copied().unwrap_or_default();
            let mut status = json!({"state": state, "error": error, "parked": parked, "retrying": retrying});
            // Each cursor is read before its head, so that a lag is never negative.
            match (id.kind, snapshot.config.sinks.get(&id.name)) {
                (StageKind::Route, _) => {
                    let cursor = journal.cursor(CursorId::on_events(id)).await?.seq;
                    let counts = monitor.counts();
                    status["cursor"] = cursor.0.into();
                    status["lag"] = (journal.event_head().await?.0 - cursor.0).into();
                    status["entries"] = journal.entry_head(&id.name).await?.0.into();
                    status["dropped"] = counts.dropped.into();
                    status["unrouted"] = json!(counts.unrouted);
                }
                (StageKind::Sink, Some(sink)) => {
                    let cursor = journal.cursor(CursorId::on_entries(id, &sink.route)).await?.seq;
                    status["route"] = sink.route.as_str().into();
                    status["cursor"] = cursor.0.into();
                    status["lag"] = (journal.entry_head(&sink.route).await?.0 - cursor.0).into();
                }
                _ => {}
            }
            stages[id.kind as usize].insert(id.name.clone(), status);
        }
        let [sources, routes, sinks] = stages;
        let config_error = snapshot.config_error.as_ref().map(Problems::to_string);
        Ok(json!({
            "version": env!("CARGO_PKG_VERSION"),
            "config": {"state": if config_error.is_some() { "stale" } else { "loaded" }, "error": config_error},
            "journal": {"events": journal.event_head().await?, "parked": parked.values().map(|(all, _)| all).sum::<i64>()},
            "sources": sources,
            "routes": routes,
            "plugins": snapshot.plugins,
            "readers": {},
            "sinks": sinks,
        }))
    }
}
