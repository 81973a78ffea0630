use anyhow::{Result, ensure};
use jiff::Timestamp;
use tokio::sync::MutexGuard;

use super::batches::Committed;
use super::tips::Tips;
use super::veil::VEIL_VERSION;
use super::{Connection, Journal, JournalContext, Lease, LeaseLost, Signal, sql};
use crate::model::{Event, Seq};

/// Gives PostgreSQL one writer at a time, as SQLite has. So numbers become visible in their order,
/// and no write can race with an erasure, a mark or a change of leases.
pub(super) const WRITE_LOCK: &str = "pg_advisory_xact_lock(7378697629483820402)";

/// One transaction: all of it is synced by `commit`, or none of it happens.
///
/// It owns the connection and hands it back only after a commit. After an error or a cancellation
/// the connection is closed instead, so no transaction can be left open for the next writer.
pub(crate) struct Write<'a> {
    pub(super) db: Connection,
    pub(super) signals: Vec<Signal>,
    /// What the routes get from memory after the commit.
    pub(super) batches: Vec<(Committed, Vec<Event>)>,
    /// And what the sinks get.
    pub(super) runs: Vec<super::fresh::Run>,
    /// Those that this write has moved.
    pub(super) tips: Tips,
    /// In microseconds.
    pub(super) now: i64,
    slot: MutexGuard<'a, Option<Connection>>,
    pub(super) journal: &'a Journal,
}

impl Journal {
    pub async fn write(&self) -> Result<Write<'_>> {
        let mut slot = self.0.writer.lock().await;
        let mut kept = slot.take();
        if kept.is_none() {
            // The last write did not end well, and may have been committed all the same.
            *self.tips() = Tips::default();
        }
        let (mut db, begun) = loop {
            let was_idle = kept.is_some();
            let mut db = match kept.take() {
                Some(db) => db,
                None => self.0.options.connect().await.writing()?,
            };
            match begin(&mut db, self.1).await {
                Err(_) if was_idle && self.is_shared() => {}
                begun => break (db, begun.writing()?),
            }
        };
        ensure!(begun.has_lease, LeaseLost);
        if begun.veil > self.veil().version {
            self.load_veil(&mut db).await?;
        }
        Ok(Write {
            db,
            signals: Vec::new(),
            batches: Vec::new(),
            runs: Vec::new(),
            tips: Tips::default(),
            now: begun.now,
            slot,
            journal: self,
        })
    }
}

struct Begun {
    now: i64,
    veil: i64,
    has_lease: bool,
}

async fn begin(db: &mut Connection, lease: Option<Lease>) -> sqlx::Result<Begun> {
    if db.is_sqlite() {
        sql("begin immediate").put_off(db).await?;
        return Ok(Begun { now: Timestamp::now().as_microsecond(), veil: 0, has_lease: true });
    }
    let Lease(token) = lease.unwrap_or_default();
    let script = format!(
        "begin; select {WRITE_LOCK};
         select (extract(epoch from clock_timestamp()) * 1000000)::bigint, ({VEIL_VERSION}), count(*) from leases where token = {token}"
    );
    let row = db.script(&script).await?.ok_or(sqlx::Error::RowNotFound)?;
    Ok(Begun { now: row.get(0)?, veil: row.get(1)?, has_lease: lease.is_none() || row.get::<i64>(2)? == 1 })
}

/// A commit that is cancelled, or whose reply is lost, may land all the same. Its signals are then
/// raised once that is settled, or what it wrote would wait for the next commit's.
struct Doubt<'a> {
    journal: &'a Journal,
    signals: Vec<Signal>,
}

impl Drop for Doubt<'_> {
    fn drop(&mut self) {
        if !self.signals.is_empty() {
            let (journal, signals) = (self.journal.clone(), std::mem::take(&mut self.signals));
            tokio::spawn(async move {
                let _ = journal.wait_for_earlier_writes().await;
                signals.iter().for_each(|signal| journal.0.signals.raise(signal));
            });
        }
    }
}

impl Write<'_> {
    pub async fn commit(self) -> Result<()> {
        self.commit_then(|| {}).await
    }

    /// `then` runs before any other writer can.
    pub(super) async fn commit_then(mut self, then: impl FnOnce()) -> Result<()> {
        self.db.set_patient(false);
        let mut doubt = Doubt { journal: self.journal, signals: self.signals };
        if self.db.is_sqlite() {
            sql("commit").put_off(&mut self.db).await.writing()?;
            self.db.catch_up().await.writing()?;
        } else {
            let notices: String = doubt.signals.iter().map(|signal| self.journal.notice(signal)).collect();
            self.db.script(&(notices + "commit")).await.writing()?;
        }
        then();
        self.batches.into_iter().for_each(|(batch, events)| self.journal.0.batches.add(batch, events));
        self.runs.into_iter().for_each(|run| self.journal.0.fresh.add(run));
        self.journal.keep_tips(self.tips);
        *self.slot = Some(self.db);
        doubt.signals.drain(..).for_each(|signal| self.journal.0.signals.raise(&signal));
        Ok(())
    }

    /// Gives out the next `count` numbers of a log: the first of them, and a time that never goes
    /// back, even when the clock does.
    pub(super) async fn advance(&mut self, log: &str, count: usize) -> Result<(Seq, i64)> {
        let count = i64::try_from(count)?;
        let upsert = sql("insert into heads (log, last_seq, written_at) values ($1, $2, $3)
             on conflict (log) do update set last_seq = heads.last_seq + $2,
                 written_at = case when heads.written_at > $3 then heads.written_at else $3 end");
        let upsert = upsert.bind(log).bind(count).bind(self.now);
        let known = self.tips.heads.get(log).copied().or_else(|| self.journal.tips().heads.get(log).copied());
        let (last, time) = match known {
            Some((last, time)) => {
                upsert.put_off(&mut self.db).await.map(|()| (last.0 + count, time.max(self.now)))
            }
            None => upsert.then(" returning last_seq, written_at").fetch_one(&mut self.db).await,
        }
        .writing()?;
        self.tips.heads.insert(log.to_owned(), (Seq(last), time));
        Ok((Seq(last - count + 1), time))
    }
}

#[cfg(test)]
mod tests {
    use std::time::Duration;

    use futures_util::FutureExt;

    use super::*;
    use crate::config::Database;

    async fn append(journal: &Journal) {
        let mut write = journal.write().await.unwrap();
        let numbers = write.number_events(1).await.unwrap();
        write.append_events("app", numbers, Vec::new()).await.unwrap();
        write.commit().await.unwrap();
    }

    #[tokio::test]
    async fn a_cancelled_commit_that_lands_reaches_the_routes() {
        let dir = tempfile::tempdir().unwrap();
        let journal = Journal::open(&Database::Sqlite(dir.path().join("feedweir.db"))).await.unwrap();
        append(&journal).await;
        let mut signal = journal.watch(Signal::Events);
        signal.mark_unchanged();

        let mut cancelled = Box::pin(append(&journal));
        // One poll hands the whole transaction to SQLite's thread.
        cancelled.as_mut().now_or_never();
        let landed = async { while journal.events_after(Seq(1), &[]).await.unwrap().end == Seq(1) {} };
        tokio::time::timeout(Duration::from_secs(60), landed).await.unwrap();
        drop(cancelled);

        tokio::time::timeout(Duration::from_secs(60), signal.changed()).await.unwrap().unwrap();
        assert_eq!(journal.events_for_route(Seq(1), &[]).await.unwrap().end, Seq(2));
        append(&journal).await;
        assert_eq!(journal.events_for_route(Seq(2), &[]).await.unwrap().end, Seq(3));
    }
}
