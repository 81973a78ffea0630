use std::sync::atomic::Ordering;

use anyhow::{Result, ensure};
use jiff::Timestamp;
use tokio::sync::MutexGuard;

use crate::journal::cache::heads::{HeadCache, LogEnd};
use crate::journal::cache::tail::Run;
use crate::journal::privacy::suppressions::SUPPRESSIONS_VERSION;
use crate::journal::restoring::epochs::EPOCH_LOG;
use crate::journal::{Connection, EVENT_LOG, Journal, JournalContext, Lease, LeaseLost, Signal, sql};
use crate::model::{Entry, Event, Seq};

/// Gives PostgreSQL one writer at a time, as SQLite has. So numbers become visible in their order,
/// and no write can race with an erasure, a mark or a change of leases.
pub(crate) const WRITE_LOCK: &str = "pg_advisory_xact_lock(7378697629483820402)";

/// A write is one transaction: all of it is synced by `commit`, or none of it happens.
///
/// It owns the connection and hands it back only after a commit. After an error or a cancellation
/// the connection is closed instead, so no transaction can be left open for the next writer.
pub(crate) struct Write<'a> {
    pub(in crate::journal) db: Connection,
    pub(in crate::journal) signals: Vec<Signal>,
    /// These events are cached for the routes after the commit.
    pub(in crate::journal) events_to_cache: Vec<Run<Event>>,
    /// These entries are cached for the sinks after the commit.
    pub(in crate::journal) entries_to_cache: Vec<Run<Entry>>,
    /// Only the heads and last pages that this write has moved are here.
    pub(in crate::journal) head_cache: HeadCache,
    pub(in crate::journal) now_micros: i64,
    /// Every new `seq` lies above this number.
    pub(in crate::journal) epoch: Seq,
    /// The write makes the decision with this id again, after a restore.
    pub(in crate::journal) replays: Option<i64>,
    is_synced: bool,
    slot: MutexGuard<'a, Option<Connection>>,
    pub(in crate::journal) journal: &'a Journal,
}

impl Journal {
    pub async fn write(&self) -> Result<Write<'_>> {
        self.begin_on_known_server(true).await
    }

    /// Begins a write that a power cut may undo, and that costs no sync. The next synced one makes it last.
    pub(in crate::journal) async fn write_unsynced(&self) -> Result<Write<'_>> {
        self.begin_on_known_server(false).await
    }

    /// An epoch that a new server calls for has a commit of its own, since the caller's write may come to nothing.
    async fn begin_on_known_server(&self, is_synced: bool) -> Result<Write<'_>> {
        loop {
            let mut write = self.begin_write(is_synced).await?;
            if !self.shared.terms.doubts_server() {
                return self.ensure_own_term().map(|()| write);
            }
            write.check_server().await?;
            write.commit_then(|| self.shared.terms.trust_server()).await?;
        }
    }

    async fn begin_write(&self, is_synced: bool) -> Result<Write<'_>> {
        let mut slot = self.shared.writer.lock().await;
        let mut kept = slot.take();
        if kept.is_none() {
            // The last write did not end well, and may have been committed all the same.
            *self.shared.head_cache.lock() = HeadCache::default();
        }
        let (mut db, begun) = loop {
            let was_idle = kept.is_some();
            let mut db = match kept.take() {
                Some(db) => db,
                None => self.shared.options.connect().await.writing()?,
            };
            match begin(&mut db, self.lease, is_synced).await {
                Err(_) if was_idle && self.is_shared() => {}
                begun => break (db, begun.writing()?),
            }
        };
        ensure!(begun.has_lease, LeaseLost);
        self.enter_term(&mut db).await?;
        if self.has_older_suppressions(begun.suppressions_version) {
            self.load_suppressions(&mut db).await?;
        }
        Ok(Write {
            db,
            signals: Vec::new(),
            events_to_cache: Vec::new(),
            entries_to_cache: Vec::new(),
            head_cache: HeadCache::default(),
            now_micros: begun.now_micros,
            epoch: Seq(begun.epoch.unwrap_or_else(|| self.shared.epoch.load(Ordering::Relaxed))),
            replays: None,
            is_synced,
            slot,
            journal: self,
        })
    }
}

struct TransactionStart {
    now_micros: i64,
    suppressions_version: i64,
    has_lease: bool,
    /// Only on PostgreSQL can another process have begun one.
    epoch: Option<i64>,
}

async fn begin(db: &mut Connection, lease: Option<Lease>, is_synced: bool) -> sqlx::Result<TransactionStart> {
    if db.is_sqlite() {
        if !is_synced {
            db.script("pragma synchronous = normal").await?;
        }
        sql("begin immediate").defer(db).await?;
        let now_micros = Timestamp::now().as_microsecond();
        return Ok(TransactionStart { now_micros, suppressions_version: 0, has_lease: true, epoch: None });
    }
    let Lease(token) = lease.unwrap_or_default();
    let unsynced = if is_synced { "" } else { "set local synchronous_commit = off;" };
    let script = format!(
        "begin; {unsynced} select {WRITE_LOCK};
         select (extract(epoch from clock_timestamp()) * 1000000)::bigint, ({SUPPRESSIONS_VERSION}), \
         count(*), (select coalesce(max(last_seq), 0) from heads where log = '{EPOCH_LOG}') from leases where token = {token}"
    );
    let row = db.script(&script).await?.ok_or(sqlx::Error::RowNotFound)?;
    let has_lease = lease.is_none() || row.get::<i64>(2)? == 1;
    Ok(TransactionStart {
        now_micros: row.get(0)?,
        suppressions_version: row.get(1)?,
        has_lease,
        epoch: row.get(3)?,
    })
}

/// A commit that is cancelled, or whose reply is lost, may land all the same. Its signals are then
/// raised once that is settled, or what it wrote would wait for the next commit's.
struct SignalOnDrop<'a> {
    journal: &'a Journal,
    signals: Vec<Signal>,
}

impl Drop for SignalOnDrop<'_> {
    fn drop(&mut self) {
        if !self.signals.is_empty() {
            let (journal, signals) = (self.journal.clone(), std::mem::take(&mut self.signals));
            tokio::spawn(async move {
                let _ = journal.for_new_run().await;
                signals.iter().for_each(|signal| journal.shared.signals.raise(signal));
            });
        }
    }
}

impl Write<'_> {
    pub async fn commit(self) -> Result<()> {
        self.commit_then(|| {}).await
    }

    /// Commits, and calls `then` before any other writer can begin.
    pub(in crate::journal) async fn commit_then(mut self, then: impl FnOnce()) -> Result<()> {
        self.db.allow_long_calls(false);
        let mut on_drop = SignalOnDrop { journal: self.journal, signals: self.signals };
        if self.db.is_sqlite() {
            sql("commit").defer(&mut self.db).await.writing()?;
            self.db.run_deferred().await.writing()?;
            if !self.is_synced {
                self.db.script("pragma synchronous = full").await.writing()?;
            }
        } else {
            let notices: String = on_drop.signals.iter().map(|signal| self.journal.notice(signal)).collect();
            self.db.script(&(notices + "commit")).await.writing()?;
        }
        then();
        self.journal.shared.epoch.store(self.epoch.0, Ordering::Relaxed);
        self.events_to_cache.into_iter().for_each(|run| self.journal.shared.event_cache.add(run));
        self.entries_to_cache.into_iter().for_each(|run| self.journal.shared.entry_cache.add(run));
        self.journal.cache_heads(self.head_cache);
        *self.slot = Some(self.db);
        on_drop.signals.drain(..).for_each(|signal| self.journal.shared.signals.raise(&signal));
        Ok(())
    }

    /// Gives out the next `count` numbers of a log. Returns the first of them, and a time that never goes
    /// back, even when the clock does.
    pub(in crate::journal) async fn advance(&mut self, log: &str, count: usize) -> Result<(Seq, i64)> {
        let (count, floor) = (i64::try_from(count)?, if log == EVENT_LOG { self.epoch.0 } else { 0 });
        let upsert = sql("insert into heads (log, last_seq, written_at) values ($1, cast($4 as bigint) + $2, $3)
             on conflict (log) do update set last_seq = case when heads.last_seq > $4 then heads.last_seq else $4 end + $2,
                 written_at = case when heads.written_at > $3 then heads.written_at else $3 end");
        let upsert = upsert.bind(log).bind(count).bind(self.now_micros).bind(floor);
        let (last, time) = match self.known_head(log) {
            Some((last, time)) => upsert
                .defer(&mut self.db)
                .await
                .map(|()| (last.0.max(floor) + count, time.max(self.now_micros))),
            None => upsert.then(" returning last_seq, written_at").fetch_one(&mut self.db).await,
        }
        .writing()?;
        self.head_cache
            .advance(log.to_owned(), LogEnd { last: Seq(last), written_at: time, ..LogEnd::default() });
        Ok((Seq(last - count + 1), time))
    }
}

#[cfg(test)]
#[path = "../../../tests/unit/journal_write.rs"]
mod tests;
