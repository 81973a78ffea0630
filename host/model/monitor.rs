use std::collections::BTreeMap;
use std::sync::{Arc, Mutex, MutexGuard, PoisonError};

use serde::Serialize;
use serde_json::{Map, Value, json};
use tracing::{info, warn};

use super::{StageId, StageKind, Time, text::brief};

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
    /// This node does not hold its lease.
    Standby,
}

/// What a route has done since the program started.
#[derive(Clone, Debug, Default, Serialize)]
pub(crate) struct Counts {
    pub published: u64,
    pub dropped: u64,
    /// By kind: events with no enabled feed.
    pub unrouted: BTreeMap<String, u64>,
    pub plugins: BTreeMap<String, Usage>,
}

#[derive(Clone, Copy, Debug, Default, Serialize)]
pub(crate) struct Usage {
    pub calls: u64,
    pub seconds: f64,
}

impl Counts {
    pub fn add_usage(&mut self, plugin: String, more: Usage) {
        let usage = self.plugins.entry(plugin).or_default();
        *usage = Usage { calls: usage.calls + more.calls, seconds: usage.seconds + more.seconds };
    }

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
    details: Map<String, Value>,
}

/// As the context of an error: the other side wants to be left alone for this long.
#[derive(Debug, thiserror::Error)]
#[error("next try in {0:?} or more")]
pub(crate) struct Wait(pub std::time::Duration);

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
        if self.seen().state != State::Running {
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
            (None, State::Standby) if seen.state != State::Starting => {
                info!("{} is given up by this node", self.stage)
            }
            (None, _) => {}
        }
        if let Some(error) = error.as_ref().filter(|_| state == State::Retrying) {
            seen.details.insert("last_error".into(), json!({"at": Time::now(), "error": error}));
        }
        (seen.state, seen.error) = (state, error);
    }

    /// Logs what one commit has parked, without a line for each of thousands.
    pub fn parked(&self, errors: &[String]) {
        self.add("parks", errors.len());
        for error in errors.iter().take(LOGGED_PARKINGS) {
            warn!("{} parked an item: {error}", self.stage);
        }
        if let Some(more @ 1..) = errors.len().checked_sub(LOGGED_PARKINGS) {
            warn!("{} parked {more} more: see `feedweir parked list`", self.stage);
        }
    }

    pub fn count(&self, more: Counts) {
        let counts = &mut self.seen().counts;
        counts.published += more.published;
        counts.dropped += more.dropped;
        more.plugins.into_iter().for_each(|(plugin, usage)| counts.add_usage(plugin, usage));
        for (kind, count) in more.unrouted {
            counts.add_unrouted(&kind, count);
        }
    }

    /// Something that happened and is over, but that an admin should know. It stays in the status.
    pub fn warn(&self, warning: &str) {
        warn!("{}: {warning}", self.stage);
        self.detail("warning", format!("{:.0}: {warning}", jiff::Timestamp::now()));
    }

    /// A further member of the stage's status.
    pub fn detail(&self, name: &str, value: impl Into<Value>) {
        self.seen().details.insert(name.to_owned(), value.into());
    }

    /// Adds to a member of the status that counts from the start of the process.
    pub fn add(&self, name: &str, more: usize) {
        if more > 0 {
            let details = &mut self.seen().details;
            let sum = details.get(name).and_then(Value::as_u64).unwrap_or_default() + more as u64;
            details.insert(name.to_owned(), sum.into());
        }
    }

    /// The stage's own part of the status.
    pub fn status(&self) -> Value {
        let seen = self.seen();
        let state = [("state".to_owned(), json!(seen.state)), ("error".to_owned(), json!(seen.error))];
        let mut status: Map<_, _> = state.into_iter().chain(seen.details.clone()).collect();
        if let (StageKind::Route, Value::Object(counts)) = (self.stage.kind, json!(seen.counts)) {
            status.extend(counts);
        }
        status.into()
    }

    fn seen(&self) -> MutexGuard<'_, Seen> {
        self.seen.lock().unwrap_or_else(PoisonError::into_inner)
    }
}
