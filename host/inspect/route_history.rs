//! Finds out what one route made of some events. Entries and parked items are read from the journal. A
//! drop leaves nothing there, so the plugins are run again to find it.

use std::collections::{BTreeMap, BTreeSet, HashMap};

use anyhow::Result;
use tokio::sync::OnceCell;

use super::explain::{Fate, Published};
use super::rerun::Reruns;
use crate::journal::{CursorId, Cursors, FoundEntry, FoundEvent, Parked, Selection};
use crate::model::status::Status;
use crate::model::text::count;
use crate::model::{Entry, PassedOver, Seq, StageKind};
use crate::publishing::Format;
use crate::routing::{Outcome, RouteState};
use crate::sinks::Ahead;
use crate::supervisor::{Handle, Snapshot};

/// This is read once for all routes.
pub(super) struct Shared<'a> {
    handle: &'a Handle,
    snapshot: &'a Snapshot,
    cursors: Cursors,
    /// Each event's `seq` leads to the items that any stage has parked for it.
    parked: HashMap<Seq, Vec<Parked>>,
    have_passed_over: BTreeSet<String>,
    status: OnceCell<Status>,
}

pub(super) struct RouteHistory<'a> {
    shared: &'a Shared<'a>,
    route: &'a str,
    cursor: Seq,
    /// The events after this one were routed with the current plugins.
    same_since: Seq,
    entries: Vec<FoundEntry>,
    state: RouteState,
}

impl<'a> Shared<'a> {
    /// The `cursors` must have been read before the entries, so that whatever they have passed is among those, or parked.
    pub async fn read(
        handle: &'a Handle,
        snapshot: &'a Snapshot,
        cursors: Cursors,
        hits: &[FoundEvent],
    ) -> Result<Self> {
        let (journal, mut parked) = (&handle.journal, HashMap::<Seq, Vec<Parked>>::new());
        for hit in hits {
            for place in BTreeSet::from([hit.group, hit.event.place()]) {
                let selection = Selection { event: Some(place), ..Selection::default() };
                parked
                    .entry(hit.event.seq)
                    .or_default()
                    .extend(journal.parked(&selection, 0, u32::MAX).await?);
            }
        }
        let have_passed_over = journal.routes_that_passed_over().await?;
        Ok(Self { handle, snapshot, cursors, parked, have_passed_over, status: OnceCell::new() })
    }
}

impl<'a> RouteHistory<'a> {
    pub fn new(shared: &'a Shared<'a>, route: &'a str, entries: Vec<FoundEntry>) -> Result<Self> {
        let cursor = shared.cursors.get(CursorId::on_events(&StageKind::Route.named(route)));
        let (plan, state) = (shared.snapshot.plans.get(route), cursor.read::<RouteState>()?);
        let same_since = plan.and_then(|plan| state.in_force_since(plan)).unwrap_or(cursor.seq);
        Ok(Self { shared, route, cursor: cursor.seq, same_since, entries, state })
    }

    pub async fn fate(&self, hit: &FoundEvent, reruns: &mut Reruns<'_>) -> Result<Fate> {
        let (event, journal) = (&hit.event, &self.shared.handle.journal);
        let parked = self.shared.parked.get(&event.seq).map_or(&[][..], Vec::as_slice);
        let found: Vec<&FoundEntry> =
            self.entries.iter().filter(|found| found.entry.event == event.place()).collect();
        let parked_here = parked.iter().find(|item| item.stage == "route" && item.name == self.route);
        let stage = StageKind::Route.named(self.route);
        let passed_over = match self.shared.have_passed_over.contains(self.route) {
            true => journal.passed_over(CursorId::on_events(&stage), hit.group).await?,
            false => None,
        };
        let has_failed =
            parked_here.is_some() || found.is_empty() && passed_over == Some(PassedOver::Discarded);
        let (rerun, steps) = match event.is_tombstone() || hit.is_withheld {
            true => None,
            false => reruns.run((self.route, &self.state), event, parked_here, has_failed).await,
        }
        .filter(|(outcome, _)| has_failed || found.is_empty() || !outcome.is_failure())
        .map_or((None, Vec::new()), |(outcome, steps)| (Some(outcome), steps));
        let (outcome, why) = match (parked_here, &rerun) {
            (Some(item), _) => ("parked", item.error.clone()),
            _ if found.iter().any(|found| found.is_withheld) => {
                ("withheld", "it is published, and a mark withholds it".into())
            }
            _ if !found.is_empty() => ("published", format!("as {}", count(found.len(), "entry", "entries"))),
            _ if event.seq > self.cursor => {
                ("waiting", format!("the route has not come to it yet, and is {}", self.state_now().await))
            }
            _ if passed_over == Some(PassedOver::Discarded) => {
                ("not_published", "it was parked, and then discarded".into())
            }
            _ if passed_over.is_some() => {
                ("not_published", "the route was moved past it: it was skipped by `seek`".into())
            }
            (_, Some(outcome @ (Outcome::Dropped { .. } | Outcome::NoNews))) => {
                ("dropped", outcome.lines().concat())
            }
            (_, Some(outcome @ Outcome::NoFeed)) => ("no_feed", outcome.lines().concat()),
            (_, None) if !hit.is_withheld && !self.shared.snapshot.plans.contains_key(self.route) => (
                "not_published",
                format!(
                    "it has no entry, and its plugins cannot be run again, as the route is {}",
                    self.state_now().await
                ),
            ),
            _ => ("not_published", self.why_absent(rerun.as_ref(), hit)),
        };
        let mut entries = Vec::new();
        for found in found {
            entries.push(self.shared.published(self.route, found, parked).await?);
        }
        let changed_since = (rerun.is_some() || outcome == "published" && !event.is_tombstone())
            && event.seq <= self.same_since;
        let (route, outcome, parked) = (self.route.into(), outcome.into(), parked_here.map(|item| item.id));
        Ok(Fate { route, outcome, why, parked, entries, steps, changed_since })
    }

    async fn state_now(&self) -> String {
        let status = self.shared.status.get_or_init(|| self.shared.handle.status_anyhow()).await;
        let route = status.routes.get(self.route).map(|route| route.activity.clone()).unwrap_or_default();
        let error = route.error.map(|error| format!(": {error}")).unwrap_or_default();
        format!("{}{error}", route.state)
    }

    fn why_absent(&self, rerun: Option<&Outcome>, hit: &FoundEvent) -> String {
        let then = if hit.event.seq <= self.same_since { "dropped by the plugins of then, or " } else { "" };
        let mut selectors =
            self.shared.snapshot.plans.get(self.route).into_iter().flat_map(|plan| &plan.selectors);
        match rerun {
            Some(now) if now.goes_out() && selectors.any(|selector| !selector.selects(&hit.event)) => {
                "its filters keep it, but a wrong selector leaves it out: `seek` or `backfill` sends it, once the plugin is \
                mended or `status` says that the selector is no longer used".into()
            }
            Some(now) if now.goes_out() => format!(
                "it would go out now, but has no entry: it was {then}pruned. `backfill` or `seek` sends it again"
            ),
            Some(now) if now.is_failure() => {
                format!("it has no entry and is not parked, and now {}", now.lines().concat())
            }
            Some(now) => now.lines().concat(),
            None if hit.is_withheld => {
                "it has no entry, and under a mark the plugins are not run again".into()
            }
            None => "it has no entry, and the plugins could not be run again in time".into(),
        }
    }
}

impl Shared<'_> {
    pub async fn published(&self, route: &str, found: &FoundEntry, parked: &[Parked]) -> Result<Published> {
        let FoundEntry { entry, page, is_withheld } = found;
        let mut deliveries = BTreeMap::new();
        let consumers = self.snapshot.config.consumers();
        for (id, reader) in consumers.filter(|(_, reader)| reader.route == route) {
            let seq = entry
                .group
                .filter(|_| reader.format == Format::FerroEhr)
                .map_or(entry.seq, |group| group.last);
            let is_parked_here = |item: &Parked| {
                item.stage == id.kind.as_str() && item.name == id.name && item.entry == Some(seq)
            };
            let journal = &self.handle.journal;
            let ahead = Ahead::of(&journal.cursor(CursorId::on_entries(&id, route)).await?);
            let has_passed = reader.passed(journal, &id).await? >= entry.seq
                || ahead.is_some_and(|own| own.has_passed(seq));
            let passed_over = journal.passed_over(CursorId::on_entries(&id, route), seq).await?;
            let state = match (has_passed, is_withheld) {
                _ if parked.iter().any(is_parked_here) => "parked",
                (true, _) if let Some(reason) = passed_over => reason.as_str(),
                (false, false) => "waiting",
                (false, true) => "withheld",
                (true, true) => "passed",
                (true, false) if id.kind == StageKind::Reader => "acknowledged",
                (true, false) => "delivered",
            };
            deliveries.insert(id.in_full(), state.to_owned());
        }
        let Entry { seq, id, body, .. } = entry;
        let links = body
            .links
            .iter()
            .filter(|_| !is_withheld)
            .map(|link| (link.name.to_string(), link.href.clone()))
            .collect();
        Ok(Published {
            seq: *seq,
            id: *id,
            category: body.category.to_string(),
            page: *page,
            deliveries,
            links,
        })
    }
}
