//! Holds what the supervisor knows at one moment, and makes an admin's status from it.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::sync::{Arc, OnceLock};

use anyhow::Result;
use tracing::{error, info, warn};

use super::Handle;
use super::cluster::{Report, describe_nodes, lease_name};
use super::lags::Lags;
use super::probes::Probes;
use super::reload::{PluginFiles, Reloads};
use crate::config::Problems;
use crate::formats::problem::Problem;
use crate::journal::{CursorId, Lease, Node};
use crate::model::status::{
    Activity, ConfigStatus, EpochStatus, JournalStatus, LoadState, PluginStatus, StageStatus, Status,
};
use crate::model::text::{brief, causes, did_you_mean};
use crate::model::{Monitor, StageId, StageKind, State};
use crate::plugins::Bundled;
use crate::root_config::Config;
use crate::routing::{Plan, RouteState};

pub(crate) struct Snapshot {
    /// This configuration is in force.
    pub config: Arc<Config>,
    /// These problems keep the configuration on disk from taking its place.
    pub config_error: Option<Problems>,
    /// The history has the configuration in force under this number.
    pub version: Option<u64>,
    pub monitors: BTreeMap<StageId, Monitor>,
    pub plugins: BTreeMap<String, PluginStatus>,
    /// Only the routes whose plugins are loaded have a plan.
    pub plans: BTreeMap<String, Plan>,
    /// The last change to each of these routes widened it, as the text says.
    pub widened: BTreeMap<String, String>,
    /// These routes are held on this node, with these files in the plugin folders.
    pub held: BTreeSet<String>,
    /// These routes are to run by their `plans`, on this node or another.
    pub(super) running_routes: BTreeSet<String>,
    pub plugin_files: PluginFiles,
    pub(super) missing_sites: Vec<String>,
    pub reloads: Reloads,
    /// This is true once start-up is over.
    pub ready: bool,
    /// This node has a use for the leases named in `can_run`, and its stages run under `leases`.
    pub(super) can_run: BTreeSet<String>,
    pub(super) leases: BTreeSet<Lease>,
    pub(super) probes: Probes,
    pub(super) digests: OnceLock<BTreeMap<String, String>>,
}

impl Snapshot {
    pub(super) fn new(config: Arc<Config>) -> Self {
        Self {
            config,
            config_error: None,
            version: None,
            monitors: BTreeMap::new(),
            plugins: BTreeMap::new(),
            plans: BTreeMap::new(),
            widened: BTreeMap::new(),
            held: BTreeSet::new(),
            running_routes: BTreeSet::new(),
            plugin_files: Ok(BTreeMap::new()),
            missing_sites: Vec::new(),
            reloads: Reloads::default(),
            ready: false,
            can_run: BTreeSet::new(),
            leases: BTreeSet::new(),
            probes: Probes::default(),
            digests: OnceLock::new(),
        }
    }

    pub fn stage_named(&self, kind: StageKind, name: &str) -> Result<StageId, Problem> {
        let readers = self.config.readers.keys().map(|name| StageKind::Reader.named(name));
        let known: Vec<StageId> =
            self.monitors.keys().cloned().chain(readers).filter(|known| known.kind == kind).collect();
        known.iter().find(|known| known.name == name).cloned().ok_or_else(|| {
            let hint = did_you_mean(name, known.iter().map(|known| known.name.as_str()));
            Problem::not_found(format!("there is no {} \"{}\"{hint}", kind.as_str(), brief(name)))
        })
    }

    /// Includes the bundled plugins that nothing uses, and that are therefore not loaded.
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
            if config.server != earlier.server {
                warn!("[server] has changed, and that takes a restart");
            }
            if config.journal != earlier.journal {
                warn!("[journal] has changed, and that takes a restart");
            }
        }
        if !Arc::ptr_eq(config, earlier) || before.monitors.is_empty() {
            let is_first = before.monitors.is_empty();
            let known =
                if is_first { Vec::new() } else { [earlier.warnings.clone(), earlier.doubts()].concat() };
            let known: HashSet<&String> = known.iter().map(|warning| &warning.message).collect();
            let warnings = [config.warnings.clone(), config.doubts()].concat();
            warnings
                .iter()
                .filter(|warning| !known.contains(&warning.message))
                .for_each(|warning| warn!("{warning}"));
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
            let has_new_error = was.is_none_or(|was| was.error != plugin.error);
            let is_news =
                plugin.is_file && (has_new_error || was.is_some_and(|was| was.digest != plugin.digest));
            match (&plugin.error, &plugin.digest) {
                (Some(error), _) if has_new_error => error!("plugin \"{name}\": {error}"),
                (None, Some(digest)) if is_news => info!("plugin \"{name}\" is loaded ({digest:.12})"),
                _ => {}
            }
        }
    }
}

impl Handle {
    /// Gives as much as can be told, whatever is wrong with the journal.
    pub async fn status_anyhow(&self) -> Status {
        let error = match self.status().await {
            Ok(status) => return status,
            Err(error) => causes(&error),
        };
        let snapshot = self.snapshot();
        let mut status = self.status_of_files(&snapshot);
        for (id, monitor) in &snapshot.monitors {
            let section = match id.kind {
                StageKind::Source => &mut status.sources,
                StageKind::Route => &mut status.routes,
                StageKind::Sink => &mut status.sinks,
                StageKind::Sync => &mut status.sync,
                _ => continue,
            };
            section.insert(
                id.name.clone(),
                StageStatus { activity: monitor.activity(), ..StageStatus::default() },
            );
        }
        let error = Some(format!("{error}. So this status has no lags, counts or clients"));
        status.journal.activity = Activity { state: State::Retrying, error, ..Activity::default() };
        status
    }

    fn status_of_files(&self, snapshot: &Snapshot) -> Status {
        let error = snapshot.config_error.as_ref().map(Problems::to_string);
        Status {
            version: env!("CARGO_PKG_VERSION").into(),
            config: ConfigStatus {
                state: if error.is_some() { LoadState::Stale } else { LoadState::Loaded },
                error,
                version: snapshot.version,
                warnings: snapshot.config.warnings.iter().map(ToString::to_string).collect(),
                missing_sites: snapshot.missing_sites.clone(),
            },
            plugins: snapshot.plugins.clone(),
            backup: snapshot.config.backup.as_ref().map(|config| self.backups.status(config)),
            ..Status::default()
        }
    }

    /// Joins what the stages say of themselves, on whichever node, with what the journal knows.
    pub async fn status(&self) -> Result<Status> {
        let (snapshot, journal) = (self.snapshot(), &self.journal);
        let config = &snapshot.config;
        let (parked, nodes) = (journal.parked_counts().await?, journal.nodes().await?);
        let reports: Vec<Report> = nodes.iter().map(Report::read).collect();
        let activity = |id: &StageId| self.activity(&snapshot, id, &nodes, &reports);
        let describe = || describe_nodes(&nodes, &reports, &Report::of(&snapshot), journal.instance());
        let mut status =
            Status { nodes: journal.is_shared().then(describe), ..self.status_of_files(&snapshot) };
        let mut lags = Lags::new(journal).await?;
        let (depths, mut location_faults) = tokio::join!(snapshot.depths(), snapshot.location_faults());
        let in_backfill: HashSet<String> = journal.routes_in_backfill().await?.into_iter().collect();
        // Each cursor is read before its head, so that a lag is never negative.
        let (cursors, mut consumers) = (journal.cursors().await?, Vec::new());
        for (id, reader) in config.consumers() {
            consumers.push((reader.passed_among(&cursors, journal, &id).await?, id, &reader.route));
        }
        let (event_head, entry_heads) = (journal.event_head().await?, journal.entry_heads().await?);
        let entry_head = |route: &String| entry_heads.get(route).copied().unwrap_or_default();
        let wrong = journal.wrong_selectors().await?;
        for id in snapshot.monitors.keys() {
            let (all, retrying) = parked.get(id).copied().unwrap_or_default();
            let (parked, retrying) = (Some(all.unsigned_abs()), Some(retrying.unsigned_abs()));
            let (name, activity) = (id.name.clone(), activity(id));
            let mut stage = StageStatus { activity, parked, retrying, ..StageStatus::default() };
            if id.kind == StageKind::Source {
                stage.backfills = Some(journal.unfinished_backfills(&name).await?.unsigned_abs());
                stage.waiting = depths.get(&name).copied();
                status.sources.insert(name, stage);
            } else if id.kind == StageKind::Route {
                let cursor = cursors.get(CursorId::on_events(id));
                lags.fill_in(&mut stage, None, cursor.seq, event_head).await?;
                stage.backfills = in_backfill.contains(&name).then_some(1);
                stage.entries = Some(entry_head(&name).0.unsigned_abs());
                let (mut state, plan) = (cursor.read::<RouteState>()?, snapshot.plans.get(&name));
                state.account_for(&wrong, cursor.seq);
                let of_locations = location_faults.remove(&name).unwrap_or_default();
                stage.needs_admin = state.maybe_lost.is_some() || !of_locations.is_empty();
                stage.activity.add_warnings(of_locations);
                let of_plan = plan.and_then(|plan| plan.selector_warning(&wrong));
                stage.activity.add_warnings(of_plan.into_iter().chain(state.warning(&name)));
                let trusted = plan.into_iter().flat_map(|plan| plan.trusted_selectors(&wrong));
                stage.selectors = Some(trusted.map(|(filter, _)| filter.name.clone()).collect());
                let faults =
                    config.routes.get(&name).into_iter().flat_map(|route| config.sync_warnings(route));
                stage.activity.add_warnings(snapshot.widened.get(&name).cloned().into_iter().chain(faults));
                status.routes.insert(name, stage);
            } else if id.kind == StageKind::Sink {
                status.sinks.insert(name, stage);
            } else if id.kind == StageKind::Sync {
                status.sync.insert(name, stage);
            } else if let (StageKind::Refresh, Some(source)) = (id.kind, status.sources.get_mut(&name)) {
                let failure =
                    stage.activity.error.map(|error| format!("`refresh` fails, and is tried again: {error}"));
                source.needs_admin = failure.is_some();
                source.activity.add_warnings(failure);
            }
        }
        for (cursor, id, route) in consumers {
            let (section, state) = match id.kind {
                StageKind::Reader => (&mut status.readers, State::Active),
                _ => (&mut status.sinks, State::Starting),
            };
            let activity = Activity { state, ..Activity::default() };
            let blank = StageStatus { activity, ..StageStatus::default() };
            let stage = section.entry(id.name.clone()).or_insert(blank);
            stage.route = Some(route.clone());
            lags.fill_in(stage, Some(route), cursor, entry_head(route)).await?;
        }
        self.visits.add_to(&mut status, journal, config, &entry_heads).await?;
        self.add_sync(&mut status, &snapshot, &cursors, &parked, &mut lags).await?;
        let troubles = journal.troubles().await?;
        status.journal = JournalStatus {
            activity: activity(&StageKind::Upkeep.named("")),
            events: event_head.0.unsigned_abs(),
            parked: parked.values().map(|(all, _)| all.unsigned_abs()).sum(),
            pending_erasures: journal.pending_erasures().await?.unsigned_abs(),
            bytes: journal.size().await?.unsigned_abs(),
            epoch: lags.epochs.last().map(|epoch| EpochStatus {
                number: epoch.number,
                began_at: epoch.began_at.into(),
                cause: epoch.cause.clone(),
            }),
            needs_admin: !troubles.for_admin.is_empty(),
        };
        status.journal.activity.add_warnings(troubles.for_admin.into_iter().chain(troubles.doubt));
        Ok(status)
    }

    /// Gives what a stage says of itself on the node that holds its lease.
    fn activity(&self, snapshot: &Snapshot, id: &StageId, nodes: &[Node], reports: &[Report]) -> Activity {
        let mut local = snapshot.monitors.get(id).map(Monitor::activity).unwrap_or_default();
        let lease = lease_name(&snapshot.config, id);
        let holder = nodes.iter().zip(reports).find(|(node, _)| node.leases.contains_key(&lease));
        if let Some((node, report)) = holder {
            let is_remote = node.instance != self.journal.instance();
            let remote = report.stages.get(&id.in_full()).filter(|_| is_remote);
            return Activity { node: Some(node.name.clone()), ..remote.cloned().unwrap_or(local) };
        } else if local.state == State::Standby && id.kind == StageKind::Sink {
            let named = snapshot.config.sinks.get(&id.name).and_then(|sink| sink.node.as_ref());
            let absent = named.filter(|name| nodes.iter().all(|node| node.name != **name));
            local.error = absent.map(|name| format!("it waits for the node \"{name}\""));
        }
        local
    }
}
