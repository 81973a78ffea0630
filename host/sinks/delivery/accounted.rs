//! Records what a sink's connection sends, as disclosures. It stands right before the connection, so that an entry of
//! which no message was made does not count.

use anyhow::Result;

use crate::client::session::Unreachable;
use crate::journal::Journal;
use crate::model::Recipient;
use crate::publishing::Outgoing;
use crate::sinks::connector::{BoxedConnection, Receipt, SinkConnection, SinkContext, Unsendable};

pub(super) struct Accounted<'a> {
    journal: &'a Journal,
    to: Recipient,
    connection: BoxedConnection<'a>,
}

impl<'a> Accounted<'a> {
    pub fn around(connection: BoxedConnection<'a>, context: SinkContext<'a>) -> BoxedConnection<'a> {
        let to = Recipient::of_stage(&context.monitor.stage, &context.reads.route);
        Box::new(Self { journal: context.journal, to, connection })
    }
}

/// An attempt is recorded when it is dropped, since a stop may cancel it.
struct Attempt<'a> {
    journal: &'a Journal,
    to: &'a Recipient,
    items: &'a [Outgoing],
    receipts: &'a mut Vec<Receipt>,
    /// The receipts before this one are of other items.
    start: usize,
    /// The items that have no receipt may have left all the same.
    is_cut_off: bool,
}

impl Drop for Attempt<'_> {
    fn drop(&mut self) {
        let (mut sure, mut unsure, hasher) =
            (Vec::with_capacity(2 * self.items.len()), Vec::new(), self.journal.ids());
        let mut last = None;
        for (place, item) in self.items.iter().enumerate() {
            match self.receipts.get(self.start + place) {
                // One entry may have become several messages.
                Some(Receipt::Delivered) if last.replace(item.seq()) != Some(item.seq()) => {
                    item.add_ids(hasher, &mut sure)
                }
                Some(Receipt::Refused(refusal)) if !refusal.error.is::<Unsendable>() => unsure.push(item),
                None if self.is_cut_off => unsure.push(item),
                _ => {}
            }
        }
        self.journal.disclose(self.to, sure, true);
        let mut ids = Vec::new();
        for item in unsure.into_iter().filter(|item| !self.journal.was_tried_lately(self.to, item.seq())) {
            item.add_ids(hasher, &mut ids);
        }
        self.journal.disclose(self.to, ids, false);
    }
}

#[async_trait::async_trait]
impl SinkConnection for Accounted<'_> {
    async fn connect(&mut self) -> Result<()> {
        self.connection.connect().await
    }

    fn batch_size(&self) -> usize {
        self.connection.batch_size()
    }

    async fn deliver(&mut self, items: &[Outgoing], receipts: &mut Vec<Receipt>) -> Result<()> {
        let Self { journal, to, connection } = self;
        let _reservation = journal.reserve(to, &Vec::from_iter(items.iter().map(Outgoing::seq))).await?;
        let mut attempt = Attempt { journal, to, items, start: receipts.len(), receipts, is_cut_off: true };
        let result = connection.deliver(items, attempt.receipts).await;
        attempt.is_cut_off = result.as_ref().is_err_and(|error| !error.is::<Unreachable>());
        result
    }

    fn needs_newest_last(&self) -> bool {
        self.connection.needs_newest_last()
    }

    fn state(&self) -> Vec<u8> {
        self.connection.state()
    }
}
