//! Takes one route through the event log. It goes with the dispatcher whenever it can, and at its own
//! pace while it is slow, fails, or has parked events to retry.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::OptionFuture;
use tokio::sync::watch;
use tokio_util::sync::CancellationToken;

use super::commit::Commit;
use super::probe::Probe;
use super::route_run::{RouteRun, SLOW_CALL};
use super::{Dispatcher, Plan};
use crate::journal::{Journal, Signal};
use crate::model::limits::BATCH_ITEMS;
use crate::model::{Event, Monitor};

/// A route that the dispatcher sends away stays away this long, and twice as long each time in a row.
const SHORTEST_ABSENCE: Duration = Duration::from_millis(100);
const LONGEST_ABSENCE: Duration = Duration::from_secs(10);

struct OwnPace<'a> {
    run: &'a mut RouteRun,
    stop: &'a CancellationToken,
}

/// Runs until it is stopped, which happens between two events, or until the journal fails.
pub(crate) async fn run(
    plan: &Plan,
    dispatcher: &Dispatcher,
    journal: &Journal,
    monitor: &Monitor,
    stop: &CancellationToken,
) -> Result<()> {
    // An earlier run that was cut off may have left the route with the dispatcher.
    dispatcher.recall(&monitor.stage.name).await;
    let mut run = RouteRun::load(plan, journal, monitor).await?;
    let (mut events, mut retries) = (journal.watch(Signal::Events), journal.watch(Signal::Retries));
    let (mut absence, mut away_until) = (Duration::ZERO, Instant::now());
    while !stop.is_cancelled() {
        OwnPace { run: &mut run, stop }.take_turn(&mut events, &mut retries).await?;
        let may_join = run.failures == 0 && !run.is_slow && !retries.has_changed()? && !stop.is_cancelled();
        if may_join && away_until <= Instant::now() {
            let joined = Instant::now();
            let (returned, was_sent_away) = go_with(dispatcher, run, &mut retries, stop).await;
            run = match returned {
                Some(run) => run,
                None if stop.is_cancelled() => return Ok(()),
                // The failed commit may still land, and the cursor must be read after that.
                None => {
                    journal.commit(()).await?;
                    RouteRun::load(plan, journal, monitor).await?
                }
            };
            if was_sent_away {
                let again = if joined.elapsed() < LONGEST_ABSENCE { absence * 2 } else { Duration::ZERO };
                absence = again.clamp(SHORTEST_ABSENCE, LONGEST_ABSENCE);
                away_until = Instant::now() + absence;
            }
            events.mark_changed();
            continue;
        }
        let wake_at = run.pending.deadline().into_iter().chain(may_join.then_some(away_until)).min();
        tokio::select! {
            _ = events.changed() => events.mark_changed(),
            _ = retries.changed() => retries.mark_changed(),
            Some(()) = OptionFuture::from(wake_at.map(|at| tokio::time::sleep_until(at.into()))) => {}
            () = stop.cancelled() => {}
        }
    }
    OwnPace { run: &mut run, stop }.commit().await
}

/// Returns the route with nothing pending, or `None` if its commit has failed. It also says whether the
/// dispatcher gave it back unasked.
async fn go_with(
    dispatcher: &Dispatcher,
    run: Box<RouteRun>,
    retries: &mut watch::Receiver<()>,
    stop: &CancellationToken,
) -> (Option<Box<RouteRun>>, bool) {
    let (journal, stage) = (run.journal.clone(), run.monitor.stage.clone());
    let mut returned = dispatcher.join(run);
    let has_retries = async {
        while retries.changed().await.is_ok()
            && journal.retries(&stage, 1).await.is_ok_and(|all| all.is_empty())
        {}
    };
    let unasked = tokio::select! {
        returned = &mut returned => Some(returned.ok()),
        () = has_retries => None,
        () = stop.cancelled() => None,
    };
    retries.mark_changed();
    match unasked {
        Some(run) => (run, true),
        None => {
            dispatcher.recall(&stage.name).await;
            (returned.await.ok(), false)
        }
    }
}

impl OwnPace<'_> {
    async fn take_turn(
        &mut self,
        events: &mut watch::Receiver<()>,
        retries: &mut watch::Receiver<()>,
    ) -> Result<()> {
        if retries.borrow_and_update().has_changed() && self.retry_parked().await? {
            retries.mark_changed();
        }
        if events.borrow_and_update().has_changed() && self.route_next().await? {
            events.mark_changed();
        }
        // Dropped events alone are not worth a synced commit each.
        if self.run.pending.has_results() || self.run.pending.is_due() {
            self.commit().await?;
        }
        self.run.monitor.running();
        Ok(())
    }

    /// Returns true if there was anything to route.
    async fn route_next(&mut self) -> Result<bool> {
        let slice = self.run.journal.events_for_route(self.run.cursor, &self.run.route.sources).await?;
        if slice.end == self.run.cursor {
            return Ok(false);
        }
        let (groups, mut busy, mut since_yield) = (slice.groups(), Duration::ZERO, Duration::ZERO);
        for group in &groups {
            let begun = Instant::now();
            let taken = self.stop.run_until_cancelled(self.run.take(group, false)).await.transpose()?;
            let Some(error_to_probe) = taken else { return Ok(true) };
            (busy, since_yield) = (busy + begun.elapsed(), since_yield + begun.elapsed());
            if since_yield > SLOW_CALL {
                since_yield = Duration::ZERO;
                tokio::task::yield_now().await;
            }
            if error_to_probe.is_some() || self.run.pending.is_due() {
                self.commit().await?;
                self.run.monitor.running();
            }
            if let Some(error) = error_to_probe {
                self.probe(&error).await?;
            }
        }
        if !groups.is_empty() {
            self.run.is_slow = busy > SLOW_CALL * u32::try_from(groups.len())?;
        }
        self.run.move_to(slice.end);
        Ok(true)
    }

    async fn probe(&mut self, error: &str) -> Result<()> {
        self.run.has_new_usage = true;
        let RouteRun { router, journal, monitor, route, state, cursor, .. } = &mut *self.run;
        let probe = Probe { router, journal, monitor, sources: &route.sources };
        let passed = probe.until_one_passes(state.last_success, *cursor, error);
        if let Some(passed) = self.stop.run_until_cancelled(passed).await {
            state.last_success = passed?;
            monitor.running();
        }
        Ok(())
    }

    /// Returns true if there was anything to retry.
    async fn retry_parked(&mut self) -> Result<bool> {
        let retries = self.run.journal.retries(&self.run.monitor.stage, BATCH_ITEMS).await?;
        for retry in &retries {
            let group: Vec<Event> = serde_json::from_slice(&retry.item)?;
            // No cursor could bring a parked event back if a selector lost it, so the filters see each.
            let routed = self.stop.run_until_cancelled(self.run.route_group(&group, false));
            let Some(outcomes) = routed.await else { break };
            self.run.pending.add(&group, outcomes, Some(retry.id))?;
            if self.run.pending.is_due() {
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
        if self.run.pending.deadline().is_none() {
            return Ok(());
        }
        let mut commit = Commit::default();
        commit.add_results(self.run).await?;
        commit.save_cursor(self.run, None)?;
        commit.finish(&self.run.journal).await.map(|()| self.run.report_commit())
    }
}
