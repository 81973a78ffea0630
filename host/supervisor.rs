//! Keeps the stages that run in step with the configuration and the plugins on disk.

mod adopt;
mod backups;
mod cluster;
mod erase;
mod file_changes;
mod holds;
mod lags;
mod pause;
mod probes;
mod reload;
mod retire;
mod seek;
mod stage;
mod status;
mod sync;
mod upkeep;
mod visits;

use std::collections::{BTreeMap, BTreeSet};
use std::path::Path;
use std::sync::Arc;
use std::time::Duration;

use anyhow::{Context, Result};
use indexmap::IndexMap;
use tokio::sync::{mpsc, oneshot, watch};
use tokio_util::sync::CancellationToken;
use tokio_util::task::AbortOnDropHandle;

pub(crate) use reload::{Catalog, Notifier, PluginFiles, Readiness, Resolution, find_plugins};
pub(crate) use seek::{Moved, Target};
pub(crate) use status::Snapshot;
pub(crate) use visits::Visits;

use crate::formats::problem::Problem;
use crate::journal::{Journal, Lease, Signal};
use crate::model::{Monitor, Seq, StageId, StageKind};
use crate::plugins::{Plugin, Runtime, Versions};
use crate::root_config::{Config, History};
use crate::routing::Dispatcher;
use crate::sync::{Sites, Stores, syncable};
use adopt::{Choice, STILL_FOR};
use backups::Backups;
use cluster::{Share, lease_name};
use holds::Holds;
use pause::Switch;
use reload::{Keeper, Watcher};
use stage::{Shared, Stage, Work};
use upkeep::Upkeep;

/// This often, what waits or has failed is considered again.
const TICK: Duration = Duration::from_secs(1);

enum Command {
    Switch(StageId, Switch, oneshot::Sender<Result<()>>),
    Seek(StageId, Target, oneshot::Sender<Result<Moved, Problem>>),
    Park(StageId, Seq, oneshot::Sender<Result<(), Problem>>),
    Release(String, oneshot::Sender<bool>),
}

/// The API sees and steers the supervisor through this handle.
#[derive(Clone)]
pub(crate) struct Handle {
    pub journal: Journal,
    /// The configuration is read from this file.
    pub file: Arc<Path>,
    pub visits: Arc<Visits>,
    pub backups: Arc<Backups>,
    pub stores: Arc<Stores>,
    pub synced_sites: Arc<Sites>,
    snapshot: watch::Receiver<Arc<Snapshot>>,
    commands: mpsc::Sender<Command>,
    pub runtime: Arc<Runtime>,
    pub versions: Versions,
    pub history: History,
    /// Routes run on these threads of their own, so that no plugin can keep a request waiting.
    pub routing: tokio::runtime::Handle,
}

impl Handle {
    pub fn snapshot(&self) -> Arc<Snapshot> {
        self.snapshot.borrow().clone()
    }

    /// Returns once start-up is over.
    pub async fn wait_until_ready(&self) {
        let _ = self.snapshot.clone().wait_for(|snapshot| snapshot.ready).await;
    }

    pub async fn seek(&self, stage: StageId, target: Target) -> Result<Moved, Problem> {
        self.ask(|done| Command::Seek(stage, target, done)).await?
    }

    pub async fn park(&self, sink: StageId, seq: Seq) -> Result<(), Problem> {
        self.ask(|done| Command::Park(sink, seq, done)).await?
    }

    async fn ask<T>(&self, command: impl FnOnce(oneshot::Sender<T>) -> Command) -> Result<T> {
        let (done, result) = oneshot::channel();
        let _ = self.commands.send(command(done)).await;
        result.await.context("feedweir is stopping")
    }
}

pub(crate) struct Supervisor {
    journal: Journal,
    watcher: Watcher,
    catalog: Catalog,
    keeper: Keeper,
    /// The configuration in force is the last one that validated.
    config: Arc<Config>,
    /// These files are in the plugin folders of the configuration in force.
    plugin_files: PluginFiles,
    /// The `[journal]` of the first configuration holds until a restart.
    first_config: Arc<Config>,
    paused: BTreeSet<StageId>,
    holds: Holds,
    wrong_selectors: BTreeSet<String>,
    /// These routes were added live with no line `filters`, and wait for the file to be still.
    newcomers: BTreeSet<String>,
    /// This node holds these leases, by name. Outside a cluster it needs none, and runs every stage.
    leases: Option<BTreeMap<String, Lease>>,
    pub handle: Handle,
    shared: Shared,
    stages: BTreeMap<StageId, Stage>,
    snapshot: watch::Sender<Arc<Snapshot>>,
    commands: mpsc::Receiver<Command>,
}

impl Supervisor {
    pub async fn new(file: &Path, routing: tokio::runtime::Handle) -> Result<Self> {
        let path = file.to_owned();
        let watcher = tokio::task::spawn_blocking(move || Watcher::start(&path)).await??;
        let config = watcher.on_disk.borrow().config.clone()?;
        let plugin_files = watcher
            .plugins
            .borrow()
            .get(&config.plugin_dirs)
            .cloned()
            .context("the plugin folders do not answer")?;
        let journal = Journal::open(&config.journal.database).await?;
        Backups::catch_up_at_start(&journal, config.backup.as_ref()).await;
        let runtime = Runtime::new(Some(&config.journal.cache_dir), &config.plugin_dirs)?;
        let versions = Versions(config.journal.versions_dir());
        let (mut catalog, keeper) =
            (Catalog::new(runtime.clone(), routing.clone()), Keeper::new(versions.clone()));
        catalog.kept = versions.last_good();
        let (snapshot, seen) = watch::channel(Arc::new(Snapshot::new(config.clone())));
        let (send, commands) = mpsc::channel(16);
        let handle = Handle {
            journal: journal.clone(),
            file: file.into(),
            visits: Arc::default(),
            backups: Backups::new(&config.journal).into(),
            stores: Arc::default(),
            synced_sites: Arc::default(),
            snapshot: seen,
            commands: send,
            runtime,
            versions,
            history: watcher.history.clone(),
            routing: routing.clone(),
        };
        let shared = Shared {
            dispatcher: Dispatcher::start(&journal)?,
            threads: routing,
            stores: handle.stores.clone(),
        };
        let mut holds = Holds::default();
        holds.load(&journal).await?;
        journal.set_own_routes(holds.with_own_erasures(&config));
        handle.visits.load(&journal).await?;
        handle.visits.expect(&config);
        Ok(Self {
            holds,
            wrong_selectors: journal.wrong_selectors().await?,
            shared,
            newcomers: BTreeSet::new(),
            paused: journal.paused().await?,
            leases: journal.is_shared().then(BTreeMap::new),
            plugin_files,
            first_config: config.clone(),
            stages: BTreeMap::new(),
            journal,
            watcher,
            catalog,
            keeper,
            config,
            handle,
            snapshot,
            commands,
        })
    }

    /// Returns once every stage has stopped.
    pub async fn run(mut self, stop: CancellationToken) {
        let mut ticks = tokio::time::interval(TICK);
        let mut narrowings = self.journal.watch(Signal::Narrowings);
        let mut wrong_selectors = self.journal.watch(Signal::WrongSelectors);
        let mut clients = self.journal.watch(Signal::Clients);
        let (mut has_old_holds, mut has_old_selectors, mut has_old_clients) = (false, false, false);
        self.reconcile().await;
        let handle = self.handle.clone();
        let _saving = AbortOnDropHandle::new(tokio::spawn(async move {
            let Handle { visits, journal, .. } = &handle;
            tokio::join!(
                visits.keep_saving(journal),
                journal.keep_recording_disclosures(),
                handle.keep_backing_up()
            );
        }));
        let ((share, mut shares), leave) = (watch::channel(Share::default()), CancellationToken::new());
        let node = self.first_config.server.node.clone();
        let membership = cluster::run(self.handle.clone(), node, share, leave.clone());
        let membership = self.journal.is_shared().then(|| tokio::spawn(membership));
        loop {
            tokio::select! {
                () = stop.cancelled() => break,
                () = self.catalog.progress() => self.reconcile().await,
                Ok(()) = shares.changed(), if membership.is_some() => {
                    let Share { leases, paused } = shares.borrow_and_update().clone();
                    // The share may be from before a pause that was made here.
                    let latest = if leases.is_empty() { None } else { self.journal.paused().await.ok() };
                    (self.leases, self.paused) = (Some(leases), latest.unwrap_or(paused));
                    self.reconcile().await;
                }
                Ok(()) = self.watcher.on_disk.changed() => self.reconcile().await,
                Ok(()) = self.watcher.plugins.changed() => self.reconcile().await,
                Ok(()) = narrowings.changed(), if membership.is_some() && !has_old_holds => {
                    has_old_holds = self.holds.load(&self.journal).await.is_err();
                    self.reconcile().await;
                }
                Ok(()) = wrong_selectors.changed(), if !has_old_selectors => match self.journal.wrong_selectors().await {
                    Ok(wrong) if wrong == self.wrong_selectors => {}
                    Ok(wrong) => {
                        self.wrong_selectors = wrong;
                        self.reconcile().await;
                    }
                    Err(_) => has_old_selectors = true,
                },
                Ok(()) = clients.changed(), if membership.is_some() && !has_old_clients => {
                    self.journal.forget_cached_entries();
                    has_old_clients = self.handle.visits.load(&self.journal).await.is_err();
                    self.handle.visits.expect(&self.config);
                }
                _ = ticks.tick() => {
                    if std::mem::take(&mut has_old_clients) {
                        clients.mark_changed();
                    }
                    if std::mem::take(&mut has_old_selectors) {
                        wrong_selectors.mark_changed();
                    }
                    let _ = self.holds.save(&self.journal).await;
                    if std::mem::take(&mut has_old_holds) {
                        narrowings.mark_changed();
                    }
                    let may_start = !self.newcomers.is_empty()
                        && self.snapshot.borrow().config_error.is_none()
                        && self.watcher.on_disk.borrow().changed_at.elapsed() >= STILL_FOR;
                    if self.catalog.forget_old_failures() || may_start {
                        self.reconcile().await;
                    }
                }
                Some(command) = self.commands.recv() => match command {
                    Command::Switch(id, switch, done) => _ = done.send(self.switch(id, switch).await),
                    Command::Seek(id, target, done) => _ = done.send(self.seek(&id, target).await),
                    Command::Park(id, seq, done) => _ = done.send(self.park(&id, seq).await),
                    Command::Release(route, done) => _ = done.send(self.release(route).await),
                },
            }
        }
        Stage::stop_all(self.stages.into_values()).await;
        leave.cancel();
        futures_util::future::OptionFuture::from(membership).await;
    }

    async fn seek(&mut self, id: &StageId, target: Target) -> Result<Moved, Problem> {
        Stage::while_stopped(self.stages.get_mut(id), seek::seek(&self.journal, &self.config, id, target))
            .await
    }

    async fn park(&mut self, id: &StageId, seq: Seq) -> Result<(), Problem> {
        let error = self.stages.get(id).and_then(|stage| stage.monitor.activity().error);
        Stage::while_stopped(self.stages.get_mut(id), seek::park(&self.journal, &self.config, id, seq, error))
            .await
    }

    /// Works out what should run, and makes it so. With nothing changed it changes nothing.
    async fn reconcile(&mut self) {
        let Choice { resolution, error: config_error, waiting, recorded } = self.choose_config();
        self.catalog.adopt(&resolution);
        self.keeper.keep(&resolution, &self.plugin_files).await;
        let decided = recorded.as_ref().map(|own| &own.decided);
        let held = self.holds.review(&self.config, &self.plugin_files, decided.unwrap_or(&BTreeSet::new()));
        self.journal.set_own_routes(self.holds.with_own_erasures(&self.config));
        // If this fails it is tried again, and meanwhile no route can commit either.
        let _ = self.holds.save(&self.journal).await;

        let config = self.config.clone();
        self.handle.visits.expect(&config);
        let before = self.snapshot.borrow().clone();
        let plans = adopt::plans(&resolution, &before.plans);
        let held_names = held.keys().cloned().collect();
        let wanted = self.wanted_work(resolution.routes, resolution.sinks, held, waiting);
        let runnable = wanted.iter().filter(|(id, work)| self.can_run(id, work.as_ref()));
        let can_run = runnable.map(|(id, _)| lease_name(&config, id)).collect();
        let runs = wanted.iter().filter(|(_, work)| matches!(work, Some(Work::Route(_))));
        let running_routes = runs.map(|(id, _)| id.name.clone()).collect();
        for (name, sink) in &config.sinks {
            // This comes before any route runs. If it fails, the sink tries again.
            if !self.stages.contains_key(&StageKind::Sink.named(name)) {
                let _ = sink.place_if_new(&StageKind::Sink.named(name), &self.journal).await;
            }
        }
        self.run_stages(wanted).await;

        self.snapshot.send_replace(Arc::new(Snapshot {
            reloads: before.reloads.after(!Arc::ptr_eq(&config, &before.config), &resolution.plugins),
            monitors: self.stages.iter().map(|(id, stage)| (id.clone(), stage.monitor.clone())).collect(),
            leases: self.stages.values().filter_map(Stage::lease).collect(),
            ready: before.ready || !resolution.pending,
            plugins: resolution.plugins,
            widened: self.holds.warnings(),
            held: held_names,
            missing_sites: self.holds.missing_sites(&config),
            plugin_files: self.plugin_files.clone(),
            config_error,
            version: recorded.map_or(before.version, |own| own.version),
            plans,
            can_run,
            running_routes,
            ..Snapshot::new(config)
        }));
        // The log comes last, so that whoever reads of a reload finds it in force.
        self.snapshot.borrow().log_changes(&before);
    }

    /// Returns the work of every stage, which is `None` for one that goes on while a plugin is compiled.
    /// `held` and `waiting` give the reasons of the routes that must not run.
    fn wanted_work(
        &self,
        routes: IndexMap<String, Readiness>,
        mut processors: IndexMap<String, Readiness<Plugin>>,
        mut held: BTreeMap<String, String>,
        mut waiting: BTreeMap<String, String>,
    ) -> BTreeMap<StageId, Option<Work>> {
        let upkeep = Work::Upkeep(Upkeep::new(
            &self.config,
            &self.first_config.journal,
            &self.holds.missing_sites(&self.config),
        ));
        let mut wanted = BTreeMap::from([(StageKind::Upkeep.named(""), Some(upkeep))]);
        for (name, source) in &self.config.sources {
            let work = Work::Source(source.clone(), self.config.subscribers(name).collect());
            wanted.insert(StageKind::Source.named(name), Some(work));
            if let Some(source) =
                syncable(source).ok().filter(|own| own.refresh.is_some() && self.config.is_synced(name))
            {
                wanted.insert(StageKind::Refresh.named(name), Some(Work::Refresh(source.clone().into())));
            }
        }
        for (name, (sync, source)) in
            self.config.sync.keys().filter_map(|name| Some((name, self.config.sync_named(name)?)))
        {
            wanted.insert(
                StageKind::Sync.named(name),
                Some(Work::Sync(sync.clone().into(), source.clone().into())),
            );
        }
        for (name, readiness) in routes {
            let work = match (held.remove(&name), readiness, waiting.remove(&name)) {
                (Some(why), ..) => Some(Work::Paused(Some(why))),
                (_, Readiness::Blocked(problems), _) => Some(Work::Paused(Some(problems.lines().join("; ")))),
                (.., Some(why)) => Some(Work::Waiting(why)),
                (_, Readiness::Ready(mut plan), _) => {
                    // That makes it another plan, so the route starts again without a selector that was wrong.
                    plan.selectors.truncate(plan.trusted_selectors(&self.wrong_selectors).count());
                    Some(Work::Route(plan))
                }
                (_, Readiness::Waiting, _) => None,
            };
            wanted.insert(StageKind::Route.named(&name), work);
        }
        for (name, sink) in &self.config.sinks {
            let work = match processors.swap_remove(name) {
                None => Some(Work::Sink(sink.clone().into(), None)),
                Some(Readiness::Ready(processor)) => Some(Work::Sink(sink.clone().into(), Some(processor))),
                Some(Readiness::Blocked(problems)) => Some(Work::Paused(Some(problems.lines().join("; ")))),
                Some(Readiness::Waiting) => None,
            };
            wanted.insert(StageKind::Sink.named(name), work);
        }
        for (id, work) in &mut wanted {
            if self.paused.contains(id) && !matches!(work, Some(Work::Paused(_))) {
                *work = Some(Work::Paused(None));
            }
        }
        wanted
    }

    fn can_run(&self, id: &StageId, work: Option<&Work>) -> bool {
        let this_node = &self.first_config.server.node;
        match work.or_else(|| self.stages.get(id)?.work.as_ref()) {
            None | Some(Work::Paused(_) | Work::Waiting(_) | Work::Standby) => false,
            Some(Work::Sink(sink, _)) => sink.node.as_ref().is_none_or(|node| node == this_node),
            Some(_) => true,
        }
    }

    /// A stage whose work is not known yet goes on with what it has.
    async fn run_stages(&mut self, wanted: BTreeMap<StageId, Option<Work>>) {
        let with_lease = |(id, work): (StageId, Option<Work>)| {
            let held = |leases: &BTreeMap<String, Lease>| leases.get(&lease_name(&self.config, &id)).copied();
            let lease = self.leases.as_ref().map_or(Some(Lease::default()), held);
            match work {
                Some(Work::Paused(_) | Work::Waiting(_)) => (id, (work, None)),
                Some(_) if lease.is_none() => (id, (Some(Work::Standby), None)),
                _ => (id, (work, lease)),
            }
        };
        let wanted: BTreeMap<_, _> = wanted.into_iter().map(with_lease).collect();
        let outdated = |id: &StageId, stage: &mut Stage| {
            wanted.get(id).is_none_or(|(work, lease)| match work {
                None => stage.lease().is_some_and(|held| Some(held) != *lease),
                Some(_) => (work, *lease) != (&stage.work, stage.lease()),
            })
        };
        let outdated: Vec<(StageId, Stage)> = self.stages.extract_if(.., outdated).collect();
        let mut monitors: BTreeMap<_, _> =
            outdated.iter().map(|(id, stage)| (id.clone(), stage.monitor.clone())).collect();
        // Old stages stop before any new one starts, since it may have the table or the file of an old one.
        Stage::stop_all(outdated.into_iter().map(|(_, stage)| stage)).await;
        for (id, (work, lease)) in wanted {
            let journal = lease.map_or_else(|| self.journal.clone(), |lease| self.journal.leased(lease));
            let monitor = monitors.remove(&id).unwrap_or_else(|| Monitor::new(id.clone()));
            let start = || Stage::start(work, monitor, &journal, &self.shared);
            self.stages.entry(id).or_insert_with(start);
        }
    }
}
