//! Offers a sink's parked items to its destination again.

use std::slice;

use anyhow::Result;

use super::delivery::Delivery;
use super::outlet::{Doubtful, Outlet, Verdict};
use crate::config::Format;
use crate::journal::{Outgoing, ParkedOutgoing};
use crate::model::Entry;

/// New entries get their turn, however long the parked list is.
const AT_ONCE: usize = 32;

impl Delivery<'_> {
    /// Whether there was anything to retry.
    pub async fn retry_parked(&mut self, outlet: &mut impl Outlet) -> Result<bool> {
        let retries = self.journal.retries(&self.monitor.stage, AT_ONCE).await?;
        for retry in &retries {
            let ParkedOutgoing { route, item } = serde_json::from_slice(&retry.item)?;
            let fits = matches!(item, Outgoing::Commit(_)) == (self.reads.format == Format::FerroEhr);
            let verdict = if route == self.reads.route && fits {
                self.offer_late(outlet, &item).await?
            } else {
                Some(Verdict::Refused("it was parked while the sink had another route or format".into()))
            };
            match verdict {
                Some(Verdict::Delivered) => self.retried.push((retry.id, None, false)),
                Some(Verdict::Refused(why)) => self.retried.push((retry.id, Some(item.refusal(&why)), false)),
                Some(Verdict::Later(why)) => self.retried.push((retry.id, Some(item.refusal(&why)), true)),
                None => break,
            }
        }
        self.save().await?;
        Ok(!retries.is_empty())
    }

    /// The resource's newest entry follows it, so that the destination still ends on the latest change.
    async fn offer_late(&mut self, outlet: &mut impl Outlet, item: &Outgoing) -> Result<Option<Verdict>> {
        let verdict = self.offer(outlet, item).await?;
        if let (Some(Verdict::Delivered), Outgoing::Entry(late)) = (&verdict, item)
            && outlet.minds_order(late)
            && let Some(newest) = self.newest_after(late).await?
            && self.offer(outlet, &Outgoing::Entry(newest)).await?.is_none()
        {
            return Ok(None);
        }
        Ok(verdict)
    }

    /// None if the sink is stopped meanwhile.
    async fn offer(&mut self, outlet: &mut impl Outlet, item: &Outgoing) -> Result<Option<Verdict>> {
        let items = slice::from_ref(item);
        loop {
            self.prepare(outlet).await?;
            if self.stop.is_cancelled() {
                return Ok(None);
            } else if self.journal.withholds_any(&self.reads.route, items).await? {
                return Ok(Some(Verdict::Refused("it is withheld by a mark".into())));
            }
            let (mut verdicts, result) = self.attempt(outlet, items).await;
            match result.map_err(anyhow::Error::downcast) {
                Ok(()) if verdicts.is_empty() => {}
                Ok(()) => return Ok(verdicts.pop()),
                Err(Ok(Doubtful(why))) => return Ok(Some(Verdict::Later(why))),
                Err(Err(error)) => return Err(error),
            }
        }
    }

    async fn newest_after(&self, late: &Entry) -> Result<Option<Entry>> {
        let (mut newest, passed) = (None::<Entry>, self.passed());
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
