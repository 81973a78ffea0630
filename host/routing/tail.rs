//! Tells listeners what the routes decide, as they do. A route never waits for one.

use std::sync::Arc;
use std::sync::atomic::{AtomicBool, AtomicU64, Ordering};

use parking_lot::RwLock;
use serde::{Deserialize, Serialize};
use tokio::sync::mpsc;
use utoipa::ToSchema;
use uuid::Uuid;

use super::Outcome;
use crate::model::text::{count, cut};
use crate::model::{About, Event, Seq, Time, Word};
use crate::plugins::Step;

/// A listener misses what happens while this many lines wait for it.
const MOST_WAITING: usize = 256;
const MOST_DETAILS: usize = 50;

static LISTENERS: RwLock<Vec<Listener>> = RwLock::new(Vec::new());
/// While no one listens, a route reads only this.
static IS_ANYONE: AtomicBool = AtomicBool::new(false);

struct Listener {
    route: Option<String>,
    lines: mpsc::Sender<Told>,
    missed: Arc<AtomicU64>,
}

pub(crate) struct Tail {
    pub lines: mpsc::Receiver<Told>,
    missed: Arc<AtomicU64>,
}

#[derive(Clone)]
pub(crate) struct Told {
    pub line: TailLine,
    /// A mark on one of these withholds the line. They come from this source.
    pub concerns: (Word, Vec<About>),
}

/// A line says what one route made of one event, or counts events that have no line.
#[derive(Clone, Serialize, Deserialize, ToSchema)]
pub(crate) struct TailLine {
    pub at: Time,
    pub route: Option<String>,
    /// The outcome of an event is `published`, `dropped`, `no_feed`, `parked` or `withheld`. A line may also
    /// count the events that a selector has `left_out`, or those that a slow listener has `missed`.
    pub outcome: String,
    pub count: u64,
    pub seq: Option<Seq>,
    pub id: Option<Uuid>,
    #[serde(flatten)]
    pub about: About,
    /// Each step tells what one plugin said and logged.
    pub steps: Vec<Step>,
    /// These lines show the entries, or say why there are none.
    pub details: Vec<String>,
}

impl TailLine {
    pub fn counting(route: Option<String>, outcome: &str, count: u64) -> Self {
        let (at, outcome, about) = (Time::now(), outcome.into(), About::default());
        Self { at, route, outcome, count, seq: None, id: None, about, steps: Vec::new(), details: Vec::new() }
    }

    /// Says what a line that is of no single event counts.
    pub fn counted(&self) -> String {
        let events = count(self.count, "event", "events");
        match self.outcome.as_str() {
            "left_out" => format!("a selector left out {events}"),
            "no_feed" => format!("{events} of a kind with no enabled feed"),
            "missed" => format!("{events} came too fast to be shown"),
            _ => format!("{events} of a marked or erased subject"),
        }
    }

    /// Gives the details, unless a step has said why the event was dropped, or failed.
    pub fn further_details(&self) -> &[String] {
        let is_said = self
            .steps
            .last()
            .is_some_and(|step| ["drop", "failed"].iter().any(|verdict| step.verdict.starts_with(verdict)));
        if is_said { &[] } else { &self.details }
    }
}

impl Tail {
    /// Follows one route, or all.
    pub fn new(route: Option<String>) -> Self {
        let ((send, lines), missed) = (mpsc::channel(MOST_WAITING), Arc::<AtomicU64>::default());
        let mut all = LISTENERS.write();
        all.push(Listener { route, lines: send, missed: missed.clone() });
        IS_ANYONE.store(true, Ordering::Relaxed);
        Self { lines, missed }
    }

    pub fn take_missed(&self) -> u64 {
        self.missed.swap(0, Ordering::Relaxed)
    }
}

impl Drop for Tail {
    fn drop(&mut self) {
        let mut all = LISTENERS.write();
        all.retain(|listener| !Arc::ptr_eq(&listener.missed, &self.missed));
        IS_ANYONE.store(!all.is_empty(), Ordering::Relaxed);
    }
}

/// These listeners have a place for one more line.
pub(super) struct Places(Vec<mpsc::OwnedPermit<Told>>);

impl Places {
    pub fn for_event(route: &str) -> Option<Self> {
        Self::reserve(1, |wanted| wanted.is_none_or(|wanted| wanted == route))
    }

    /// The counts of a thousand routes would bury all else, so only a route's own listeners get them.
    pub fn for_count(route: &str, count: u64) -> Option<Self> {
        Self::reserve(count, |wanted| wanted == Some(route))
    }

    fn reserve(count: u64, is_for: impl Fn(Option<&str>) -> bool) -> Option<Self> {
        if !IS_ANYONE.load(Ordering::Relaxed) {
            return None;
        }
        let mut places = Vec::new();
        for listener in LISTENERS.read().iter().filter(|listener| is_for(listener.route.as_deref())) {
            match listener.lines.clone().try_reserve_owned() {
                Ok(place) => places.push(place),
                Err(_) => _ = listener.missed.fetch_add(count, Ordering::Relaxed),
            }
        }
        (!places.is_empty()).then_some(Self(places))
    }

    pub fn tell_count(self, route: &str, outcome: &str, count: u64) {
        let line = TailLine::counting(Some(route.into()), outcome, count);
        self.tell(&Told { line, concerns: Default::default() });
    }

    /// `event` is one of `group`.
    pub fn tell_event(
        self,
        route: &str,
        group: &[Event],
        event: &Event,
        outcome: &Outcome,
        steps: Vec<Step>,
    ) {
        let mut concerns = Vec::from_iter(group.iter().map(About::of));
        let word = match outcome {
            Outcome::Publish(drafts) if !drafts.is_empty() => {
                let subject = event.subject.as_deref();
                concerns
                    .extend(drafts.iter().map(|own| About::new(&own.kind, &own.action, &own.uuid, subject)));
                "published"
            }
            Outcome::Failed(_) | Outcome::Unpublishable(_) => "parked",
            Outcome::NoFeed => "no_feed",
            _ => "dropped",
        };
        let details = outcome.lines().into_iter().take(MOST_DETAILS);
        let line = TailLine {
            seq: Some(event.seq),
            id: Some(event.id),
            about: About::of(event),
            steps,
            details: details.map(|line| cut(&line, 2000).into_owned()).collect(),
            ..TailLine::counting(Some(route.into()), word, 1)
        };
        self.tell(&Told { line, concerns: (event.source.clone(), concerns) });
    }

    fn tell(self, told: &Told) {
        self.0.into_iter().for_each(|place| drop(place.send(told.clone())));
    }
}
