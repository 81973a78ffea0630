//! Runs a route's plugins on an event again, in the versions that handled it.

use std::collections::HashMap;
use std::sync::Arc;
use std::time::Instant;

use crate::journal::Parked;
use crate::model::Event;
use crate::plugins::{Module, Origin, Step};
use crate::routing::{Outcome, Plan, PluginVersions, RouteState, Router};
use crate::supervisor::{Handle, Snapshot};

pub(super) struct Reruns<'a> {
    handle: &'a Handle,
    snapshot: &'a Snapshot,
    deadline: Instant,
    /// Each version that was asked for has its module, if it is still kept.
    modules: HashMap<String, Option<Arc<Module>>>,
    /// The next event is most often for the same plan as the last.
    last: Option<(Plan, Router)>,
}

impl<'a> Reruns<'a> {
    pub fn new(handle: &'a Handle, snapshot: &'a Snapshot, deadline: Instant) -> Self {
        Self { handle, snapshot, deadline, modules: HashMap::new(), last: None }
    }

    /// `parked` is the route's item for the event, if it has one. Unless the event `has_failed` for good, a
    /// failure means that it was retried with a later version, so those are tried too.
    pub async fn run(
        &mut self,
        (route, state): (&str, &RouteState),
        event: &Event,
        parked: Option<&Parked>,
        has_failed: bool,
    ) -> Option<(Outcome, Vec<Step>)> {
        let now = self.snapshot.plans.get(route)?;
        let mut candidates = Vec::from_iter(state.versions_from(event.seq).cloned());
        if let Some(version) = parked.and_then(|item| item.trace.version.as_ref()) {
            let has_it = |all: &PluginVersions| all.values().any(|own| own == version);
            candidates.sort_by_key(|all| !has_it(all));
        }
        let mut last = None;
        for versions in candidates.into_iter().chain([PluginVersions::new()]) {
            let plan = self.in_versions(now, &versions).await;
            if Instant::now() >= self.deadline {
                break;
            }
            let (plan, mut router) =
                self.last.take().filter(|(last, _)| *last == plan).unwrap_or_else(|| {
                    let router = Router::for_trial(&plan);
                    (plan, router)
                });
            let (outcome, steps) = (router.route(event).await, router.take_steps());
            self.last = Some((plan, router));
            if has_failed || !outcome.is_failure() {
                return Some((outcome, steps));
            }
            last = Some((outcome, steps));
        }
        last
    }

    /// A plugin whose version is no longer kept stays as it is now.
    async fn in_versions(&mut self, now: &Plan, versions: &PluginVersions) -> Plan {
        let mut plan = now.clone();
        for plugin in &mut plan.plugins {
            let Some(version) = versions.get(&plugin.name).filter(|own| *own != plugin.module.version())
            else {
                continue;
            };
            if !self.modules.contains_key(version) {
                let module = self.load(&plugin.name, version).await;
                self.modules.insert(version.clone(), module);
            }
            if let Some(module) =
                self.modules[version].as_ref().filter(|own| own.roles.contains(&plugin.role))
            {
                plugin.module = module.clone();
            }
        }
        plan
    }

    async fn load(&mut self, name: &str, version: &str) -> Option<Arc<Module>> {
        let (versions, name) = (&self.handle.versions, self.snapshot.config.module_of(name));
        let kept = versions.of(name).ok()?.into_iter().find(|kept| kept.digest.starts_with(version))?;
        let load = self.handle.runtime.clone().load(Origin::file(&versions.file(name, &kept.digest)));
        let module = tokio::time::timeout_at(self.deadline.into(), load).await.ok()?.ok()?;
        (module.digest == kept.digest).then_some(module)
    }
}
