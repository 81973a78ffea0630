use anyhow::Result;
use jiff::Timestamp;
use sqlx::ConnectOptions;
use sqlx::sqlite::SqliteConnection;
use tokio::sync::MutexGuard;

use super::{Journal, JournalContext, Signal};
use crate::model::{Event, Seq};

/// One transaction: all of it is synced by `commit`, or none of it happens.
///
/// It owns the connection and hands it back only after a commit. After an error or a cancellation
/// the connection is closed instead, so no transaction can be left open for the next writer.
pub(crate) struct Write<'a> {
    pub(super) db: SqliteConnection,
    pub(super) signals: Vec<Signal>,
    /// What the routes get from memory after the commit: the last `seq`, the events and their size.
    pub(super) batches: Vec<(Seq, Vec<Event>, usize)>,
    /// In microseconds.
    pub(super) now: i64,
    slot: MutexGuard<'a, Option<SqliteConnection>>,
    pub(super) journal: &'a Journal,
}

impl Journal {
    pub async fn write(&self) -> Result<Write<'_>> {
        let mut slot = self.0.writer.lock().await;
        let mut db = match slot.take() {
            Some(db) => db,
            None => self.0.options.connect().await.writing()?,
        };
        sqlx::query("begin immediate").execute(&mut db).await.writing()?;
        Ok(Write {
            db,
            signals: Vec::new(),
            batches: Vec::new(),
            now: Timestamp::now().as_microsecond(),
            slot,
            journal: self,
        })
    }
}

impl Write<'_> {
    pub async fn commit(self) -> Result<()> {
        self.commit_then(|| {}).await
    }

    /// `then` runs before any other writer can.
    pub(super) async fn commit_then(mut self, then: impl FnOnce()) -> Result<()> {
        sqlx::query("commit").execute(&mut self.db).await.writing()?;
        then();
        self.batches
            .into_iter()
            .for_each(|(last, events, bytes)| self.journal.0.batches.add(last, events, bytes));
        *self.slot = Some(self.db);
        self.signals.iter().for_each(|signal| self.journal.0.signals.raise(signal));
        Ok(())
    }

    /// Gives out the next `count` numbers of a log: the first of them, and a time that never goes
    /// back, even when the clock does.
    pub(super) async fn advance(&mut self, log: &str, count: usize) -> Result<(Seq, i64)> {
        let count = i64::try_from(count)?;
        let (last, time): (i64, i64) = sqlx::query_as(
            "insert into heads (log, last_seq, written_at) values ($1, $2, $3)
             on conflict (log) do update set last_seq = last_seq + $2, written_at = max(written_at, $3)
             returning last_seq, written_at",
        )
        .bind(log)
        .bind(count)
        .bind(self.now)
        .fetch_one(&mut self.db)
        .await
        .writing()?;
        Ok((Seq(last - count + 1), time))
    }
}
