//! Finds out on which routes a subject or a resource was ever published, for routes with `erasures = "own"`.

use std::collections::{BTreeSet, HashMap, HashSet};

use anyhow::Result;

use crate::journal::accounting::store;
use crate::journal::logs::encoding::decode;
use crate::journal::logs::id_index::OF_ENTRIES;
use crate::journal::{Connection, Fact, Hit, Journal, JournalContext, Write, sql};
use crate::model::{Entry, Event, IdHash, Names};

pub(crate) struct Published {
    /// Each of the resources that were asked about has been on these routes.
    pub routes: Vec<BTreeSet<String>>,
    /// These routes may have had any of them.
    partly_forgotten: HashSet<String>,
    has_gaps: bool,
}

impl Published {
    /// `place` is that of the resource among those that were asked about.
    pub fn may_have_been_on(&self, place: usize, route: &str) -> bool {
        self.has_gaps || self.routes[place].contains(route) || self.partly_forgotten.contains(route)
    }

    async fn find(journal: &Journal, db: &mut Connection, wanted: &[Names<'_>]) -> Result<Self> {
        let (hasher, mut places) = (journal.ids(), HashMap::<IdHash, BTreeSet<usize>>::new());
        for (place, names) in wanted.iter().enumerate() {
            // An entry of journal format 1 does not know its source.
            for names in [*names, Names { source: None, ..*names }] {
                places.entry(hasher.of_resource(names)).or_default().insert(place);
            }
        }
        let mut routes = vec![BTreeSet::new(); wanted.len()];
        let mut note = |id: IdHash, route: &str| {
            places
                .get(&id)
                .into_iter()
                .flatten()
                .for_each(|place| _ = routes[*place].insert(route.to_owned()));
        };
        let query = sql("select route from partly_forgotten");
        let mut partly_forgotten = HashSet::from_iter(query.fetch_all::<String>(&mut *db).await.reading()?);
        // The entries are read first, since what is pruned meanwhile is then among the disclosures.
        for key in OF_ENTRIES.candidates(db, &Vec::from_iter(wanted.iter().map(|names| names.uuid))).await? {
            let query = sql("select route, entries from entry_chunks where rowid = $1").bind(key);
            let Some((route, row)) = query.fetch_optional::<(String, Vec<u8>)>(&mut *db).await.reading()?
            else {
                continue;
            };
            let entries = decode::<Entry>(&row).inspect_err(|_| _ = partly_forgotten.insert(route.clone()));
            let kept = entries.iter().flatten().filter(|entry| !entry.is_blank());
            kept.flat_map(|entry| hasher.of_entry(entry)).for_each(|id| note(id, &route));
        }
        let ids = places.keys().copied().collect();
        // What a retired site had says nothing of another that has its name.
        let retired: HashMap<String, i64> = Fact::Retired.read(&mut *db).await?.unwrap_or_default();
        let note_unless_retired = |Hit { id, recipient, at_seconds, .. }| {
            if retired.get(&recipient.route).is_none_or(|retired| at_seconds > *retired) {
                note(id, &recipient.route);
            }
        };
        let is_whole = store::search(db, &ids, note_unless_retired).await?;
        Ok(Self { routes, partly_forgotten, has_gaps: !is_whole })
    }
}

impl Journal {
    /// Says whether a route that was not there when these tombstones were recorded is to publish them.
    pub async fn is_to_publish(&self, route: &str, tombstones: &[Event]) -> Result<bool> {
        if !self.has_own_erasures(route) {
            return Ok(true);
        }
        let published = self.published(&Vec::from_iter(tombstones.iter().map(Event::erased_names))).await?;
        Ok((0..tombstones.len()).any(|place| published.may_have_been_on(place, route)))
    }

    /// For a subject, give its id as the uuid, with no subject.
    pub async fn published(&self, wanted: &[Names<'_>]) -> Result<Published> {
        let mut borrowed = self.readers().borrow().await.reading()?;
        Published::find(self, borrowed.db(), wanted).await.inspect(|_| borrowed.is_clean = true)
    }
}

impl Write<'_> {
    /// Does what [`Journal::published`] does, while no route can publish.
    pub async fn published(&mut self, wanted: &[Names<'_>]) -> Result<Published> {
        Published::find(self.journal, &mut self.db, wanted).await
    }
}
