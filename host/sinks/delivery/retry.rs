//! Offers a sink's parked items to its destination again.

use std::collections::BTreeMap;

use anyhow::{Result, anyhow};

use super::Delivery;
use super::progress::Retried;
use crate::journal::{CursorId, Retry, Selection};
use crate::model::{Confidential, Entry, Fault, StageKind, Trace};
use crate::publishing::{Format, Outgoing, ParkedOutgoing};
use crate::sinks::connector::{Receipt, Refusal};

/// Retries go in batches of this size, so that new entries get their turn, however long the parked list is.
const AT_ONCE: usize = 32;
/// The search for what must follow a late entry considers this many of the newest that it touches.
const MOST_CANDIDATES: usize = 1000;

/// A parked entry is followed by the newest entry of each resource that it touches, so that the destination still
/// ends on the latest change. If one of them is refused, it stays parked, and all are soon tried again.
pub(super) struct Late {
    pub id: i64,
    pub item: Outgoing,
    pub followers: Vec<Outgoing>,
}

/// Gives the receipt of a late entry, one of whose followers has got this one.
pub(super) fn by_follower(follower: &Outgoing, receipt: Receipt) -> Receipt {
    let Receipt::Refused(Refusal { error, blame, .. }) = receipt else { return receipt };
    let why = format!("it was sent late, and seq {} must follow it again", follower.seq().0);
    Receipt::Refused(Refusal { error: error.context(why), blame, is_timed: true })
}

impl Delivery<'_> {
    /// Returns true if there was anything to retry.
    pub async fn retry_parked(&mut self) -> Result<bool> {
        let retries = self.journal.retries(&self.monitor.stage, AT_ONCE).await?;
        for retry in &retries {
            let Some(mut late) = self.late(retry)? else { continue };
            self.find_followers(&mut late).await?;
            match self.offer_late(&late).await {
                Ok(None) => break,
                Ok(Some(receipt)) => self.settle_retry(&late, receipt),
                Err(error) => {
                    // Others have just passed, so the item may be what breaks the connection.
                    if self.has_delivered {
                        self.keep_parked(&late, &error, true);
                    }
                    return Err(error);
                }
            }
        }
        if !retries.is_empty() {
            self.save().await?;
        }
        Ok(!retries.is_empty())
    }

    /// Gives a parked item without its followers, or settles it if it cannot be sent at all.
    pub fn late(&mut self, retry: &Retry) -> Result<Option<Late>> {
        let ParkedOutgoing { route, item } = serde_json::from_slice(&retry.item)?;
        let fits = matches!(item, Outgoing::Group(_)) == (self.reads.format == Format::FerroEhr);
        let late = Late { id: retry.id, item, followers: Vec::new() };
        if route == self.reads.route && fits {
            return Ok(Some(late));
        }
        self.keep_parked(&late, &anyhow!("it was parked while the sink had another route or format"), false);
        Ok(None)
    }

    pub async fn find_followers(&mut self, late: &mut Late) -> Result<()> {
        if let Some(entry) = late.item.entry().filter(|_| self.connection.needs_newest_last()) {
            late.followers =
                self.newest_delivered_after(entry).await?.into_iter().map(Outgoing::repeat).collect();
        }
        Ok(())
    }

    pub fn settle_retry(&mut self, late: &Late, receipt: Receipt) {
        match receipt {
            Receipt::Refused(Refusal { error, is_timed, .. }) => {
                return self.keep_parked(late, &error, is_timed);
            }
            Receipt::Unneeded(reason) => self.count_unneeded(reason),
            Receipt::Delivered => {}
        }
        self.unsaved.retried.push(Retried { id: late.id, error: None, is_timed: false });
    }

    pub fn keep_parked(&mut self, Late { id, item, .. }: &Late, error: &anyhow::Error, is_timed: bool) {
        let error =
            Some(Fault { sentence: item.refusal(&Confidential::whole(error)), trace: Trace::of(error) });
        self.unsaved.retried.push(Retried { id: *id, error, is_timed });
    }

    /// Returns `None` if the sink is stopped meanwhile.
    async fn offer_late(&mut self, Late { item, followers, .. }: &Late) -> Result<Option<Receipt>> {
        let mut receipt = self.offer(item).await?;
        for follower in followers {
            let Some(Receipt::Delivered) = receipt else { break };
            self.note_overtaking(item);
            receipt = self.offer(follower).await?.map(|receipt| by_follower(follower, receipt));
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
