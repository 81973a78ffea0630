//! Decides what the recorded erasures reach.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use crate::journal::{Connection, JournalContext, sql};
use crate::model::ids::{self, fold};
use crate::model::{Entry, Event, Names, Seq};

#[derive(Clone, PartialEq, Eq, PartialOrd, Ord)]
pub(crate) struct Erasure {
    /// The tombstone has this place in the event log. What comes later is new data.
    pub before: Seq,
    /// With a source, the erasure reaches only that source's data, and there only what the id owns.
    /// With none, it reaches everything that has the id as its subject or as its uuid.
    pub source: Option<String>,
}

#[derive(Default)]
pub(crate) struct ErasedIds {
    /// The keys are folded ids.
    by_id: HashMap<String, Vec<Erasure>>,
    /// Each source has had its tombstones published on these routes.
    routes: HashMap<String, HashSet<String>>,
    count: usize,
}

impl Erasure {
    pub fn of(tombstone: &Event) -> Self {
        let source = (!ids::is_uuid(&tombstone.uuid)).then(|| tombstone.source.clone());
        Self { before: tombstone.place(), source: source.map(String::from) }
    }
}

impl ErasedIds {
    /// Loads the erasures that pass `test`, which is an SQL condition.
    pub async fn load(db: &mut Connection, test: &str) -> Result<Self> {
        let mut erased = Self::default();
        let query = sql(format!("select id, event, source from erasures where {test}"));
        for (id, event, source) in query.fetch_all::<(String, i64, _)>(&mut *db).await.reading()? {
            erased.add(&id, Erasure { before: Seq(event), source });
        }
        let query = sql("select source, route from tombstone_routes");
        for (source, route) in query.fetch_all::<(String, String)>(db).await.reading()? {
            erased.routes.entry(source).or_default().insert(route);
        }
        Ok(erased)
    }

    pub fn of(tombstones: &[&Event]) -> Self {
        let mut erased = Self::default();
        for tombstone in tombstones {
            let erasure = Erasure::of(tombstone);
            if let Some(source) = &erasure.source {
                erased
                    .routes
                    .entry(source.clone())
                    .or_insert_with(|| tombstone.published_on.iter().cloned().collect());
            }
            erased.add(&tombstone.uuid, erasure);
        }
        erased
    }

    fn add(&mut self, id: &str, erasure: Erasure) {
        let known = self.by_id.entry(fold(id).into_owned()).or_default();
        if !known.contains(&erasure) {
            known.push(erasure);
            self.count += 1;
        }
    }

    /// Counts the erasures. None is ever taken out, so the same count means the same erasures.
    pub fn count(&self) -> usize {
        self.count
    }

    pub fn extend(&mut self, more: Self) {
        for (id, erasures) in more.by_id {
            erasures.into_iter().for_each(|erasure| self.add(&id, erasure));
        }
        for (source, routes) in more.routes {
            self.routes.entry(source).or_default().extend(routes);
        }
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    /// Lists the erased ids, folded.
    pub fn ids(&self) -> impl Iterator<Item = &str> {
        self.by_id.keys().map(String::as_str)
    }

    pub fn on(&self, id: &str) -> &[Erasure] {
        if self.is_empty() { &[] } else { self.by_id.get(&*fold(id)).map_or(&[], Vec::as_slice) }
    }

    pub fn routes(&self) -> impl Iterator<Item = (&String, &String)> {
        self.routes.iter().flat_map(|(source, routes)| routes.iter().map(move |route| (source, route)))
    }

    /// Returns the id whose erasure reaches what had this place in the event log. If the names lack their
    /// source, `route` stands in for it.
    pub fn reaching<'a>(&self, names: Names<'a>, event: Seq, route: Option<&str>) -> Option<&'a str> {
        let is_from = |source: &str| match (names.source, route) {
            (Some(own), _) => own == source,
            (None, route) => {
                self.routes.get(source).zip(route).is_some_and(|(all, route)| all.contains(route))
            }
        };
        names.ids().find(|id| {
            let reaches = |source: &String| *id == names.owner() && is_from(source);
            self.on(id)
                .iter()
                .any(|erasure| event < erasure.before && erasure.source.as_ref().is_none_or(reaches))
        })
    }

    pub fn has_events(&self, group: &[Event]) -> bool {
        let mut events = group.iter().filter(|event| !event.is_tombstone());
        events.any(|event| self.reaching(event.names(), event.place(), None).is_some())
    }

    pub fn has_entry(&self, route: &str, entry: &Entry) -> bool {
        !entry.is_tombstone() && self.reaching(entry.names(), entry.event, Some(route)).is_some()
    }

    /// Returns true if one of the ids is erased in every source, as a UUID is.
    pub fn has_any<'a>(&self, mut ids: impl Iterator<Item = &'a str>, event: Seq) -> bool {
        ids.any(|id| self.on(id).iter().any(|erasure| event < erasure.before && erasure.source.is_none()))
    }

    /// A parked item keeps all that it came with, so it also goes if it holds an erased UUID anywhere.
    pub fn has_parked<'a>(&'a self, names: Names<'a>, event: Seq, route: Option<&str>, item: &[u8]) -> bool {
        // Of an id that is too long for a list, the item's names hold only the start.
        let whole = |id: &'a str| match id.strip_suffix('…') {
            Some(start) => {
                self.ids().find(|whole| whole.starts_with(start) && holds(item, whole)).unwrap_or(id)
            }
            None => id,
        };
        let names = Names { subject: names.subject.map(whole), uuid: whole(names.uuid), ..names };
        !self.is_empty()
            && (self.reaching(names, event, route).is_some() || self.has_any(ids::uuids_in(item), event))
    }
}

fn holds(json: &[u8], text: &str) -> bool {
    serde_json::to_string(text).is_ok_and(|quoted| String::from_utf8_lossy(json).contains(&quoted))
}
