use std::collections::HashMap;
use std::sync::{Mutex, PoisonError};

use tokio::sync::watch;

/// What a stage waits for, so that it need not poll.
#[derive(Clone, Debug, PartialEq, Eq, Hash)]
pub(crate) enum Signal {
    Events,
    /// Of one route.
    Entries(String),
    /// An admin wants parked items tried again.
    Retries,
    /// There is something to scrub.
    Erasures,
    Backfills,
}

#[derive(Default)]
pub(super) struct Signals(Mutex<HashMap<Signal, watch::Sender<()>>>);

impl Signals {
    pub fn watch(&self, signal: Signal) -> watch::Receiver<()> {
        let mut watched =
            self.0.lock().unwrap_or_else(PoisonError::into_inner).entry(signal).or_default().subscribe();
        // Whatever happened before is news to this watcher.
        watched.mark_changed();
        watched
    }

    /// For a change that concerns every route's entries.
    pub fn of_all_entries(&self) -> Vec<Signal> {
        let watched = self.0.lock().unwrap_or_else(PoisonError::into_inner);
        watched.keys().filter(|signal| matches!(signal, Signal::Entries(_))).cloned().collect()
    }

    pub fn raise(&self, signal: &Signal) {
        if let Some(sender) = self.0.lock().unwrap_or_else(PoisonError::into_inner).get(signal) {
            sender.send_replace(());
        }
    }
}
