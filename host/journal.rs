//! feedweir's own database: both logs, all cursors, the parked items and the marks.

mod backfills;
mod batches;
mod cluster;
mod commits;
mod connection;
mod copies;
mod copy;
mod cursors;
mod entries;
mod erasure;
mod events;
mod fresh;
mod marks;
mod notices;
mod open;
mod outgoing;
mod pages;
mod parked;
mod pool;
mod prune;
mod publication;
mod remembered;
mod row;
mod scrub;
mod search;
mod seen;
mod signals;
mod sql;
mod tips;
mod veil;
mod write;

use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::sync::{Mutex, watch};

pub(crate) use cluster::{LEASE, Lease, LeaseLost, Membership, Node};
use connection::{Connection, Options};
pub(crate) use copy::copy;
pub(crate) use cursors::{Cursor, CursorId};
pub(crate) use marks::Marked;
pub(crate) use outgoing::{Outgoing, ParkedOutgoing};
pub(crate) use pages::Page;
pub(crate) use parked::{Parked, Retry, Selection};
use pool::Pool;
pub(crate) use prune::Pruned;
pub(crate) use publication::Publication;
pub(crate) use remembered::Remembered;
pub(crate) use search::{Found, Hit};
pub(crate) use signals::Signal;
use sql::sql;
pub(crate) use write::Write;

use crate::model::Seq;

/// In `heads` and `cursors`, the name of the event log. No route can have it.
const EVENT_LOG: &str = "";

/// A stage has one with its lease, which every write then checks.
#[derive(Clone)]
pub(crate) struct Journal(Arc<Shared>, Option<Lease>);

struct Shared {
    options: Options,
    /// Tells this process from every other.
    instance: String,
    /// Apart, so that busy clients cannot keep the stages waiting.
    for_stages: Pool,
    for_requests: Pool,
    /// A journal has one writer at a time; a queue here is fairer than the database's.
    writer: Mutex<Option<Connection>>,
    signals: signals::Signals,
    batches: batches::Batches,
    fresh: fresh::Fresh,
    tips: std::sync::Mutex<tips::Tips>,
    veil: std::sync::RwLock<veil::Veil>,
    /// On SQLite. Held for as long as the journal is open.
    _lock: Option<std::fs::File>,
}

/// A run of a log. Numbers up to `end` that are not among the items do not concern the caller.
pub(crate) struct Stretch<T> {
    pub items: Vec<T>,
    pub end: Seq,
}

impl Journal {
    /// Changes after each commit that raises the signal. Mark it seen before reading.
    pub fn watch(&self, signal: Signal) -> watch::Receiver<()> {
        self.0.signals.watch(signal)
    }

    /// The last `seq` of the event log.
    pub async fn event_head(&self) -> Result<Seq> {
        self.entry_head(EVENT_LOG).await
    }

    /// The last `seq` of a route's entries.
    pub async fn entry_head(&self, route: &str) -> Result<Seq> {
        let head = sql("select last_seq from heads where log = $1").bind(route);
        Ok(Seq(head.fetch_optional(self.readers()).await.reading()?.unwrap_or(0)))
    }

    /// Folds the write-ahead log into the main file, so that a stopped journal is one file.
    pub async fn close(&self) -> Result<()> {
        self.0.for_stages.close().await;
        self.0.for_requests.close().await;
        match self.0.writer.lock().await.take() {
            Some(writer) => writer.close().await.writing(),
            None => Ok(()),
        }
    }

    /// The bytes that it takes up.
    pub async fn size(&self) -> Result<i64> {
        let query = match self.is_shared() {
            true => {
                "select cast(sum(pg_total_relation_size(oid)) as bigint) from pg_class
                where relkind = 'r' and relnamespace = 'feedweir_journal'::regnamespace"
            }
            false => "select page_count * page_size from pragma_page_count, pragma_page_size",
        };
        sql(query).fetch_one(self.readers()).await.reading()
    }

    /// Whether other nodes may be at work on it.
    pub fn is_shared(&self) -> bool {
        matches!(self.0.options, Options::Postgres(_))
    }

    fn readers(&self) -> &Pool {
        if self.1.is_some() { &self.0.for_stages } else { &self.0.for_requests }
    }
}

/// Says that an error is the journal's, where it could be taken for a source's or a sink's.
trait JournalContext<T> {
    fn reading(self) -> Result<T>;
    fn writing(self) -> Result<T>;
}

impl<T, E: std::error::Error + Send + Sync + 'static> JournalContext<T> for Result<T, E> {
    fn reading(self) -> Result<T> {
        self.context("cannot read the journal")
    }

    fn writing(self) -> Result<T> {
        self.context("cannot write to the journal")
    }
}
