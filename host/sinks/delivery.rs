//! Runs the loop that every sink shares: batches, the cursor, parking and status.

use std::collections::BTreeSet;
use std::slice;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::future::OptionFuture;
use tokio::time::{Sleep, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

use super::Sink;
use super::connector::{Blame, Receipt, Refusal, SinkConnection, SinkContext, SinkType};
use super::look_ahead::{SentAhead, Stall};
use super::progress::{Progress, Unsaved};
use crate::journal::{Cursor, CursorId, Journal, Signal};
use crate::model::text::causes;
use crate::model::{Monitor, PassedOver, Seq};
use crate::publishing::{Outgoing, Reader};

/// A stop waits this long for a delivery that is under way.
const GRACE: Duration = Duration::from_secs(2);
/// A synced commit for each attempt would be slower than most webhooks. So a crash repeats what
/// was delivered in this much time.
const SAVE_EVERY: Duration = Duration::from_millis(200);
/// A sink that has nothing to send looks at its connection this often, so that its status stays true.
const CHECK_IDLE_EVERY: Duration = Duration::from_secs(5);

pub(super) struct Delivery<'a> {
    pub reads: &'a Reader,
    pub journal: &'a Journal,
    pub monitor: &'a Monitor,
    pub stop: &'a CancellationToken,
    pub connection: Box<dyn SinkConnection + 'a>,
    pub cursor: Cursor,
    saved: Cursor,
    saved_at: Instant,
    pub unsaved: Unsaved,
    next_timed_retry: Option<Instant>,
    /// This is set while the next item is refused, and nothing shows whose fault that is.
    pub stall: Option<Stall>,
    pub sent_ahead: Option<SentAhead>,
    /// Each of these entries went early, before an older one of its resource. The journal knows them too.
    pub to_repeat: BTreeSet<Seq>,
    /// This is true once the destination has confirmed an item in this run.
    pub has_delivered: bool,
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
    let cursor_id = CursorId::on_entries(&monitor.stage, &reads.route);
    let saved = journal.cursor(cursor_id).await?;
    monitor.update(|activity| _ = activity.stuck_at.take_if(|seq| *seq <= saved.seq));
    let mut delivery = Delivery {
        reads,
        journal,
        monitor,
        stop,
        connection: sink.connection(context, &saved.state)?,
        to_repeat: journal.delivered_early(cursor_id, saved.seq).await?,
        cursor: saved.clone(),
        saved,
        saved_at: Instant::now(),
        unsaved: Unsaved::default(),
        next_timed_retry: Some(Instant::now()),
        stall: None,
        sent_ahead: None,
        has_delivered: false,
    };
    let result = delivery.until_stopped().await;
    result.and(delivery.save().await)
}

fn timer(at: Option<Instant>) -> OptionFuture<Sleep> {
    at.map(|at| sleep_until(at.into())).into()
}

impl Delivery<'_> {
    async fn until_stopped(&mut self) -> Result<()> {
        let mut entries = self.journal.watch(Signal::Entries(self.reads.route.clone()));
        let mut retries = self.journal.watch(Signal::Retries);
        // The sink connects even with nothing to send, so that a wrong password shows at once.
        self.connect().await?;
        while !self.stop.is_cancelled() {
            // New entries come first, so that a parked one which breaks every run cannot hold them up.
            let has_news = entries.borrow_and_update().has_changed();
            let is_due = self.stall.as_ref().map_or(has_news, |stall| stall.next_try <= Instant::now());
            if is_due && self.deliver_next().await? {
                entries.mark_changed();
            }
            if self.next_timed_retry.is_some_and(|at| at <= Instant::now()) {
                let wait = self.journal.request_due_retries(&self.monitor.stage).await?;
                self.next_timed_retry = wait.map(|wait| Instant::now() + wait);
            }
            if retries.borrow_and_update().has_changed() && self.retry_parked().await? {
                retries.mark_changed();
            }
            if self.stall.is_none() && !entries.has_changed()? {
                self.monitor.running();
            }
            let save_at = (self.cursor != self.saved).then(|| self.saved_at + SAVE_EVERY);
            tokio::select! {
                biased;
                Some(()) = timer(save_at) => self.save().await?,
                _ = entries.changed(), if self.stall.is_none() => entries.mark_changed(),
                _ = retries.changed() => retries.mark_changed(),
                Some(()) = timer(self.stall.as_ref().map(|stall| stall.next_try)) => {}
                Some(()) = timer(self.next_timed_retry) => {}
                () = sleep(CHECK_IDLE_EVERY) => self.connect().await?,
                () = self.stop.cancelled() => {}
            }
        }
        Ok(())
    }

    /// Returns true if there was anything to deliver.
    async fn deliver_next(&mut self) -> Result<bool> {
        let mut slice = self.reads.next_delivery(self.journal, self.cursor.seq).await?;
        if slice.end == self.cursor.seq {
            return Ok(false);
        }
        self.turn_into_repeats(&mut slice.items);
        let (mut waiting, mut hidden) = (slice.items.as_slice(), slice.hidden.as_slice());
        while !waiting.is_empty() {
            self.connect().await?;
            let count = self.count_before_sent_ahead(waiting).clamp(1, self.connection.batch_size());
            let items = &waiting[..count];
            // The next read leaves out what has been marked or erased since this one.
            if self.stop.is_cancelled() || self.reads.withholds_any(self.journal, items).await? {
                return Ok(true);
            }
            let (receipts, result) = match self.sent_ahead.take_if(|ahead| ahead.item.seq() == items[0].seq())
            {
                Some(SentAhead { item: Outgoing::Entry(entry), is_overtaken: true }) => {
                    self.attempt(slice::from_ref(&Outgoing::repeat(entry))).await
                }
                Some(_) => (vec![Receipt::Delivered], Ok(())),
                None => self.attempt(items).await,
            };
            for (item, receipt) in items.iter().zip(receipts) {
                if let Some(refusal) = self.settle(item, receipt)? {
                    return self.stall_at(item, refusal).await.map(|()| true);
                }
                self.pass(item.seq(), &mut hidden);
                waiting = &waiting[1..];
            }
            if let Err(error) = result {
                return Err(waiting
                    .first()
                    .into_iter()
                    .fold(error, |error, item| self.stuck_at(item, error)));
            }
            if self.saved_at.elapsed() > SAVE_EVERY || !self.unsaved.parkings.is_empty() {
                self.save().await?;
            }
        }
        self.pass(slice.end, &mut hidden);
        Ok(true)
    }

    /// Applies the rule for refusals. It gives a refusal back if the sink must wait at the item.
    fn settle(&mut self, item: &Outgoing, receipt: Receipt) -> Result<Option<Refusal>> {
        let others_pass = self.sent_ahead.as_ref().is_some_and(|ahead| ahead.item.seq() > item.seq());
        match receipt {
            Receipt::Delivered => self.note_overtaking(item),
            Receipt::Unneeded(reason) => {
                self.count_unneeded(reason);
                self.unsaved.passed_over.extend(reason.map(|reason| (item.seq(), reason)));
            }
            Receipt::Refused(Refusal { error, blame, is_timed })
                if blame == Blame::Item || blame == Blame::Unclear && others_pass =>
            {
                self.unsaved.parkings.push((item.parking(&self.reads.route, &causes(&error))?, is_timed));
            }
            Receipt::Refused(refusal) => return Ok(Some(refusal)),
        }
        Ok(None)
    }

    pub fn count_unneeded(&self, reason: Option<PassedOver>) {
        self.monitor.update(|activity| {
            activity.delivered += 1;
            *match reason {
                None => &mut activity.unchanged,
                Some(PassedOver::Missing) => &mut activity.missing,
                Some(_) => &mut activity.skipped,
            } += 1;
        });
    }

    /// Moves the cursor, and takes what it passes out of the sorted numbers in `hidden`.
    fn pass(&mut self, seq: Seq, hidden: &mut &[Seq]) {
        let passed = hidden.split_off(..hidden.partition_point(|hidden| *hidden <= seq)).unwrap_or_default();
        self.unsaved.passed_over.extend(passed.iter().map(|seq| (*seq, PassedOver::Withheld)));
        self.sent_ahead.take_if(|ahead| ahead.item.seq() <= seq);
        (self.cursor.seq, self.stall) = (seq, None);
        self.monitor.moving();
    }

    /// Names the item that the sink cannot get past, in the error and in the status.
    pub fn stuck_at(&self, item: &Outgoing, error: anyhow::Error) -> anyhow::Error {
        self.monitor.update(|activity| activity.stuck_at = Some(item.seq()));
        error.context(format!("entry {} (seq {}) is not delivered yet", item.id(), item.seq().0))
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
        let delivered = receipts.iter().filter(|receipt| matches!(receipt, Receipt::Delivered)).count();
        self.monitor.add(|activity| &mut activity.delivered, delivered);
        self.has_delivered |= delivered > 0;
        if !receipts.is_empty() {
            self.cursor.state = self.connection.state();
        }
        (receipts, result)
    }

    /// Offers one item out of its turn. It returns `None` if the sink is stopped meanwhile.
    pub async fn offer(&mut self, item: &Outgoing) -> Result<Option<Receipt>> {
        let items = slice::from_ref(item);
        loop {
            self.connect().await?;
            if self.stop.is_cancelled() {
                return Ok(None);
            } else if self.reads.withholds_any(self.journal, items).await? {
                return Ok(Some(
                    Blame::Item.receipt(anyhow::anyhow!("a mark withheld it when it was retried")),
                ));
            }
            let (mut receipts, result) = self.attempt(items).await;
            if let Some(receipt) = result.map(|()| receipts.pop())? {
                return Ok(Some(receipt));
            }
        }
    }

    pub async fn save(&mut self) -> Result<()> {
        if self.cursor == self.saved && self.unsaved.retried.is_empty() {
            return Ok(());
        }
        // If this fails, the cursor must not be saved later without what it has passed.
        let cursor = std::mem::replace(&mut self.cursor, self.saved.clone());
        let results = std::mem::take(&mut self.unsaved);
        let errors: Vec<String> = results.parkings.iter().map(|(parking, _)| parking.error.clone()).collect();
        if results.has_timed_retries() {
            self.next_timed_retry = Some(Instant::now());
        }
        let (sink, route) = (self.monitor.stage.clone(), self.reads.route.clone());
        let progress = Progress { sink, route, from: self.saved.seq, cursor: cursor.clone(), results };
        match progress.results.retried.is_empty() {
            true => self.journal.commit(progress).await?,
            false => self.journal.commit_alone(progress).await?,
        }
        (self.saved, self.cursor, self.saved_at) = (cursor.clone(), cursor, Instant::now());
        self.monitor.parked(&errors);
        Ok(())
    }
}

#[cfg(test)]
#[path = "../../tests/unit/delivery.rs"]
mod tests;
