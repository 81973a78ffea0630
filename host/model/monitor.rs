use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::Serialize;
use tracing::{info, warn};

use super::{StageId, text::brief};

/// Events choose their kinds, so the list of them needs a bound.
const LISTED_KINDS: usize = 200;
const LOGGED_PARKINGS: usize = 10;

#[derive(Clone, Copy, Debug, Default, PartialEq, Serialize)]
#[serde(rename_all = "lowercase")]
pub(crate) enum State {
    #[default]
    Starting,
    Running,
    /// It failed, and is tried again and again.
    Retrying,
    Paused,
}

/// What a route has not published since the program started.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Counts {
    pub dropped: u64,
    /// By kind: events with no enabled feed.
    pub unrouted: BTreeMap<String, u64>,
}

impl Counts {
    pub fn add_unrouted(&mut self, kind: &str, count: u64) {
        let kind = brief(kind);
        let listed = self.unrouted.len() < LISTED_KINDS || self.unrouted.contains_key(&*kind);
        *self.unrouted.entry(if listed { kind.into_owned() } else { "(other kinds)".into() }).or_default() +=
            count;
    }
}

#[derive(Default)]
struct Seen {
    state: State,
    error: Option<String>,
    counts: Counts,
}

/// How a stage says how it is. Each change is logged once, and shown in `status`.
#[derive(Clone)]
pub(crate) struct Monitor {
    pub stage: StageId,
    seen: Arc<Mutex<Seen>>,
}

impl Monitor {
    pub fn new(stage: StageId) -> Self {
        Self { stage, seen: Arc::default() }
    }

    pub fn running(&self) {
        self.set(State::Running, None);
    }

    /// A stage that was running is not shown as interrupted by a reload.
    pub fn restarting(&self) {
        if self.state().0 != State::Running {
            self.set(State::Starting, None);
        }
    }

    pub fn set(&self, state: State, error: Option<String>) {
        let mut seen = self.seen();
        if seen.state == state && seen.error == error {
            return;
        }
        match (&error, state) {
            (Some(error), State::Paused) => warn!("{} is paused: {error}", self.stage),
            (Some(error), State::Retrying) => warn!("{} failed, and will try again: {error}", self.stage),
            (Some(error), _) => warn!("{}: {error}", self.stage),
            (None, State::Running) => info!("{} is running", self.stage),
            (None, State::Paused) => info!("{} is paused", self.stage),
            (None, _) => {}
        }
        (seen.state, seen.error) = (state, error);
    }

    /// Logs what one commit has parked, without a line for each of thousands.
    pub fn parked(&self, errors: &[String]) {
        for error in errors.iter().take(LOGGED_PARKINGS) {
            warn!("{} parked an item: {error}", self.stage);
        }
        if let Some(more @ 1..) = errors.len().checked_sub(LOGGED_PARKINGS) {
            warn!("{} parked {more} more: see `feedweir parked list`", self.stage);
        }
    }

    pub fn count(&self, more: Counts) {
        let counts = &mut self.seen().counts;
        counts.dropped += more.dropped;
        for (kind, count) in more.unrouted {
            counts.add_unrouted(&kind, count);
        }
    }

    pub fn state(&self) -> (State, Option<String>) {
        let seen = self.seen();
        (seen.state, seen.error.clone())
    }

    pub fn counts(&self) -> Counts {
        self.seen().counts.clone()
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
