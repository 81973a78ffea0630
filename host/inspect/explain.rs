//! Explains what became of a subject's or a resource's events.

use std::collections::{BTreeMap, BTreeSet, HashMap, HashSet};
use std::ops::ControlFlow;
use std::time::{Duration, Instant};

use anyhow::Result;
use indexmap::IndexMap;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::rerun::Reruns;
use super::route_history::{RouteHistory, Shared};
use crate::formats::problem::Problem;
use crate::journal::{FoundEntry, FoundEvent, Parked, Selection};
use crate::model::limits::KEY_BYTES;
use crate::model::text::{brief, cut};
use crate::model::{About, Entry, Event, Marking, Seq, Time};
use crate::plugins::Step;
use crate::supervisor::Handle;

const EVENTS_ON_PAGE: usize = 20;
const OTHER_ENTRIES: usize = 100;
const MOST_PARKED: u32 = 100;
/// The plugins are run again for at most this long, over all the events of one reply.
const LONGEST_RERUNS: Duration = Duration::from_secs(15);

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(crate) struct Question {
    /// The id is a subject, or a resource's uuid.
    pub id: String,
    /// If a route is given, the others are left out.
    pub route: Option<String>,
    /// To get older events, give the `next` of an earlier reply.
    pub before: Option<u64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Explanation {
    /// Read these notes before the events.
    pub notes: Vec<String>,
    /// These parked items name the id. They include rows that never became events.
    pub parked: Vec<Parked>,
    /// The newest event comes first.
    pub events: Vec<Explained>,
    /// These are the newest entries with the id whose events are pruned, or do not have the id. They are on the first page only.
    #[serde(default)]
    pub entries: Vec<OtherEntry>,
    /// If there may be older events, they lie before this `seq`.
    pub next: Option<Seq>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Explained {
    pub seq: Seq,
    pub id: Uuid,
    pub source: String,
    pub time: Time,
    #[serde(flatten)]
    pub about: About,
    /// The attributes are left out while a mark withholds the event.
    pub attributes: BTreeMap<String, String>,
    pub routes: Vec<Fate>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Fate {
    pub route: String,
    /// The outcome is `published`, `withheld`, `parked`, `waiting`, `dropped`, `no_feed` or `not_published`.
    pub outcome: String,
    pub why: String,
    /// If the route parked the event, the item has this id.
    pub parked: Option<i64>,
    pub entries: Vec<Published>,
    /// Each step tells what one plugin says of the event: in the version that handled it, while that is kept,
    /// and with the settings of now.
    pub steps: Vec<Step>,
    /// The flag is true if the route's plugins, settings or feeds have changed since it passed the event.
    pub changed_since: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Published {
    pub seq: Seq,
    pub id: Uuid,
    pub category: String,
    /// The entry is on this page of its category's Atom feed.
    pub page: i64,
    /// Each `sink:NAME` or `reader:NAME` maps to `delivered`, `acknowledged`, `waiting`, `withheld`,
    /// `parked`, `discarded`, `skipped`, `no_record`, `missing`, `gone` or `unwanted`. Under a mark it may be
    /// `passed`, since the cursor may have passed before the mark or after.
    pub deliveries: BTreeMap<String, String>,
    /// The links are left out while a mark withholds the entry.
    #[serde(default, skip_serializing_if = "IndexMap::is_empty")]
    pub links: IndexMap<String, String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct OtherEntry {
    pub route: String,
    pub time: Time,
    #[serde(flatten)]
    pub about: About,
    pub withheld: bool,
    #[serde(flatten)]
    pub published: Published,
}

/// These routes have made the same of an event.
pub(crate) struct Alike<'a>(pub Vec<&'a Fate>);

impl Alike<'_> {
    /// Says whether the first one's reason is every one's.
    pub fn has_one_reason(&self) -> bool {
        self.0.iter().all(|fate| fate.why == self.0[0].why)
    }
}

impl Fate {
    pub const CHANGED: &str = "The route's plugins, settings or feeds have changed since. These are the settings and feeds of now, and the versions of then if they are kept.";
}

impl Published {
    pub fn sentence(&self) -> String {
        let Self { seq, id, category, page, deliveries, .. } = self;
        let deliveries = deliveries.iter().map(|(to, state)| format!("; {} {state}", to.replace(':', " ")));
        let deliveries: String = deliveries.collect();
        format!("entry {} ({id}) on page {page} of the feed \"{category}\"{deliveries}", seq.0)
    }
}

pub(crate) async fn explain(handle: &Handle, question: Question) -> Result<Explanation, Problem> {
    super::on_routing_threads(handle, answer(handle.clone(), question)).await
}

async fn answer(handle: Handle, question: Question) -> Result<Explanation, Problem> {
    let Question { id, route: only, before } = question;
    let (snapshot, id) = (handle.snapshot(), id.trim());
    let routes = &snapshot.config.routes;
    if id.is_empty() {
        return Err(Problem::bad_request("the id is empty"));
    }
    only.as_ref().map(|name| snapshot.config.route(name)).transpose().map_err(Problem::not_found)?;
    let before = Seq(before.and_then(|before| before.try_into().ok()).unwrap_or(i64::MAX));
    let (hits, next) = handle.journal.events_of(id, before, EVENTS_ON_PAGE).await?;
    let mut events: Vec<Explained> = hits.iter().map(Explained::new).collect();
    let cursors = handle.journal.cursors().await?;
    let (mut by_route, others) =
        entries_of(&handle, id, &hits, only.as_deref(), next.is_some() || before.0 < i64::MAX).await?;
    let shared = Shared::read(&handle, &snapshot, cursors, &hits).await?;
    let mut reruns = Reruns::new(&handle, &snapshot, Instant::now() + LONGEST_RERUNS);
    for (name, route) in routes.iter().filter(|(name, _)| only.as_ref().is_none_or(|only| only == *name)) {
        let pairs = hits.iter().zip(&mut events);
        let is_for_route = |event: &Event| route.takes(event) && event.is_for(name);
        let on_route: Vec<_> = pairs.filter(|(hit, _)| is_for_route(&hit.event)).collect();
        let mut entries = by_route.remove(name).unwrap_or_default();
        // A writer can give an entry another uuid, and with no subject that has none of its event's ids.
        let has_writer = route.feeds.rules.values().any(|rule| route.writer_of(rule).is_some());
        let nameless =
            on_route.iter().map(|(hit, _)| &hit.event).filter(|event| has_writer && event.subject.is_none());
        let nameless = Vec::from_iter(nameless.map(Event::place));
        entries.retain(|found| !nameless.contains(&found.entry.event));
        entries.extend(handle.journal.entries_of(name, &nameless).await?);
        let history = RouteHistory::new(&shared, name, entries)?;
        for (hit, explained) in on_route {
            explained.routes.push(history.fate(hit, &mut reruns).await?);
        }
    }
    let mut entries = Vec::new();
    for (route, found) in others.into_iter().filter(|_| before.0 == i64::MAX) {
        let Entry { body, subject, time, .. } = &found.entry;
        let about = About::new(&body.kind, &body.action, &body.uuid, subject.as_deref());
        let parked = Selection { event: Some(found.entry.event), ..Selection::default() };
        let published =
            shared.published(&route, &found, &handle.journal.parked(&parked, 0, u32::MAX).await?).await?;
        entries.push(OtherEntry { route, time: time.clone(), about, withheld: found.is_withheld, published });
    }
    let selection = Selection { about: Some(cut(id, KEY_BYTES).into_owned()), ..Selection::default() };
    let parked = handle.journal.parked(&selection, 0, MOST_PARKED).await?;
    let notes = notes(&handle, id, events.is_empty() && next.is_none()).await?;
    Ok(Explanation { notes, parked, events, entries, next })
}

/// Finds each route's entries for these events, and the newest other entries that have the id. If the id `has_more_events`,
/// the entries of those do not count among the others.
async fn entries_of(
    handle: &Handle,
    id: &str,
    hits: &[FoundEvent],
    only: Option<&str>,
    has_more_events: bool,
) -> Result<(HashMap<String, Vec<FoundEntry>>, Vec<(String, FoundEntry)>)> {
    let places = HashSet::<Seq>::from_iter(hits.iter().map(|hit| hit.event.place()));
    let ids = BTreeSet::from_iter(hits.iter().map(|hit| hit.event.names().owner()).chain([id]));
    let (mut by_route, mut others) = (HashMap::<String, Vec<FoundEntry>>::new(), Vec::new());
    let oldest_kept = handle.journal.next_kept_event(Seq(0)).await?.map_or(Seq(i64::MAX), |(first, _)| first);
    let oldest_hit = places.iter().min().copied().unwrap_or_default();
    let sort = |route: &str, found: FoundEntry| {
        let Entry { event, subject, .. } = &found.entry;
        let is_on_later_page =
            has_more_events && (oldest_kept..oldest_hit).contains(event) && subject.is_some();
        if only.is_some_and(|only| only != route) {
            // It was not asked about.
        } else if places.contains(event) {
            by_route.entry(route.into()).or_default().push(found);
        } else if others.len() < OTHER_ENTRIES && found.entry.names().has(id) && !is_on_later_page {
            others.push((route.to_owned(), found));
        }
        ControlFlow::Continue(())
    };
    handle.journal.visit_entries_about(&Vec::from_iter(ids), sort).await?;
    by_route.values_mut().for_each(|entries| entries.sort_by_key(|found| found.entry.seq));
    Ok((by_route, others))
}

async fn notes(handle: &Handle, id: &str, has_no_events: bool) -> Result<Vec<String>> {
    let mark = |marking: Marking| {
        let (mark, narrowing) = (marking.mark, marking.narrowing());
        let more = if mark.stops_recording() { ", and events that arrive are not recorded" } else { "" };
        format!("It has the mark \"{}\"{narrowing}: its entries are withheld{more}.", mark.as_str())
    };
    let mut notes: Vec<String> = handle.journal.marks_on(id).into_iter().map(mark).collect();
    if has_no_events {
        let oldest = handle.journal.next_kept_event(Seq(0)).await?;
        let since =
            oldest.map(|(_, time)| format!(" The oldest kept event is from {time:.0}.")).unwrap_or_default();
        notes.push(format!(
            "No kept event has this subject or uuid.{since} One may still be in its source: see the status."
        ));
    }
    Ok(notes)
}

impl Explained {
    /// Sorts the routes by their outcome, by the plugin that had the last word, and by what became of their entries.
    pub fn alike(&self) -> Vec<Alike<'_>> {
        let mut groups = IndexMap::<_, Vec<&Fate>>::new();
        for fate in &self.routes {
            let deliveries =
                BTreeSet::from_iter(fate.entries.iter().flat_map(|entry| entry.deliveries.values()));
            let last_word = fate.steps.last().map(|step| (&step.plugin, &step.trace.version));
            let reason = matches!(fate.outcome.as_str(), "waiting" | "not_published").then_some(&fate.why);
            groups
                .entry((&fate.outcome, last_word, reason, fate.entries.len(), deliveries, fate.changed_since))
                .or_default()
                .push(fate);
        }
        groups.into_values().map(Alike).collect()
    }

    fn new(FoundEvent { event, is_withheld, .. }: &FoundEvent) -> Self {
        let attributes = event.attributes.iter().filter(|_| !is_withheld);
        let attributes =
            attributes.map(|(name, value)| (brief(name).into_owned(), cut(value, 1000).into_owned()));
        Self {
            seq: event.seq,
            id: event.id,
            source: event.source.to_string(),
            time: event.time.clone(),
            about: About::of(event),
            attributes: attributes.collect(),
            routes: Vec::new(),
        }
    }
}
