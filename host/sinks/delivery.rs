//! The loop that every sink shares: batches, the cursor, parking and status.

use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::OptionFuture;
use tokio_util::sync::CancellationToken;

use super::outlet::{Outlet, Verdict};
use crate::config::Reader;
use crate::journal::{Cursor, CursorId, Journal, Outgoing, Signal};
use crate::model::{Monitor, Parking};

/// How long a stop waits for a delivery that is under way.
const GRACE: Duration = Duration::from_secs(2);
/// A synced commit for each attempt would be slower than most webhooks. So a crash repeats what
/// was delivered in this much time.
const SAVE_EVERY: Duration = Duration::from_millis(200);

pub(super) struct Delivery<'a> {
    pub reads: &'a Reader,
    pub journal: &'a Journal,
    pub monitor: &'a Monitor,
    pub stop: &'a CancellationToken,
    cursor: Cursor,
    saved: Cursor,
    saved_at: Instant,
    /// Each with whether it is to be tried again unasked.
    parkings: Vec<(Parking, bool)>,
    /// Parked items that were tried again, each with its new error if it has one, and the same.
    pub retried: Vec<(i64, Option<String>, bool)>,
    /// When to look for timed retries that are due.
    look_at_parked: Option<Instant>,
}

impl<'a> Delivery<'a> {
    pub async fn new(
        reads: &'a Reader,
        journal: &'a Journal,
        monitor: &'a Monitor,
        stop: &'a CancellationToken,
    ) -> Result<Self> {
        let saved = journal.cursor(CursorId::on_entries(&monitor.stage, &reads.route)).await?;
        let (cursor, saved_at, parkings, retried) = (saved.clone(), Instant::now(), Vec::new(), Vec::new());
        Ok(Self {
            reads,
            journal,
            monitor,
            stop,
            cursor,
            saved,
            saved_at,
            parkings,
            retried,
            look_at_parked: Some(saved_at),
        })
    }

    pub fn state(&self) -> &[u8] {
        &self.saved.state
    }

    pub async fn run(mut self, mut outlet: impl Outlet) -> Result<()> {
        let result = self.until_stopped(&mut outlet).await;
        let saved = self.save().await;
        result.and(saved)
    }

    async fn until_stopped(&mut self, outlet: &mut impl Outlet) -> Result<()> {
        let mut entries = self.journal.watch(Signal::Entries(self.reads.route.clone()));
        let mut retries = self.journal.watch(Signal::Retries);
        // Even with nothing to send, so that a wrong password shows at once.
        self.prepare(outlet).await?;
        while !self.stop.is_cancelled() {
            if self.look_at_parked.is_some_and(|at| at <= Instant::now()) {
                let wait = self.journal.request_due_retries(&self.monitor.stage).await?;
                self.look_at_parked = wait.map(|wait| Instant::now() + wait);
            }
            if retries.borrow_and_update().has_changed() && self.retry_parked(outlet).await? {
                retries.mark_changed();
            }
            if entries.borrow_and_update().has_changed() && self.deliver_next(outlet).await? {
                entries.mark_changed();
            } else {
                self.monitor.running();
            }
            let is_unsaved = self.cursor != self.saved;
            tokio::select! {
                biased;
                () = tokio::time::sleep_until((self.saved_at + SAVE_EVERY).into()), if is_unsaved => self.save().await?,
                _ = entries.changed() => entries.mark_changed(),
                _ = retries.changed() => retries.mark_changed(),
                Some(()) = OptionFuture::from(self.look_at_parked.map(|at| tokio::time::sleep_until(at.into()))) => {}
                () = self.stop.cancelled() => {}
            }
        }
        Ok(())
    }

    /// Whether there was anything to deliver.
    async fn deliver_next(&mut self, outlet: &mut impl Outlet) -> Result<bool> {
        let stretch = self.journal.next_delivery(self.reads, self.cursor.seq).await?;
        if stretch.end == self.cursor.seq {
            return Ok(false);
        }
        let mut waiting = stretch.items.as_slice();
        while !waiting.is_empty() {
            self.prepare(outlet).await?;
            let items = &waiting[..outlet.stride().min(waiting.len())];
            // The next read leaves out what has been marked or erased since this one.
            if self.stop.is_cancelled() || self.journal.withholds_any(&self.reads.route, items).await? {
                return Ok(true);
            }
            let (verdicts, result) = self.attempt(outlet, items).await;
            waiting = &waiting[verdicts.len()..];
            for (item, verdict) in items.iter().zip(verdicts) {
                if let Verdict::Refused(why) | Verdict::Later(why) = &verdict {
                    self.parkings
                        .push((item.parking(&self.reads.route, why)?, matches!(verdict, Verdict::Later(_))));
                }
                self.cursor.seq = item.seq();
            }
            result?;
            if self.saved_at.elapsed() > SAVE_EVERY || !self.parkings.is_empty() {
                self.save().await?;
            }
        }
        self.cursor.seq = stretch.end;
        Ok(true)
    }

    pub async fn prepare(&mut self, outlet: &mut impl Outlet) -> Result<()> {
        if let Some(state) = self.stop.run_until_cancelled(outlet.prepare()).await.transpose()?
            && state != self.cursor.state
        {
            self.cursor.state = state;
            self.save().await?;
        }
        Ok(())
    }

    pub async fn attempt(
        &mut self,
        outlet: &mut impl Outlet,
        items: &[Outgoing],
    ) -> (Vec<Verdict>, Result<()>) {
        let mut verdicts = Vec::with_capacity(items.len());
        let result = tokio::select! {
            result = outlet.deliver(items, &mut verdicts) => result,
            () = async { self.stop.cancelled().await; tokio::time::sleep(GRACE).await } => Ok(()),
        };
        self.monitor.add(
            "delivered",
            verdicts.iter().filter(|verdict| matches!(verdict, Verdict::Delivered)).count(),
        );
        if !verdicts.is_empty() {
            self.cursor.state = outlet.state();
            if result.is_ok() {
                self.monitor.running();
            }
        }
        (verdicts, result)
    }

    pub async fn save(&mut self) -> Result<()> {
        if self.cursor == self.saved && self.retried.is_empty() {
            return Ok(());
        }
        // If this fails, the cursor must not be saved later without what it has passed.
        let cursor = std::mem::replace(&mut self.cursor, self.saved.clone());
        let (parkings, retried) = (std::mem::take(&mut self.parkings), std::mem::take(&mut self.retried));
        let (stage, errors) =
            (&self.monitor.stage, parkings.iter().map(|(parking, _)| parking.error.clone()));
        let errors: Vec<String> = errors.collect();
        let mut write = self.journal.write().await?;
        for (parking, is_timed) in parkings {
            write.park_for(stage, parking, is_timed).await?;
            if is_timed {
                self.look_at_parked = Some(Instant::now());
            }
        }
        for (id, error, is_timed) in retried {
            write.settle_retry(id, error.as_deref()).await?;
            if is_timed {
                write.retry_later(id).await?;
                self.look_at_parked = Some(Instant::now());
            }
        }
        write.save_cursor(CursorId::on_entries(stage, &self.reads.route), &cursor).await?;
        write.commit().await?;
        (self.saved, self.cursor, self.saved_at) = (cursor.clone(), cursor, Instant::now());
        self.monitor.parked(&errors);
        Ok(())
    }

    /// The last `seq` that is dealt with.
    pub fn passed(&self) -> crate::model::Seq {
        self.cursor.seq
    }
}
