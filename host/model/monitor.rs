//! Lets a stage report how it is doing.

use std::collections::BTreeMap;
use std::sync::Arc;

use parking_lot::Mutex;
use tracing::{info, warn};

use super::status::{Activity, LastError, State, Usage};
use super::{StageId, StageKind, Time, text::brief};

/// Events choose their kinds, so the list of them needs a bound.
const LISTED_KINDS: usize = 200;
const LOGGED_PARKINGS: usize = 10;

/// A route adds these to its activity once its commit has landed.
#[derive(Default)]
pub(crate) struct RouteCounts {
    pub published: u64,
    pub dropped: u64,
    pub unrouted: BTreeMap<String, u64>,
    pub plugins: Vec<(String, Usage)>,
}

/// Counts events of a kind that has no enabled feed.
pub(crate) fn count_unrouted(by_kind: &mut BTreeMap<String, u64>, kind: &str, count: u64) {
    let kind = brief(kind);
    let is_listed = by_kind.len() < LISTED_KINDS || by_kind.contains_key(&*kind);
    *by_kind.entry(if is_listed { kind.into_owned() } else { "(other kinds)".into() }).or_default() += count;
}

/// An error with this context says that the other side wants to be left alone for this long.
#[derive(Debug, thiserror::Error)]
#[error("next try in {0:?} or more")]
pub(crate) struct RetryAfter(pub std::time::Duration);

/// A monitor logs each change of a stage's state once, and keeps the stage's activity for `status`.
#[derive(Clone)]
pub(crate) struct Monitor {
    pub stage: StageId,
    activity: Arc<Mutex<Activity>>,
}

impl Monitor {
    pub fn new(stage: StageId) -> Self {
        let monitor = Self { stage, activity: Arc::default() };
        if monitor.stage.kind == StageKind::Route {
            monitor.count(RouteCounts::default());
        }
        monitor
    }

    pub fn running(&self) {
        self.set(State::Running, None);
    }

    /// Says that a sink has got past one more entry. It is cheap enough to call for each.
    pub fn moving(&self) {
        let mut activity = self.activity.lock();
        (activity.stuck_at, activity.attempts) = (None, 0);
        if activity.state != State::Running {
            drop(activity);
            self.running();
        }
    }

    /// A stage that was running is not shown as interrupted by a reload.
    pub fn restarting(&self) {
        if self.activity.lock().state != State::Running {
            self.set(State::Starting, None);
        }
    }

    pub fn set(&self, state: State, error: Option<String>) {
        let mut activity = self.activity.lock();
        if activity.state == state && activity.error == error {
            return;
        }
        match (&error, state) {
            (Some(error), State::Paused) => warn!("{} is paused: {error}", self.stage),
            (Some(error), State::Retrying) => warn!("{} failed, and will try again: {error}", self.stage),
            (Some(why), State::Starting) => info!("{}: {why}", self.stage),
            (Some(error), _) => warn!("{}: {error}", self.stage),
            (None, State::Running) => info!("{} is running", self.stage),
            (None, State::Paused) => info!("{} is paused", self.stage),
            (None, State::Standby) if activity.state != State::Starting => {
                info!("{} is given up by this node", self.stage)
            }
            (None, _) => {}
        }
        if let Some(error) = error.as_ref().filter(|_| state == State::Retrying) {
            activity.last_error = Some(LastError { at: Time::now(), error: error.clone() });
        }
        (activity.state, activity.error) = (state, error);
    }

    /// Logs what one commit has parked, without a line for each of thousands.
    pub fn parked(&self, errors: &[String]) {
        self.add(|activity| &mut activity.parks, errors.len());
        for error in errors.iter().take(LOGGED_PARKINGS) {
            warn!("{} parked an item: {error}", self.stage);
        }
        if let Some(more @ 1..) = errors.len().checked_sub(LOGGED_PARKINGS) {
            warn!("{} parked {more} more: see `feedweir parked list`", self.stage);
        }
    }

    pub fn count(&self, more: RouteCounts) {
        let Activity { published, dropped, unrouted, plugins, .. } = &mut *self.activity.lock();
        *published.get_or_insert_default() += more.published;
        *dropped.get_or_insert_default() += more.dropped;
        let (unrouted, plugins) = (unrouted.get_or_insert_default(), plugins.get_or_insert_default());
        more.unrouted.into_iter().for_each(|(kind, count)| count_unrouted(unrouted, &kind, count));
        more.plugins.into_iter().for_each(|(plugin, usage)| *plugins.entry(plugin).or_default() += usage);
    }

    /// Reports something that is over, but that an admin should know. It stays in the status.
    pub fn warn(&self, warning: &str) {
        warn!("{}: {warning}", self.stage);
        self.activity.lock().warning = Some(format!("{:.0}: {warning}", jiff::Timestamp::now()));
    }

    pub fn add(&self, counter: fn(&mut Activity) -> &mut u64, more: usize) {
        *counter(&mut self.activity.lock()) += more as u64;
    }

    pub fn update(&self, change: impl FnOnce(&mut Activity)) {
        change(&mut self.activity.lock());
    }

    pub fn state(&self) -> State {
        self.activity.lock().state
    }

    pub fn activity(&self) -> Activity {
        self.activity.lock().clone()
    }
}
