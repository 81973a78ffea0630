//! Offers a sink's parked items to its destination again.

use std::slice;

use anyhow::Result;

use super::connector::{AmbiguousRefusal, Receipt};
use super::delivery::{Delivery, Retried};
use crate::model::Entry;
use crate::publishing::{Format, Outgoing, ParkedOutgoing};

/// Retries go in batches of this size, so that new entries get their turn, however long the parked list is.
const AT_ONCE: usize = 32;

impl Delivery<'_> {
    /// Returns true if there was anything to retry.
    pub async fn retry_parked(&mut self) -> Result<bool> {
        let retries = self.journal.retries(&self.monitor.stage, AT_ONCE).await?;
        for retry in &retries {
            let ParkedOutgoing { route, item } = serde_json::from_slice(&retry.item)?;
            let fits = matches!(item, Outgoing::Group(_)) == (self.reads.format == Format::FerroEhr);
            let receipt = if route == self.reads.route && fits {
                self.offer_late(&item).await?
            } else {
                Some(Receipt::Refused("it was parked while the sink had another route or format".into()))
            };
            let (error, is_timed) = match receipt {
                Some(Receipt::Delivered) => (None, false),
                Some(Receipt::Refused(why)) => (Some(item.refusal(&why)), false),
                Some(Receipt::Later(why)) => (Some(item.refusal(&why)), true),
                None => break,
            };
            self.retried.push(Retried { id: retry.id, error, is_timed });
        }
        self.save().await?;
        Ok(!retries.is_empty())
    }

    /// The resource's newest entry follows it, so that the destination still ends on the latest change.
    async fn offer_late(&mut self, item: &Outgoing) -> Result<Option<Receipt>> {
        let receipt = self.offer(item).await?;
        if let (Some(Receipt::Delivered), Outgoing::Entry(late)) = (&receipt, item)
            && self.connection.needs_newest_last(late)
            && let Some(newest) = self.newest_after(late).await?
            && self.offer(&Outgoing::Entry(newest)).await?.is_none()
        {
            return Ok(None);
        }
        Ok(receipt)
    }

    /// Returns `None` if the sink is stopped meanwhile.
    async fn offer(&mut self, item: &Outgoing) -> Result<Option<Receipt>> {
        let items = slice::from_ref(item);
        loop {
            self.connect().await?;
            if self.stop.is_cancelled() {
                return Ok(None);
            } else if self.reads.withholds_any(self.journal, items).await? {
                return Ok(Some(Receipt::Refused("it is withheld by a mark".into())));
            }
            let (mut receipts, result) = self.attempt(items).await;
            match result.map_err(anyhow::Error::downcast) {
                Ok(()) if receipts.is_empty() => {}
                Ok(()) => return Ok(receipts.pop()),
                Err(Ok(AmbiguousRefusal(why))) => return Ok(Some(Receipt::Later(why))),
                Err(Err(error)) => return Err(error),
            }
        }
    }

    async fn newest_after(&mut self, late: &Entry) -> Result<Option<Entry>> {
        let (mut newest, passed) = (None::<Entry>, self.cursor.seq);
        let consider = |entry: Entry| {
            let is_same = (&entry.body.uuid, &entry.body.kind) == (&late.body.uuid, &late.body.kind);
            if is_same && entry.seq <= passed && entry.seq > newest.as_ref().unwrap_or(late).seq {
                newest = Some(entry);
            }
        };
        self.journal.visit_entries_since(&self.reads.route, late.event, consider).await?;
        Ok(newest)
    }
}
