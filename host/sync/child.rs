//! Runs a child's sync: it takes turns with the parent while either has something, and else waits for either.

use std::sync::Arc;
use std::time::{Duration, Instant};

use anyhow::{Result, ensure};
use tokio::sync::OwnedSemaphorePermit;
use tokio_util::sync::CancellationToken;

use super::config::SyncConfig;
use super::exchange::{Interest, Peer, PeerState, Side, now_millis};
use super::link::{Link, unexpected};
use super::store::{Known, Store};
use super::wire::{Call, Greeting, Message, Reply};
use crate::journal::{Journal, Signal};
use crate::model::{Monitor, State};

/// A batch starts small, so that it gets through the worst link, and grows while the link allows.
const LEAST_ROOM: usize = 16;
const FIRST_ROOM: usize = 64;
pub(super) const MOST_ROOM: usize = 1000;
/// The changes of one save in the application mostly come within this time, and so share a turn.
pub(super) const GATHER: Duration = Duration::from_millis(50);

/// This is a child's side of the sync that has the monitor's name.
pub(crate) struct Child<'a> {
    pub config: &'a SyncConfig,
    pub store: Arc<Store>,
    pub journal: &'a Journal,
    pub monitor: &'a Monitor,
}

impl Child<'_> {
    pub(super) async fn peer(
        &self,
        ours: &Known,
        theirs: &Arc<Greeting>,
    ) -> Result<(Peer, OwnedSemaphorePermit)> {
        let (db, permit) = self.store.borrow(ours).await?;
        let side = Side::Child(self.config.on_conflict, self.config.on_erasure);
        Ok((Peer::new(db, self.journal, self.monitor, side, theirs.clone()), permit))
    }

    /// Each step is a transaction, so a stop need not wait.
    pub async fn run(&self, stop: &CancellationToken) -> Result<()> {
        let result = stop.run_until_cancelled(self.turns()).await.unwrap_or(Ok(()));
        self.monitor.update(|activity| activity.in_step = Some(false));
        result
    }

    async fn turns(&self) -> Result<()> {
        let ours = self.store.known().await?;
        let (mut peer, permit) = self.peer(&ours, &Arc::default()).await?;
        let (resumed, counters) = (peer.resume().await, peer.db.counters().await);
        self.report(&peer.state);
        let (mut message, counters) =
            self.store.give_back(peer.db, resumed.and_then(|own| Ok((own, counters?)))).await?;
        drop(permit);
        let mut link = Link::open(self.config, ours).await?;
        self.monitor.update(|activity| activity.left_out = left_out(&link));
        let (mut room, mut interest) = (FIRST_ROOM, Interest::default());
        loop {
            let parked = self.journal.parked_count(&self.monitor.stage).await?;
            (message.parked, message.counters) = (parked, counters.clone());
            let begun = Instant::now();
            let Reply::Turn(reply) = link.call(Call::Turn { message, room }).await? else {
                return Err(unexpected());
            };
            room = match begun.elapsed() {
                time if time > *self.config.timeout / 4 => LEAST_ROOM.max(room / 2),
                time if time < *self.config.timeout / 16 => MOST_ROOM.min(room * 2),
                _ => room,
            };
            let has_more = reply.more;
            ensure!(
                self.store.known().await?.digest == link.ours.digest,
                "the database's tables have changed"
            );
            let (mut peer, permit) = self.peer(&link.ours, &link.theirs).await?;
            let taken = peer.take(reply).await;
            ensure!(
                self.store.give_back(peer.db, taken).await?,
                "the parent has answered an earlier message"
            );
            drop(permit);
            message = self.next_message(&mut link, room, &mut interest, has_more, parked).await?;
        }
    }

    /// Returns once there is something to tell the parent, or to hear from it. It has been told of `parked` items.
    async fn next_message(
        &self,
        link: &mut Link<'_>,
        room: usize,
        interest: &mut Interest,
        mut parent_has_news: bool,
        parked: u64,
    ) -> Result<Message> {
        let [mut events, mut retries, mut marks] =
            [Signal::Events, Signal::Retries, Signal::Marks].map(|own| self.journal.watch(own));
        let (ours, theirs) = (link.ours.clone(), link.theirs.clone());
        // It is not polled until there is nothing to send, and goes on while local events turn out to be none.
        let mut news = std::pin::pin!(async {
            loop {
                match link.call(Call::Wait).await? {
                    Reply::News(true) => return Ok(()),
                    Reply::News(false) => {}
                    _ => return Err(unexpected()),
                }
            }
        });
        loop {
            [&mut events, &mut retries, &mut marks].into_iter().for_each(|signal| signal.mark_unchanged());
            let (mut peer, permit) = self.peer(&ours, &theirs).await?;
            let offered = peer.offer(room, interest).await;
            let message = self.store.give_back(peer.db, offered).await?;
            drop(permit);
            self.report(&peer.state);
            let has_content =
                !message.answers.is_empty() || !message.offers.is_empty() || !message.recheck.is_empty();
            let has_news = parent_has_news || self.journal.parked_count(&self.monitor.stage).await? != parked;
            let is_due = has_content || message.more || has_news;
            let comparing =
                peer.state.is_comparing().then(|| "it compares all rows with the parent's".to_owned());
            self.monitor.set(State::Running, comparing);
            self.monitor.update(|activity| activity.in_step = Some(!is_due && peer.state.later.is_empty()));
            if is_due {
                return Ok(message);
            }
            let timed = self.journal.request_due_retries(&self.monitor.stage).await?;
            let later = peer
                .state
                .next_due()
                .map(|due| Duration::from_millis((due - now_millis()).max(0).unsigned_abs()));
            let wait = timed.into_iter().chain(later).min();
            tokio::select! {
                result = &mut news => parent_has_news = result.map(|()| true)?,
                _ = events.changed() => tokio::time::sleep(GATHER).await,
                _ = retries.changed() => {}
                _ = marks.changed() => {}
                () = tokio::time::sleep(wait.unwrap_or_default()), if wait.is_some() => {}
            }
        }
    }

    fn report(&self, state: &PeerState) {
        self.monitor
            .update(|activity| (activity.files, activity.parked_at_peer) = (state.files, state.parked_there));
    }
}

/// Names the tables and columns that do not travel.
pub(super) fn left_out(Link { ours, theirs, .. }: &Link<'_>) -> Vec<String> {
    let only_here = ours.greeting.beyond(theirs).map(|names| format!("only the child has {names}"));
    let only_there = theirs.beyond(&ours.greeting).map(|names| format!("only the parent has {names}"));
    only_here.into_iter().chain(only_there).chain(ours.catalogue.left_out.iter().cloned()).collect()
}
