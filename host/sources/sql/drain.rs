//! Moves rows from an outbox into the journal: read, commit, delete.

use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use tokio_util::sync::CancellationToken;

use super::SqlSource;
use super::capture::installed::TriggerDifference;
use super::capture::schema::Schema;
use super::hazards::{self, Gravity};
use super::outbox::{Batch, Outbox};
use super::pace::Pace;
use super::recorder::{Prepared, Recorder};
use super::row::Row;
use super::second_connection::SecondConnection;
use super::undeleted::Undeleted;
use crate::journal::{Cursor, CursorId, Signal};
use crate::model::State;
use crate::sources::connector::SourceConnection;
use crate::sources::intake::Intake;

/// After this long with no row, the journal is told that the last batch is deleted. Telling it at
/// once would double the synced commits.
const QUIET: Duration = Duration::from_millis(100);
/// While rows come in quick succession, a few are deleted together: a delete is a synced commit,
/// and the next row would wait for it. Until then each poll reads them again, so they must be small.
const LINGER: Duration = Duration::from_millis(25);
const LINGERING_BYTES: usize = 8 * 1024;
/// A stop waits this long for a delete that is under way.
const GRACE: Duration = Duration::from_secs(2);
/// The triggers and the hazards are checked regularly, because an upgrade of the application may change them.
const CHECK_DATABASE: Duration = Duration::from_secs(60);
const CHECK_WRONG_DATABASE: Duration = Duration::from_secs(2);

/// Opening an outbox proves that its table exists, and that the rules and lookups fit the database.
pub(crate) struct OpenOutbox<'a> {
    source: &'a SqlSource,
    intake: &'a Intake<'a>,
    outbox: Outbox,
    schema: Schema<'a>,
}

/// The drain is in one of these states between two batches.
enum Phase {
    /// No delete is owed for the rows that were read.
    Polling,
    /// A few rows are journalled, and have waited since this time for more to be deleted with.
    Lingering { since: Instant },
    /// The rows of the last commit are deleted during the next, whose batch has been read already.
    Backlog { journalled: Vec<i64>, next: Batch },
}

/// After a batch, the drain has got this far with the outbox.
#[derive(PartialEq)]
enum Progress {
    CaughtUp,
    Behind,
    /// A stop cut a call short, so the connection is of no further use.
    Interrupted,
}

struct Drain<'a> {
    recorder: Recorder<'a>,
    outbox: Outbox,
    second: SecondConnection,
    undeleted: Undeleted,
    phase: Phase,
    pace: Pace,
    saved: Cursor,
    warnings: Vec<String>,
    check_due: Instant,
}

impl<'a> OpenOutbox<'a> {
    pub async fn new(source: &'a SqlSource, intake: &'a Intake<'a>) -> Result<Self> {
        let mut outbox = Outbox::open(&intake.monitor.stage.name, source).await?;
        let schema = Schema::check(&mut outbox.db, &source.capture).await?;
        hazards::check(&mut outbox.db, source, &outbox.layout.order().name, &schema, Gravity::StopsSource)
            .await?;
        schema.notes.iter().for_each(|note| tracing::debug!("{}: {note}", intake.monitor.stage));
        Ok(Self { source, intake, outbox, schema })
    }
}

#[async_trait::async_trait]
impl SourceConnection for OpenOutbox<'_> {
    async fn run(self: Box<Self>, stop: &CancellationToken) -> Result<()> {
        let Self { source, intake, mut outbox, schema } = *self;
        let Intake { journal, monitor, .. } = intake;
        let recorder = Recorder { source, intake, schema: &schema };
        // Until the lookups remember every existing record, a change could not be told from a new record.
        while stop.run_until_cancelled(recorder.fill_memory(&mut outbox)).await.transpose()? == Some(true) {
            let why = "it reads the existing records for the lookups that remember";
            monitor.set(State::Starting, Some(why.into()));
        }
        let saved = journal.cursor(CursorId::on_events(&monitor.stage)).await?;
        let (undeleted, phase) = (Undeleted::decode(&saved.state), Phase::Polling);
        let (pace, check_due, warnings) = (Pace::new(), Instant::now(), Vec::new());
        let second = SecondConnection::default();
        let drain = Drain { recorder, outbox, second, undeleted, phase, pace, saved, warnings, check_due };
        drain.run(stop).await
    }
}

impl Drain<'_> {
    async fn run(mut self, stop: &CancellationToken) -> Result<()> {
        let Intake { journal, monitor, .. } = *self.recorder.intake;
        let (mut retries, mut backfills) = (journal.watch(Signal::Retries), journal.watch(Signal::Backfills));
        while !stop.is_cancelled() || matches!(self.phase, Phase::Lingering { .. }) {
            let begun = Instant::now();
            let is_caught_up = match self.take_batch(stop).await? {
                Progress::Interrupted => return Ok(()),
                progress => progress == Progress::CaughtUp,
            };
            if is_caught_up {
                self.second.close().await;
            }
            let grace = self.grace();
            let between_batches = async {
                let may_retry = retries.borrow_and_update().has_changed();
                if may_retry && self.recorder.retry_parked(&mut self.outbox).await? {
                    retries.mark_changed();
                }
                // A backfill waits while the outbox holds older changes, which it would overtake.
                let may_backfill = is_caught_up && backfills.borrow_and_update().has_changed();
                if may_backfill && self.recorder.backfill(&mut self.outbox).await? {
                    backfills.mark_changed();
                }
                self.check_database().await
            };
            if within(grace, stop, between_batches).await.transpose()?.is_none() {
                break;
            }
            if self.pace.last_row.elapsed() > QUIET {
                self.save().await?;
            }
            let left_in_place = self.outbox.left_in_place();
            let is_empty = is_caught_up && left_in_place.is_none();
            monitor.update(|activity| activity.found_empty_at = is_empty.then_some(begun));
            let notes = left_in_place.into_iter().chain(self.warnings.iter().cloned());
            monitor.set(State::Running, notes.reduce(|all, note| format!("{all}; {note}")));
            // A batch that had rows has taken as long as a pause.
            if is_caught_up && self.pace.last_row < begun && !backfills.has_changed()? {
                stop.run_until_cancelled(self.pace.pause()).await;
            }
        }
        self.save().await?;
        let _ = tokio::time::timeout(QUIET, self.outbox.close()).await;
        Ok(())
    }

    async fn take_batch(&mut self, stop: &CancellationToken) -> Result<Progress> {
        let (grace, last_row) = (self.grace(), self.pace.last_row);
        let (mut owed, lingering, read_ahead) = match std::mem::replace(&mut self.phase, Phase::Polling) {
            Phase::Polling => (Vec::new(), None, None),
            Phase::Lingering { since } => (Vec::new(), Some(since), None),
            Phase::Backlog { journalled, next } => (journalled, None, Some(next)),
        };
        let batch = match read_ahead {
            Some(batch) => Some(batch),
            None => within(grace, stop, self.outbox.read(&[])).await.transpose()?,
        };
        let Some(batch) = batch else { return self.save().await.map(|()| Progress::Interrupted) };
        let new = self.undeleted.admit(&batch, &owed);
        if !new.is_empty()
            && let Some(progress) = self.journal_rows(&batch, &new, &owed, grace, stop).await?
        {
            return Ok(progress);
        }

        let (is_active, since) = (lingering.is_some() || !new.is_empty(), lingering.unwrap_or(last_row));
        let is_small = batch.reached_end && owed.is_empty() && batch.bytes() <= LINGERING_BYTES;
        if is_active && is_small && since.elapsed() < LINGER && !stop.is_cancelled() {
            self.phase = Phase::Lingering { since };
            return Ok(Progress::CaughtUp);
        }
        owed.extend(batch.orders());
        owed.sort_unstable();
        match within(GRACE, stop, delete(&mut self.outbox, &mut self.undeleted, &owed)).await.transpose()? {
            None => Ok(Progress::Interrupted),
            Some(false) if !is_active && !batch.rows.is_empty() => {
                bail!("rows stay in the outbox when they are deleted: is there a trigger or a policy?")
            }
            Some(_) => Ok(if batch.reached_end { Progress::CaughtUp } else { Progress::Behind }),
        }
    }

    /// Commits a batch's `new` rows. In a backlog it meanwhile deletes the `owed` ones and reads on.
    /// Returns None if the caller still has to delete the batch.
    async fn journal_rows(
        &mut self,
        batch: &Batch,
        new: &[&Row],
        owed: &[i64],
        grace: Duration,
        stop: &CancellationToken,
    ) -> Result<Option<Progress>> {
        let (cursor, layout) = (self.cursor(), self.outbox.layout.clone());
        let Self { recorder, outbox, undeleted, second, .. } = &mut *self;
        let needs_connection = recorder.schema.needs_lookups();
        let mut second = match needs_connection && !batch.reached_end {
            true => within(grace, stop, second.open(recorder.source)).await.flatten(),
            false => None,
        };
        let mut early = None;
        if needs_connection && second.is_none() {
            early = within(grace, stop, recorder.prepare(&mut outbox.db, &layout, new)).await.transpose()?;
            if early.is_none() {
                return Ok(Some(Progress::Interrupted));
            }
        }
        let Intake { journal, monitor, .. } = *recorder.intake;
        // It gives false if a stop has cut it short.
        let commit = async {
            let prepared = match (early, &mut second) {
                (Some(prepared), _) => Some(prepared),
                (None, Some(db)) => {
                    within(grace, stop, recorder.prepare(db, &layout, new)).await.transpose()?
                }
                (None, None) => Some(recorder.prepare_plainly(&layout, new)),
            };
            let Some(Prepared { events, changes }) = prepared else { return Ok(false) };
            let arrivals = Recorder::arrivals(&layout, new.iter().copied().zip(events))?;
            if !batch.reached_end {
                journal.wait_for_routes().await;
            }
            let mut write = journal.write().await?;
            write.save_cursor(CursorId::on_events(&monitor.stage), &cursor).await?;
            recorder.commit(write, arrivals, changes).await.map(|()| true)
        };
        let progress = if batch.reached_end {
            commit.await.map(|_| None)?
        } else {
            let read_on = async {
                let journalled = batch.orders();
                let (all_deleted, next) = outbox.delete_and_read(owed, &journalled).await?;
                if all_deleted {
                    undeleted.deleted(owed);
                }
                anyhow::Ok(Phase::Backlog { next, journalled })
            };
            let (backlog, is_committed) = tokio::join!(biased; within(GRACE, stop, read_on), commit);
            match (is_committed?, backlog.transpose()?) {
                (true, Some(backlog)) => self.phase = backlog,
                _ => return Ok(Some(Progress::Interrupted)),
            }
            Some(Progress::Behind)
        };
        self.saved = cursor;
        self.pace.note_rows();
        Ok(progress)
    }

    /// A stop waits for one more batch if that rids the outbox of rows that linger.
    fn grace(&self) -> Duration {
        if matches!(self.phase, Phase::Lingering { .. }) { GRACE } else { Duration::ZERO }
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

    async fn check_database(&mut self) -> Result<()> {
        if self.check_due <= Instant::now() {
            let (Recorder { source, schema, .. }, Outbox { db, layout, .. }) =
                (&self.recorder, &mut self.outbox);
            let difference = TriggerDifference::find(db, &source.table, schema).await?;
            let hazards =
                hazards::check(db, source, &layout.order().name, schema, Gravity::StopsSource).await?;
            self.warnings = difference.warning(self.recorder.name()).into_iter().chain(hazards).collect();
            self.recorder
                .intake
                .monitor
                .update(|activity| activity.lacks_triggers = difference.misses_changes());
            self.check_due =
                Instant::now() + if self.warnings.is_empty() { CHECK_DATABASE } else { CHECK_WRONG_DATABASE };
        }
        Ok(())
    }
}

/// Deletes rows, and returns true if each was there. The rows must be ones that this connection has just
/// read: a delete that was sent again after a failure could hit new rows in a restored database.
async fn delete(outbox: &mut Outbox, undeleted: &mut Undeleted, orders: &[i64]) -> Result<bool> {
    let all_deleted = outbox.delete(orders).await?;
    if all_deleted {
        undeleted.deleted(orders);
    }
    Ok(all_deleted)
}

/// Returns None if the call is still running when `grace` has passed since a stop.
async fn within<T>(grace: Duration, stop: &CancellationToken, call: impl Future<Output = T>) -> Option<T> {
    tokio::select! {
        result = call => Some(result),
        () = async { stop.cancelled().await; tokio::time::sleep(grace).await } => None,
    }
}
