//! Stands between the delivery loop, which knows entries, and a connection, which sends their messages.

use std::collections::VecDeque;
use std::time::{Duration, Instant};

use anyhow::Result;
use async_trait::async_trait;
use futures_util::StreamExt;
use futures_util::stream::FuturesOrdered;

use super::Maker;
use crate::model::limits::BATCH_BYTES;
use crate::publishing::Outgoing;
use crate::sinks::connector::{BoxedConnection, Receipt, SinkConnection};

/// Messages that are ready wait no longer than this for more to be made.
const LONGEST_GATHER: Duration = Duration::from_millis(100);

pub(super) struct Sending<'a> {
    pub maker: &'a Maker<'a>,
    pub connection: BoxedConnection<'a>,
}

#[derive(Default)]
struct Batch {
    messages: Vec<Outgoing>,
    /// Each entry has the index at which its messages end, and its receipt if that is known before they are sent.
    entries: VecDeque<(usize, Option<Receipt>)>,
    /// The entry behind these could not be made.
    failure: Option<anyhow::Error>,
}

/// Makes the first items' messages, several at once, until there are enough to send.
async fn gather(maker: &Maker<'_>, items: &[Outgoing]) -> Batch {
    let (mut batch, mut making, mut items) = (Batch::default(), FuturesOrdered::new(), items.iter());
    let (begun, mut bytes) = (Instant::now(), 0);
    loop {
        while making.len() < maker.context.sink.concurrency.0
            && (batch.entries.is_empty() || bytes < BATCH_BYTES && begun.elapsed() < LONGEST_GATHER)
            && let Some(item) = items.next()
        {
            making.push_back(maker.make(item));
        }
        match making.next().await {
            None => return batch,
            Some(Err(error)) => return Batch { failure: Some(error), ..batch },
            Some(Ok(Ok(messages))) => {
                bytes += messages.iter().flat_map(Outgoing::made).map(|own| own.bytes().len()).sum::<usize>();
                batch.messages.extend(messages);
                batch.entries.push_back((batch.messages.len(), None));
            }
            Some(Ok(Err(receipt))) => {
                let is_last = receipt.ends_attempt();
                batch.entries.push_back((batch.messages.len(), Some(receipt)));
                if is_last {
                    return batch;
                }
            }
        }
    }
}

#[async_trait]
impl SinkConnection for Sending<'_> {
    async fn connect(&mut self) -> Result<()> {
        self.connection.connect().await
    }

    fn batch_size(&self) -> usize {
        self.connection.batch_size().max(self.maker.context.sink.concurrency.0)
    }

    /// An entry is delivered once all of its messages are, and refused if any of them is.
    async fn deliver(&mut self, items: &[Outgoing], receipts: &mut Vec<Receipt>) -> Result<()> {
        let Batch { messages, mut entries, failure } = gather(self.maker, items).await;
        let (context, mut sent, mut result) = (self.maker.context, 0, Ok(()));
        loop {
            while let Some((end, receipt)) = entries.pop_front_if(|(end, own)| *end <= sent || own.is_some())
            {
                sent = sent.max(end);
                receipts.push(receipt.unwrap_or(Receipt::Delivered));
                if receipts.last().is_some_and(Receipt::ends_attempt) {
                    return Ok(());
                }
            }
            result?;
            if entries.is_empty() {
                return failure.map_or(Ok(()), Err);
            }
            self.connection.connect().await?;
            let next = &messages[sent..messages.len().min(sent.saturating_add(self.connection.batch_size()))];
            // A fetch takes time, in which a mark or an erasure may have come.
            if context.reads.withholds_any(context.journal, next).await? {
                return Ok(());
            }
            let mut answers = Vec::new();
            result = self.connection.deliver(next, &mut answers).await;
            for answer in answers {
                let place = entries.partition_point(|(end, _)| *end <= sent);
                if let (Receipt::Refused(_), Some((_, receipt))) = (&answer, entries.get_mut(place)) {
                    receipt.get_or_insert(answer);
                }
                sent += 1;
            }
        }
    }

    fn state(&self) -> Vec<u8> {
        self.connection.state()
    }
}
