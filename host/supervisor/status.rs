//! What the supervisor knows at one moment, and the status that an admin gets from it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use jiff::Timestamp;
use serde_json::{Value, json};
use tracing::{error, info, warn};

use super::cluster::{Report, describe_nodes, lease_name};
use super::reloads::Reloads;
use super::{Handle, PluginStatus};
use crate::config::{Config, Problems};
use crate::journal::{CursorId, Lease};
use crate::model::{Monitor, StageId, StageKind};
use crate::plugins::Bundled;
use crate::routing::Plan;

pub(crate) struct Snapshot {
    /// The one in force.
    pub config: Arc<Config>,
    /// Why that is not the one on disk.
    pub config_error: Option<Problems>,
    pub monitors: BTreeMap<StageId, Monitor>,
    pub plugins: BTreeMap<String, PluginStatus>,
    /// Of the routes whose plugins are loaded.
    pub plans: BTreeMap<String, Plan>,
    pub reloads: Reloads,
    /// Whether start-up is over.
    pub ready: bool,
    /// The names of the leases that this node has a use for, and those that its stages run under.
    pub(super) can_run: BTreeSet<String>,
    pub(super) leases: BTreeSet<Lease>,
    pub(super) digests: OnceLock<BTreeMap<String, String>>,
}

impl Snapshot {
    pub(super) fn new(config: Arc<Config>) -> Self {
        Self {
            config,
            config_error: None,
            monitors: BTreeMap::new(),
            plugins: BTreeMap::new(),
            plans: BTreeMap::new(),
            reloads: Reloads::default(),
            ready: false,
            can_run: BTreeSet::new(),
            leases: BTreeSet::new(),
            digests: OnceLock::new(),
        }
    }

    /// With the bundled ones that nothing uses, and that are not loaded.
    pub fn all_plugins(&self) -> BTreeMap<String, PluginStatus> {
        let unused = |Bundled { name, role, .. }| {
            let (module, origin, kinds) = (name.to_owned(), Some("bundled".into()), vec![role.word()]);
            (
                name.to_owned(),
                PluginStatus { state: "unused", module, origin, kinds, ..PluginStatus::default() },
            )
        };
        Bundled::ALL.into_iter().map(unused).chain(self.plugins.clone()).collect()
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
        if !Arc::ptr_eq(config, earlier) || before.monitors.is_empty() {
            for (name, route) in &config.routes {
                config.sync_warnings(route).iter().for_each(|fault| warn!("route \"{name}\": {fault}"));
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
        let config_error = snapshot.config_error.as_ref().map(Problems::to_string);
        let mut status = json!({
            "version": env!("CARGO_PKG_VERSION"),
            "config": {"state": if config_error.is_some() { "stale" } else { "loaded" }, "error": config_error},
            "journal": {}, "sources": {}, "routes": {}, "plugins": snapshot.plugins, "readers": {}, "sinks": {},
        });
        let nodes = journal.nodes().await?;
        let reports: Vec<Report> = nodes.iter().map(Report::read).collect();
        if journal.is_shared() {
            status["nodes"] =
                describe_nodes(&nodes, &reports, &Report::of(&snapshot), journal.instance()).into();
        }
        // Each cursor is read before its head, so that a lag is never negative.
        for (id, monitor) in &snapshot.monitors {
            let mut own = monitor.status();
            let lease = lease_name(&snapshot.config, id);
            if let Some((node, report)) =
                nodes.iter().zip(&reports).find(|(node, _)| node.leases.contains_key(&lease))
            {
                let theirs = report.stages.get(&id.in_full()).filter(|_| node.instance != journal.instance());
                own = theirs.cloned().unwrap_or(own);
                own["node"] = node.name.as_str().into();
            } else if own["state"] == "standby" && id.kind == StageKind::Sink {
                let named = snapshot.config.sinks.get(&id.name).and_then(|sink| sink.node.as_ref());
                let absent = named.filter(|name| nodes.iter().all(|node| node.name != **name));
                own["error"] = absent.map(|name| format!("it waits for the node \"{name}\"")).into();
            }
            if id.kind == StageKind::Upkeep {
                status["journal"] = own;
                continue;
            }
            let (all, retrying) = parked.get(id).copied().unwrap_or_default();
            add(&mut own, json!({"parked": all, "retrying": retrying}));
            if id.kind == StageKind::Route {
                let cursor = journal.cursor(CursorId::on_events(id)).await?.seq;
                let (lag, entries) =
                    (journal.event_head().await?.0 - cursor.0, journal.entry_head(&id.name).await?);
                add(
                    &mut own,
                    json!({"cursor": cursor, "lag": lag, "lag_seconds": age(journal.event_time_after(cursor).await?), "entries": entries}),
                );
                if let Some(faults) =
                    snapshot.config.routes.get(&id.name).map(|route| snapshot.config.sync_warnings(route))
                    && !faults.is_empty()
                {
                    own["warning"] = faults.join("\n").into();
                }
            } else if id.kind == StageKind::Source {
                own["backfills"] = journal.unfinished_backfills(&id.name).await?.into();
            }
            status[format!("{}s", id.kind.word())][&id.name] = own;
        }
        for (id, reader) in snapshot.config.consumers() {
            let own = &mut status[format!("{}s", id.kind.word())][&id.name];
            if own.is_null() {
                *own = json!({"state": if id.kind == StageKind::Reader { "active" } else { "starting" }, "error": null});
            }
            let cursor = journal.passed(&id, reader).await?;
            let lag = journal.entry_head(&reader.route).await?.0 - cursor.0;
            let seconds = age(journal.entry_time_after(&reader.route, cursor).await?);
            add(own, json!({"route": reader.route, "cursor": cursor, "lag": lag, "lag_seconds": seconds}));
        }
        let all_parked: i64 = parked.values().map(|(all, _)| all).sum();
        let (events, erasures) = (journal.event_head().await?, journal.pending_erasures().await?);
        add(
            &mut status["journal"],
            json!({"events": events, "parked": all_parked, "pending_erasures": erasures, "bytes": journal.size().await?}),
        );
        Ok(status)
    }
}

fn add(object: &mut Value, more: Value) {
    if let (Value::Object(object), Value::Object(more)) = (object, more) {
        object.extend(more);
    }
}

fn age(time: Option<Timestamp>) -> f64 {
    time.map_or(0.0, |time| Timestamp::now().duration_since(time).as_millis().max(0) as f64 / 1000.0)
}
