use serde::{Deserialize, Serialize};

use super::Plan;
use crate::model::{Seq, hash};

/// This state is saved with a route's cursor, and is part of the journal's format.
#[derive(Default, Serialize, Deserialize)]
#[serde(default)]
pub(crate) struct RouteState {
    pub(super) last_success: Seq,
    /// The route has once come this far. After a seek, the cursor may lie before it.
    pub(super) furthest: Seq,
    /// The plan with this digest has routed every event after `since`.
    plan: i64,
    since: Seq,
}

impl RouteState {
    pub(super) fn begin(&mut self, plan: &Plan, cursor: Seq) {
        self.since = self.in_force_since(plan).unwrap_or(cursor).min(cursor);
        self.plan = digest(plan);
    }

    pub fn in_force_since(&self, plan: &Plan) -> Option<Seq> {
        (self.plan == digest(plan)).then_some(self.since)
    }
}

/// Hashes everything that decides an event's outcome.
fn digest(Plan { route, plugins }: &Plan) -> i64 {
    let plugins =
        plugins.iter().map(|plugin| format!("{plugin} {} {}", plugin.module.digest, plugin.settings.json()));
    let feeds = route.feeds.rules.values().map(|rule| rule.feed.config.split_whitespace().collect());
    let texts: Vec<String> = plugins.chain(feeds).chain(route.expose.iter().cloned()).collect();
    hash(&texts.iter().map(String::as_str).collect::<Vec<_>>())
}
