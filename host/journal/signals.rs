use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::watch;

/// What a stage waits for, so that it need not poll.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) enum Signal {
    Events,
    /// Of one route.
    Entries(String),
    /// An admin wants parked items tried again.
    Retries,
    /// There is something to scrub.
    Erasures,
    Backfills,
    /// A mark was set or lifted, which concerns every route's entries.
    Marks,
    /// Of the nodes, the leases or the pauses.
    Cluster,
}

#[derive(Default)]
pub(crate) struct Signals(Mutex<HashMap<Signal, watch::Sender<()>>>);

impl Signals {
    pub fn watch(&self, signal: Signal) -> watch::Receiver<()> {
        let mut watched = self.0.lock().entry(signal).or_default().subscribe();
        // Whatever happened before is news to this watcher.
        watched.mark_changed();
        watched
    }

    pub fn is_watched(&self, signal: &Signal) -> bool {
        self.0.lock().get(signal).is_some_and(|sender| !sender.is_closed())
    }

    pub fn raise(&self, signal: &Signal) {
        let watched = self.0.lock();
        let of_marks =
            watched.iter().filter(|(other, _)| matches!(other, Signal::Entries(_))).map(|(_, sender)| sender);
        match signal {
            Signal::Marks => of_marks.for_each(|sender| sender.send_replace(())),
            _ => watched.get(signal).into_iter().for_each(|sender| sender.send_replace(())),
        }
    }

    /// After a time in which some may have been missed.
    pub fn raise_all(&self) {
        self.0.lock().values().for_each(|sender| sender.send_replace(()));
    }
}
