//! Keeps the selectors that a route relies on.

use std::collections::BTreeSet;
use std::sync::Arc;

use super::{Plan, RouteState};
use crate::model::{Event, Selector, Seq};

/// A route at its own pace shows its filter one in this many of the events that a selector leaves out.
const SAMPLE_EVERY: u32 = 16;

pub(super) struct Selection {
    /// Each of the route's first filters has its plugin's version and its selector here.
    filters: Vec<(String, Arc<Selector>)>,
    left_out: u32,
}

impl Selection {
    /// Also brings the state up to date with the `wrong` selectors, and with those that are used from now on.
    pub fn new(plan: &Plan, wrong: &BTreeSet<String>, state: &mut RouteState, cursor: Seq) -> Self {
        let trusted = plan.trusted_selectors(wrong);
        let trusted =
            trusted.map(|(plugin, selector)| (plugin.module.version().to_owned(), selector.clone()));
        let mut filters = Vec::from_iter(trusted);
        state.account_for(wrong, cursor);
        let has_filter =
            |version: &String| plan.plugins.iter().any(|plugin| plugin.module.version() == version);
        state.selecting_since.retain(|version, _| has_filter(version));
        for (version, _) in &filters {
            let since = state.selecting_since.entry(version.clone()).or_insert(cursor);
            *since = cursor.min(*since);
        }
        // The log at this level gives the filter's own reason for each drop.
        if tracing::enabled!(tracing::Level::DEBUG) {
            filters.clear();
        }
        Self { filters, left_out: 0 }
    }

    pub fn selectors(&self) -> impl Iterator<Item = &Arc<Selector>> {
        self.filters.iter().map(|(_, selector)| selector)
    }

    pub fn versions(&self) -> Vec<&str> {
        self.filters.iter().map(|(version, _)| version.as_str()).collect()
    }

    /// Gives the place of the first filter whose selector leaves the event out.
    pub fn left_out_by(&self, event: &Event) -> Option<usize> {
        self.selectors().position(|selector| !selector.selects(event))
    }

    pub fn is_sample_due(&mut self) -> bool {
        self.left_out = (self.left_out + 1) % SAMPLE_EVERY;
        self.left_out == 1
    }

    /// Stops using the selectors from this filter's on, and returns its plugin's version.
    pub fn give_up(&mut self, filter: usize) -> String {
        self.filters.split_off(filter).swap_remove(0).0
    }
}
