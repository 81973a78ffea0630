//! What became of a subject's or a resource's events. Entries and parked items are read from the
//! journal. A drop leaves nothing there, so the plugins are run again to find it.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use serde_json::Value;
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use crate::config::Format;
use crate::journal::{CursorId, Found, Hit, Parked, Selection};
use crate::model::text::{brief, count, cut, did_you_mean};
use crate::model::{About, Mark, Seq, StageKind, Time};
use crate::plugins::Step;
use crate::routing::{Memory, Outcome, Router};
use crate::supervisor::{Handle, Snapshot};
use crate::wire::problem::Problem;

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
    #[schema(value_type = String)]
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
    #[schema(value_type = String)]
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

impl Handle {
    pub async fn explain(&self, question: Question) -> Result<Explanation, Problem> {
        let handle = self.clone();
        self.trials.run(async move { handle.explain_here(&question).await }).await
    }

    async fn explain_here(
        &self,
        Question { id, route: only, before }: &Question,
    ) -> Result<Explanation, Problem> {
        let (snapshot, id) = (self.snapshot(), id.trim());
        let routes = &snapshot.config.routes;
        if id.is_empty() {
            return Err(Problem::bad_request("the id is empty"));
        } else if let Some(name) = only.as_ref().filter(|name| !routes.contains_key(*name)) {
            let hint = did_you_mean(name, routes.keys().map(String::as_str));
            return Err(Problem::not_found(format!("there is no route \"{}\"{hint}", brief(name))));
        }
        let before = Seq(before.and_then(|before| before.try_into().ok()).unwrap_or(i64::MAX));
        let (hits, next) = self.journal.events_of(id, before, EVENTS_ON_PAGE).await?;
        let mut events: Vec<Explained> = hits.iter().map(Explained::new).collect();
        let (status, deadline) = (self.status().await?, Instant::now() + LONGEST_RERUNS);
        for (name, route) in routes.iter().filter(|(name, _)| only.as_ref().is_none_or(|only| only == *name))
        {
            let own: Vec<_> = hits
                .iter()
                .zip(&mut events)
                .filter(|(hit, _)| route.sources.contains(&hit.event.source))
                .collect();
            let mut inquiry = Inquiry::new(
                self,
                &snapshot,
                &status,
                name,
                own.iter().map(|(hit, _)| hit.event.place()).collect(),
                deadline,
            )
            .await?;
            for (hit, explained) in own {
                explained.routes.push(inquiry.fate(hit).await?);
            }
        }
        let selection = Selection { about: Some(brief(id).into_owned()), ..Selection::default() };
        let parked = self.journal.parked(&selection, 0, MOST_PARKED).await?;
        Ok(Explanation {
            notes: self.notes(id, events.is_empty(), next.is_none()).await?,
            parked,
            events,
            next,
        })
    }

    async fn notes(&self, id: &str, has_none: bool, is_last: bool) -> Result<Vec<String>> {
        let mark = |mark: Mark| {
            let more = if mark.stops_recording() { ", and events that arrive are not recorded" } else { "" };
            format!("It has the mark \"{}\": its entries are withheld{more}.", mark.word())
        };
        let mut notes: Vec<String> = self.journal.marks_on(id).into_iter().map(mark).collect();
        if has_none && is_last {
            let oldest = self.journal.event_time_after(Seq(0)).await?;
            let since =
                oldest.map(|time| format!(" The oldest kept event is from {time:.0}.")).unwrap_or_default();
            notes.push(format!("No kept event has this subject or uuid.{since} One may still be in its source: see the status."));
        }
        Ok(notes)
    }
}

impl Explained {
    fn new(Hit { event, is_withheld, .. }: &Hit) -> Self {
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

/// Of one route.
struct Inquiry<'a> {
    handle: &'a Handle,
    snapshot: &'a Snapshot,
    status: &'a Value,
    route: &'a str,
    cursor: Seq,
    /// The events after this one were routed with the plugins of now.
    same_since: Seq,
    entries: Vec<Found>,
    router: Option<Router>,
    deadline: Instant,
}

impl<'a> Inquiry<'a> {
    async fn new(
        handle: &'a Handle,
        snapshot: &'a Snapshot,
        status: &'a Value,
        route: &'a str,
        events: Vec<Seq>,
        deadline: Instant,
    ) -> Result<Self> {
        // The cursor first: what it has passed is then among the entries or the parked items.
        let cursor = handle.journal.cursor(CursorId::on_events(&StageKind::Route.named(route))).await?;
        let (plan, memory) = (snapshot.plans.get(route), cursor.read::<Memory>()?);
        let same_since = plan.and_then(|plan| memory.in_force_since(plan)).unwrap_or(cursor.seq);
        let entries = handle.journal.entries_of(route, &events).await?;
        Ok(Self {
            handle,
            snapshot,
            status,
            route,
            cursor: cursor.seq,
            same_since,
            entries,
            router: plan.map(Router::for_trial),
            deadline,
        })
    }

    async fn fate(&mut self, hit: &Hit) -> Result<Fate> {
        let (event, journal) = (&hit.event, &self.handle.journal);
        let mut parked = Vec::new();
        for place in std::collections::BTreeSet::from([hit.group, event.place()]) {
            parked.extend(
                journal
                    .parked(&Selection { event: Some(place), ..Selection::default() }, 0, u32::MAX)
                    .await?,
            );
        }
        let may_rerun = !event.is_tombstone() && !hit.is_withheld && Instant::now() < self.deadline;
        let (rerun, steps) = match self.router.as_mut().filter(|_| may_rerun) {
            Some(router) => (Some(router.route(event).await), router.take_steps()),
            None => (None, Vec::new()),
        };
        let found: Vec<&Found> =
            self.entries.iter().filter(|found| found.entry.event == event.place()).collect();
        let own = parked.iter().find(|item| item.stage == "route" && item.name == self.route);
        let (outcome, why) = match (own, &rerun) {
            (Some(item), _) => ("parked", item.error.clone()),
            _ if found.iter().any(|found| found.is_withheld) => {
                ("withheld", "it is published, and a mark withholds it".into())
            }
            _ if !found.is_empty() => ("published", format!("as {}", count(found.len(), "entry", "entries"))),
            _ if event.seq > self.cursor => ("waiting", self.why_waiting()),
            (_, Some(outcome @ Outcome::Dropped { .. })) => ("dropped", outcome.lines().concat()),
            (_, Some(outcome @ Outcome::NoFeed)) => ("no_feed", outcome.lines().concat()),
            (_, Some(outcome)) => ("not_published", self.why_absent(outcome, event.seq)),
            (_, None) if hit.is_withheld => {
                ("not_published", "it has no entry, and under a mark the plugins are not run again".into())
            }
            (_, None) => {
                ("not_published", "it has no entry, and the plugins could not be run again in time".into())
            }
        };
        let mut entries = Vec::new();
        for found in found {
            entries.push(self.published(found, &parked).await?);
        }
        let changed_since = rerun.is_some() && event.seq <= self.same_since;
        Ok(Fate {
            route: self.route.into(),
            outcome: outcome.into(),
            why,
            parked: own.map(|item| item.id),
            entries,
            steps,
            changed_since,
        })
    }

    fn why_waiting(&self) -> String {
        let status = &self.status["routes"][self.route];
        let error = status["error"].as_str().map(|error| format!(": {error}")).unwrap_or_default();
        format!(
            "the route has not come to it yet, and is {}{error}",
            status["state"].as_str().unwrap_or("starting")
        )
    }

    fn why_absent(&self, now: &Outcome, event: Seq) -> String {
        let then = if event <= self.same_since { "dropped by the plugins of then, " } else { "" };
        match now {
            _ if now.goes_out() => format!(
                "it would go out now, but has no entry: it was {then}discarded, skipped by `seek` or pruned. `backfill` or `seek` sends it again"
            ),
            _ if now.is_failure() => {
                format!("it has no entry and is not parked, and now {}", now.lines().concat())
            }
            _ => now.lines().concat(),
        }
    }

    async fn published(
        &self,
        Found { entry, page, is_withheld }: &Found,
        parked: &[Parked],
    ) -> Result<Published> {
        let mut deliveries = BTreeMap::new();
        for (id, reader) in self.snapshot.config.consumers().filter(|(_, reader)| reader.route == self.route)
        {
            let is_its = |item: &Parked| {
                let is_this = reader.format == Format::FerroEhr || item.error.contains(&entry.id.to_string());
                item.stage == id.kind.word() && item.name == id.name && is_this
            };
            let state = match (self.handle.journal.passed(&id, reader).await? >= entry.seq, is_withheld) {
                _ if parked.iter().any(is_its) => "parked",
                (false, false) => "waiting",
                (false, true) => "withheld",
                (true, true) => "passed",
                (true, false) if id.kind == StageKind::Reader => "acknowledged",
                (true, false) => "delivered",
            };
            deliveries.insert(id.in_full(), state.to_owned());
        }
        Ok(Published {
            seq: entry.seq,
            id: entry.id,
            category: entry.body.category.clone(),
            page: *page,
            deliveries,
        })
    }
}
