//! Delivers several entries at once to a webhook, each subject's in their order.
//!
//! A failure ends no run here, since the other subjects go on. No entry is sent ahead of its subject's
//! older ones either: the other subjects show whether a refusal is about the entry.

use std::collections::BTreeMap;
use std::slice;
use std::sync::Arc;
use std::time::Instant;

use anyhow::Result;
use futures_util::future::BoxFuture;
use futures_util::stream::FuturesUnordered;
use futures_util::{FutureExt, StreamExt};
use tokio::sync::mpsc::{UnboundedReceiver, UnboundedSender, unbounded_channel};
use tokio::time::timeout_at;

use super::retry::{Late, by_follower};
use super::window::Window;
use super::{Connections, Delivery, GRACE, SAVE_EVERY, counts_as_attempt, deliver, timer, withheld};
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

enum Outcome {
    /// There is no receipt for an entry that a mark or an erasure has come to cover.
    Attempt(Attempt, Result<Option<Receipt>>),
    Retry(Box<Late>, Result<Receipt>),
}

/// Parked entries are retried one at a time.
#[derive(Default)]
enum Retrying {
    #[default]
    Nothing,
    /// It waits for the entries of its subject that are under way.
    Waiting(Box<Late>),
    UnderWay,
}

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
    retrying: Retrying,
    /// If false, the journal is known to have no parked entry to retry.
    may_have_retries: bool,
}

type Job<'a> = BoxFuture<'a, Outcome>;

/// Does the jobs. They go on while the loop that starts them waits for the journal.
async fn work(mut jobs: UnboundedReceiver<Job<'_>>, outcomes: UnboundedSender<Outcome>) -> Result<()> {
    let mut under_way = FuturesUnordered::new();
    loop {
        tokio::select! {
            Some(job) = jobs.recv() => under_way.push(job),
            Some(outcome) = under_way.next() => drop(outcomes.send(outcome)),
            else => return std::future::pending().await,
        }
    }
}

impl Connections<'_> {
    async fn make(&self, attempt: Attempt) -> Outcome {
        let result = self.attempt(&attempt.item).await;
        Outcome::Attempt(attempt, result)
    }

    async fn retry(&self, late: Box<Late>) -> Outcome {
        let offer = async {
            let mut receipt = self.attempt(&late.item).await?.unwrap_or_else(withheld);
            for follower in &late.followers {
                let Receipt::Delivered = receipt else { break };
                receipt = by_follower(follower, self.attempt(follower).await?.unwrap_or_else(withheld));
            }
            Ok(receipt)
        };
        let result = offer.await;
        Outcome::Retry(late, result)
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
        let ((start, jobs), (done, outcomes)) = (unbounded_channel(), unbounded_channel());
        tokio::select! {
            result = self.start_and_settle(connections, start, outcomes) => result,
            result = work(jobs, done) => result,
        }
    }

    async fn start_and_settle<'c>(
        &mut self,
        connections: &'c Connections<'_>,
        start: UnboundedSender<Job<'c>>,
        mut outcomes: UnboundedReceiver<Outcome>,
    ) -> Result<()> {
        let mut entries = self.journal.watch(Signal::Entries(self.reads.route.clone()));
        let mut retries = self.journal.watch(Signal::Retries);
        let (window, mut has_news) = (Window::new(self.sink.concurrency.0), true);
        let mut run = Run { window, read_to: self.cursor.seq, may_have_retries: true, ..Run::default() };
        while !self.stop.is_cancelled() {
            while let Ok(outcome) = outcomes.try_recv() {
                self.settle_outcome(&mut run, outcome).await?;
            }
            self.request_due_retries().await?;
            if let Some(late) = self.next_retry(&mut run).await? {
                let _ = start.send(connections.retry(late).boxed());
            }
            while let Some(item) = run.window.start(Instant::now()) {
                run.started += 1;
                let attempt = Attempt { item, number: run.started, last_passed: run.last_passed };
                let _ = start.send(connections.make(attempt).boxed());
            }
            if run.has_unsaved && self.saved_at.elapsed() > SAVE_EVERY || !self.unsaved.parkings.is_empty() {
                self.save_run(&mut run).await?;
            }
            if has_news && run.window.wants_more() {
                entries.mark_unchanged();
                has_news = self.read_on(&mut run).await?;
                continue;
            }
            self.report(&run);
            tokio::select! {
                Some(outcome) = outcomes.recv() => self.settle_outcome(&mut run, outcome).await?,
                _ = entries.changed(), if !has_news => has_news = true,
                _ = retries.changed() => run.may_have_retries = true,
                Some(()) = timer(run.window.next_start(Instant::now())) => {}
                Some(()) = timer(run.has_unsaved.then(|| self.saved_at + SAVE_EVERY)) => {}
                Some(()) = timer(self.next_timed_retry) => {}
                () = self.stop.cancelled() => {}
            }
        }
        let deadline = (Instant::now() + GRACE).into();
        while (run.window.under_way() > 0 || matches!(run.retrying, Retrying::UnderWay))
            && let Ok(Some(outcome)) = timeout_at(deadline, outcomes.recv()).await
        {
            self.settle_outcome(&mut run, outcome).await?;
        }
        self.save_run(&mut run).await
    }

    /// Gives a parked entry once it can be sent.
    async fn next_retry(&mut self, run: &mut Run) -> Result<Option<Box<Late>>> {
        while run.may_have_retries && matches!(run.retrying, Retrying::Nothing) {
            match self
                .journal
                .retries(&self.monitor.stage, 1)
                .await?
                .first()
                .map(|retry| self.late(retry))
                .transpose()?
            {
                None => run.may_have_retries = false,
                Some(Some(late)) => run.retrying = Retrying::Waiting(late.into()),
                Some(None) => self.save_run(run).await?,
            }
        }
        match std::mem::replace(&mut run.retrying, Retrying::UnderWay) {
            Retrying::Waiting(mut late) if run.window.hold_for(&late.item) => {
                // The journal is asked what has been delivered.
                self.save_run(run).await?;
                self.find_followers(&mut late).await.map(|()| Some(late))
            }
            other => {
                run.retrying = other;
                Ok(None)
            }
        }
    }

    async fn settle_outcome(&mut self, run: &mut Run, outcome: Outcome) -> Result<()> {
        match outcome {
            Outcome::Attempt(attempt, result) => return self.settle_attempt(run, &attempt, result),
            Outcome::Retry(late, Err(error)) => self.keep_parked(&late, &error, true),
            Outcome::Retry(late, Ok(receipt)) => {
                self.monitor
                    .add(|activity| &mut activity.delivered, matches!(receipt, Receipt::Delivered).into());
                self.settle_retry(&late, receipt);
            }
        }
        run.retrying = Retrying::Nothing;
        run.window.release();
        self.save_run(run).await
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

    fn settle_attempt(
        &mut self,
        run: &mut Run,
        attempt: &Attempt,
        result: Result<Option<Receipt>>,
    ) -> Result<()> {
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
                run.last_passed = run.last_passed.max(attempt.number);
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
