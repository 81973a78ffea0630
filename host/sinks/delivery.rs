//! Runs the loop that every sink shares: batches, the cursor, parking and status.

mod accounted;
mod ahead;
mod concurrent;
mod look_ahead;
mod park;
mod progress;
mod retry;
mod window;

use std::collections::BTreeSet;
use std::slice;
use std::time::{Duration, Instant};

use anyhow::{Result, bail};
use futures_util::future::OptionFuture;
use tokio::time::{Sleep, sleep, sleep_until};
use tokio_util::sync::CancellationToken;

pub(crate) use ahead::Ahead;
pub(crate) use park::park_next;

use super::Sink;
use super::connector::{Blame, BoxedConnection, Receipt, Refusal, SinkConnection, SinkContext, SinkType};
use super::making::{Maker, Threaded};
use crate::client::session::{Session, Unreachable};
use crate::journal::{Cursor, CursorId, Journal, Signal};
use crate::model::text::{causes, count};
use crate::model::{Confidential, Monitor, Parking, PassedOver, Seq, Trace};
use crate::publishing::{Outgoing, Reader};
use accounted::Accounted;
use look_ahead::{SentAhead, Stall};
use progress::{Progress, Unsaved};

/// A stop waits this long for a delivery that is under way.
const GRACE: Duration = Duration::from_secs(2);
/// A synced commit for each attempt would be slower than most webhooks. So a crash repeats what
/// was delivered in this much time.
const SAVE_EVERY: Duration = Duration::from_millis(200);
/// A sink that has nothing to send looks at its connection this often, so that its status stays true.
const CHECK_IDLE_EVERY: Duration = Duration::from_secs(5);

struct Delivery<'a> {
    sink: &'a Sink,
    reads: &'a Reader,
    journal: &'a Journal,
    monitor: &'a Monitor,
    stop: &'a CancellationToken,
    connection: BoxedConnection<'a>,
    cursor: Cursor,
    /// The cursor's state holds this for as long as it says more than the cursor does.
    ahead: Ahead,
    saved: Cursor,
    saved_at: Instant,
    unsaved: Unsaved,
    next_timed_retry: Option<Instant>,
    /// This is set while the next item is refused, and nothing shows whose fault that is.
    stall: Option<Stall>,
    sent_ahead: Option<SentAhead>,
    /// Each of these entries went early, before an older one of its resource. The journal knows them too.
    to_repeat: BTreeSet<Seq>,
    /// This is true once the destination has confirmed an item in this run.
    has_delivered: bool,
}

/// Delivers a route's entries in order, until it is stopped or something fails. The cursor moves
/// only once the destination has them, so it can always be run again.
pub(crate) async fn run(
    sink: &Sink,
    processor: Option<Threaded<'_>>,
    journal: &Journal,
    monitor: &Monitor,
    stop: &CancellationToken,
) -> Result<()> {
    sink.place_if_new(&monitor.stage, journal).await?;
    let destination = sink.destination.connector();
    let mut session =
        destination.server().map(|(remote, timeout)| Session::new(remote, timeout)).transpose()?;
    session.iter_mut().for_each(|session| session.is_confidential = sink.hides_reasons());
    let context = SinkContext { sink, reads: &sink.reads, session: session.as_ref(), journal, monitor };
    let maker = sink.makes_messages().then(|| Maker::new(context, processor)).transpose()?;
    deliver_to(&Connections { destination, context, maker: maker.as_ref() }, stop).await
}

struct Connections<'a> {
    destination: &'a dyn SinkType,
    context: SinkContext<'a>,
    maker: Option<&'a Maker<'a>>,
}

impl<'a> Connections<'a> {
    fn another(&self, state: &[u8]) -> Result<BoxedConnection<'a>> {
        let connection = Accounted::around(self.destination.connection(self.context, state)?, self.context);
        Ok(self.maker.into_iter().fold(connection, |connection, maker| maker.before(connection)))
    }
}

async fn deliver_to(connections: &Connections<'_>, stop: &CancellationToken) -> Result<()> {
    let SinkContext { sink, reads, journal, monitor, .. } = connections.context;
    let cursor_id = CursorId::on_entries(&monitor.stage, &reads.route);
    let saved = journal.cursor(cursor_id).await?;
    monitor.update(|activity| _ = activity.stuck_at.take_if(|seq| *seq <= saved.seq));
    let (ahead, is_webhook) = (Ahead::of(&saved), connections.destination.server().is_some());
    let mut delivery = Delivery {
        sink,
        reads,
        journal,
        monitor,
        stop,
        connection: connections.another(if ahead.is_some() { &[] } else { &saved.state })?,
        ahead: ahead.filter(|_| is_webhook).unwrap_or_default(),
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
    if is_webhook && sink.concurrency.0 > 1 {
        return delivery.concurrently(connections).await;
    }
    let result = delivery.until_stopped().await;
    result.and(delivery.save().await)
}

/// Makes one attempt, in which a sink that takes no tombstones passes over them.
async fn deliver(
    sink: &Sink,
    connection: &mut dyn SinkConnection,
    items: &[Outgoing],
    receipts: &mut Vec<Receipt>,
) -> Result<()> {
    let unwanted = if sink.takes_tombstones() { None } else { items.iter().position(Outgoing::is_tombstone) };
    if unwanted == Some(0) {
        receipts.push(Receipt::Unneeded(Some(PassedOver::Unwanted)));
        return Ok(());
    }
    connection.deliver(&items[..unwanted.unwrap_or(items.len())], receipts).await
}

fn withheld() -> Receipt {
    Blame::unsendable("a mark withheld it when it was retried".into())
}

/// An attempt that reached no server says nothing about its entry.
fn counts_as_attempt(error: &anyhow::Error) -> bool {
    !error.is::<Unreachable>()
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
            self.request_due_retries().await?;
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
        slice.items.retain(|item| !self.ahead.has_passed(item.seq()));
        slice.hidden.retain(|seq| !self.ahead.has_passed(*seq));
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
            match (result, waiting.first()) {
                (Ok(()), _) => {}
                (Err(error), None) => return Err(error),
                (Err(error), Some(item)) if self.is_last_attempt(item, &error) => {
                    self.park(item, &self.given_up(error), false)?;
                    self.pass(item.seq(), &mut hidden);
                    // The connection may be of no further use.
                    bail!("it has parked seq {}, since `max_attempts` is used up", item.seq().0);
                }
                (Err(error), Some(item)) => return Err(self.stuck_at(item, error)),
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
                self.park(item, &error, is_timed)?
            }
            Receipt::Refused(Refusal { error, .. }) if self.is_last_attempt(item, &error) => {
                self.park(item, &self.given_up(error), false)?
            }
            Receipt::Refused(refusal) => return Ok(Some(refusal)),
        }
        Ok(None)
    }

    fn park(&mut self, item: &Outgoing, error: &anyhow::Error, is_timed: bool) -> Result<()> {
        let parking = item.parking(&self.reads.route, &Confidential::whole(error))?;
        self.unsaved.parkings.push((Parking { trace: Trace::of(error), ..parking }, is_timed));
        self.unsaved.to_log.push(item.refusal(&causes(error)));
        Ok(())
    }

    /// Counts a failed attempt in the status, which outlasts this run.
    fn is_last_attempt(&self, item: &Outgoing, error: &anyhow::Error) -> bool {
        let mut attempts = 0;
        self.monitor.update(|activity| {
            let before =
                if activity.stuck_at.replace(item.seq()) == Some(item.seq()) { activity.attempts } else { 0 };
            attempts = before + u64::from(counts_as_attempt(error));
            activity.attempts = attempts;
        });
        self.sink.max_attempts.is_some_and(|most| attempts >= most.0 as u64)
    }

    fn given_up(&self, error: anyhow::Error) -> anyhow::Error {
        let most = self.sink.max_attempts.map_or(0, |most| most.0);
        error.context(format!("it was given up after {}", count(most, "attempt", "attempts")))
    }

    async fn request_due_retries(&mut self) -> Result<()> {
        if self.next_timed_retry.is_some_and(|at| at <= Instant::now()) {
            let wait = self.journal.request_due_retries(&self.monitor.stage).await?;
            self.next_timed_retry = wait.map(|wait| Instant::now() + wait);
        }
        Ok(())
    }

    fn state(&self) -> Vec<u8> {
        self.ahead.as_state(self.cursor.seq).unwrap_or_else(|| self.connection.state())
    }

    fn count_unneeded(&self, reason: Option<PassedOver>) {
        self.monitor.update(|activity| {
            // A `fhir` sink counts each entry that it is done with.
            activity.delivered += u64::from(!matches!(reason, Some(PassedOver::Gone | PassedOver::Unwanted)));
            *match reason {
                None => &mut activity.unchanged,
                Some(PassedOver::Missing | PassedOver::Gone) => &mut activity.missing,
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
    fn stuck_at(&self, item: &Outgoing, error: anyhow::Error) -> anyhow::Error {
        self.monitor.update(|activity| activity.stuck_at = Some(item.seq()));
        error.context(format!("entry {} (seq {}) is not delivered yet", item.id(), item.seq().0))
    }

    async fn connect(&mut self) -> Result<()> {
        let connected = self.stop.run_until_cancelled(self.connection.connect()).await.transpose()?;
        if connected.is_some() && self.state() != self.cursor.state {
            self.cursor.state = self.state();
            self.save().await?;
        }
        Ok(())
    }

    async fn attempt(&mut self, items: &[Outgoing]) -> (Vec<Receipt>, Result<()>) {
        let mut receipts = Vec::with_capacity(items.len());
        let result = tokio::select! {
            result = deliver(self.sink, &mut *self.connection, items, &mut receipts) => result,
            () = async { self.stop.cancelled().await; sleep(GRACE).await } => Ok(()),
        };
        let delivered = receipts.iter().filter(|receipt| matches!(receipt, Receipt::Delivered)).count();
        self.monitor.add(|activity| &mut activity.delivered, delivered);
        self.has_delivered |= delivered > 0;
        if !receipts.is_empty() {
            self.cursor.state = self.state();
        }
        (receipts, result)
    }

    /// Offers one item out of its turn. It returns `None` if the sink is stopped meanwhile.
    async fn offer(&mut self, item: &Outgoing) -> Result<Option<Receipt>> {
        let items = slice::from_ref(item);
        loop {
            self.connect().await?;
            if self.stop.is_cancelled() {
                return Ok(None);
            } else if self.reads.withholds_any(self.journal, items).await? {
                return Ok(Some(withheld()));
            }
            let (mut receipts, result) = self.attempt(items).await;
            if let Some(receipt) = result.map(|()| receipts.pop())? {
                return Ok(Some(receipt));
            }
        }
    }

    async fn save(&mut self) -> Result<()> {
        if self.cursor == self.saved && self.unsaved.retried.is_empty() {
            return Ok(());
        }
        // If this fails, the cursor must not be saved later without what it has passed.
        let cursor = std::mem::replace(&mut self.cursor, self.saved.clone());
        let mut results = std::mem::take(&mut self.unsaved);
        let errors = std::mem::take(&mut results.to_log);
        if results.has_timed_retries() {
            self.next_timed_retry = Some(Instant::now());
        }
        let (sink, route) = (self.monitor.stage.clone(), self.reads.route.clone());
        let progress =
            Progress { sink, route, from: Ahead::reach_of(&self.saved), cursor: cursor.clone(), results };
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
