//! Lets a route count the events that it was spared, without a look at each.

use indexmap::IndexMap;

use crate::model::Event;
use crate::routing::route_run::RouteRun;

/// Sorts a step's events by all that decides whether a route has a feed for them. A route then counts the
/// events that it was spared with one look for each kind.
pub(super) struct Kinds<'a> {
    /// Each kind has one of its events, and its number of events.
    all: Vec<(&'a Event, u64)>,
    /// The kinds of each group's events are in the range of `of_events` that starts at its place in `starts`.
    of_events: Vec<usize>,
    starts: Vec<usize>,
}

impl<'a> Kinds<'a> {
    pub fn of(groups: &[&'a [Event]]) -> Self {
        let (mut all, mut of_events, mut starts) = (IndexMap::new(), Vec::new(), vec![0]);
        for group in groups {
            for event in group.iter().filter(|_| !group[0].is_tombstone()) {
                let audience = event.only_for.as_ref().map(std::sync::Arc::as_ptr);
                let kind = all.entry((&event.source, &event.kind, event.from_feed.is_some(), audience));
                of_events.push(kind.index());
                kind.or_insert((event, 0)).1 += 1;
            }
            starts.push(of_events.len());
        }
        Self { all: all.into_values().collect(), of_events, starts }
    }

    /// Has the route count the events of all groups but those in its share.
    pub fn pass_others(&self, run: &mut RouteRun, share: &[usize]) {
        let mut taken = vec![0; if share.is_empty() { 0 } else { self.all.len() }];
        let in_share =
            share.iter().flat_map(|place| &self.of_events[self.starts[*place]..self.starts[place + 1]]);
        in_share.for_each(|kind| taken[*kind] += 1);
        for (kind, (event, count)) in self.all.iter().enumerate() {
            let spared = count - taken.get(kind).unwrap_or(&0);
            if spared > 0 && run.route.takes(event) && event.is_for(run.name()) {
                run.pass(event, spared);
            }
        }
    }
}
