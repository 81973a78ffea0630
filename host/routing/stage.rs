//! Takes one route through the event log. Its entries and its cursor commit together.

use anyhow::Result;
use futures_util::future::OptionFuture;
use tokio_util::sync::CancellationToken;

use super::probe::{FAILURES_IN_A_ROW, Probe};
use super::tally::Tally;
use super::{Memory, Outcome, Plan, Router, late};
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
    /// The last event that is in the journal's entries or in the tally.
    cursor: Seq,
    tally: Tally,
    memory: Memory,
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
    let mut memory: Memory = saved.read()?;
    memory.begin(plan, saved.seq);
    let (route, router) = (&*plan.route, Router::new(plan, &monitor.stage));
    let tally = Tally::default();
    let mut stage =
        Stage { route, journal, monitor, stop, router, cursor: saved.seq, tally, memory, failures: 0 };

    let (mut events, mut retries) = (journal.watch(Signal::Events), journal.watch(Signal::Retries));
    while !stop.is_cancelled() {
        if retries.borrow_and_update().has_changed() && stage.retry_parked().await? {
            retries.mark_changed();
        }
        if events.borrow_and_update().has_changed() && stage.route_next().await? {
            events.mark_changed();
        }
        // Dropped events alone are not worth a synced commit each.
        if stage.tally.has_results() || stage.tally.is_due() {
            stage.commit().await?;
        }
        monitor.running();
        let deadline = stage.tally.deadline();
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
    /// Whether there was anything to route.
    async fn route_next(&mut self) -> Result<bool> {
        let stretch = self.journal.events_for_route(self.cursor, &self.route.sources).await?;
        if stretch.end == self.cursor {
            return Ok(false);
        }
        for group in stretch.groups() {
            let mut last_straw = None;
            if group[0].is_tombstone() {
                // The configuration did not name this route when it was recorded.
                if !group[0].published_on.contains(&self.monitor.stage.name) {
                    self.tally.bytes += self.tally.publication.add_tombstones(group)?;
                }
            } else if !self.journal.is_erased(group) {
                let Some(outcomes) = self.route_group(group).await else {
                    return Ok(true);
                };
                last_straw = group
                    .iter()
                    .zip(&outcomes)
                    .next_back()
                    .and_then(|(event, outcome)| self.note(event, outcome));
                let start = self.tally.publication.entries.len();
                self.tally.add(group, outcomes, None)?;
                // What is published again must be new to every client.
                if group[0].seq > self.memory.furthest && group[0].late_from.is_none() {
                    self.tally.publication.take_over(&group[0], start);
                }
            }
            self.tally.begin();
            self.cursor = group[group.len() - 1].seq;
            if last_straw.is_some() || self.tally.is_due() {
                self.commit().await?;
                self.monitor.running();
            }
            if let Some(error) = last_straw {
                self.probe(&error).await?;
            }
        }
        self.tally.begin();
        self.cursor = stretch.end;
        Ok(true)
    }

    /// Up to the first event that fails. None if the route is stopped meanwhile.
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

    /// Gives the error of the failure that calls for a probe.
    fn note(&mut self, event: &Event, outcome: &Outcome) -> Option<String> {
        if outcome.is_success() {
            (self.memory.last_success, self.failures) = (event.seq, 0);
        } else if let Outcome::Failed(error) = outcome {
            self.failures = (self.failures + 1) % FAILURES_IN_A_ROW;
            return (self.failures == 0).then(|| error.clone());
        }
        None
    }

    async fn probe(&mut self, error: &str) -> Result<()> {
        let probe = Probe { router: &mut self.router, journal: self.journal, sources: &self.route.sources };
        let passed = probe.until_one_passes(self.memory.last_success, self.cursor, self.monitor, error);
        if let Some(passed) = self.stop.run_until_cancelled(passed).await {
            self.memory.last_success = passed?;
            self.monitor.running();
        }
        Ok(())
    }

    /// Whether there was anything to retry.
    async fn retry_parked(&mut self) -> Result<bool> {
        let retries = self.journal.retries(&self.monitor.stage, BATCH_ITEMS).await?;
        for retry in &retries {
            let group: Vec<Event> = serde_json::from_slice(&retry.item)?;
            let Some(outcomes) = self.route_group(&group).await else {
                break;
            };
            self.tally.add(&group, outcomes, Some(retry.id))?;
            if self.tally.is_due() {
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
        if self.tally.deadline().is_none() {
            return Ok(());
        }
        let stage = &self.monitor.stage;
        let Tally { mut publication, late, parkings, retried, mut counts, .. } =
            std::mem::take(&mut self.tally);
        let repeats = late::repeats(self.journal, &stage.name, &publication.entries, &late).await?;
        publication.entries.extend(repeats);
        counts.published = publication.entries.len() as u64;
        self.router.count_usage(&mut counts);
        let errors: Vec<String> = parkings.iter().map(|parking| parking.error.clone()).collect();
        self.memory.furthest = self.memory.furthest.max(self.cursor);
        let cursor = Cursor::with(self.cursor, &self.memory)?;

        let mut write = self.journal.write().await?;
        write.publish(&stage.name, self.route.atom.page_size, publication).await?;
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
