//! Moves rows from an outbox into the journal: read, commit, delete.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio_util::sync::CancellationToken;

use super::capture::schema::Schema;
use super::capture::triggers::Difference;
use super::outbox::{Batch, Outbox};
use super::recorder::{Prepared, Recorder};
use super::undeleted::Undeleted;
use crate::config::SqlSource;
use crate::journal::{Cursor, CursorId, Signal};
use crate::model::State;
use crate::sources::intake::Intake;

/// Polls come quickly after an event and ever more slowly while none comes. At the slow end they
/// cost PostgreSQL under half a percent of a core. At the quick end, the timer rounds up to a millisecond.
const QUICKEST_POLL: Duration = Duration::from_micros(1);
const SLOWEST_POLL: Duration = Duration::from_millis(200);
/// After this long with no row, the journal is told that the last batch is deleted. Telling it at
/// once would double the synced commits.
const QUIET: Duration = Duration::from_millis(100);
/// While rows come in quick succession, a few are deleted together: a delete is a synced commit,
/// and the next row would wait for it. Until then each poll reads them again, so they must be small.
const LINGER: Duration = Duration::from_millis(25);
const LINGERING_BYTES: usize = 8 * 1024;
/// How long a stop waits for a delete that is under way.
const GRACE: Duration = Duration::from_secs(2);
/// An upgrade of the application may drop a table's triggers.
const CHECK_TRIGGERS: Duration = Duration::from_secs(60);
const CHECK_WRONG_TRIGGERS: Duration = Duration::from_secs(2);

struct Drain<'a> {
    recorder: Recorder<'a>,
    outbox: Outbox,
    undeleted: Undeleted,
    /// In a backlog: the rows of the last commit, which are deleted during the next.
    journalled: Vec<i64>,
    /// And the batch that was read meanwhile.
    ahead: Option<Batch>,
    /// Since when the rows of the last read have waited for their delete.
    lingering: Option<Instant>,
    last_row: Instant,
    saved: Cursor,
    trigger_warning: Option<String>,
    next_trigger_check: Instant,
}

pub(super) fn pause(last_row: Instant) -> tokio::time::Sleep {
    tokio::time::sleep((last_row.elapsed() / 8).clamp(QUICKEST_POLL, SLOWEST_POLL))
}

pub(crate) async fn drain(source: &SqlSource, intake: &Intake<'_>, stop: &CancellationToken) -> Result<()> {
    let Intake { journal, monitor, .. } = *intake;
    let open = async {
        let mut outbox = Outbox::open(&monitor.stage.name, source).await?;
        let schema = Schema::check(&mut outbox.db, &source.capture).await?;
        anyhow::Ok((outbox, schema))
    };
    let Some((mut outbox, schema)) = stop.run_until_cancelled(open).await.transpose()? else {
        return Ok(());
    };
    schema.notes.iter().for_each(|note| tracing::debug!("{}: {note}", monitor.stage));
    let recorder = Recorder { source, intake, schema: &schema };
    // Until the memory is full, a change could not be told from a record that is new.
    while stop.run_until_cancelled(recorder.fill_memory(&mut outbox)).await.transpose()? == Some(true) {
        monitor
            .set(State::Starting, Some("it reads the existing records for the lookups that remember".into()));
    }
    let saved = journal.cursor(CursorId::on_events(&monitor.stage)).await?;
    let (undeleted, next_trigger_check) = (Undeleted::decode(&saved.state), Instant::now());
    Drain {
        recorder,
        outbox,
        undeleted,
        journalled: Vec::new(),
        ahead: None,
        lingering: None,
        last_row: Instant::now(),
        saved,
        trigger_warning: None,
        next_trigger_check,
    }
    .run(stop)
    .await
}

impl Drain<'_> {
    async fn run(mut self, stop: &CancellationToken) -> Result<()> {
        let Intake { journal, monitor, .. } = *self.recorder.intake;
        let (mut retries, mut backfills) = (journal.watch(Signal::Retries), journal.watch(Signal::Backfills));
        while !stop.is_cancelled() || self.lingering.is_some() {
            let begun = Instant::now();
            let Some(is_all) = self.take_batch(stop).await? else { return Ok(()) };
            let grace = self.grace();
            let between_batches = async {
                if retries.borrow_and_update().has_changed()
                    && self.recorder.retry_parked(&mut self.outbox).await?
                {
                    retries.mark_changed();
                }
                // Not while older changes wait in the outbox, which it would overtake.
                if is_all
                    && backfills.borrow_and_update().has_changed()
                    && self.recorder.backfill(&mut self.outbox).await?
                {
                    backfills.mark_changed();
                }
                self.check_triggers().await
            };
            if within(grace, stop, between_batches).await.transpose()?.is_none() {
                break;
            }
            if self.last_row.elapsed() > QUIET {
                self.save().await?;
            }
            let notes = self.outbox.left_in_place().into_iter().chain(self.trigger_warning.clone());
            monitor.set(State::Running, notes.reduce(|all, note| format!("{all}; {note}")));
            // A batch that had rows has taken as long as a pause.
            if is_all && self.last_row < begun && !backfills.has_changed()? {
                stop.run_until_cancelled(pause(self.last_row)).await;
            }
        }
        self.save().await?;
        let _ = tokio::time::timeout(QUIET, self.outbox.close()).await;
        Ok(())
    }

    /// Gives whether the outbox had no more, or none if it is stopped with a call under way.
    async fn take_batch(&mut self, stop: &CancellationToken) -> Result<Option<bool>> {
        let (grace, lingering, last_row) = (self.grace(), self.lingering.take(), self.last_row);
        let batch = match self.ahead.take() {
            Some(batch) => Some(batch),
            None => within(grace, stop, self.outbox.read(&[])).await.transpose()?,
        };
        let Some(batch) = batch else { return self.save().await.map(|()| None) };
        let (new, orders) = (self.undeleted.admit(&batch, &self.journalled), batch.orders());
        if !new.is_empty() {
            let prepared = within(grace, stop, self.recorder.prepare(&mut self.outbox, &new)).await;
            let Some(Prepared { events, changes }) = prepared.transpose()? else { return Ok(None) };
            let arrivals = Recorder::arrivals(&self.outbox, new.iter().copied().zip(events))?;
            let (cursor, Self { recorder, outbox, undeleted, journalled, .. }) = (self.cursor(), &mut *self);
            let Intake { journal, monitor, .. } = *recorder.intake;
            let commit = async {
                if !batch.is_all {
                    journal.wait_for_routes().await;
                }
                let mut write = journal.write().await?;
                write.save_cursor(CursorId::on_events(&monitor.stage), &cursor).await?;
                recorder.commit(write, arrivals, changes).await
            };
            if batch.is_all {
                commit.await?;
            } else {
                // The database and the journal work at the same time.
                let read_on = async {
                    delete(outbox, undeleted, &std::mem::replace(journalled, orders.clone())).await?;
                    outbox.read(&orders).await
                };
                let (ahead, committed) = tokio::join!(within(GRACE, stop, read_on), commit);
                committed?;
                self.ahead = ahead.transpose()?;
            }
            (self.saved, self.last_row) = (cursor, Instant::now());
            if !batch.is_all {
                return Ok(self.ahead.as_ref().map(|_| false));
            }
        }
        let since = lingering.unwrap_or(last_row);
        if batch.is_all
            && (lingering.is_some() || !new.is_empty())
            && self.journalled.is_empty()
            && since.elapsed() < LINGER
            && batch.bytes() <= LINGERING_BYTES
            && !stop.is_cancelled()
        {
            self.lingering = Some(since);
            return Ok(Some(true));
        }
        let mut all = std::mem::take(&mut self.journalled);
        all.extend(orders);
        all.sort_unstable();
        let all_deleted =
            within(GRACE, stop, delete(&mut self.outbox, &mut self.undeleted, &all)).await.transpose()?;
        ensure!(
            all_deleted != Some(false) || !new.is_empty() || lingering.is_some() || batch.rows.is_empty(),
            "rows stay in the outbox when they are deleted: is there a trigger or a policy?"
        );
        Ok(all_deleted.map(|_| batch.is_all))
    }

    /// A stop waits for one more batch if that rids the outbox of rows that linger.
    fn grace(&self) -> Duration {
        if self.lingering.is_some() { GRACE } else { Duration::ZERO }
    }

    async fn save(&mut self) -> Result<()> {
        let (cursor, intake) = (self.cursor(), self.recorder.intake);
        if cursor != self.saved {
            intake.journal.save_cursor(CursorId::on_events(&intake.monitor.stage), &cursor).await?;
            self.saved = cursor;
        }
        Ok(())
    }

    fn cursor(&self) -> Cursor {
        Cursor { state: self.undeleted.encode(), ..Cursor::default() }
    }

    async fn check_triggers(&mut self) -> Result<()> {
        if self.next_trigger_check <= Instant::now() {
            let Recorder { source, schema, .. } = self.recorder;
            self.trigger_warning = Difference::find(&mut self.outbox.db, &source.table, schema)
                .await?
                .warning(self.recorder.name());
            self.next_trigger_check = Instant::now()
                + if self.trigger_warning.is_some() { CHECK_WRONG_TRIGGERS } else { CHECK_TRIGGERS };
        }
        Ok(())
    }
}

/// Only ever for what this connection has just read. Sent again after a failure, it could hit new
/// rows in a restored database. Gives whether each was there.
async fn delete(outbox: &mut Outbox, undeleted: &mut Undeleted, orders: &[i64]) -> Result<bool> {
    let all_deleted = outbox.delete(orders).await?;
    if all_deleted {
        undeleted.deleted(orders);
    }
    Ok(all_deleted)
}

async fn within<T>(grace: Duration, stop: &CancellationToken, call: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        result = call => Some(result),
        () = async { stop.cancelled().await; tokio::time::sleep(grace).await } => None,
    }
}
