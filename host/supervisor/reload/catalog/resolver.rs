//! Matches a configuration with the plugin folders, using what has been compiled and tried so far.

use std::collections::BTreeMap;
use std::sync::Arc;

use super::{Catalog, PluginStatus, Readiness, Resolution, Version};
use crate::config::{PluginName, Problems, Route, Settings};
use crate::model::status::LoadState;
use crate::model::text::{causes, did_you_mean};
use crate::model::{Role, StageKind};
use crate::plugins::{Module, Origin, Plugin, Runner, Selecting};
use crate::root_config::Config;
use crate::routing::{self, Plan, Use};
use crate::supervisor::reload::PluginFiles;

/// An answer about a plugin is `None` while the plugin is being compiled or tried.
type Answer<T> = Option<Result<T, String>>;

/// A plugin that is known to work comes with its selector, if it has one.
type Tried = (Plugin, Selecting);

pub(super) struct Resolver<'a> {
    catalog: &'a mut Catalog,
    config: &'a Config,
    found: &'a PluginFiles,
    result: Resolution,
}

impl<'a> Resolver<'a> {
    pub fn new(catalog: &'a mut Catalog, config: &'a Config, found: &'a PluginFiles) -> Self {
        Self { catalog, config, found, result: Resolution::default() }
    }

    pub fn run(mut self) -> Resolution {
        let files = self.found.iter().flatten().filter(|(_, origin)| matches!(origin, Origin::File(..)));
        for name in files.map(|(name, _)| name).chain(self.config.plugins.keys()) {
            self.newest(name);
        }
        for (name, route) in &self.config.routes {
            let readiness = self.route(name, route);
            self.result.routes.insert(name.clone(), readiness);
        }
        for (name, sink) in &self.config.sinks {
            let readiness = sink.processor.as_ref().map(|own| self.processor(name, own, &sink.settings));
            self.result.sinks.extend(readiness.map(|readiness| (name.clone(), readiness)));
        }
        self.result
    }

    fn processor(
        &mut self,
        sink: &str,
        PluginName { name, place }: &PluginName,
        more: &Settings,
    ) -> Readiness<Plugin> {
        let (id, used) =
            (StageKind::Sink.named(sink), Use { name, role: Role::Processor, place, automatic: false });
        match self.plugin(&id.in_full(), &self.config.own_settings(name, [more]), &used) {
            Some(Ok((plugin, _))) => Readiness::Ready(plugin),
            Some(Err(why)) => {
                Readiness::Blocked(Problems(vec![place.problem(format!("{id}: processor \"{name}\" {why}"))]))
            }
            None => Readiness::Waiting,
        }
    }

    fn names(&self) -> impl Iterator<Item = &'a str> + use<'a> {
        self.found.iter().flat_map(BTreeMap::keys).chain(self.config.plugins.keys()).map(String::as_str)
    }

    fn route(&mut self, name: &str, route: &'a Arc<Route>) -> Readiness {
        let id = StageKind::Route.named(name);
        let (mut plugins, mut problems, mut waiting) = (Vec::new(), Vec::new(), false);
        let uses = routing::uses(route, self.names());
        for used in &uses {
            match self.plugin(name, &self.config.settings(route, used.name), used) {
                Some(Ok(plugin)) => plugins.push(plugin),
                // This builder has only just appeared, so the last good state is the one without it.
                Some(Err(_))
                    if used.automatic && self.catalog.have_run.contains(name) && self.found.is_ok() => {}
                Some(Err(why)) => {
                    problems.push(used.place.problem(format!("{id}: {} \"{}\" {why}", used.role, used.name)))
                }
                None => {
                    waiting = true;
                    if used.role == Role::Filter && self.is_new_file(used.name) {
                        self.result.new_filters.insert(name.to_owned(), used.name.to_owned());
                    }
                }
            }
        }
        // A misspelt name in the settings would leave the plugin that was meant with no rules.
        let feeds = route
            .feeds
            .rules
            .values()
            .flat_map(|rule| [route.builder_of(rule), route.writer_of(rule)])
            .flatten();
        let named: Vec<&str> =
            feeds.chain(route.filters()).map(|plugin| plugin.name.as_str()).chain(self.names()).collect();
        for (plugin, Settings { place, .. }) in route.all_settings() {
            if !named.contains(&plugin.as_str()) && routing::automatic_builder_kind(plugin).is_none() {
                let hint = did_you_mean(plugin, named.iter().copied());
                let why = format!("{id}: there are settings for \"{plugin}\", but no such plugin{hint}");
                problems.push(place.problem(why));
            }
        }
        match (problems.is_empty(), waiting) {
            (false, _) => Readiness::Blocked(Problems(problems)),
            (true, true) => Readiness::Waiting,
            (true, false) => Readiness::Ready(Plan::new(route.clone(), plugins)),
        }
    }

    fn origin(&self, module_name: &str) -> Option<&'a Origin> {
        self.found.as_ref().ok()?.get(module_name)
    }

    /// Returns the last good versions of the very file, or bundled plugin, that has this name now. What had the
    /// name before is another plugin, and may let through what this one would not.
    fn own_versions(&self, module_name: &str) -> Vec<Version> {
        let is_own = |version: &&Version| match (&version.origin, self.origin(module_name)) {
            (Origin::File(was, _), Some(Origin::File(is, _))) => was == is,
            (was, is) => Some(was) == is,
        };
        self.catalog.last_good.get(module_name).into_iter().flatten().filter(is_own).cloned().collect()
    }

    /// Returns the versions of the very file that ran before the restart, or `None` while they are compiled.
    fn kept_versions(&mut self, module_name: &str) -> Option<Vec<Version>> {
        let (mut versions, Some(origin @ Origin::File(path, _))) = (Vec::new(), self.origin(module_name))
        else {
            return Some(Vec::new());
        };
        let kept = self.catalog.kept.get(module_name).cloned().unwrap_or_default();
        for (kept, copy) in kept.into_iter().filter(|(kept, _)| kept.file == *path) {
            let Some(loaded) = self.load(&Origin::File(copy, None)) else {
                self.result.pending = true;
                return None;
            };
            let whole = loaded.ok().filter(|module| module.digest == kept.digest);
            versions.extend(whole.map(|module| Version { module, origin: origin.clone() }));
        }
        Some(versions)
    }

    fn load(&mut self, origin: &Origin) -> Answer<Arc<Module>> {
        self.catalog.loads.get(origin, || {
            let load = self.catalog.runtime.clone().load(origin.clone());
            async move { load.await.map_err(|error| causes(&error)) }
        })
    }

    fn is_new_file(&self, name: &str) -> bool {
        let module_name = self.config.module_of(name);
        matches!(self.origin(module_name), Some(Origin::File(..)))
            && self.own_versions(module_name).is_empty()
    }

    /// Returns the newest version that works for this use. An error is a sentence with no subject.
    fn plugin(&mut self, user: &str, settings: &Settings, used: &Use<'_>) -> Answer<Tried> {
        let module_name = self.config.module_of(used.name);
        let newest = self.newest(used.name);
        for name in [used.name, module_name] {
            self.status(name).used_by.insert(user.to_owned());
        }
        let why = match newest? {
            Ok(version) => match self.try_version(version, settings, used)? {
                Ok(plugin) => return Some(Ok(plugin)),
                Err(why) => why,
            },
            Err(why) => why,
        };
        if self.status(used.name).origin.is_none() {
            return Some(Err(why));
        }
        let mut fallback = None;
        let mut earlier = self.own_versions(module_name);
        earlier.extend(self.kept_versions(module_name)?);
        // A builder decides nothing about what goes out, so the bundled one may stand in for a broken file.
        let known = self.catalog.last_good.get(module_name).into_iter().flatten();
        let bundled = known.filter(|version| matches!(version.origin, Origin::Bundled(_)));
        earlier.extend(bundled.filter(|_| used.role == Role::FeedBuilder).cloned());
        for version in earlier {
            if let Ok(plugin) = self.try_version(version, settings, used)? {
                fallback = Some(plugin);
                break;
            }
        }
        for name in [used.name, module_name] {
            let status = self.status(name);
            (status.state, status.error) = (LoadState::Failed, Some(format!("it {why}")));
            if let Some((plugin, _)) = &fallback {
                status.describe(&plugin.module);
                status.state = LoadState::Stale;
                status.error = Some(format!("the last good version is running, as the new one {why}"));
            }
        }
        Some(fallback.ok_or(why))
    }

    fn try_version(&mut self, version: Version, given: &Settings, used: &Use<'_>) -> Answer<Tried> {
        let module_name = self.config.module_of(used.name);
        let mut settings = match &version.origin {
            Origin::Bundled(bundled) => bundled.defaults(),
            Origin::File(..) => Settings::default(),
        };
        settings.merge(given);
        let (name, role, sandbox) = (used.name.to_owned(), used.role, self.config.sandbox(used.name));
        let plugin = Plugin { name, role, module: version.module.clone(), settings, sandbox };

        let trial = self.catalog.trials.get(&plugin, || Runner::new(plugin.clone(), "a trial").verify());
        if trial.is_none() {
            self.result.pending = true;
            // A digest in the status means that this version is the one that runs.
            for name in [used.name, module_name] {
                let status = self.status(name);
                (status.state, status.digest) = (LoadState::Loading, None);
            }
        }
        Some(trial?.map(|selector| {
            let versions = self.result.versions.entry(module_name.to_owned()).or_default();
            if versions.iter().all(|known| known.module != version.module) {
                versions.push(version);
            }
            (plugin, selector)
        }))
    }

    /// Returns the version on disk, and gives the name a status if it has none yet.
    pub fn newest(&mut self, name: &str) -> Answer<Version> {
        let module_name = self.config.module_of(name);
        let origin = self.origin(module_name);
        let answer = match origin {
            None => Some(Err(self.not_found(name, module_name))),
            Some(origin) => {
                let loaded = self.load(origin);
                let version = |module| Version { module, origin: origin.clone() };
                let explain = |why| format!("cannot be loaded from {origin}: {why}");
                loaded.map(|loaded| loaded.map(version).map_err(explain))
            }
        };
        self.result.pending |= answer.is_none();

        let is_file = name == module_name && matches!(origin, Some(Origin::File(..)));
        let mut status = PluginStatus { module: module_name.to_owned(), is_file, ..PluginStatus::default() };
        status.origin = origin.map(Origin::to_string);
        (status.state, status.error) = match (&answer, origin) {
            (None, _) => (LoadState::Loading, None),
            (Some(Err(why)), None) => (LoadState::Missing, Some(why.clone())),
            (Some(Err(why)), Some(_)) => (LoadState::Failed, Some(format!("it {why}"))),
            (Some(Ok(version)), _) => {
                status.describe(&version.module);
                (LoadState::Loaded, None)
            }
        };
        if module_name != name {
            self.result.plugins.entry(module_name.to_owned()).or_insert_with(|| status.clone());
        }
        self.result.plugins.entry(name.to_owned()).or_insert(status);
        answer
    }

    fn not_found(&self, name: &str, module_name: &str) -> String {
        if let Err(why) = self.found {
            return format!("cannot be looked for: {why}");
        }
        let dirs = Vec::from_iter(self.config.plugin_dirs.iter().map(|dir| format!("{}/", dir.display())));
        let places = if dirs.is_empty() { "the bundled plugins".into() } else { dirs.join(" or ") };
        let hint = did_you_mean(module_name, self.names().filter(|known| *known != name));
        if name == module_name {
            format!("not found in {places}{hint}")
        } else {
            format!("has the module \"{module_name}\", which is not found in {places}{hint}")
        }
    }

    fn status(&mut self, name: &str) -> &mut PluginStatus {
        self.result.plugins.entry(name.to_owned()).or_default()
    }
}

impl PluginStatus {
    fn describe(&mut self, module: &Module) {
        self.kinds = module.roles.clone();
        self.digest = Some(module.digest.clone());
    }
}
