//! Keeps the dispatcher's routes, decides when to commit for them, and does so.

use std::collections::HashMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use futures_util::FutureExt;
use futures_util::future::{BoxFuture, OptionFuture};
use tokio::sync::oneshot;

use super::index::Index;
use crate::journal::SharedCursor;
use crate::model::Seq;
use crate::model::limits::{BATCH_BYTES, BATCH_ITEMS};
use crate::model::text::causes;
use crate::routing::commit::Commit;
use crate::routing::pending_commit::LONGEST_WAIT;
use crate::routing::route_run::RouteRun;

/// A wave that is at most this many events behind is served before one that has further to go.
const NEARLY_THERE: i64 = 64 * BATCH_ITEMS as i64;
/// A commit writes a few rows for each route with entries, however few those are. So one for more routes
/// than this waits for several times as long as the last one took, and gathers more for each.
pub(super) const MOST_ROUTES_AT_ONCE: usize = 16;
const WAITS_PER_WIDE_COMMIT: u32 = 4;
const LONGEST_WIDE_WAIT: Duration = Duration::from_millis(500);
/// These bound the memory of what waits to be committed.
const MOST_PENDING_ENTRIES: usize = 16 * BATCH_ITEMS;
const MOST_PENDING_BYTES: usize = 2 * BATCH_BYTES;

pub(super) struct Member {
    pub run: Box<RouteRun>,
    /// The route is given back after the next commit, and routes nothing until then.
    pub is_leaving: bool,
    /// In the journal, the route's cursor follows the shared one.
    follows: bool,
    give_back: oneshot::Sender<Box<RouteRun>>,
    recalls: Vec<oneshot::Sender<()>>,
}

#[derive(Default)]
pub(super) struct Members {
    pub all: Vec<Member>,
    /// It is made again after any change to `all`.
    pub survey: Option<Survey>,
    pub pending: Pending,
    pub samples_taken: usize,
    /// The waves behind get this many more steps before the front gets its next.
    pub rear_steps_left: usize,
    /// The last step got through this many events.
    pub last_stride: i64,
    /// After a failed commit there is a new one, since routes that have left may still follow the old.
    shared: Option<SharedCursor>,
    under_way: Option<BoxFuture<'static, Result<()>>>,
    next_wide_commit: Option<Instant>,
}

/// A survey knows the members by their places.
pub(super) struct Survey {
    pub index: Index,
    /// Each list has the members whose selectors come from the same plugins.
    pub alike: Vec<Vec<usize>>,
}

impl Survey {
    pub fn of(members: &[Member]) -> Self {
        let selections = || members.iter().map(|member| &member.run.selection);
        let mut alike: HashMap<Vec<&str>, Vec<usize>> = HashMap::new();
        selections()
            .enumerate()
            .for_each(|(place, own)| alike.entry(own.versions()).or_default().push(place));
        alike.remove(&Vec::new());
        let index = Index::new(selections().map(|own| own.selectors().cloned().collect()).collect());
        Self { index, alike: alike.into_values().collect() }
    }
}

/// This is what all members together have not committed yet.
#[derive(Default)]
pub(super) struct Pending {
    pub since: Option<Instant>,
    pub entries: usize,
    pub bytes: usize,
    pub routes_with_results: usize,
    pub has_leavers: bool,
    is_wanted_soon: bool,
}

impl Pending {
    pub fn is_full(&self) -> bool {
        self.entries >= MOST_PENDING_ENTRIES || self.bytes >= MOST_PENDING_BYTES
    }
}

impl Member {
    pub fn leave(&mut self, pending: &mut Pending) {
        (self.is_leaving, pending.has_leavers) = (true, true);
    }
}

impl Members {
    /// Returns false if the route is given back at once, because one commit cannot span two servers' terms.
    pub fn add(&mut self, run: Box<RouteRun>, give_back: oneshot::Sender<Box<RouteRun>>) -> bool {
        if self.all.first().is_some_and(|other| !other.run.journal.shares_term_with(&run.journal)) {
            let _ = give_back.send(run);
            return false;
        }
        self.all.push(Member { run, is_leaving: false, follows: false, give_back, recalls: Vec::new() });
        self.survey = None;
        self.pending.since.get_or_insert_with(Instant::now);
        true
    }

    pub fn recall(&mut self, route: &str, done: oneshot::Sender<()>) {
        if let Some(member) = self.all.iter_mut().find(|member| member.run.name() == route) {
            member.leave(&mut self.pending);
            member.recalls.push(done);
        }
    }

    pub fn cursors(&self) -> impl Iterator<Item = Seq> + Clone {
        self.all.iter().filter(|member| !member.is_leaving).map(|member| member.run.cursor)
    }

    pub fn front(&self) -> Option<Seq> {
        self.cursors().max()
    }

    /// Gives the last of the waves that are nearly at the front, or else the last of all. On its way it
    /// takes in those before it, so that each event is read once for all of them.
    pub fn next_rear(&self) -> Option<Seq> {
        let front = self.front()?;
        let behind = self.cursors().filter(|cursor| *cursor < front);
        behind.clone().filter(|cursor| front.0 - cursor.0 <= NEARLY_THERE).min().or_else(|| behind.min())
    }

    pub fn commit_soon(&mut self) {
        self.pending.is_wanted_soon |= self.pending.routes_with_results > 0;
    }

    /// Returns `None` if there is nothing to commit. Dropped events alone are not worth a synced commit each.
    pub fn commit_time(&self) -> Option<Instant> {
        let (pending, now) = (&self.pending, Instant::now());
        if pending.has_leavers || pending.is_full() {
            return Some(now);
        }
        let is_due = pending.is_wanted_soon || pending.entries >= BATCH_ITEMS;
        let time = if is_due { now } else { pending.since? + LONGEST_WAIT };
        Some(time).max(self.next_wide_commit.filter(|_| pending.routes_with_results > MOST_ROUTES_AT_ONCE))
    }

    /// A commit for a few routes, or a full one, is left under way, so that the next events are routed meanwhile.
    pub async fn commit(&mut self) {
        self.await_commit().await;
        let (begun, pending) = (Instant::now(), std::mem::take(&mut self.pending));
        let is_wide = pending.routes_with_results > MOST_ROUTES_AT_ONCE;
        let Some(journal) = self.all.first().map(|member| member.run.journal.clone()) else { return };
        self.under_way = Some(match self.gather().await {
            Ok(commit) => commit.send(&journal).boxed(),
            Err(error) => std::future::ready(Err(error)).boxed(),
        });
        if is_wide && !pending.is_full() || pending.has_leavers {
            self.await_commit().await;
        }
        if is_wide {
            let wait = LONGEST_WIDE_WAIT.min(begun.elapsed() * WAITS_PER_WIDE_COMMIT);
            self.next_wide_commit = Some(Instant::now() + wait);
        }
        for leaver in self.all.extract_if(.., |member| member.is_leaving) {
            let _ = leaver.give_back.send(leaver.run);
            self.survey = None;
        }
    }

    pub async fn await_commit(&mut self) {
        match OptionFuture::from(self.under_way.take()).await {
            None => {}
            Some(Ok(())) => self.all.iter_mut().for_each(|member| member.run.report_commit()),
            Some(Err(error)) => {
                // Each route finds out for itself whether the fault is its own, and says so in its status.
                tracing::debug!("the routes go on at their own pace: {}", causes(&error));
                *self = Self::default();
            }
        }
    }

    /// The largest wave follows the shared cursor. Every other route saves its own.
    async fn gather(&mut self) -> Result<Commit> {
        let (mut commit, position) = (Commit::default(), self.largest_wave());
        let is_new = self.shared.is_none();
        let shared = *self.shared.get_or_insert_with(SharedCursor::new);
        for Member { run, is_leaving, follows, .. } in &mut self.all {
            let to_follow = (Some(run.cursor) == position && !*is_leaving).then_some(shared);
            let is_saved =
                if to_follow.is_some() { *follows } else { !*follows && run.pending.begun.is_none() };
            if !is_saved {
                commit.save_cursor(run, to_follow)?;
            }
            if run.pending.begun.is_some() {
                commit.add_results(run).await?;
            }
            *follows = to_follow.is_some();
        }
        if let Some(position) = position {
            commit.move_shared_cursor(shared, position, is_new);
        }
        Ok(commit)
    }

    fn largest_wave(&self) -> Option<Seq> {
        let (mut sizes, cursors) = (HashMap::<Seq, usize>::new(), Vec::from_iter(self.cursors()));
        cursors.chunk_by(Seq::eq).for_each(|run| *sizes.entry(run[0]).or_default() += run.len());
        sizes.into_iter().max_by_key(|(cursor, size)| (*size, *cursor)).map(|(cursor, _)| cursor)
    }
}
