//! Delivers several entries at once to a webhook, each subject's in their order.
//!
//! A failure ends no run here, since the other subjects go on. No entry is sent ahead of its subject's
//! older ones either: the other subjects show whether a refusal is about the entry.

use std::collections::BTreeMap;
use std::slice;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use futures_util::StreamExt;
use futures_util::stream::FuturesUnordered;
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::timeout_at;

use super::retry::Retries;
use super::window::Window;
use super::{Connections, Delivery, GRACE, SAVE_EVERY, counts_as_attempt, deliver, timer};
use crate::journal::Signal;
use crate::model::text::causes;
use crate::model::{PassedOver, RetryAfter, Seq, State};
use crate::publishing::Outgoing;
use crate::sinks::connector::{Blame, Receipt, Refusal, SinkContext};

struct Attempt {
    item: Arc<Outgoing>,
    /// Attempts are numbered as they start.
    number: u64,
    /// When this one started, that was the latest attempt that had passed.
    last_passed: u64,
}

/// There is no receipt for an entry that a mark or an erasure has come to cover.
type Outcome = (Attempt, Result<Option<Receipt>>);

struct Failure {
    attempts: usize,
    /// If this attempt or a later one passes, the destination does not refuse everything.
    first_after_refusal: Option<u64>,
    error: String,
}

#[derive(Default)]
struct Run {
    window: Window,
    read_to: Seq,
    failures: BTreeMap<Seq, Failure>,
    started: u64,
    last_passed: u64,
    has_unsaved: bool,
}

impl Connections<'_> {
    /// Makes the attempts. They go on while the loop that starts them waits for the journal.
    async fn attempt_all(&self, mut to_make: UnboundedReceiver<Attempt>, made: UnboundedSender<Outcome>) {
        let mut under_way = FuturesUnordered::new();
        loop {
            tokio::select! {
                Some(attempt) = to_make.recv() => under_way.push(async move {
                    let result = self.attempt(&attempt.item).await;
                    (attempt, result)
                }),
                Some(outcome) = under_way.next() => drop(made.send(outcome)),
                else => return,
            }
        }
    }

    async fn attempt(&self, item: &Outgoing) -> Result<Option<Receipt>> {
        let (SinkContext { sink, reads, journal, .. }, items) = (self.context, slice::from_ref(item));
        let (mut connection, mut receipts) = (self.another(&[])?, Vec::new());
        while receipts.is_empty() && !reads.withholds_any(journal, items).await? {
            deliver(sink, &mut *connection, items, &mut receipts).await?;
        }
        Ok(receipts.pop())
    }
}

impl Delivery<'_> {
    pub async fn concurrently(&mut self, connections: &Connections<'_>) -> Result<()> {
        let ((start, to_make), (made, outcomes)) = (unbounded_channel(), unbounded_channel());
        tokio::select! {
            result = self.start_and_settle(start, outcomes) => result,
            () = async { connections.attempt_all(to_make, made).await; std::future::pending().await } => Ok(()),
        }
    }

    async fn start_and_settle(
        &mut self,
        start: UnboundedSender<Attempt>,
        mut outcomes: UnboundedReceiver<Outcome>,
    ) -> Result<()> {
        let mut entries = self.journal.watch(Signal::Entries(self.reads.route.clone()));
        let mut retries = self.journal.watch(Signal::Retries);
        let (mut run, mut has_news) = (Run { read_to: self.cursor.seq, ..Run::default() }, true);
        let mut last_retries = Retries::PutOff;
        while !self.stop.is_cancelled() {
            while let Ok(outcome) = outcomes.try_recv() {
                self.settle_attempt(&mut run, outcome)?;
            }
            self.request_due_retries().await?;
            if retries.borrow_and_update().has_changed() || last_retries != Retries::None {
                // A retry asks the journal what has been delivered. One at a time leaves the others their turn.
                self.save_run(&mut run).await?;
                last_retries = self.retry_parked(1, |item| run.window.is_busy_with(item)).await?;
            }
            let has_room = |run: &Run| run.window.under_way() < self.sink.concurrency.0;
            while has_room(&run)
                && let Some(item) = run.window.start(Instant::now())
            {
                run.started += 1;
                let _ = start.send(Attempt { item, number: run.started, last_passed: run.last_passed });
            }
            let may_read = has_room(&run) && run.window.wants_more();
            let next_start = run.window.next_start(Instant::now()).filter(|_| has_room(&run));
            if run.has_unsaved && self.saved_at.elapsed() > SAVE_EVERY || !self.unsaved.parkings.is_empty() {
                self.save_run(&mut run).await?;
            }
            if may_read && has_news {
                entries.mark_unchanged();
                has_news = self.read_on(&mut run).await?;
                continue;
            }
            self.report(&run);
            tokio::select! {
                Some(outcome) = outcomes.recv() => self.settle_attempt(&mut run, outcome)?,
                _ = entries.changed(), if !has_news => has_news = true,
                _ = retries.changed() => retries.mark_changed(),
                () = std::future::ready(()), if last_retries == Retries::Made => {}
                Some(()) = timer(next_start) => {}
                Some(()) = timer(run.has_unsaved.then(|| self.saved_at + SAVE_EVERY)) => {}
                Some(()) = timer(self.next_timed_retry) => {}
                () = self.stop.cancelled() => {}
            }
        }
        let deadline = (Instant::now() + GRACE).into();
        while run.window.under_way() > 0
            && let Ok(Some(outcome)) = timeout_at(deadline, outcomes.recv()).await
        {
            self.settle_attempt(&mut run, outcome)?;
        }
        self.save_run(&mut run).await
    }

    /// Returns true if there was anything to read.
    async fn read_on(&mut self, run: &mut Run) -> Result<bool> {
        let mut slice = self.reads.next_delivery(self.journal, self.ahead.passed_from(run.read_to)).await?;
        self.turn_into_repeats(&mut slice.items);
        let is_open = |seq: Seq| !self.ahead.has_passed(seq);
        let hidden = slice.hidden.into_iter().filter(|seq| is_open(*seq));
        self.unsaved.passed_over.extend(hidden.map(|seq| (seq, PassedOver::Withheld)));
        slice.items.into_iter().filter(|item| is_open(item.seq())).for_each(|item| run.window.add(item));
        let has_moved = std::mem::replace(&mut run.read_to, slice.end) != slice.end;
        run.has_unsaved |= has_moved;
        Ok(has_moved)
    }

    fn settle_attempt(&mut self, run: &mut Run, (attempt, result): Outcome) -> Result<()> {
        let (item, seq) = (&*attempt.item, attempt.item.seq());
        let before = run.failures.remove(&seq);
        let (attempts, first_after_refusal) =
            before.map_or((0, None), |own| (own.attempts, own.first_after_refusal));
        let others_pass = first_after_refusal.is_some_and(|first| attempt.last_passed >= first);
        let failed = |error| Refusal { error, blame: Blame::Destination, is_timed: false };
        match result.unwrap_or_else(|error| Some(Receipt::Refused(failed(error)))) {
            None => self.unsaved.passed_over.push((seq, PassedOver::Withheld)),
            Some(Receipt::Delivered) => {
                self.monitor.add(|activity| &mut activity.delivered, 1);
                (self.has_delivered, run.last_passed) = (true, run.last_passed.max(attempt.number));
                run.window.note_success();
            }
            Some(Receipt::Unneeded(reason)) => {
                self.count_unneeded(reason);
                self.unsaved.passed_over.extend(reason.map(|reason| (seq, reason)));
            }
            Some(Receipt::Refused(Refusal { error, blame, is_timed })) => {
                let attempts = attempts + usize::from(counts_as_attempt(&error));
                if blame == Blame::Item || blame == Blame::Unclear && others_pass {
                    self.park(item, &error, is_timed)?;
                } else if self.sink.max_attempts.is_some_and(|most| attempts >= most.0) {
                    self.park(item, &self.given_up(error), false)?;
                } else {
                    run.window.fail(seq, Instant::now(), error.downcast_ref().map(|RetryAfter(wait)| *wait));
                    let first_after_refusal =
                        (blame == Blame::Unclear).then(|| first_after_refusal.unwrap_or(run.started + 1));
                    let what = format!("entry {} (seq {}) is not delivered yet", item.id(), seq.0);
                    let error = causes(&error.context(what));
                    run.failures.insert(seq, Failure { attempts, first_after_refusal, error });
                    return Ok(());
                }
            }
        }
        run.window.finish(seq);
        run.has_unsaved = true;
        Ok(())
    }

    /// The status names the oldest entry that fails.
    fn report(&self, run: &Run) {
        let Some((seq, Failure { attempts, error, .. })) = run.failures.first_key_value() else {
            return self.monitor.moving();
        };
        self.monitor
            .update(|activity| (activity.stuck_at, activity.attempts) = (Some(*seq), *attempts as u64));
        let command = format!("`feedweir park {} {}`", self.monitor.stage.name, seq.0);
        let advice = format!("Other subjects go on; if this entry is at fault, {command} sets it aside");
        self.monitor.set(State::Retrying, Some(format!("{error}. {advice}")));
    }

    async fn save_run(&mut self, run: &mut Run) -> Result<()> {
        self.ahead.update(run.read_to, run.window.waiting());
        self.cursor.seq = self.ahead.passed_from(self.cursor.seq);
        (self.cursor.state, run.has_unsaved) = (self.state(), false);
        self.save().await
    }
}
