//! Holds all that a running route knows, whether it goes at its own pace or with the dispatcher.

use std::sync::Arc;
use std::time::Duration;

use anyhow::Result;

use super::pending_commit::PendingCommit;
use super::probe::FAILURES_IN_A_ROW;
use super::selection::Selection;
use super::tail::Places;
use super::{Outcome, Plan, RouteState, Router};
use crate::config::Route;
use crate::journal::{Cursor, CursorId, FirstStart, Journal};
use crate::model::{Event, Monitor, RouteCounts, Seq, count_unrouted};

/// A route is slow if its plugins take longer than this for each event. Even one in Python takes a fiftieth.
pub(super) const SLOW_CALL: Duration = Duration::from_millis(1);

pub(super) struct RouteRun {
    pub route: Arc<Route>,
    pub journal: Journal,
    pub monitor: Monitor,
    pub router: Router,
    pub selection: Selection,
    /// The results up to this event are in the journal or in `pending`.
    pub cursor: Seq,
    pub pending: PendingCommit,
    /// The commit that is under way has these counts, and parks events with these errors.
    pub unreported: Option<(RouteCounts, Vec<String>)>,
    pub state: RouteState,
    /// This many events in a row have failed, since the last probe.
    pub failures: u32,
    /// The last batch that the route took at its own pace was slow.
    pub is_slow: bool,
    /// The plugins may have been called since their use was last counted.
    pub has_new_usage: bool,
}

impl RouteRun {
    pub async fn load(plan: &Plan, journal: &Journal, monitor: &Monitor) -> Result<Box<Self>> {
        let (id, route) = (CursorId::on_events(&monitor.stage), &plan.route);
        let mut saved = journal.cursor(id).await?;
        if saved == Cursor::default() && !route.history_from.is_empty() {
            // A source that has no rules has no other history than its kept events.
            let skips_kept_events = route.history_from == route.sources;
            let (stage, sources) = (monitor.stage.clone(), route.history_from.clone());
            let state = Cursor::with(Seq(0), &RouteState::default())?.state;
            journal.commit(FirstStart { stage, sources, skips_kept_events, state }).await?;
            saved = journal.cursor(id).await?;
        }
        let mut state: RouteState = saved.read()?;
        state.begin(plan, saved.seq);
        Ok(Box::new(Self {
            route: plan.route.clone(),
            journal: journal.clone(),
            monitor: monitor.clone(),
            router: Router::new(plan, &monitor.stage),
            selection: Selection::new(plan, &journal.wrong_selectors().await?, &mut state, saved.seq),
            cursor: saved.seq,
            pending: PendingCommit::default(),
            unreported: None,
            state,
            failures: 0,
            is_slow: false,
            has_new_usage: true,
        }))
    }

    pub fn name(&self) -> &str {
        &self.monitor.stage.name
    }

    /// Routes the next group, and moves the cursor past it. If it is cancelled, it has done neither.
    /// It returns the error of a failure that calls for a probe.
    /// With `is_selected`, the caller has asked the selectors already.
    pub async fn take(&mut self, group: &[Event], is_selected: bool) -> Result<Option<String>> {
        let mut error_to_probe = None;
        if group[0].is_tombstone() {
            // The configuration did not name this route when the erasure was recorded.
            if !group[0].published_on.contains(&self.monitor.stage.name)
                && self.journal.is_to_publish(self.name(), group).await?
            {
                self.pending.bytes += self.pending.publication.add_tombstones(group)?;
            }
        } else if group[0].is_for(self.name()) && !self.journal.is_erased(group) {
            let outcomes = self.route_group(group, !is_selected).await;
            let last = group.iter().zip(&outcomes).next_back();
            error_to_probe = last.and_then(|(event, outcome)| self.track_failures(event, outcome));
            let start = self.pending.publication.entries.len();
            self.pending.add(group, outcomes, None)?;
            if group.iter().all(|event| event.is_owed_to(self.name())) {
                self.pending.publication.entries[start..]
                    .iter_mut()
                    .for_each(|entry| self.journal.reduce(entry));
            }
            // What is published again must be new to every client.
            if group[0].seq > self.state.furthest && group[0].late_from.is_none() {
                self.pending.publication.take_over(&group[0], start);
            }
        }
        self.move_to(group[group.len() - 1].seq);
        Ok(error_to_probe)
    }

    /// Counts events that a selector leaves out. All are of the same kind as this one.
    pub fn pass(&mut self, event: &Event, count: u64) {
        if self.router.has_feed_for(event) {
            self.pending.counts.dropped += count;
            self.tell_count("left_out", count);
        } else {
            count_unrouted(&mut self.pending.counts.unrouted, &event.kind, count);
            self.tell_count("no_feed", count);
        }
    }

    fn tell_count(&self, outcome: &str, count: u64) {
        if let Some(places) = Places::for_count(self.name(), count) {
            places.tell_count(self.name(), outcome, count);
        }
    }

    pub fn move_to(&mut self, seq: Seq) {
        self.pending.begin();
        self.cursor = seq;
    }

    /// Routes a group up to the first event that fails.
    pub async fn route_group(&mut self, group: &[Event], uses_selectors: bool) -> Vec<Outcome> {
        self.has_new_usage = true;
        let mut outcomes = Vec::with_capacity(group.len());
        for event in group {
            let is_owed = event.is_owed_to(self.name());
            let mut is_left_out = uses_selectors
                && !is_owed
                && self.selection.left_out_by(event).is_some()
                && self.router.has_feed_for(event);
            if is_left_out && self.selection.is_sample_due() {
                is_left_out = !Box::pin(self.catches_a_lie(event)).await;
            }
            outcomes.push(if is_left_out {
                self.tell_count("left_out", 1);
                Outcome::LeftOut
            } else if is_owed {
                Box::pin(self.router.route_unfiltered(event)).await
            } else if let Some(places) = Places::for_event(self.name()) {
                let (outcome, steps) = Box::pin(self.router.route_watched(event)).await;
                places.tell_event(self.name(), group, event, &outcome, steps);
                outcome
            } else {
                self.router.route(event).await
            });
            if outcomes.last().is_some_and(Outcome::is_failure) {
                break;
            }
        }
        outcomes
    }

    /// Shows the event to the filter whose selector leaves it out, if there is one.
    pub async fn catches_a_lie(&mut self, event: &Event) -> bool {
        let Some(filter) = self.selection.left_out_by(event).filter(|_| self.router.has_feed_for(event))
        else {
            return false;
        };
        self.has_new_usage = true;
        let is_kept = self.router.is_kept_by(filter, event).await;
        if is_kept == Some(true) {
            tracing::warn!(
                "{}: a selector left out {event}, which its filter keeps: see `feedweir status`",
                self.monitor.stage
            );
            self.pending.wrong_selectors.push(self.selection.give_up(filter));
            self.pending.begin();
        } else if is_kept == Some(false) {
            (self.state.last_success, self.failures) = (event.seq, 0);
        }
        is_kept == Some(true)
    }

    /// Counts failures in a row, and returns the error of the one that calls for a probe.
    fn track_failures(&mut self, event: &Event, outcome: &Outcome) -> Option<String> {
        if outcome.is_success() {
            (self.state.last_success, self.failures) = (event.seq, 0);
        } else if let Outcome::Failed(error) = outcome {
            self.failures = (self.failures + 1) % FAILURES_IN_A_ROW;
            return (self.failures == 0).then(|| error.sentence.clone());
        }
        None
    }

    /// Adds what a commit has done to the route's status.
    pub fn report_commit(&mut self) {
        let Some((mut counts, errors)) = self.unreported.take() else { return };
        if std::mem::take(&mut self.has_new_usage) {
            self.router.count_usage(&mut counts);
        }
        self.monitor.count(counts);
        if !errors.is_empty() {
            self.monitor.parked(&errors);
        }
    }

    pub fn cursor_to_save(&mut self) -> Result<Cursor> {
        self.state.furthest = self.state.furthest.max(self.cursor);
        Cursor::with(self.cursor, &self.state)
    }
}
