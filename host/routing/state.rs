use std::collections::{BTreeMap, BTreeSet};

use serde::{Deserialize, Serialize};

use super::Plan;
use crate::model::{Seq, hash};

const MOST_SPANS: usize = 10;

/// Each plugin's name has the start of its digest.
pub(crate) type PluginVersions = BTreeMap<String, String>;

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
    /// Each of these sets of versions took over after this event. The newest comes last.
    #[serde(skip_serializing_if = "Vec::is_empty")]
    ran: Vec<(Seq, PluginVersions)>,
    /// The selector of each of these plugin versions has judged the events after this one.
    #[serde(skip_serializing_if = "BTreeMap::is_empty")]
    pub(super) selecting_since: BTreeMap<String, Seq>,
    /// A wrong selector may have lost the events after the first of these, up to the second.
    #[serde(skip_serializing_if = "Option::is_none")]
    pub maybe_lost: Option<(Seq, Seq)>,
}

impl RouteState {
    pub(super) fn begin(&mut self, plan: &Plan, cursor: Seq) {
        let versions =
            plan.plugins.iter().map(|plugin| (plugin.name.clone(), plugin.module.version().into()));
        let versions = PluginVersions::from_iter(versions);
        self.ran.retain(|(since, _)| *since <= cursor);
        if self.ran.last().map_or(!versions.is_empty(), |(_, last)| *last != versions) {
            self.ran.push((cursor, versions));
            self.ran.drain(..self.ran.len().saturating_sub(MOST_SPANS));
        }
        let plan = digest(plan);
        self.since = if self.plan == plan { self.since.min(cursor) } else { cursor };
        self.furthest = self.furthest.max(cursor);
        self.plan = plan;
    }

    /// Gives the versions that came to this event, as far as they are remembered, and then all later ones.
    pub fn versions_from(&self, event: Seq) -> impl Iterator<Item = &PluginVersions> {
        let earlier = self.ran.partition_point(|(since, _)| *since < event);
        self.ran[earlier.saturating_sub(1)..].iter().map(|(_, versions)| versions)
    }

    pub fn in_force_since(&self, plan: &Plan) -> Option<Seq> {
        (self.plan == digest(plan)).then_some(self.since)
    }

    /// Notes what the `wrong` selectors may have lost before the route came to `cursor`.
    pub fn account_for(&mut self, wrong: &BTreeSet<String>, cursor: Seq) {
        let spans = self.selecting_since.extract_if(.., |version, _| wrong.contains(version));
        for (_, since) in spans.filter(|(_, since)| *since < cursor) {
            let (after, last) = self.maybe_lost.unwrap_or((since, cursor));
            self.maybe_lost = Some((after.min(since), last.max(cursor)));
        }
    }

    /// An admin moves the route, and so has dealt with what was lost. A route that followed a shared cursor
    /// has `reached` further than it last saved here.
    pub fn before_seek(&mut self, reached: Option<Seq>, wrong: &BTreeSet<String>) {
        self.selecting_since.retain(|version, _| !wrong.contains(version));
        self.furthest = self.furthest.max(reached.unwrap_or_default());
        self.maybe_lost = None;
    }

    pub fn warning(&self, route: &str) -> Option<String> {
        self.maybe_lost.map(|(Seq(after), Seq(last))| {
            format!(
                "a wrong selector may have lost some of the events {} to {last}: `feedweir seek route:{route} {after}` \
                routes them again, and repeats what has gone out since",
                after + 1
            )
        })
    }
}

/// Hashes everything that decides an event's outcome.
fn digest(Plan { route, plugins, .. }: &Plan) -> i64 {
    let plugins = plugins
        .iter()
        .map(|plugin| format!("{plugin} {} {}", plugin.module.digest, plugin.settings.fingerprint()));
    let feeds = route.feeds.rules.values().map(|rule| rule.feed.config.split_whitespace().collect());
    let texts: Vec<String> = plugins.chain(feeds).chain(route.expose.iter().cloned()).collect();
    hash(&texts.iter().map(String::as_str).collect::<Vec<_>>())
}
