//! Moves rows from an outbox into the journal: read, commit, delete.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio_util::sync::CancellationToken;

use super::outbox::Outbox;
use super::row::{ParkedRow, Row};
use super::undeleted::Undeleted;
use crate::config::SqlSource;
use crate::journal::{Cursor, CursorId, Signal};
use crate::model::{Event, State};
use crate::sources::intake::{Arrival, Intake};

/// Polls come quickly after an event and ever more slowly while none comes. At the slow end they
/// cost PostgreSQL under half a percent of a core.
const QUICKEST_POLL: Duration = Duration::from_millis(2);
const SLOWEST_POLL: Duration = Duration::from_millis(200);
/// After this long with no row, the journal is told that the last batch is deleted. Telling it at
/// once would double the synced commits.
const QUIET: Duration = Duration::from_millis(100);
/// How long a stop waits for a delete that is under way.
const GRACE: Duration = Duration::from_secs(2);

struct Drain<'a> {
    source: &'a SqlSource,
    intake: &'a Intake<'a>,
    outbox: Outbox,
    undeleted: Undeleted,
    saved: Cursor,
}

pub(crate) async fn drain(source: &SqlSource, intake: &Intake<'_>, stop: &CancellationToken) -> Result<()> {
    let Intake { journal, monitor, .. } = *intake;
    let Some(outbox) =
        stop.run_until_cancelled(Outbox::open(&monitor.stage.name, source)).await.transpose()?
    else {
        return Ok(());
    };
    let saved = journal.cursor(CursorId::on_events(&monitor.stage)).await?;
    let mut drain = Drain { source, intake, outbox, undeleted: Undeleted::decode(&saved.state), saved };
    let mut retries = journal.watch(Signal::Retries);
    let mut last_row = Instant::now();
    while let Some(batch) = stop.run_until_cancelled(drain.outbox.read()).await.transpose()? {
        let new = drain.undeleted.admit(&batch);
        if !new.is_empty() {
            drain.record(&new).await?;
            last_row = Instant::now();
        }
        // A delete is only ever sent for what this connection has just read. Sent again after a
        // failure, it could hit new rows in a restored database.
        let orders: Vec<i64> = batch.rows.iter().map(|row| row.order).collect();
        let all_deleted = tokio::select! {
            deleted = drain.outbox.delete(&orders) => deleted?,
            () = async { stop.cancelled().await; tokio::time::sleep(GRACE).await } => return Ok(()),
        };
        if all_deleted {
            drain.undeleted.deleted(&orders);
        }
        ensure!(
            all_deleted || !new.is_empty(),
            "rows stay in the outbox when they are deleted: is there a trigger or a policy?"
        );
        if retries.borrow_and_update().has_changed() && drain.retry_parked().await? {
            retries.mark_changed();
        }
        if last_row.elapsed() > QUIET {
            drain.save().await?;
        }
        monitor.set(State::Running, drain.outbox.left_in_place());
        if batch.is_all {
            stop.run_until_cancelled(tokio::time::sleep(
                (last_row.elapsed() / 8).clamp(QUICKEST_POLL, SLOWEST_POLL),
            ))
            .await;
        }
    }
    drain.save().await?;
    let _ = tokio::time::timeout(QUIET, drain.outbox.close()).await;
    Ok(())
}

impl Drain<'_> {
    async fn record(&mut self, rows: &[&Row]) -> Result<()> {
        let arrival = |row: &&Row| match self.event(row) {
            Ok(event) => Ok(Arrival::Group(vec![event])),
            Err(error) => row.parking(&self.outbox.layout, error).map(Arrival::Unreadable),
        };
        let arrivals = rows.iter().map(arrival).collect::<Result<_, _>>()?;
        let cursor = Cursor { state: self.undeleted.encode(), ..Cursor::default() };
        let mut write = self.intake.journal.write().await?;
        let recorded = self.intake.record(&mut write, arrivals).await?;
        write.save_cursor(CursorId::on_events(&self.intake.monitor.stage), &cursor).await?;
        write.commit().await?;
        self.saved = cursor;
        self.intake.report(recorded);
        Ok(())
    }

    async fn save(&mut self) -> Result<()> {
        let cursor = Cursor { state: self.undeleted.encode(), ..Cursor::default() };
        if cursor != self.saved {
            self.intake.journal.save_cursor(CursorId::on_events(&self.intake.monitor.stage), &cursor).await?;
            self.saved = cursor;
        }
        Ok(())
    }

    /// Whether there was anything to retry.
    async fn retry_parked(&self) -> Result<bool> {
        let read = |item: &[u8]| {
            let row = serde_json::from_slice::<ParkedRow<'_>>(item)?.into_row(&self.outbox.layout);
            Ok(self.event(&row).map(|event| vec![event]))
        };
        self.intake.retry(read).await
    }

    fn event(&self, row: &Row) -> Result<Event, String> {
        row.event(&self.outbox.layout, &self.intake.monitor.stage.name, &self.source.time_zone)
    }
}
