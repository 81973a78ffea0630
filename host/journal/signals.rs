use std::collections::HashMap;

use parking_lot::Mutex;
use tokio::sync::watch;

/// A stage waits for a signal, so that it need not poll.
#[derive(Clone, Debug, PartialEq, Eq, Hash, serde::Serialize, serde::Deserialize)]
pub(crate) enum Signal {
    Events,
    /// The route with this name has published entries.
    Entries(String),
    /// An admin wants parked items tried again.
    Retries,
    /// There is something to scrub.
    Erasures,
    Backfills,
    /// A mark was set or lifted, which concerns every route's entries.
    Marks,
    /// The nodes, the leases or the paused stages have changed.
    Cluster,
    /// What the journal remembers of the routes' filters has changed.
    Narrowings,
    /// A filter's selector was found to be wrong.
    WrongSelectors,
    /// A token was revoked, or a site retired.
    Clients,
    /// There is something for the backup's folder, or something to take back from it.
    Decisions,
}

#[derive(Default)]
pub(crate) struct Signals {
    senders: Mutex<HashMap<Signal, watch::Sender<()>>>,
}

impl Signals {
    pub fn watch(&self, signal: Signal) -> watch::Receiver<()> {
        let mut watched = self.senders.lock().entry(signal).or_default().subscribe();
        // Whatever happened before is news to this watcher.
        watched.mark_changed();
        watched
    }

    pub fn is_watched(&self, signal: &Signal) -> bool {
        self.senders.lock().get(signal).is_some_and(|sender| !sender.is_closed())
    }

    pub fn raise(&self, signal: &Signal) {
        let senders = self.senders.lock();
        if *signal == Signal::Marks {
            let of_routes = senders.iter().filter(|(watched, _)| matches!(watched, Signal::Entries(_)));
            of_routes.for_each(|(_, sender)| sender.send_replace(()));
        }
        if let Some(sender) = senders.get(signal) {
            sender.send_replace(());
        }
    }

    /// Wakes every watcher, after a time in which signals may have been missed.
    pub fn raise_all(&self) {
        self.senders.lock().values().for_each(|sender| sender.send_replace(()));
    }
}
