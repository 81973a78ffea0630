//! Keeps the selectors that a route relies on, and gives one up once it has lied.

use std::sync::Arc;

use super::{Plan, RouteState};
use crate::model::{Event, Selector, Seq};
use crate::plugins::Module;

/// A route at its own pace shows its filter one in this many of the events that a selector leaves out.
const SAMPLE_EVERY: u32 = 16;

pub(super) struct Selection {
    /// These belong to the route's first filters, in their order.
    filters: Vec<Selecting>,
    left_out: u32,
}

struct Selecting {
    name: String,
    module: Arc<Module>,
    selector: Arc<Selector>,
}

impl Selecting {
    /// Every route's state has this, so it is kept short.
    fn key(&self) -> String {
        self.module.digest.chars().take(12).collect()
    }
}

impl Selection {
    pub fn new(plan: &Plan, state: &mut RouteState, cursor: Seq) -> Self {
        let filters = plan.plugins.iter().zip(&plan.selectors).map(|(plugin, selector)| Selecting {
            name: plugin.name.clone(),
            module: plugin.module.clone(),
            selector: selector.clone(),
        });
        let mut filters: Vec<Selecting> = filters.collect();
        let is_used = |key: &String| filters.iter().any(|filter| filter.key() == *key);
        state.selecting_since.retain(|key, _| is_used(key));
        state.distrusted.retain(|key, _| is_used(key));
        for filter in &filters {
            if state.distrusted.contains_key(&filter.key()) {
                filter.module.distrust_selector();
            } else {
                let since = state.selecting_since.entry(filter.key()).or_insert(cursor);
                *since = cursor.min(*since);
            }
        }
        // The log at this level gives the filter's own reason for each drop.
        if tracing::enabled!(tracing::Level::DEBUG) {
            filters.clear();
        }
        Self { filters, left_out: 0 }
    }

    pub fn selectors(&self) -> impl Iterator<Item = &Arc<Selector>> {
        self.filters.iter().map(|filter| &filter.selector)
    }

    /// Gives the place of the first filter whose selector leaves the event out.
    pub fn left_out_by(&self, event: &Event) -> Option<usize> {
        self.selectors().position(|selector| !selector.selects(event))
    }

    pub fn is_sample_due(&mut self) -> bool {
        self.left_out = (self.left_out + 1) % SAMPLE_EVERY;
        self.left_out == 1
    }

    pub fn distrust(&self, filter: usize) {
        self.filters[filter].module.distrust_selector();
    }

    /// Gives up the selectors that have lied, on this route or on another. Returns true if there were any.
    pub fn drop_liars(&mut self, state: &mut RouteState, cursor: Seq) -> bool {
        let has_lied = |filter: &&Selecting| filter.module.selector_has_lied();
        let Some(first) = self.filters.iter().position(|filter| has_lied(&filter)) else { return false };
        for filter in self.filters.iter().filter(has_lied) {
            state.distrusted.insert(filter.key(), filter.name.clone());
            if let Some(since) = state.selecting_since.remove(&filter.key()).filter(|since| *since < cursor) {
                let (after, last) = state.maybe_lost.unwrap_or((since, cursor));
                state.maybe_lost = Some((after.min(since), last.max(cursor)));
            }
        }
        self.filters.truncate(first);
        true
    }
}
