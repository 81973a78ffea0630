//! What the supervisor knows at one moment, and the status that an admin gets from it.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use jiff::Timestamp;

use tracing::{error, info, warn};

use super::Handle;
use super::cluster::{Report, describe_nodes, lease_name};
use super::reload::Reloads;
use crate::config::Problems;
use crate::journal::{CursorId, Lease, Node};
use crate::model::status::{
    Activity, ConfigStatus, JournalStatus, LoadState, PluginStatus, StageStatus, Status,
};
use crate::model::{Monitor, Seq, StageId, StageKind, State};
use crate::plugins::Bundled;
use crate::root_config::Config;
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
            let (module, origin, kinds) = (name.to_owned(), Some("bundled".into()), vec![role]);
            let state = LoadState::Unused;
            (name.to_owned(), PluginStatus { state, module, origin, kinds, ..PluginStatus::default() })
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
    /// Joins what the stages say of themselves, on whichever node, with what the journal knows.
    pub async fn status(&self) -> Result<Status> {
        let (snapshot, journal) = (self.snapshot(), &self.journal);
        let (config, parked, nodes) =
            (&snapshot.config, journal.parked_counts().await?, journal.nodes().await?);
        let reports: Vec<Report> = nodes.iter().map(Report::read).collect();
        let activity = |id: &StageId| self.activity(&snapshot, id, &nodes, &reports);
        let stage = |id: &StageId| {
            let (all, retrying) = parked.get(id).copied().unwrap_or_default();
            let (parked, retrying) = (Some(all.unsigned_abs()), Some(retrying.unsigned_abs()));
            StageStatus { activity: activity(id), parked, retrying, ..StageStatus::default() }
        };
        let error = snapshot.config_error.as_ref().map(Problems::to_string);
        let mut status = Status {
            version: env!("CARGO_PKG_VERSION").into(),
            config: ConfigStatus {
                state: if error.is_some() { LoadState::Stale } else { LoadState::Loaded },
                error,
            },
            plugins: snapshot.plugins.clone(),
            nodes: journal
                .is_shared()
                .then(|| describe_nodes(&nodes, &reports, &Report::of(&snapshot), journal.instance())),
            ..Status::default()
        };
        // Each cursor is read before its head, so that a lag is never negative.
        for id in snapshot.monitors.keys() {
            let (mut own, name) = (stage(id), id.name.clone());
            if id.kind == StageKind::Source {
                own.backfills = Some(journal.unfinished_backfills(&name).await?.unsigned_abs());
                status.sources.insert(name, own);
            } else if id.kind == StageKind::Route {
                let cursor = journal.cursor(CursorId::on_events(id)).await?.seq;
                own.set_lag(cursor, journal.event_head().await?, journal.event_time_after(cursor).await?);
                own.entries = Some(journal.entry_head(&name).await?.0.unsigned_abs());
                let faults = config.routes.get(&name).map(|route| config.sync_warnings(route).join("\n"));
                own.activity.warning = faults.filter(|faults| !faults.is_empty()).or(own.activity.warning);
                status.routes.insert(name, own);
            } else if id.kind == StageKind::Sink {
                status.sinks.insert(name, own);
            }
        }
        for (id, reader) in config.consumers() {
            let (section, state) = match id.kind {
                StageKind::Reader => (&mut status.readers, State::Active),
                _ => (&mut status.sinks, State::Starting),
            };
            let activity = Activity { state, ..Activity::default() };
            let own =
                section.entry(id.name.clone()).or_insert(StageStatus { activity, ..StageStatus::default() });
            let (route, cursor) = (&reader.route, reader.passed(journal, &id).await?);
            own.route = Some(route.clone());
            own.set_lag(
                cursor,
                journal.entry_head(route).await?,
                journal.entry_time_after(route, cursor).await?,
            );
        }
        status.journal = JournalStatus {
            activity: activity(&StageKind::Upkeep.named("")),
            events: journal.event_head().await?.0.unsigned_abs(),
            parked: parked.values().map(|(all, _)| all.unsigned_abs()).sum(),
            pending_erasures: journal.pending_erasures().await?.unsigned_abs(),
            bytes: journal.size().await?.unsigned_abs(),
        };
        Ok(status)
    }

    /// Gives what a stage says of itself on the node that holds its lease.
    fn activity(&self, snapshot: &Snapshot, id: &StageId, nodes: &[Node], reports: &[Report]) -> Activity {
        let mut own = snapshot.monitors.get(id).map(Monitor::activity).unwrap_or_default();
        let lease = lease_name(&snapshot.config, id);
        if let Some((node, report)) =
            nodes.iter().zip(reports).find(|(node, _)| node.leases.contains_key(&lease))
        {
            let theirs =
                report.stages.get(&id.in_full()).filter(|_| node.instance != self.journal.instance());
            return Activity { node: Some(node.name.clone()), ..theirs.cloned().unwrap_or(own) };
        } else if own.state == State::Standby && id.kind == StageKind::Sink {
            let named = snapshot.config.sinks.get(&id.name).and_then(|sink| sink.node.as_ref());
            let absent = named.filter(|name| nodes.iter().all(|node| node.name != **name));
            own.error = absent.map(|name| format!("it waits for the node \"{name}\""));
        }
        own
    }
}

impl StageStatus {
    /// `oldest` is the time of the first item beyond the cursor.
    fn set_lag(&mut self, cursor: Seq, head: Seq, oldest: Option<Timestamp>) {
        let millis = oldest.map_or(0, |time| Timestamp::now().duration_since(time).as_millis().max(0));
        (self.cursor, self.lag, self.lag_seconds) =
            (Some(cursor), Some(head.0 - cursor.0), Some(millis as f64 / 1000.0));
    }
}
