//! Says what an erasure would touch and, after one, who has fetched its tombstone.

use std::collections::{BTreeMap, BTreeSet, HashSet};
use std::ops::ControlFlow;

use anyhow::Result;
use jiff::Timestamp;
use serde::{Deserialize, Serialize};
use utoipa::ToSchema;

use super::disclosures::{Whose, hashes_of};
use crate::config::Scope;
use crate::formats::problem::Problem;
use crate::journal::{FoundEntry, Hit, Reach, ReachCount, Selection};
use crate::model::text::{brief, count, listed};
use crate::model::{Names, Recipient, Seq, StageKind, Time, ids};
use crate::root_config::Config;
use crate::supervisor::Handle;

const MOST_COUNTED: usize = 1000;

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct Erasure {
    /// An erasure is recorded in these sources.
    pub sources: Vec<String>,
    /// It touches these kept entries.
    #[serde(flatten)]
    pub reach: Reach,
    /// It touches this many kept events, and deletes this many parked items. Both are counted up to 1,000.
    pub events: usize,
    pub parked: usize,
    /// These routes get its tombstone.
    pub routes: Vec<String>,
    /// The id was last erased at this time.
    #[schema(required)]
    pub erased_at: Option<Time>,
    /// The id was never erased, or has had data since.
    pub is_due: bool,
    /// These are to fetch the tombstone of the last erasure.
    pub recipients: Vec<TombstoneRecipient>,
    pub warnings: Vec<String>,
    /// The subject's own record is of this kind.
    #[serde(skip)]
    pub kind: Option<String>,
}

#[derive(Serialize, Deserialize, ToSchema)]
pub(crate) struct TombstoneRecipient {
    /// It is named as in a disclosure.
    pub to: String,
    pub route: String,
    /// Some of the subject's entries or rows have gone there, or may have.
    pub had_data: bool,
    #[schema(required)]
    pub fetched_at: Option<Time>,
    /// It cannot fetch the tombstone, for this reason, and must be told in another way.
    #[serde(default, skip_serializing_if = "Option::is_none")]
    pub unreachable: Option<String>,
}

impl Erasure {
    pub fn touches(&self) -> String {
        let (events, parked) =
            (count(self.events, "event", "events"), count(self.parked, "parked item", "parked items"));
        format!("{}, {events} and {parked}", self.reach.describe())
    }

    pub fn fetched(&self) -> usize {
        self.recipients.iter().filter(|own| own.fetched_at.is_some()).count()
    }

    /// Those that have had data, and lack the tombstone, come first.
    pub fn slowest_first(&self) -> Vec<&TombstoneRecipient> {
        let mut all = Vec::from_iter(&self.recipients);
        all.sort_by_key(|own| (own.fetched_at.is_some(), !own.had_data));
        all
    }
}

impl TombstoneRecipient {
    pub fn state(&self) -> String {
        match (&self.fetched_at, &self.unreachable) {
            (Some(at), _) => format!("fetched at {}", at.to_seconds()),
            (None, Some(why)) => format!("not fetched, and it will not be: {why}"),
            (None, None) => "not fetched yet".into(),
        }
    }
}

/// This is what the journal knows of one id. A recipient is its name and its route.
#[derive(Default)]
struct Known {
    had_data: BTreeSet<(String, String)>,
    fetched: BTreeMap<(String, String), i64>,
    routes_with_tombstone: BTreeSet<String>,
    has_later_data: bool,
}

fn sources_of(config: &Config, whose: &Whose, id: &str) -> Result<Vec<String>, Problem> {
    match &whose.source {
        Some(source) => Ok(vec![source.clone()]),
        None if config.sources.is_empty() => Err(Problem::bad_request("the configuration has no source")),
        None if ids::is_uuid(id) || config.sources.len() == 1 => Ok(config.sources.keys().cloned().collect()),
        None => Err(Problem::bad_request(format!(
            "\"{}\" is no UUID, and may be someone else in each source: name one of {} with --source",
            brief(id),
            listed(config.sources.keys())
        ))),
    }
}

pub(crate) async fn erasure(router: &Handle, whose: &Whose) -> Result<Erasure, Problem> {
    let (id, config, journal) =
        (whose.checked_id(router)?, router.snapshot().config.clone(), &router.journal);
    let sources = sources_of(&config, whose, id)?;
    let subject = Names { source: Some(&sources[0]), subject: None, uuid: id };
    let reaches = |names: Names<'_>| match ids::is_uuid(id) {
        true => names.has(id),
        false => names.owner() == id && names.source.is_none_or(|source| source == sources[0]),
    };
    let (mut known, mut reach, mut kind) = (Known::default(), ReachCount::default(), None);
    let mut look_at = |names: Names<'_>, own: &str| {
        if kind.is_none() && ids::is_same(names.uuid, id) {
            kind = Some(own.to_owned());
        }
    };
    let count = |route: &str, FoundEntry { entry, .. }| {
        if reaches(entry.names()) && entry.is_tombstone() {
            known.routes_with_tombstone.insert(route.into());
        } else if reaches(entry.names()) && entry.erased_subject.is_none() {
            reach.add(entry.names());
            look_at(entry.names(), &entry.body.kind);
        }
        ControlFlow::Continue(())
    };
    let is_complete = journal.visit_entries_about(&[id], count).await?;
    let (mut hits, _) = journal.events_of(id, Seq(i64::MAX), MOST_COUNTED).await?;
    hits.retain(|hit| {
        !hit.event.is_tombstone() && hit.event.owed_to.is_empty() && reaches(hit.event.names())
    });
    for hit in &hits {
        reach.add_subject(hit.event.names());
        look_at(hit.event.names(), &hit.event.kind);
    }
    let mut parked = journal
        .parked(&Selection { about: Some(id.into()), ..Selection::default() }, 0, MOST_COUNTED as u32)
        .await?;
    parked.retain(|item| reaches(item.names()));

    let erased_at = journal.erased_at(subject);
    known.read_disclosures(router, id, &sources, erased_at).await?;
    let published = journal.published(&[subject]).await?;
    let routes =
        config.routes.iter().filter(|(_, route)| route.sources.iter().any(|source| sources.contains(source)));
    let routes = routes
        .map(|(name, _)| name)
        .filter(|name| !journal.has_own_erasures(name) || published.may_have_been_on(0, name));
    let reach = reach.finish(is_complete);
    let has_data = reach.entries > 0 || !hits.is_empty() || !parked.is_empty();
    let is_unknown = !has_data && erased_at.is_none() && published.routes[0].is_empty();
    let warnings = [
        is_unknown.then_some("the journal knows nothing of that id: check its spelling"),
        (reach.subjects > 1).then_some("that id belongs to more than one subject"),
    ];
    Ok(Erasure {
        events: hits.len(),
        parked: parked.len(),
        routes: routes.cloned().collect(),
        erased_at: erased_at.map(Time::from),
        is_due: erased_at.is_none() || has_data || known.has_later_data,
        recipients: if erased_at.is_some() { known.recipients(&config)? } else { Vec::new() },
        warnings: warnings.into_iter().flatten().map(String::from).collect(),
        sources,
        reach,
        kind,
    })
}

impl Known {
    async fn read_disclosures(
        &mut self,
        router: &Handle,
        id: &str,
        sources: &[String],
        erased_at: Option<Timestamp>,
    ) -> Result<()> {
        let of_data = hashes_of(router, id, sources);
        let all: HashSet<_> = of_data.keys().flat_map(|hash| [*hash, hash.of_tombstone()]).collect();
        // The nodes of a cluster, and its journal, have clocks of their own.
        let (erased, slack) =
            (erased_at.map_or(i64::MAX / 2, Timestamp::as_second), 2 * i64::from(router.journal.is_shared()));
        let note = |Hit { id, recipient: Recipient { to, route, .. }, at_seconds, is_sure }| {
            if of_data.contains_key(&id) && !to.is_empty() {
                self.has_later_data |= is_sure && at_seconds > erased + slack + 1;
                self.had_data.insert((to, route));
            } else if !of_data.contains_key(&id) && at_seconds >= erased - slack {
                self.routes_with_tombstone.extend((!to.starts_with("sync:")).then(|| route.clone()));
                if is_sure && !to.is_empty() {
                    self.fetched
                        .entry((to, route))
                        .and_modify(|first| *first = at_seconds.min(*first))
                        .or_insert(at_seconds);
                }
            }
        };
        router.journal.visit_disclosures(&all, note).await.map(drop)
    }

    /// Lists whoever reads a route that has the tombstone, and whoever has had data.
    fn recipients(&self, config: &Config) -> Result<Vec<TombstoneRecipient>> {
        let clients = config.clients.iter();
        let clients = clients.flat_map(|(name, client)| {
            client.scopes.iter().filter_map(Scope::feed).map(|route| (name.clone(), route))
        });
        let public = config
            .routes
            .iter()
            .filter(|(_, route)| route.atom.public)
            .map(|(name, _)| (Recipient::ANYONE.into(), name));
        let takes_them = |name: &String| config.sinks.get(name).is_none_or(|sink| sink.takes_tombstones());
        let consumers =
            config.consumers().filter(|(id, _)| id.kind != StageKind::Sink || takes_them(&id.name));
        let readers =
            clients.chain(public).chain(consumers.map(|(id, reader)| (id.in_full(), &reader.route)));
        let readers = readers.filter(|(_, route)| self.routes_with_tombstone.contains(*route));
        let readers = BTreeSet::from_iter(readers.map(|(to, route)| (to, route.clone())));
        let synced = config.synced_sites();
        let all = BTreeSet::from_iter(readers.iter().chain(&self.had_data).chain(self.fetched.keys()));
        let recipient = |who @ (to, route): &(String, String)| {
            let fetched_at =
                self.fetched.get(who).copied().map(Timestamp::from_second).transpose()?.map(Time::from);
            let is_admin = config.clients.get(to).is_some_and(|client| client.scopes.contains(&Scope::Admin));
            let can_fetch = readers.contains(who)
                || is_admin && self.routes_with_tombstone.contains(route)
                || to.starts_with("sync:") && synced.contains(&route);
            let why = match to.split_once(':') {
                Some(("sink", name)) if !takes_them(&name.into()) => "the sink takes no tombstones",
                Some(("sync", _)) if route.is_empty() => "an erasure does not go up: erase at the parent too",
                _ if config.routes.contains_key(route) && !self.routes_with_tombstone.contains(route) => {
                    "its route has no tombstone: erase in that route's source too"
                }
                _ => "the configuration no longer has it",
            };
            let unreachable = (!can_fetch && fetched_at.is_none()).then(|| why.into());
            let had_data = self.had_data.contains(who);
            Ok(TombstoneRecipient { to: to.clone(), route: route.clone(), had_data, fetched_at, unreachable })
        };
        all.into_iter().map(recipient).collect()
    }
}
