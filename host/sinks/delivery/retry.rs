//! Offers a sink's parked items to its destination again.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};

use super::Delivery;
use super::progress::Retried;
use crate::journal::{CursorId, Selection};
use crate::model::{Confidential, Entry, StageKind};
use crate::publishing::{Format, Outgoing, ParkedOutgoing};
use crate::sinks::connector::{Blame, Receipt, Refusal};

/// Retries go in batches of this size, so that new entries get their turn, however long the parked list is.
pub(super) const AT_ONCE: usize = 32;
/// The search for what must follow a late entry considers this many of the newest that it touches.
const MOST_CANDIDATES: usize = 1000;

#[derive(PartialEq)]
pub(super) enum Retries {
    None,
    Made,
    PutOff,
}

impl Delivery<'_> {
    /// An item must wait if `is_busy` says that another of its subject is under way.
    pub async fn retry_parked(
        &mut self,
        most: usize,
        is_busy: impl Fn(&Outgoing) -> bool,
    ) -> Result<Retries> {
        let retries = self.journal.retries(&self.monitor.stage, most).await?;
        for retry in &retries {
            let ParkedOutgoing { route, item } = serde_json::from_slice(&retry.item)?;
            if is_busy(&item) {
                return self.save().await.map(|()| Retries::PutOff);
            }
            let fits = matches!(item, Outgoing::Group(_)) == (self.reads.format == Format::FerroEhr);
            let receipt = if route == self.reads.route && fits {
                self.offer_late(&item).await
            } else {
                Ok(Some(
                    Blame::Item.receipt(anyhow!("it was parked while the sink had another route or format")),
                ))
            };
            let refused = |error, is_timed| Retried {
                id: retry.id,
                error: Some(item.refusal(&Confidential::whole(error))),
                is_timed,
            };
            let retried = match &receipt {
                Ok(None) => break,
                Ok(Some(Receipt::Refused(Refusal { error, is_timed, .. }))) => {
                    Some(refused(error, *is_timed))
                }
                Ok(Some(_)) => Some(Retried { id: retry.id, error: None, is_timed: false }),
                // Others have just passed, so the item may be what breaks the connection.
                Err(error) => self.has_delivered.then(|| refused(error, true)),
            };
            self.unsaved.retried.extend(retried);
            if let Some(Receipt::Unneeded(reason)) = receipt? {
                self.count_unneeded(reason);
            }
        }
        if !retries.is_empty() {
            self.save().await?;
        }
        Ok(if retries.is_empty() { Retries::None } else { Retries::Made })
    }

    /// The newest entry of each resource that the item touches follows it, so that the destination still ends on
    /// the latest change. If one of them is refused, the item stays parked, and all are soon tried again.
    async fn offer_late(&mut self, item: &Outgoing) -> Result<Option<Receipt>> {
        let newer = match item.entry().filter(|_| self.connection.needs_newest_last()) {
            Some(late) => self.newest_delivered_after(late).await?,
            None => Vec::new(),
        };
        let mut receipt = self.offer(item).await?;
        for newest in newer {
            let Some(Receipt::Delivered) = receipt else { break };
            self.note_overtaking(item);
            let why = format!("it was sent late, and seq {} must follow it again", newest.seq.0);
            receipt = self.offer(&Outgoing::repeat(newest)).await?.map(|receipt| match receipt {
                Receipt::Refused(Refusal { error, blame, .. }) => {
                    Receipt::Refused(Refusal { error: error.context(why), blame, is_timed: true })
                }
                other => other,
            });
        }
        Ok(receipt)
    }

    /// Returns the oldest first. A tombstone touches every resource of its subject, and another entry only its own.
    async fn newest_delivered_after(&mut self, late: &Entry) -> Result<Vec<Entry>> {
        // What has become of the entries so far must be in the journal, where it is looked up.
        self.save().await?;
        let (journal, stage, route) = (self.journal, &self.monitor.stage, &self.reads.route);
        let ahead = self.sent_ahead.as_ref().map(|ahead| ahead.item.seq());
        let mut candidates = BTreeMap::new();
        let consider = |entry: Entry| {
            let is_sent =
                entry.seq <= self.cursor.seq || self.ahead.has_passed(entry.seq) || Some(entry.seq) == ahead;
            let is_touched = if late.is_tombstone() {
                entry.names().has(&late.body.uuid)
            } else {
                entry.is_of_same_resource(late)
            };
            if is_sent && is_touched && !entry.is_tombstone() {
                candidates.insert((entry.event, entry.seq), entry);
                if candidates.len() > MOST_CANDIDATES {
                    candidates.pop_first();
                }
            }
        };
        journal.visit_entries_since(route, late.event, consider).await?;
        let mut newest: Vec<Entry> = Vec::new();
        for entry in candidates.into_values().rev() {
            if newest.iter().any(|newer| newer.is_of_same_resource(&entry)) {
                continue;
            }
            let (name, event) = (Some(stage.name.clone()), Some(entry.event));
            let selection = Selection { stage: Some(StageKind::Sink), name, event, ..Selection::default() };
            let is_parked = journal
                .parked(&selection, 0, u32::MAX)
                .await?
                .iter()
                .any(|item| item.entry == Some(entry.seq));
            if !is_parked
                && journal.passed_over(CursorId::on_entries(stage, route), entry.seq).await?.is_none()
            {
                newest.push(entry);
            }
        }
        newest.reverse();
        Ok(newest)
    }
}
