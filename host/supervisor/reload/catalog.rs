//! Finds, for each name that a route uses, a plugin that is known to work.

mod resolver;

use std::collections::{BTreeMap, BTreeSet, HashMap};
use std::path::PathBuf;
use std::sync::Arc;
use std::time::Duration;

use indexmap::IndexMap;
use tokio::sync::Notify;

use super::jobs::Jobs;
use super::plugin_folders::PluginFiles;
use crate::config::{Problem, Problems};
use crate::model::status::{LoadState, PluginStatus};
use crate::plugins::{KeptVersion, Module, Origin, Plugin, Runtime, Selecting};
use crate::root_config::Config;
use crate::routing::Plan;
use resolver::Resolver;

/// A plugin may have failed to start only because the machine was busy.
const TRY_AGAIN_AFTER: Duration = Duration::from_secs(30);

pub(crate) enum Readiness<T = Plan> {
    Ready(T),
    /// One of the stage's plugins is being compiled or tried.
    Waiting,
    Blocked(Problems),
}

#[derive(Default)]
pub(crate) struct Resolution {
    pub routes: IndexMap<String, Readiness>,
    /// Only the sinks that have a processor are here.
    pub sinks: IndexMap<String, Readiness<Plugin>>,
    pub plugins: BTreeMap<String, PluginStatus>,
    /// Each of these routes waits for this filter, of which it has no earlier version to go on with.
    pub new_filters: BTreeMap<String, String>,
    /// This is true while anything is still being compiled or tried.
    pub pending: bool,
    /// The routes use these versions, which are listed by module name.
    versions: HashMap<String, Vec<Version>>,
}

#[derive(Clone)]
struct Version {
    module: Arc<Module>,
    origin: Origin,
}

pub(crate) struct Catalog {
    runtime: Arc<Runtime>,
    loads: Jobs<Origin, Arc<Module>>,
    trials: Jobs<Plugin, Selecting>,
    progress: Arc<Notify>,
    /// These versions are known to work. They are listed by module name, newest first.
    last_good: HashMap<String, Vec<Version>>,
    /// These versions ran before the restart. Each comes with its copy, which is loaded only if it is needed.
    pub kept: BTreeMap<String, Vec<(KeptVersion, PathBuf)>>,
    /// These routes have had all their plugins at some time.
    have_run: BTreeSet<String>,
}

impl Catalog {
    pub fn new(runtime: Arc<Runtime>, threads: tokio::runtime::Handle) -> Self {
        let progress = Arc::new(Notify::new());
        let loads = Jobs::new(threads.clone(), progress.clone());
        let trials = Jobs::new(threads, progress.clone());
        let (last_good, kept, have_run) = Default::default();
        Self { runtime, loads, trials, progress, last_good, kept, have_run }
    }

    /// Returns when something that was pending has finished.
    pub async fn progress(&self) {
        self.progress.notified().await;
    }

    pub fn forget_old_failures(&mut self) -> bool {
        self.trials.forget_failures(TRY_AGAIN_AFTER)
    }

    /// Waits until nothing is pending, for a command that has no use for an unfinished answer.
    pub async fn resolve_fully(&mut self, config: &Config, found: &PluginFiles, also: &[&str]) -> Resolution {
        loop {
            let mut resolver = Resolver::new(self, config, found);
            also.iter().for_each(|name| drop(resolver.newest(name)));
            match resolver.run() {
                resolution if resolution.pending => self.progress().await,
                resolution => return resolution,
            }
        }
    }

    /// Answers without waiting: slow work is started, and [`Self::progress`] says when to ask again.
    pub fn resolve(&mut self, config: &Config, found: &PluginFiles) -> Resolution {
        Resolver::new(self, config, found).run()
    }

    /// Makes a resolution the one to fall back on, and lets go of what it does not need.
    pub fn adopt(&mut self, resolution: &Resolution) {
        let is_among = |version: &Version, all: Option<&Vec<Version>>| {
            all.into_iter().flatten().any(|other| other.module == version.module)
        };
        for (name, used) in &resolution.versions {
            let known = self.last_good.entry(name.clone()).or_default();
            for version in used {
                if !is_among(version, Some(known)) {
                    known.insert(0, version.clone());
                }
            }
        }
        self.last_good.retain(|name, known| {
            let is_there = resolution.plugins.get(name).is_some_and(|plugin| plugin.origin.is_some());
            known.retain(|version| {
                resolution.pending && is_there || is_among(version, resolution.versions.get(name))
            });
            !known.is_empty()
        });
        self.kept.retain(|name, kept| {
            let status = resolution.plugins.get(name).filter(|status| status.state != LoadState::Loaded);
            let origin = status.and_then(|status| status.origin.as_ref());
            kept.iter().any(|(version, _)| origin == Some(&version.file.display().to_string()))
        });
        let ready = resolution.routes.iter().filter(|(_, route)| matches!(route, Readiness::Ready(_)));
        self.have_run.extend(ready.map(|(name, _)| name.clone()));
        self.loads.sweep();
        // While a new version is tried, the trial of the one that runs may still be needed.
        if !resolution.is_waiting() {
            self.trials.sweep();
        }
    }
}

impl<T> Readiness<T> {
    fn problems(&self) -> Vec<Problem> {
        if let Self::Blocked(problems) = self { problems.0.clone() } else { Vec::new() }
    }
}

impl Resolution {
    /// Gives each plugin file that is in use, with the digests of its versions that are.
    pub fn running_files(&self) -> impl Iterator<Item = (String, (PathBuf, BTreeSet<String>))> {
        let is_settled =
            |name: &String| self.plugins.get(name).is_some_and(|own| own.state != LoadState::Loading);
        self.versions.iter().filter(move |(name, _)| is_settled(name)).filter_map(|(name, versions)| {
            let of_files = versions.iter().filter_map(|Version { module, origin }| match origin {
                Origin::File(path, _) => Some((path.clone(), module.digest.clone())),
                Origin::Bundled(_) => None,
            });
            let (mut paths, digests): (Vec<_>, _) = of_files.unzip();
            Some((name.clone(), (paths.pop()?, digests)))
        })
    }

    pub fn blocking_problems(&self) -> Vec<Problem> {
        let of_routes = self.routes.values().flat_map(Readiness::problems);
        of_routes.chain(self.sinks.values().flat_map(Readiness::problems)).collect()
    }

    pub fn is_waiting(&self) -> bool {
        self.routes.values().any(|readiness| matches!(readiness, Readiness::Waiting))
            || self.sinks.values().any(|readiness| matches!(readiness, Readiness::Waiting))
    }
}
