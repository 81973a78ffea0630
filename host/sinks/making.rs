//! Makes messages of entries, by their records, their content or a processor, and has any type of sink send them.

mod fetch;
mod processor;
mod sending;

use std::sync::Arc;
use std::sync::atomic::{AtomicUsize, Ordering};

use anyhow::{Context, Result};
use sha2::{Digest, Sha256};
use uuid::Uuid;

pub(super) use fetch::Fetch;
pub(super) use processor::Threaded;
pub(crate) use processor::process;

use super::connector::{Blame, BoxedConnection, Receipt, Refusal, SinkContext};
use crate::formats::json::JsonEntry;
use crate::model::{Entry, Message, PassedOver, Reply};
use crate::publishing::{Format, Outgoing};
use fetch::Fetcher;
use processor::Processor;

/// After so many entries in a row, the fault more likely lies in the processor or the configuration.
const MOST_PARKED_IN_A_ROW: usize = 10;

/// No message can be made of an entry now.
enum Unmade {
    Refused(Refusal),
    /// No other entry would have fared better.
    Failed(anyhow::Error),
}

impl Unmade {
    fn refused(blame: Blame, error: anyhow::Error) -> Self {
        Self::Refused(Refusal { error, blame, is_timed: false })
    }

    fn context(self, what: String) -> Self {
        match self {
            Self::Refused(refusal) => {
                Self::Refused(Refusal { error: refusal.error.context(what), ..refusal })
            }
            Self::Failed(error) => Self::Failed(error.context(what)),
        }
    }
}

impl From<anyhow::Error> for Unmade {
    fn from(error: anyhow::Error) -> Self {
        Self::Failed(error)
    }
}

/// All of a sink's connections share one maker.
pub(super) struct Maker<'a> {
    context: SinkContext<'a>,
    fetcher: Option<Fetcher<'a>>,
    processor: Option<Processor<'a>>,
    parked_in_a_row: AtomicUsize,
}

impl<'a> Maker<'a> {
    pub fn new(context: SinkContext<'a>, processor: Option<Threaded<'a>>) -> Result<Self> {
        let fetcher = context.sink.fetch.as_ref().map(|fetch| Fetcher::new(fetch, context)).transpose()?;
        let processor = processor.map(|processor| Processor::new(processor, context));
        Ok(Self { context, fetcher, processor, parked_in_a_row: AtomicUsize::new(0) })
    }

    /// Gives a connection that takes entries, and hands their messages to this one.
    pub fn before(&'a self, connection: BoxedConnection<'a>) -> BoxedConnection<'a> {
        Box::new(sending::Sending { maker: self, connection })
    }

    /// Gives an entry's messages, of which there is at least one, or else its receipt.
    async fn make(&self, item: &Outgoing) -> Result<Result<Vec<Outgoing>, Receipt>> {
        let entry = Arc::new(item.entry().context("a commit of FerroEHR's has no record")?.clone());
        let messages = match self.messages(&entry).await {
            Ok(messages) => messages,
            Err(Unmade::Failed(error)) => return Err(error),
            Err(Unmade::Refused(mut refusal)) => {
                let is_parked = refusal.blame == Blame::Item;
                if is_parked && self.parked_in_a_row.fetch_add(1, Ordering::Relaxed) >= MOST_PARKED_IN_A_ROW {
                    refusal.blame = Blame::Unclear;
                }
                return Ok(Err(Receipt::Refused(refusal)));
            }
        };
        if messages.is_empty() {
            let reason = if self.processor.is_some() { PassedOver::Unwanted } else { PassedOver::Gone };
            return Ok(Err(Receipt::Unneeded(Some(reason))));
        }
        self.parked_in_a_row.store(0, Ordering::Relaxed);
        let outgoing = |(index, mut message): (usize, Message)| {
            let usual = || if message.is_json() { "application/json" } else { "text/plain; charset=utf-8" };
            let configured = self.context.sink.content_type.clone();
            let given = match self.processor {
                Some(_) => message.media_type.clone().or(configured),
                None => configured.or(message.media_type.clone()),
            };
            message.media_type = Some(given.unwrap_or_else(|| usual().into()));
            Outgoing::Made(entry.clone(), message_id(item.message_id(), index), message.into())
        };
        Ok(Ok(messages.into_iter().enumerate().map(outgoing).collect()))
    }

    async fn messages(&self, entry: &Arc<Entry>) -> Result<Vec<Message>, Unmade> {
        let record = match &self.fetcher {
            Some(fetcher) if !entry.is_tombstone() => fetcher.record(entry).await?,
            _ => None,
        };
        if let Some(processor) = &self.processor {
            return processor.messages(entry, record, self.fetcher.as_ref()).await;
        } else if entry.is_tombstone() && self.context.reads.format == Format::Record {
            let body = serde_json::to_vec(&JsonEntry::from(&**entry)).map_err(anyhow::Error::from)?;
            return Ok(vec![Message { body: Some(body.into()), ..Message::default() }]);
        } else if self.context.reads.format == Format::Content {
            let body = entry.body.content.clone().map(Into::into);
            return Ok(vec![Message { body, ..Message::default() }]);
        }
        let as_it_came =
            |Reply { body, media_type, .. }| Message { body: Some(body), media_type, ..Message::default() };
        Ok(Vec::from_iter(record.map(as_it_came)))
    }
}

/// A destination drops an id that it has seen, so each message has its own, and the same at each attempt.
fn message_id(of_entry: Uuid, index: usize) -> Uuid {
    let hash = Sha256::new().chain_update(of_entry).chain_update((index as u64).to_be_bytes()).finalize();
    let derived = uuid::Builder::from_custom_bytes(std::array::from_fn(|at| hash[at])).into_uuid();
    if index == 0 { of_entry } else { derived }
}
