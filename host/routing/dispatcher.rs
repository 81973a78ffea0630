//! Serves all routes that are quick and healthy: it reads each event once, calls only the filters that may
//! keep it, and commits for all routes together.
//!
//! The routes that stand at the same event are a wave. Usually there is one. A wave that is behind gets more
//! turns than the one in front, and merges with it on reaching it.

mod index;
mod kinds;
mod members;
mod sample;
mod step;

use std::panic::AssertUnwindSafe;
use std::time::Instant;

use futures_util::FutureExt;
use futures_util::future::OptionFuture;
use tokio::sync::{mpsc, oneshot};

use super::route_run::RouteRun;
use crate::journal::{Journal, Signal};
pub(crate) use index::Index;
use members::Members;

const REAR_STEPS_PER_TURN: usize = 3;

#[derive(Clone)]
pub(crate) struct Dispatcher(mpsc::UnboundedSender<Message>);

enum Message {
    Join(Box<RouteRun>, oneshot::Sender<Box<RouteRun>>),
    /// The sender is dropped once the route with this name has left.
    Recall(String, oneshot::Sender<()>),
}

impl Dispatcher {
    /// The dispatcher has a thread of its own, so that it never queues behind the routes that are slow. It ends
    /// when its last handle is dropped.
    pub fn start(journal: &Journal) -> std::io::Result<Self> {
        let ((send, mut messages), journal) = (mpsc::unbounded_channel(), journal.clone());
        // After a panic, each route goes on from its saved cursor, as it does after a failed commit.
        let work = async move {
            while AssertUnwindSafe(serve(&journal, &mut messages)).catch_unwind().await.is_err() {}
        };
        let runtime = tokio::runtime::Handle::current();
        std::thread::Builder::new().name("dispatcher".into()).spawn(move || runtime.block_on(work))?;
        Ok(Self(send))
    }

    /// The route comes back when it is recalled or sent away, with all its results committed. It does
    /// not come back if that commit fails.
    pub(super) fn join(&self, run: Box<RouteRun>) -> oneshot::Receiver<Box<RouteRun>> {
        let (give_back, returned) = oneshot::channel();
        let _ = self.0.send(Message::Join(run, give_back));
        returned
    }

    /// Returns once the dispatcher no longer has the route.
    pub(super) async fn recall(&self, route: &str) {
        let (done, has_left) = oneshot::channel();
        let _ = self.0.send(Message::Recall(route.to_owned(), done));
        let _ = has_left.await;
    }
}

async fn serve(journal: &Journal, messages: &mut mpsc::UnboundedReceiver<Message>) {
    let (mut members, mut events) = (Members::default(), journal.watch(Signal::Events));
    let (mut inbox, mut may_have_work) = (Vec::new(), false);
    loop {
        if may_have_work {
            inbox.extend(std::iter::from_fn(|| messages.try_recv().ok()));
        } else {
            members.await_commit().await;
            let commit_at = members.commit_time().map(|at| tokio::time::sleep_until(at.into()));
            tokio::select! {
                count = messages.recv_many(&mut inbox, usize::MAX) => if count == 0 { return },
                _ = events.changed() => events.mark_changed(),
                Some(()) = OptionFuture::from(commit_at) => {}
            }
        }
        for message in inbox.drain(..) {
            match message {
                Message::Join(run, give_back) => may_have_work |= members.add(run, give_back),
                Message::Recall(route, done) => members.recall(&route, done),
            }
        }
        if events.borrow_and_update().has_changed() || may_have_work {
            may_have_work = take_turn(&mut members).await;
        }
        if members.commit_time().is_some_and(|at| at <= Instant::now()) {
            members.commit().await;
        }
    }
}

/// Returns true if there may be more to route.
async fn take_turn(members: &mut Members) -> bool {
    let Some(front) = members.front() else { return false };
    // A turn that was cut short for a commit goes on, or a front that fills each commit would starve the rest.
    let mut has_moved = members.rear_steps_left > 0;
    if !has_moved {
        has_moved = members.step(front).await;
        // What the front has published must not wait for a wave that is far behind.
        members.commit_soon();
        members.rear_steps_left = REAR_STEPS_PER_TURN;
    }
    while members.rear_steps_left > 0 && !members.pending.is_full() {
        members.rear_steps_left -= 1;
        match members.next_rear() {
            Some(rear) => has_moved |= members.step(rear).await,
            None => members.rear_steps_left = 0,
        }
    }
    if !has_moved {
        members.commit_soon();
    }
    has_moved
}

#[cfg(test)]
#[path = "../../tests/unit/dispatcher.rs"]
mod tests;
