//! What became of a subject's or a resource's events.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::route_history::RouteHistory;
use crate::formats::problem::Problem;
use crate::journal::{FoundEvent, Parked, Selection};
use crate::model::text::{brief, cut};
use crate::model::{About, Mark, Seq, Time};
use crate::plugins::Step;
use crate::routing::Router;
use crate::supervisor::Handle;

const EVENTS_ON_PAGE: usize = 20;
const MOST_PARKED: u32 = 100;
/// For all the reruns of one reply together.
const LONGEST_RERUNS: Duration = Duration::from_secs(15);

#[derive(Default, Deserialize, IntoParams)]
#[into_params(parameter_in = Query)]
#[serde(deny_unknown_fields)]
pub(crate) struct Question {
    /// A subject, or a resource's uuid.
    pub id: String,
    /// Only this route.
    pub route: Option<String>,
    /// The `next` of an earlier reply.
    pub before: Option<u64>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Explanation {
    /// What to know before reading the events.
    pub notes: Vec<String>,
    /// The parked items that name the id, rows that never became events among them.
    pub parked: Vec<Parked>,
    /// Newest first.
    pub events: Vec<Explained>,
    /// Set if there may be older ones.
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
    /// Left out under a mark.
    pub attributes: BTreeMap<String, String>,
    pub routes: Vec<Fate>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Fate {
    pub route: String,
    /// `published`, `withheld`, `parked`, `waiting`, `dropped`, `no_feed` or `not_published`.
    pub outcome: String,
    pub why: String,
    /// The id of the parked item.
    pub parked: Option<i64>,
    pub entries: Vec<Published>,
    /// What each plugin says of it now.
    pub steps: Vec<Step>,
    /// Whether the route's plugins, settings or feeds have changed since it passed the event.
    pub changed_since: bool,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Published {
    pub seq: Seq,
    pub id: Uuid,
    pub category: String,
    /// In the category's Atom feed.
    pub page: i64,
    /// By `sink:NAME` or `reader:NAME`: `delivered`, `acknowledged`, `waiting`, `withheld`, `parked`,
    /// or under a mark `passed`, since the cursor may have passed it before the mark or after.
    pub deliveries: BTreeMap<String, String>,
}

impl Fate {
    pub const CHANGED: &str =
        "The route's plugins, settings or feeds have changed since. This is what those of now say.";
}

impl Published {
    pub fn sentence(&self) -> String {
        let deliveries =
            self.deliveries.iter().map(|(to, state)| format!("; {} {state}", to.replace(':', " ")));
        let Self { seq, id, category, page, .. } = self;
        format!(
            "entry {} ({id}) on page {page} of the feed \"{category}\"{}",
            seq.0,
            deliveries.collect::<String>()
        )
    }
}

pub(crate) async fn explain(handle: &Handle, question: Question) -> Result<Explanation, Problem> {
    super::on_routing_threads(handle, answer(handle.clone(), question)).await
}

async fn answer(
    handle: Handle,
    Question { id, route: only, before }: Question,
) -> Result<Explanation, Problem> {
    let (snapshot, id) = (handle.snapshot(), id.trim());
    let routes = &snapshot.config.routes;
    if id.is_empty() {
        return Err(Problem::bad_request("the id is empty"));
    }
    only.as_ref().map(|name| snapshot.config.route(name)).transpose().map_err(Problem::not_found)?;
    let before = Seq(before.and_then(|before| before.try_into().ok()).unwrap_or(i64::MAX));
    let (hits, next) = handle.journal.events_of(id, before, EVENTS_ON_PAGE).await?;
    let mut events: Vec<Explained> = hits.iter().map(Explained::new).collect();
    let (status, deadline) = (handle.status().await?, Instant::now() + LONGEST_RERUNS);
    for (name, route) in routes.iter().filter(|(name, _)| only.as_ref().is_none_or(|only| only == *name)) {
        let own: Vec<_> = hits
            .iter()
            .zip(&mut events)
            .filter(|(hit, _)| route.sources.contains(&hit.event.source))
            .collect();
        let mut router = snapshot.plans.get(name).map(Router::for_trial);
        let places = own.iter().map(|(hit, _)| hit.event.place()).collect();
        let history = RouteHistory::new(&handle, &snapshot, &status, name, places, deadline).await?;
        for (hit, explained) in own {
            explained.routes.push(history.fate(hit, router.as_mut()).await?);
        }
    }
    let selection = Selection { about: Some(brief(id).into_owned()), ..Selection::default() };
    let parked = handle.journal.parked(&selection, 0, MOST_PARKED).await?;
    let notes = notes(&handle, id, events.is_empty(), next.is_none()).await?;
    Ok(Explanation { notes, parked, events, next })
}

async fn notes(handle: &Handle, id: &str, has_none: bool, is_last: bool) -> Result<Vec<String>> {
    let mark = |mark: Mark| {
        let more = if mark.stops_recording() { ", and events that arrive are not recorded" } else { "" };
        format!("It has the mark \"{}\": its entries are withheld{more}.", mark.word())
    };
    let mut notes: Vec<String> = handle.journal.marks_on(id).into_iter().map(mark).collect();
    if has_none && is_last {
        let oldest = handle.journal.event_time_after(Seq(0)).await?;
        let since =
            oldest.map(|time| format!(" The oldest kept event is from {time:.0}.")).unwrap_or_default();
        notes.push(format!(
            "No kept event has this subject or uuid.{since} One may still be in its source: see the status."
        ));
    }
    Ok(notes)
}

impl Explained {
    fn new(FoundEvent { event, is_withheld, .. }: &FoundEvent) -> Self {
        let attributes = event.attributes.iter().filter(|_| !is_withheld);
        Self {
            seq: event.seq,
            id: event.id,
            source: event.source.clone(),
            time: event.time.clone(),
            about: About::of(event),
            attributes: attributes
                .map(|(name, value)| (brief(name).into_owned(), cut(value, 1000).into_owned()))
                .collect(),
            routes: Vec::new(),
        }
    }
}
