//! Collects what a route has decided and not yet committed.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::Outcome;
use crate::model::limits::{BATCH_BYTES, BATCH_ITEMS};
use crate::model::{Draft, Event, Fault, Parking, RouteCounts, count_unrouted};
use crate::publishing::Publication;

/// With slow plugins, entries go out this often, however few there are.
pub(super) const LONGEST_WAIT: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct PendingCommit {
    pub publication: Publication,
    /// The publication's entries at these indexes come later than their events' turn.
    pub late: Vec<usize>,
    pub parkings: Vec<Parking>,
    /// These parked items were tried again. Each id comes with the item's new error, if it has one.
    pub retried: Vec<(i64, Option<Fault>)>,
    pub counts: RouteCounts,
    pub bytes: usize,
    /// The selectors of these plugin versions were found to be wrong.
    pub wrong_selectors: Vec<String>,
    pub begun: Option<Instant>,
}

impl PendingCommit {
    /// `outcomes` are those of the group's events, up to the first that failed. `parked_as` is the
    /// id of a group that comes from the parked list.
    pub fn add(&mut self, group: &[Event], outcomes: Vec<Outcome>, parked_as: Option<i64>) -> Result<()> {
        self.begin();
        if let Some(fault) = outcomes.last().and_then(Outcome::fault) {
            match parked_as {
                Some(id) => self.retried.push((id, Some(fault))),
                None => self.parkings.push(Parking::group(group, fault)?),
            }
            return Ok(());
        }
        let drafts = group.iter().zip(outcomes).map(|(event, outcome)| self.count(event, outcome)).collect();
        let start = self.publication.entries.len();
        self.bytes += self.publication.add(group, drafts)?;
        // FerroEHR's versions are numbered, so its consumers can tell the newest for themselves.
        if (parked_as.is_some() || group[0].late_from.is_some()) && group[0].envelope.is_none() {
            self.late.extend(start..self.publication.entries.len());
        }
        self.retried.extend(parked_as.map(|id| (id, None)));
        Ok(())
    }

    fn count(&mut self, event: &Event, outcome: Outcome) -> Vec<Draft> {
        match outcome {
            Outcome::Publish(drafts) => return drafts,
            Outcome::Dropped { filter, reason } => {
                let reason = reason.as_deref().unwrap_or("no reason given");
                tracing::debug!("filter \"{filter}\" dropped {event}: {reason}");
                self.counts.dropped += 1;
            }
            Outcome::LeftOut | Outcome::NoNews => self.counts.dropped += 1,
            _ => count_unrouted(&mut self.counts.unrouted, &event.kind, 1),
        }
        Vec::new()
    }

    pub fn begin(&mut self) {
        self.begun.get_or_insert_with(Instant::now);
    }

    /// Returns true if the commit holds more than progress, which can be worked out again after a crash.
    pub fn has_results(&self) -> bool {
        !(self.publication.entries.is_empty()
            && self.parkings.is_empty()
            && self.retried.is_empty()
            && self.wrong_selectors.is_empty())
    }

    /// Returns the latest time for the commit, or `None` if there is nothing to commit.
    pub fn deadline(&self) -> Option<Instant> {
        self.begun.map(|begun| begun + LONGEST_WAIT)
    }

    pub fn is_due(&self) -> bool {
        self.publication.entries.len() >= BATCH_ITEMS
            || self.bytes >= BATCH_BYTES
            || self.deadline().is_some_and(|at| at <= Instant::now())
    }
}
