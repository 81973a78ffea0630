//! feedweir's own database: both logs, all cursors, the parked items and the marks.

mod backfills;
mod batches;
mod commits;
mod copies;
mod cursors;
mod entries;
mod erasure;
mod events;
mod marks;
mod open;
mod outgoing;
mod pages;
mod parked;
mod prune;
mod publication;
mod remembered;
mod scrub;
mod seen;
mod signals;
mod veil;
mod write;

use std::sync::Arc;

use anyhow::{Context, Result};
use sqlx::sqlite::{SqliteConnectOptions, SqliteConnection, SqlitePool};
use tokio::sync::{Mutex, watch};

pub(crate) use cursors::{Cursor, CursorId};
pub(crate) use outgoing::{Outgoing, ParkedOutgoing};
pub(crate) use pages::Page;
pub(crate) use parked::{Parked, Retry, Selection};
pub(crate) use prune::Pruned;
pub(crate) use publication::Publication;
pub(crate) use remembered::Remembered;
pub(crate) use signals::Signal;
pub(crate) use write::Write;

use crate::model::Seq;

/// In `heads` and `cursors`, the name of the event log. No route can have it.
const EVENT_LOG: &str = "";

#[derive(Clone)]
pub(crate) struct Journal(Arc<Shared>);

struct Shared {
    options: SqliteConnectOptions,
    readers: SqlitePool,
    /// SQLite has one writer at a time; a queue here is fairer than its busy handler.
    writer: Mutex<Option<SqliteConnection>>,
    signals: signals::Signals,
    batches: batches::Batches,
    veil: std::sync::RwLock<veil::Veil>,
    /// Held for as long as the journal is open.
    _lock: std::fs::File,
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
        let head = sqlx::query_scalar("select last_seq from heads where log = $1").bind(route);
        Ok(Seq(head.fetch_optional(self.readers()).await.reading()?.unwrap_or(0)))
    }

    /// Folds the write-ahead log into the main file, so that a stopped journal is one file.
    pub async fn close(&self) -> Result<()> {
        use sqlx::Connection;
        self.0.readers.close().await;
        match self.0.writer.lock().await.take() {
            Some(writer) => writer.close().await.writing(),
            None => Ok(()),
        }
    }

    /// Old versions of pages stay in the write-ahead log until it is emptied.
    async fn empty_write_ahead_log(&self) -> Result<()> {
        use sqlx::ConnectOptions;
        let _other_writers_wait = self.0.writer.lock().await;
        let mut db = self.0.options.connect().await.writing()?;
        let (is_busy, ..): (bool, i64, i64) =
            sqlx::query_as("pragma wal_checkpoint(truncate)").fetch_one(&mut db).await.writing()?;
        anyhow::ensure!(
            !is_busy,
            "erased data is still in the journal's write-ahead log, because something is reading it"
        );
        Ok(())
    }

    fn readers(&self) -> &SqlitePool {
        &self.0.readers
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
