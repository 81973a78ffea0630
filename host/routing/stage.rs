//! Takes one route through the event log. Its entries and its cursor commit together.

use anyhow::Result;
use futures_util::future::OptionFuture;
use tokio_util::sync::CancellationToken;

use super::pending_commit::PendingCommit;
use super::probe::{FAILURES_IN_A_ROW, Probe};
use super::{Outcome, Plan, RouteState, Router, late};
use crate::config::Route;
use crate::journal::{Cursor, CursorId, Journal, Signal};
use crate::model::limits::BATCH_ITEMS;
use crate::model::{Event, Monitor, Seq};

struct Stage<'a> {
    route: &'a Route,
    journal: &'a Journal,
    monitor: &'a Monitor,
    stop: &'a CancellationToken,
    router: Router,
    /// The results up to this event are in the journal or in `pending`.
    cursor: Seq,
    pending: PendingCommit,
    state: RouteState,
    failures: u32,
}

/// Runs until it is stopped, which happens between two events, or until the journal fails.
pub(crate) async fn run(
    plan: &Plan,
    journal: &Journal,
    monitor: &Monitor,
    stop: &CancellationToken,
) -> Result<()> {
    let saved = journal.cursor(CursorId::on_events(&monitor.stage)).await?;
    let mut state: RouteState = saved.read()?;
    state.begin(plan, saved.seq);
    let (route, router) = (&*plan.route, Router::new(plan, &monitor.stage));
    let pending = PendingCommit::default();
    let mut stage =
        Stage { route, journal, monitor, stop, router, cursor: saved.seq, pending, state, failures: 0 };

    let (mut events, mut retries) = (journal.watch(Signal::Events), journal.watch(Signal::Retries));
    while !stop.is_cancelled() {
        if retries.borrow_and_update().has_changed() && stage.retry_parked().await? {
            retries.mark_changed();
        }
        if events.borrow_and_update().has_changed() && stage.route_next().await? {
            events.mark_changed();
        }
        // Dropped events alone are not worth a synced commit each.
        if stage.pending.has_results() || stage.pending.is_due() {
            stage.commit().await?;
        }
        monitor.running();
        let deadline = stage.pending.deadline();
        tokio::select! {
            _ = events.changed() => events.mark_changed(),
            _ = retries.changed() => retries.mark_changed(),
            Some(()) = OptionFuture::from(deadline.map(|at| tokio::time::sleep_until(at.into()))) => {}
            () = stop.cancelled() => {}
        }
    }
    stage.commit().await
}

impl Stage<'_> {
    /// Returns true if there was anything to route.
    async fn route_next(&mut self) -> Result<bool> {
        let slice = self.journal.events_for_route(self.cursor, &self.route.sources).await?;
        if slice.end == self.cursor {
            return Ok(false);
        }
        for group in slice.groups() {
            let mut error_to_probe = None;
            if group[0].is_tombstone() {
                // The configuration did not name this route when the erasure was recorded.
                if !group[0].published_on.contains(&self.monitor.stage.name) {
                    self.pending.bytes += self.pending.publication.add_tombstones(group)?;
                }
            } else if !self.journal.is_erased(group) {
                let Some(outcomes) = self.route_group(group).await else { return Ok(true) };
                let last = group.iter().zip(&outcomes).next_back();
                error_to_probe = last.and_then(|(event, outcome)| self.track_failures(event, outcome));
                let start = self.pending.publication.entries.len();
                self.pending.add(group, outcomes, None)?;
                // What is published again must be new to every client.
                if group[0].seq > self.state.furthest && group[0].late_from.is_none() {
                    self.pending.publication.take_over(&group[0], start);
                }
            }
            self.pending.begin();
            self.cursor = group[group.len() - 1].seq;
            if error_to_probe.is_some() || self.pending.is_due() {
                self.commit().await?;
                self.monitor.running();
            }
            if let Some(error) = error_to_probe {
                self.probe(&error).await?;
            }
        }
        self.pending.begin();
        self.cursor = slice.end;
        Ok(true)
    }

    /// Routes a group up to the first event that fails. It returns `None` if the route is stopped meanwhile.
    async fn route_group(&mut self, group: &[Event]) -> Option<Vec<Outcome>> {
        let mut outcomes = Vec::with_capacity(group.len());
        for event in group {
            outcomes.push(self.stop.run_until_cancelled(self.router.route(event)).await?);
            if outcomes.last().is_some_and(Outcome::is_failure) {
                break;
            }
        }
        Some(outcomes)
    }

    /// Counts failures in a row, and returns the error of the one that calls for a probe.
    fn track_failures(&mut self, event: &Event, outcome: &Outcome) -> Option<String> {
        if outcome.is_success() {
            (self.state.last_success, self.failures) = (event.seq, 0);
        } else if let Outcome::Failed(error) = outcome {
            self.failures = (self.failures + 1) % FAILURES_IN_A_ROW;
            return (self.failures == 0).then(|| error.clone());
        }
        None
    }

    async fn probe(&mut self, error: &str) -> Result<()> {
        let sources = &self.route.sources;
        let probe = Probe { router: &mut self.router, journal: self.journal, monitor: self.monitor, sources };
        let passed = probe.until_one_passes(self.state.last_success, self.cursor, error);
        if let Some(passed) = self.stop.run_until_cancelled(passed).await {
            self.state.last_success = passed?;
            self.monitor.running();
        }
        Ok(())
    }

    /// Returns true if there was anything to retry.
    async fn retry_parked(&mut self) -> Result<bool> {
        let retries = self.journal.retries(&self.monitor.stage, BATCH_ITEMS).await?;
        for retry in &retries {
            let group: Vec<Event> = serde_json::from_slice(&retry.item)?;
            let Some(outcomes) = self.route_group(&group).await else { break };
            self.pending.add(&group, outcomes, Some(retry.id))?;
            if self.pending.is_due() {
                // New events get their turn, however long the parked list is.
                break;
            }
        }
        if !retries.is_empty() {
            self.commit().await?;
        }
        Ok(!retries.is_empty())
    }

    async fn commit(&mut self) -> Result<()> {
        if self.pending.deadline().is_none() {
            return Ok(());
        }
        let stage = &self.monitor.stage;
        let PendingCommit { mut publication, late, parkings, retried, mut counts, .. } =
            std::mem::take(&mut self.pending);
        let repeats = late::repeats(self.journal, &stage.name, &publication.entries, &late).await?;
        publication.entries.extend(repeats);
        counts.published = publication.entries.len() as u64;
        self.router.count_usage(&mut counts);
        let errors: Vec<String> = parkings.iter().map(|parking| parking.error.clone()).collect();
        self.state.furthest = self.state.furthest.max(self.cursor);
        let cursor = Cursor::with(self.cursor, &self.state)?;

        let mut write = self.journal.write().await?;
        write.publish(&stage.name, self.route.page_size(), publication.entries, publication.groups).await?;
        for parking in parkings {
            write.park(stage, parking).await?;
        }
        for (id, error) in retried {
            write.settle_retry(id, error.as_deref()).await?;
        }
        write.save_cursor(CursorId::on_events(stage), &cursor).await?;
        write.commit().await?;
        self.monitor.count(counts);
        self.monitor.parked(&errors);
        Ok(())
    }
}
