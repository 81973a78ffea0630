//! What became of a subject's or a resource's events.

use std::collections::BTreeMap;
use std::time::{Duration, Instant};

use anyhow::Result;
use serde::{Deserialize, Serialize};
use utoipa::{IntoParams, ToSchema};
use uuid::Uuid;

use super::inquiry::Inquiry;
use crate::journal::{Hit, Parked, Selection};
use crate::model::text::{brief, cut, did_you_mean};
use crate::model::{About, Mark, Seq, Time};
use crate::plugins::Step;
use crate::routing::Router;
use crate::supervisor::Handle;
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
            let mut router = snapshot.plans.get(name).map(Router::for_trial);
            let inquiry = Inquiry::new(
                self,
                &snapshot,
                &status,
                name,
                own.iter().map(|(hit, _)| hit.event.place()).collect(),
                deadline,
            )
            .await?;
            for (hit, explained) in own {
                explained.routes.push(inquiry.fate(hit, router.as_mut()).await?);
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
