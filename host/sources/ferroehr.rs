//! Follows FerroEHR's change feed: it reads a page, journals it, and then acknowledges it.

mod envelope;
mod feed;

use std::time::Duration;

use anyhow::{Context, Result, bail};
use async_trait::async_trait;
use schemars::JsonSchema;
use serde::Deserialize;
use serde_inline_default::serde_inline_default;
use tokio::time::Instant;
use tokio_util::sync::CancellationToken;

use super::connector::{SourceConnection, SourceType, Tried};
use super::intake::{Arrivals, Intake};
use crate::config::{NAME_RULE, Period, Remote, Validation, is_name};
use crate::formats::ferroehr::Domain;
use crate::journal::{Cursor, CursorId, Signal};
use crate::model::{Monitor, RetryAfter, Seq, StageKind};
use envelope::RawEnvelope;
use feed::Feed;

/// Each poll briefly blocks that server's commits and writes an audit record there, so even a busy
/// feed is asked no more often than this, unless its pages are full.
const QUICKEST_POLL: Duration = Duration::from_millis(250);
const PAUSE_AFTER_FAILURE: Duration = Duration::from_secs(1);
/// After this many conflicts in a row on the same page, the feed is taken to be stuck.
const MOST_CONFLICTS: u32 = 3;

/// This reads FerroEHR's change feed. Its `url` is the extensions root, which ends in `/rest/extensions/v1`.
#[serde_inline_default]
#[derive(Clone, Debug, PartialEq, Deserialize, JsonSchema)]
pub(crate) struct FerroEhrSource {
    #[serde(rename = "*remote")]
    #[schemars(flatten)]
    remote: Remote,
    /// One request may take this long. The server may hold a read for 30 seconds.
    #[serde_inline_default(Period::seconds(40))]
    timeout: Period,
    /// That server knows feedweir by this name.
    reader: String,
    /// feedweir waits at most this long between two polls.
    #[serde_inline_default(Period::seconds(5))]
    poll_interval: Period,
}

#[async_trait]
impl SourceType for FerroEhrSource {
    fn validate(&self, validation: &mut Validation<'_>) {
        self.remote.validate(&validation.table);
        if !is_name(&self.reader) {
            validation.table.refuse("reader", NAME_RULE);
        } else if let Some(other) = validation.claim(format!("reader {} {}", *self.remote.url, self.reader)) {
            let why = "and each would get some of the events";
            validation.table.refuse("reader", format!("is also that of source \"{other}\", {why}"));
        }
    }

    async fn try_connection(&self, name: &str) -> Result<Tried> {
        let (mut feed, monitor) = (Feed::new(self)?, Monitor::new(StageKind::Source.named(name)));
        for domain in Domain::ALL {
            feed.read(domain, &monitor).await.with_context(|| format!("the {} feed", domain.as_str()))?;
        }
        Ok(String::from("both feeds can be read; nothing was acknowledged").into())
    }

    async fn connect<'a>(&'a self, intake: &'a Intake<'a>) -> Result<Box<dyn SourceConnection + 'a>> {
        Ok(Box::new(Follower { feed: Feed::new(self)?, intake }))
    }
}

struct Follower<'a> {
    feed: Feed<'a>,
    intake: &'a Intake<'a>,
}

/// Polls one of FerroEHR's two outboxes.
struct DomainPoller<'a> {
    intake: &'a Intake<'a>,
    domain: Domain,
    /// The server is known to have accepted an acknowledgement of this `seq`.
    acknowledged: Seq,
    /// The server last refused an acknowledgement of this `seq`, this many times in a row.
    conflict: Option<(Seq, u32)>,
    pause: Duration,
    next_poll: Instant,
}

#[async_trait]
impl SourceConnection for Follower<'_> {
    async fn run(self: Box<Self>, stop: &CancellationToken) -> Result<()> {
        let Self { mut feed, intake } = *self;
        let mut pollers = Vec::new();
        for domain in Domain::ALL {
            let acknowledged = intake.journal.cursor(cursor_id(intake, domain)).await?.seq;
            let (pause, next_poll) = (Duration::ZERO, Instant::now());
            pollers.push(DomainPoller { intake, domain, acknowledged, conflict: None, pause, next_poll });
        }
        let mut retries = intake.journal.watch(Signal::Retries);
        while !stop.is_cancelled() {
            intake.retry_parked(&mut retries, envelope::read_parked).await?;
            let mut failure = None;
            for poller in &mut pollers {
                let polled = poller.poll_if_due(&mut feed, stop).await;
                // One domain's trouble need not hold up the other, unless the server asks for a pause.
                match polled.with_context(|| format!("the {} feed", poller.domain.as_str())) {
                    Ok(()) => {}
                    Err(error) if error.is::<RetryAfter>() => return Err(error),
                    Err(error) => _ = failure.get_or_insert(error),
                }
            }
            if let Some(error) = failure {
                return Err(error.context(RetryAfter(PAUSE_AFTER_FAILURE.min(*feed.source.poll_interval))));
            } else if !stop.is_cancelled() {
                intake.monitor.running();
            }
            tokio::select! {
                () = tokio::time::sleep_until(pollers[0].next_poll.min(pollers[1].next_poll)) => {}
                _ = retries.changed() => retries.mark_changed(),
                () = stop.cancelled() => {}
            }
        }
        Ok(())
    }
}

fn cursor_id<'a>(intake: &Intake<'a>, domain: Domain) -> CursorId<'a> {
    CursorId::on_events(&intake.monitor.stage).in_partition(domain.as_str())
}

impl DomainPoller<'_> {
    async fn poll_if_due(&mut self, feed: &mut Feed<'_>, stop: &CancellationToken) -> Result<()> {
        if self.next_poll > Instant::now() {
            return Ok(());
        }
        let page = stop.run_until_cancelled(feed.read(self.domain, self.intake.monitor)).await;
        let Some(page) = page.transpose()? else { return Ok(()) };
        let longest = *feed.source.poll_interval;
        self.pause = match (page.is_full, page.events.is_empty()) {
            (true, _) => Duration::ZERO,
            (false, false) => QUICKEST_POLL.min(longest),
            (false, true) => (self.pause * 2).max(QUICKEST_POLL).min(longest),
        };
        let seqs = || page.events.iter().filter_map(|served| served.seq);
        self.warn_if_rewound(seqs().min());
        self.journal(&page.events).await?;
        // An acknowledgement is only ever sent for the page just read. Sent again after a failure, it
        // could skip new commits in a restored database.
        if let Some(last) = seqs().max() {
            match stop.run_until_cancelled(feed.acknowledge(self.domain, last)).await.transpose()? {
                Some(true) => self.save(last).await?,
                Some(false) => self.count_conflict(last)?,
                None => {}
            }
        } else if !page.events.is_empty() {
            bail!("none of its events has a `seq`, so they cannot be acknowledged");
        }
        self.next_poll = Instant::now() + self.pause;
        Ok(())
    }

    async fn journal(&self, page: &[RawEnvelope]) -> Result<()> {
        if page.is_empty() {
            return Ok(());
        }
        let (intake, name) = (self.intake, &self.intake.monitor.stage.name);
        let hashes: Vec<i64> = page.iter().map(|served| served.hash).collect();
        let mut seen = intake.journal.seen_hashes(name, &hashes).await?;
        // A tombstone has no id of its own. After a restore, the same one can stand for a new erasure.
        let comes_again = |served: &RawEnvelope| {
            served.is_tombstone && served.seq.is_some_and(|seq| seq <= self.acknowledged)
        };
        let new: Vec<&RawEnvelope> =
            page.iter().filter(|served| seen.insert(served.hash) || comes_again(served)).collect();
        if new.is_empty() {
            return Ok(());
        }
        let arrivals = new.iter().map(|served| served.arrival(self.domain, name)).collect::<Result<_>>()?;
        let arrivals = Arrivals::new(arrivals)?;
        let mut write = intake.journal.write().await?;
        let recorded = intake.record(&mut write, arrivals).await?;
        write.remember_hashes(name, &new.iter().map(|served| served.hash).collect::<Vec<_>>()).await?;
        let before_page = page.iter().filter_map(|served| served.seq).min().map(|first| Seq(first.0 - 1));
        let seq = before_page.unwrap_or(self.acknowledged).min(self.acknowledged);
        write.save_cursor(cursor_id(intake, self.domain), &Cursor::at(seq)).await?;
        intake.commit(write, recorded).await
    }

    async fn save(&mut self, last: Seq) -> Result<()> {
        (self.acknowledged, self.conflict) = (last, None);
        self.intake.journal.save_cursor(cursor_id(self.intake, self.domain), &Cursor::at(last)).await
    }

    fn count_conflict(&mut self, last: Seq) -> Result<()> {
        let times = self.conflict.filter(|(seq, _)| *seq == last).map_or(1, |(_, times)| times + 1);
        let (domain, seq) = (self.domain.as_str(), last.0);
        if times >= MOST_CONFLICTS {
            bail!(
                "it keeps answering 409 Conflict to the acknowledgement of seq {seq}, which it has just served"
            );
        }
        self.intake.monitor.warn(&format!(
            "the {domain} feed answered 409 Conflict to the acknowledgement of seq {seq}: either another program \
             reads under the same reader's name, and takes events that feedweir never sees, or the database was restored"
        ));
        (self.conflict, self.pause) = (Some((last, times)), QUICKEST_POLL.min(self.pause));
        Ok(())
    }

    /// Holes in `seq` are normal; going back is not.
    fn warn_if_rewound(&self, first: Option<Seq>) {
        if let Some(Seq(first)) = first.filter(|first| *first <= self.acknowledged) {
            let (domain, acknowledged) = (self.domain.as_str(), self.acknowledged.0);
            self.intake.monitor.warn(&format!(
                "the {domain} feed went back to seq {first} after seq {acknowledged} was acknowledged: \
                 its database was restored or replaced. \
                 Commits that were journalled before are recognised, and all others are taken as new"
            ));
        }
    }
}
