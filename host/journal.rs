//! The journal is feedweir's own database. It holds both logs, all cursors, the parked items and the marks.

mod config;
mod signals;

/// The journal records who got whose data, and what admins did.
mod accounting {
    pub mod audit;
    pub mod key;
    pub mod recorder;
    pub mod recovery;
    pub mod repeats;
    pub mod reservations;
    pub mod spare;
    pub mod store;
}
/// The ends of the logs are kept in memory, so that a stage which keeps up reads nothing back.
mod cache {
    pub mod heads;
    pub mod tail;
}
/// Several nodes can share a journal on PostgreSQL.
mod cluster {
    pub mod failover;
    pub mod membership;
    pub mod notices;
}
/// The same SQL runs on SQLite and on PostgreSQL.
mod db {
    pub mod connection;
    pub mod group_commit;
    pub mod open;
    pub mod pool;
    pub mod row;
    pub mod sql;
    pub mod write;
}
/// Sources append to the event log, and each route appends to an entry log of its own.
mod logs {
    pub mod checked;
    pub mod encoding;
    pub mod entries;
    pub mod events;
    pub mod groups;
    pub mod id_index;
    pub mod layout;
    pub mod pages;
    pub mod publish;
    pub mod replay;
    pub mod scan;
    pub mod search;
    pub mod usual_items;
}
/// Marks withhold a subject's data, and erasures remove it.
mod privacy {
    pub mod erased;
    pub mod erased_hashes;
    pub mod erasure;
    pub mod marked;
    pub mod marks;
    pub mod owed_deletions;
    pub mod published;
    pub mod reach;
    pub mod scrub;
    pub mod suppressions;
}
/// A journal that goes back to an earlier state uses no number twice, and takes back what must not be undone.
mod restoring {
    pub mod decisions;
    pub mod epochs;
    pub mod signs;
}
/// The stages remember their cursors and other state beside the logs.
mod state {
    pub mod backfills;
    pub mod cursors;
    pub mod ended_sessions;
    pub mod facts;
    pub mod fhir_hashes;
    pub mod holes;
    pub mod lookup_answers;
    pub mod narrowings;
    pub mod parked;
    pub mod passed_over;
    pub mod seen_hashes;
    pub mod shared_cursors;
    pub mod sync;
    pub mod tokens;
    pub mod visits;
    pub mod wrong_selectors;
}
mod upkeep {
    pub mod copy;
    pub mod forget_route;
    pub mod prune;
    pub mod snapshot;
}

use std::collections::HashMap;
use std::sync::Arc;

use anyhow::{Context, Result};
use tokio::sync::{Mutex, watch};

pub(crate) use accounting::audit::{Action, AuditSelection, Audited};
pub(crate) use accounting::{key::IdHasher, key::Key, store::Hit};
pub(crate) use cluster::membership::{LEASE_DURATION, Lease, LeaseLost, Membership, Node};
pub(crate) use config::JournalConfig;
pub(crate) use db::{group_commit::Change, write::Write};
pub(crate) use logs::groups::{Group, NewGroup};
pub(crate) use logs::pages::{FeedPage, fold_category};
pub(crate) use logs::search::{FoundEntry, FoundEvent};
pub(crate) use logs::{
    encoding::Packed,
    events::{Events, Numbers},
    layout::NewEntries,
};
pub(crate) use privacy::{
    marks::Marked,
    reach::{Reach, ReachCount},
};
pub(crate) use restoring::decisions::{Decision, unlogged_in};
pub(crate) use restoring::epochs::{Epoch, NewEpoch};
pub(crate) use restoring::signs::Position;
pub(crate) use signals::Signal;
pub(crate) use state::backfills::FirstStart;
pub(crate) use state::cursors::{Cursor, CursorId, Cursors};
pub(crate) use state::facts::Fact;
pub(crate) use state::holes::Hole;
pub(crate) use state::lookup_answers::Remembered;
pub(crate) use state::parked::{Parked, Retry, Selection};
pub(crate) use state::shared_cursors::SharedCursor;
pub(crate) use state::sync::{ParkedRow, RETIRED_PEER};
pub(crate) use state::visits::{ClientRow, PositionRow};
pub(crate) use upkeep::{
    copy::{copy_all, salvage, write_backup},
    prune::{Needed, Pruned},
    snapshot::{Verified, verify},
};

use crate::model::{Entry, Event, Seq};
use cache::tail::TailCache;
use db::connection::{Connection, Options};
use db::{pool::Pool, sql::sql};
use privacy::suppressions::Suppressions;

/// The event log has this name in the tables `heads` and `cursors`. No route can have it.
const EVENT_LOG: &str = "";

#[derive(Clone)]
pub(crate) struct Journal {
    shared: Arc<Shared>,
    /// A stage's journal has its lease, which every write then checks.
    lease: Option<Lease>,
    /// A stage's journal has the term of the server in which the stage started, and writes in no other.
    term: Option<u64>,
}

struct Shared {
    options: Options,
    /// A random id tells this process from every other.
    instance: String,
    /// The stages have a pool of their own, so that busy clients cannot keep them waiting.
    for_stages: Pool,
    for_requests: Pool,
    /// A journal has one writer at a time; a queue here is fairer than the database's.
    writer: Mutex<Option<Connection>>,
    /// These changes wait for the writer, and will share its next transaction.
    queue: db::group_commit::Queue,
    /// The writer runs on the threads that opened the journal, where no plugin can keep it waiting.
    threads: tokio::runtime::Handle,
    signals: signals::Signals,
    event_cache: TailCache<Event>,
    entry_cache: TailCache<Entry>,
    head_cache: parking_lot::Mutex<cache::heads::HeadCache>,
    suppressions: parking_lot::RwLock<Suppressions>,
    terms: Arc<cluster::failover::Terms>,
    /// On SQLite, this file lock keeps other processes out for as long as the journal is open.
    lock: Option<std::fs::File>,
    key: Key,
    recorder: accounting::recorder::Recorder,
    signs: restoring::signs::Signs,
    /// On SQLite, this is the number of the current epoch.
    epoch: std::sync::atomic::AtomicI64,
}

/// Holds a stretch of a log. Numbers up to `end` that are not among the items do not concern the caller.
pub(crate) struct LogSlice<T> {
    pub items: Vec<T>,
    pub end: Seq,
    /// The items with these numbers are left out because they are withheld or erased.
    pub hidden: Vec<Seq>,
}

impl<T> LogSlice<T> {
    fn empty(end: Seq) -> Self {
        Self { items: Vec::new(), end, hidden: Vec::new() }
    }
}

impl Journal {
    /// The receiver changes after each commit that raises the signal. Mark it as seen before reading.
    pub fn watch(&self, signal: Signal) -> watch::Receiver<()> {
        self.shared.signals.watch(signal)
    }

    /// Returns the last `seq` of the event log.
    pub async fn event_head(&self) -> Result<Seq> {
        self.entry_head(EVENT_LOG).await
    }

    /// Returns the last `seq` of a route's entries.
    pub async fn entry_head(&self, route: &str) -> Result<Seq> {
        let head = sql("select last_seq from heads where log = $1").bind(route);
        Ok(Seq(head.fetch_optional(self.readers()).await.reading()?.unwrap_or(0)))
    }

    /// Returns the last `seq` of every route that has entries.
    pub async fn entry_heads(&self) -> Result<HashMap<String, Seq>> {
        let heads = sql("select log, last_seq from heads").fetch_all(self.readers()).await.reading()?;
        Ok(heads.into_iter().map(|(route, last)| (route, Seq(last))).collect())
    }

    /// Folds the write-ahead log into the main file, so that a stopped journal is one file.
    pub async fn close(&self) -> Result<()> {
        // A journal that is only a copy's target has no key, and may be of a format that has no position.
        if self.shared.lock.is_some()
            && self.fact::<String>(Fact::Key).await.is_ok_and(|key| key.is_some())
            && let Ok(position) = self.position().await
        {
            let _ = self.leave_position(&position);
        }
        self.shared.for_stages.close().await;
        self.shared.for_requests.close().await;
        match self.shared.writer.lock().await.take() {
            Some(writer) => writer.close().await.writing(),
            None => Ok(()),
        }
    }

    /// Returns the number of bytes that the journal takes up.
    pub async fn size(&self) -> Result<i64> {
        let on_sqlite = "select page_count * page_size from pragma_page_count, pragma_page_size";
        let on_postgres = "select cast(sum(pg_total_relation_size(oid)) as bigint) from pg_class
                where relkind = 'r' and relnamespace = 'feedweir_journal'::regnamespace";
        let query = if self.is_shared() { on_postgres } else { on_sqlite };
        sql(query).fetch_one(self.readers()).await.reading()
    }

    /// Returns true on PostgreSQL, where other nodes may be at work on the same journal.
    pub fn is_shared(&self) -> bool {
        matches!(self.shared.options, Options::Postgres(..))
    }

    pub fn key(&self) -> &Key {
        &self.shared.key
    }

    pub fn ids(&self) -> IdHasher {
        self.shared.key.ids
    }

    fn suppressions(&self) -> parking_lot::RwLockReadGuard<'_, Suppressions> {
        self.shared.suppressions.read()
    }

    fn readers(&self) -> &Pool {
        if self.lease.is_some() { &self.shared.for_stages } else { &self.shared.for_requests }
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
