//! Tells a broken plugin from a run of bad events.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::Router;
use crate::journal::Journal;
use crate::model::{Monitor, Seq, State};

pub(super) const FAILURES_IN_A_ROW: u32 = 10;
const FIRST_WAIT: Duration = Duration::from_secs(1);
const LONGEST_WAIT: Duration = Duration::from_secs(15);
/// One probe spends this long on the events that wait.
const LOOK_AHEAD: Duration = Duration::from_secs(1);

/// Probes publish nothing.
pub(super) struct Probe<'a> {
    pub router: &'a mut Router,
    pub journal: &'a Journal,
    pub monitor: &'a Monitor,
    pub sources: &'a [String],
}

impl Probe<'_> {
    /// Returns once an event passes, and gives that event. Until then the route is paused.
    pub async fn until_one_passes(mut self, last_success: Seq, cursor: Seq, error: &str) -> Result<Seq> {
        let known_good = self.journal.event(last_success, self.sources).await?;
        let why = match &known_good {
            Some(_) => "so did one that had passed before",
            None => "none has passed yet",
        };
        let (mut wait, mut looked_at) = (FIRST_WAIT, cursor);
        loop {
            if let Some(event) = &known_good
                && self.router.route(event).await.is_success()
            {
                return Ok(event.seq);
            }
            let error =
                format!("{FAILURES_IN_A_ROW} events in a row failed, and {why}. The last error: {error}");
            self.monitor.set(State::Paused, Some(error));
            tokio::time::sleep(wait).await;
            wait = LONGEST_WAIT.min(wait * 2);
            // Otherwise a route whose very first events are bad would wait for good.
            if known_good.is_none()
                && let Some(passed) = self.look_ahead(&mut looked_at).await?
            {
                return Ok(passed);
            }
        }
    }

    async fn look_ahead(&mut self, looked_at: &mut Seq) -> Result<Option<Seq>> {
        let begun = Instant::now();
        loop {
            let waiting = self.journal.events_after(*looked_at, self.sources).await?;
            if waiting.end == *looked_at {
                return Ok(None);
            }
            for event in waiting.groups().into_iter().flatten() {
                if event.is_tombstone() || self.journal.is_erased(std::slice::from_ref(event)) {
                    continue;
                }
                if self.router.route(event).await.is_success() {
                    return Ok(Some(event.seq));
                }
                *looked_at = event.seq;
                if begun.elapsed() > LOOK_AHEAD {
                    return Ok(None);
                }
            }
            *looked_at = waiting.end;
        }
    }
}
