//! Runs the loop that every sink shares: batches, the cursor, parking and status.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::OptionFuture;
use tokio::time::{sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::Sink;
use super::connector::{Receipt, SinkConnection, SinkContext, SinkType};
use crate::journal::{Cursor, CursorId, Journal, Signal};
use crate::model::{Monitor, Parking};
use crate::publishing::{Outgoing, Reader};

/// A stop waits this long for a delivery that is under way.
const GRACE: Duration = Duration::from_secs(2);
/// A synced commit for each attempt would be slower than most webhooks. So a crash repeats what
/// was delivered in this much time.
const SAVE_EVERY: Duration = Duration::from_millis(200);

pub(super) struct Delivery<'a> {
    pub reads: &'a Reader,
    pub journal: &'a Journal,
    pub monitor: &'a Monitor,
    pub stop: &'a CancellationToken,
    pub connection: Box<dyn SinkConnection + 'a>,
    pub cursor: Cursor,
    saved: Cursor,
    saved_at: Instant,
    /// Each item to park comes with `is_timed`, which is true if it is to be retried automatically.
    parkings: Vec<(Parking, bool)>,
    pub retried: Vec<Retried>,
    next_timed_retry: Option<Instant>,
}

/// A parked item was tried again. It has an error if it was refused once more.
pub(super) struct Retried {
    pub id: i64,
    pub error: Option<String>,
    pub is_timed: bool,
}

/// Delivers a route's entries in order, until it is stopped or something fails. The cursor moves
/// only once the destination has them, so it can always be run again.
pub(crate) async fn run(
    sink: &Sink,
    journal: &Journal,
    monitor: &Monitor,
    stop: &CancellationToken,
) -> Result<()> {
    deliver_to(sink.destination.connector(), SinkContext { reads: &sink.reads, journal, monitor }, stop).await
}

async fn deliver_to(sink: &dyn SinkType, context: SinkContext<'_>, stop: &CancellationToken) -> Result<()> {
    let SinkContext { reads, journal, monitor } = context;
    let saved = journal.cursor(CursorId::on_entries(&monitor.stage, &reads.route)).await?;
    let mut delivery = Delivery {
        reads,
        journal,
        monitor,
        stop,
        connection: sink.connection(context, &saved.state)?,
        cursor: saved.clone(),
        saved,
        saved_at: Instant::now(),
        parkings: Vec::new(),
        retried: Vec::new(),
        next_timed_retry: Some(Instant::now()),
    };
    let result = delivery.until_stopped().await;
    result.and(delivery.save().await)
}

impl Delivery<'_> {
    async fn until_stopped(&mut self) -> Result<()> {
        let mut entries = self.journal.watch(Signal::Entries(self.reads.route.clone()));
        let mut retries = self.journal.watch(Signal::Retries);
        // The sink connects even with nothing to send, so that a wrong password shows at once.
        self.connect().await?;
        while !self.stop.is_cancelled() {
            if self.next_timed_retry.is_some_and(|at| at <= Instant::now()) {
                let wait = self.journal.request_due_retries(&self.monitor.stage).await?;
                self.next_timed_retry = wait.map(|wait| Instant::now() + wait);
            }
            if retries.borrow_and_update().has_changed() && self.retry_parked().await? {
                retries.mark_changed();
            }
            if entries.borrow_and_update().has_changed() && self.deliver_next().await? {
                entries.mark_changed();
            } else {
                self.monitor.running();
            }
            let (is_unsaved, save_at) = (self.cursor != self.saved, self.saved_at + SAVE_EVERY);
            tokio::select! {
                biased;
                () = sleep_until(save_at.into()), if is_unsaved => self.save().await?,
                _ = entries.changed() => entries.mark_changed(),
                _ = retries.changed() => retries.mark_changed(),
                Some(()) = OptionFuture::from(self.next_timed_retry.map(|at| sleep_until(at.into()))) => {}
                () = self.stop.cancelled() => {}
            }
        }
        Ok(())
    }

    /// Returns true if there was anything to deliver.
    async fn deliver_next(&mut self) -> Result<bool> {
        let slice = self.reads.next_delivery(self.journal, self.cursor.seq).await?;
        if slice.end == self.cursor.seq {
            return Ok(false);
        }
        let mut waiting = slice.items.as_slice();
        while !waiting.is_empty() {
            self.connect().await?;
            let items = &waiting[..self.connection.batch_size().min(waiting.len())];
            // The next read leaves out what has been marked or erased since this one.
            if self.stop.is_cancelled() || self.reads.withholds_any(self.journal, items).await? {
                return Ok(true);
            }
            let (receipts, result) = self.attempt(items).await;
            waiting = &waiting[receipts.len()..];
            for (item, receipt) in items.iter().zip(receipts) {
                if let Receipt::Refused(why) | Receipt::Later(why) = &receipt {
                    let is_timed = matches!(receipt, Receipt::Later(_));
                    self.parkings.push((item.parking(&self.reads.route, why)?, is_timed));
                }
                self.cursor.seq = item.seq();
            }
            result?;
            if self.saved_at.elapsed() > SAVE_EVERY || !self.parkings.is_empty() {
                self.save().await?;
            }
        }
        self.cursor.seq = slice.end;
        Ok(true)
    }

    pub async fn connect(&mut self) -> Result<()> {
        let connected = self.stop.run_until_cancelled(self.connection.connect()).await.transpose()?;
        if connected.is_some() && self.connection.state() != self.cursor.state {
            self.cursor.state = self.connection.state();
            self.save().await?;
        }
        Ok(())
    }

    pub async fn attempt(&mut self, items: &[Outgoing]) -> (Vec<Receipt>, Result<()>) {
        let mut receipts = Vec::with_capacity(items.len());
        let result = tokio::select! {
            result = self.connection.deliver(items, &mut receipts) => result,
            () = async { self.stop.cancelled().await; sleep(GRACE).await } => Ok(()),
        };
        let delivered = receipts.iter().filter(|receipt| matches!(receipt, Receipt::Delivered));
        self.monitor.add(|activity| &mut activity.delivered, delivered.count());
        if !receipts.is_empty() {
            self.cursor.state = self.connection.state();
            if result.is_ok() {
                self.monitor.running();
            }
        }
        (receipts, result)
    }

    pub async fn save(&mut self) -> Result<()> {
        if self.cursor == self.saved && self.retried.is_empty() {
            return Ok(());
        }
        // If this fails, the cursor must not be saved later without what it has passed.
        let cursor = std::mem::replace(&mut self.cursor, self.saved.clone());
        let (parkings, retried) = (std::mem::take(&mut self.parkings), std::mem::take(&mut self.retried));
        let stage = &self.monitor.stage;
        let errors: Vec<String> = parkings.iter().map(|(parking, _)| parking.error.clone()).collect();
        let mut write = self.journal.write().await?;
        for (parking, is_timed) in parkings {
            write.park_with_retry(stage, parking, is_timed).await?;
            if is_timed {
                self.next_timed_retry = Some(Instant::now());
            }
        }
        for Retried { id, error, is_timed } in retried {
            write.settle_retry(id, error.as_deref()).await?;
            if is_timed {
                write.retry_later(id).await?;
                self.next_timed_retry = Some(Instant::now());
            }
        }
        write.save_cursor(CursorId::on_entries(stage, &self.reads.route), &cursor).await?;
        write.commit().await?;
        (self.saved, self.cursor, self.saved_at) = (cursor.clone(), cursor, Instant::now());
        self.monitor.parked(&errors);
        Ok(())
    }
}

#[cfg(test)]
#[path = "../../tests/unit/delivery.rs"]
mod tests;
