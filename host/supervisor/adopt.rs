//! Decides whether the configuration on disk takes the place of the one in force.

use std::collections::{BTreeMap, BTreeSet};
use std::sync::Arc;
use std::time::Duration;

use super::reload::Recorded;
use super::{Readiness, Resolution, Supervisor};
use crate::config::Problems;
use crate::routing::Plan;

/// The line `filters` of a route that was just added may be yet to come.
pub(super) const STILL_FOR: Duration = Duration::from_secs(5);

pub(super) struct Choice {
    /// The configuration in force has these plugins.
    pub resolution: Resolution,
    /// These problems keep the configuration on disk from taking its place.
    pub error: Option<Problems>,
    /// Each of these routes must not run until something has settled, for this reason.
    pub waiting: BTreeMap<String, String>,
    /// It is there if the configuration in force is the one on disk.
    pub recorded: Option<Recorded>,
}

impl Supervisor {
    /// Takes the configuration on disk unless it breaks something that works.
    pub(super) fn choose_config(&mut self) -> Choice {
        let mut choice = self.consider_disk();
        for (route, filter) in &choice.resolution.new_filters {
            choice
                .waiting
                .insert(route.clone(), format!("it waits while its filter \"{filter}\" is compiled"));
        }
        let is_still = choice.error.is_none()
            && choice.waiting.is_empty()
            && self.watcher.on_disk.borrow().changed_at.elapsed() >= STILL_FOR;
        let has_no_filters =
            |name: &String| self.config.routes.get(name).is_some_and(|route| !route.written.has_filters);
        let is_decided =
            |name: &String| choice.recorded.as_ref().is_some_and(|own| own.decided.contains(name));
        let must_wait = !is_still && self.holds.are_on(&self.config);
        self.newcomers.retain(|name| must_wait && has_no_filters(name) && !is_decided(name));
        let why = "it is new and has no line `filters`, so it waits until the configuration is valid and has been still \
            for five seconds. With `filters = []` it starts at once";
        choice.waiting.extend(self.newcomers.iter().map(|name| (name.clone(), why.to_owned())));
        choice
    }

    fn resolve_current(&mut self) -> Resolution {
        self.catalog.resolve(&self.config, &self.plugin_files)
    }

    fn consider_disk(&mut self) -> Choice {
        let on_disk = self.watcher.on_disk.borrow_and_update().clone();
        let mut listings = self.watcher.plugins.borrow_and_update().clone();
        listings.get(&self.config.plugin_dirs).inspect(|files| self.plugin_files.clone_from(files));
        // A route that was deleted is no longer served, even if a sink that was forgotten spoils the file.
        if on_disk.undefined_routes.iter().any(|name| self.config.routes.contains_key(name)) {
            self.config = Arc::new(self.config.without_routes(&on_disk.undefined_routes));
        }
        let keep = |resolution, error| Choice { resolution, error, waiting: BTreeMap::new(), recorded: None };
        let candidate = match on_disk.config {
            Ok(candidate) if !Arc::ptr_eq(&candidate, &self.config) && candidate != self.config => candidate,
            Ok(_) => {
                return Choice { recorded: Some(on_disk.recorded), ..keep(self.resolve_current(), None) };
            }
            Err(problems) => return keep(self.resolve_current(), Some(problems)),
        };
        let files = listings
            .remove(&candidate.plugin_dirs)
            .unwrap_or_else(|| Err("the plugin folders do not answer".into()));
        let next = self.catalog.resolve(&candidate, &files);
        if next.is_waiting() {
            // The rules that are about to go must not judge the events of the meantime.
            let changing = self.config.routes.keys().filter(|name| self.config.is_changing(name, &candidate));
            let why = "it waits while the plugins of the new configuration are compiled";
            let waiting = changing.map(|name| (name.clone(), why.to_owned())).collect();
            return Choice { waiting, ..keep(self.resolve_current(), None) };
        }
        let mut new_problems = [next.blocking_problems(), candidate.shared_tokens()].concat();
        if !new_problems.is_empty() {
            let known = [self.resolve_current().blocking_problems(), self.config.shared_tokens()].concat();
            new_problems.retain(|problem| !known.contains(problem));
        }
        if !new_problems.is_empty() {
            let deleted = self.config.routes.keys().filter(|name| !candidate.routes.contains_key(*name));
            let deleted: BTreeSet<String> = deleted.cloned().collect();
            if !deleted.is_empty() {
                self.config = Arc::new(self.config.without_routes(&deleted));
                return self.consider_disk();
            }
            return keep(self.resolve_current(), Some(Problems(new_problems)));
        }
        self.newcomers
            .extend(candidate.routes.keys().filter(|name| !self.config.routes.contains_key(*name)).cloned());
        self.watcher.dirs_in_force.send_replace(candidate.plugin_dirs.clone());
        (self.config, self.plugin_files) = (candidate, files);
        Choice { recorded: Some(on_disk.recorded), ..keep(next, None) }
    }
}

/// A route that waits for a new version of a plugin goes on with the plan that it has.
pub(super) fn plans(resolution: &Resolution, before: &BTreeMap<String, Plan>) -> BTreeMap<String, Plan> {
    let plans = resolution.routes.iter().filter_map(|(name, readiness)| match readiness {
        Readiness::Ready(plan) => Some((name.clone(), plan.clone())),
        Readiness::Waiting => Some((name.clone(), before.get(name)?.clone())),
        Readiness::Blocked(_) => None,
    });
    plans.collect()
}
