//! Moves rows from an outbox into the journal: read, commit, delete.

use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio_util::sync::CancellationToken;

use super::outbox::Outbox;
use super::row::{ParkedRow, Row};
use super::undeleted::Undeleted;
use crate::config::SqlSource;
use crate::journal::{Cursor, CursorId, Journal, Signal};
use crate::model::{Event, Monitor, State};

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
    journal: &'a Journal,
    monitor: &'a Monitor,
    outbox: Outbox,
    undeleted: Undeleted,
    saved: Cursor,
}

pub(crate) async fn drain(
    source: &SqlSource,
    journal: &Journal,
    monitor: &Monitor,
    stop: &CancellationToken,
) -> Result<()> {
    let Some(outbox) =
        stop.run_until_cancelled(Outbox::open(&monitor.stage.name, source)).await.transpose()?
    else {
        return Ok(());
    };
    let saved = journal.cursor(CursorId::on_events(&monitor.stage)).await?;
    let mut drain =
        Drain { source, journal, monitor, outbox, undeleted: Undeleted::decode(&saved.state), saved };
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
        let (stage, layout) = (&self.monitor.stage, &self.outbox.layout);
        let read: Vec<_> =
            rows.iter().map(|row| row.event(layout, &stage.name, &self.source.time_zone)).collect();
        let mut write = self.journal.write().await?;
        let numbers = write.number_events(rows.len()).await?;
        let (mut events, mut errors) = (Vec::with_capacity(rows.len()), Vec::new());
        let mut seq = *numbers.start();
        for (row, read) in rows.iter().zip(read) {
            match read {
                Ok(event) => events.push(Event { seq, ..event }),
                Err(error) => {
                    write.park(stage, row.parking(layout, seq, error.clone())?).await?;
                    errors.push(error);
                }
            }
            seq = seq.next();
        }
        let cursor = Cursor { seq: *numbers.end(), state: self.undeleted.encode() };
        write.append_events(&stage.name, numbers, &events).await?;
        write.save_cursor(CursorId::on_events(stage), &cursor).await?;
        write.commit().await?;
        self.saved = cursor;
        self.monitor.parked(&errors);
        Ok(())
    }

    async fn save(&mut self) -> Result<()> {
        let cursor = Cursor { seq: self.saved.seq, state: self.undeleted.encode() };
        if cursor != self.saved {
            self.journal.save_cursor(CursorId::on_events(&self.monitor.stage), &cursor).await?;
            self.saved = cursor;
        }
        Ok(())
    }

    /// Whether there was anything to retry.
    async fn retry_parked(&self) -> Result<bool> {
        let (stage, layout) = (&self.monitor.stage, &self.outbox.layout);
        let retries = self.journal.retries(stage).await?;
        if retries.is_empty() {
            return Ok(false);
        }
        let mut write = self.journal.write().await?;
        let mut events = Vec::new();
        for retry in retries {
            let parked: ParkedRow<'_> = serde_json::from_slice(&retry.item)?;
            let late_from = Some(parked.seq);
            let read = parked.into_row(layout).event(layout, &stage.name, &self.source.time_zone);
            write.settle_retry(retry.id, read.as_ref().err().map(String::as_str)).await?;
            events.extend(read.map(|event| Event { late_from, ..event }));
        }
        if !events.is_empty() {
            let numbers = write.number_events(events.len()).await?;
            for (event, seq) in events.iter_mut().zip(numbers.start().0..) {
                event.seq.0 = seq;
            }
            write.append_events(&stage.name, numbers, &events).await?;
        }
        write.commit().await.map(|()| true)
    }
}
