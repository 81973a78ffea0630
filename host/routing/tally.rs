//! What a route has decided and not yet committed.

use std::time::{Duration, Instant};

use anyhow::Result;

use super::Outcome;
use crate::model::limits::{BATCH_BYTES, BATCH_ITEMS};
use crate::model::{Counts, Entry, Event, Parking};

/// With slow plugins, entries go out this often, however few there are.
const LONGEST_WAIT: Duration = Duration::from_millis(200);

#[derive(Default)]
pub(super) struct Tally {
    pub entries: Vec<Entry>,
    /// Indexes into `entries`.
    pub late: Vec<usize>,
    pub parkings: Vec<Parking>,
    /// Parked items that were tried again, each with its new error if it has one.
    pub retried: Vec<(i64, Option<String>)>,
    pub counts: Counts,
    pub bytes: usize,
    pub begun: Option<Instant>,
}

impl Tally {
    /// `parked_as` is the id of an event that comes from the parked list.
    pub fn add(&mut self, event: &Event, outcome: Outcome, parked_as: Option<i64>) -> Result<()> {
        self.begin();
        let mut error = None;
        match outcome {
            Outcome::NoFeed => self.counts.add_unrouted(&event.kind, 1),
            Outcome::Dropped { filter, reason } => {
                tracing::debug!(
                    "filter \"{filter}\" dropped {event}: {}",
                    reason.as_deref().unwrap_or("no reason given")
                );
                self.counts.dropped += 1;
            }
            Outcome::Failed(why) | Outcome::Unpublishable(why) => error = Some(why),
            Outcome::Publish(drafts) => {
                for draft in drafts {
                    let entry = Entry::new(event, draft);
                    self.late.extend(
                        (parked_as.is_some() || event.late_from.is_some()).then_some(self.entries.len()),
                    );
                    self.bytes += entry.size();
                    self.entries.push(entry);
                }
            }
        }
        match (parked_as, error) {
            (Some(id), error) => self.retried.push((id, error)),
            (None, Some(error)) => self.parkings.push(Parking::event(event, error)?),
            (None, None) => {}
        }
        Ok(())
    }

    pub fn begin(&mut self) {
        self.begun.get_or_insert_with(Instant::now);
    }

    /// Whether it holds more than progress, which can be worked out again after a crash.
    pub fn has_results(&self) -> bool {
        !(self.entries.is_empty() && self.parkings.is_empty() && self.retried.is_empty())
    }

    /// When it must be committed at the latest; none if it is empty.
    pub fn deadline(&self) -> Option<Instant> {
        self.begun.map(|begun| begun + LONGEST_WAIT)
    }

    pub fn is_due(&self) -> bool {
        self.entries.len() >= BATCH_ITEMS
            || self.bytes >= BATCH_BYTES
            || self.deadline().is_some_and(|at| at <= Instant::now())
    }
}
