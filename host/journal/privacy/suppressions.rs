//! The marks and the erasures say what may not be served. Everything that serves data asks here first.
//!
//! They are kept in memory, so asking costs next to nothing, and no index by subject slows the writes.

use std::collections::{HashMap, HashSet};

use anyhow::Result;

use super::erased::ErasedIds;
use super::erased_hashes::ErasedHashes;
use super::marked::MarkedIds;
use crate::journal::{Connection, IdHasher, Journal, JournalContext, Write, sql};
use crate::model::{Entry, Event, Marking, Names, Seq};

/// On PostgreSQL, this log's head counts the changes to marks and erasures. No route can have its name.
const SUPPRESSIONS_LOG: &str = "#veil";
pub(crate) const SUPPRESSIONS_VERSION: &str =
    "select coalesce(max(last_seq), 0) from heads where log = '#veil'";

#[derive(Default)]
pub(crate) struct Suppressions {
    /// They were loaded in this term of the journal's server, and at this count of changes.
    version: (u64, i64),
    pub marked: MarkedIds,
    /// An id stays here after it is scrubbed, since a route may still hold events that it read before.
    pub erased: ErasedIds,
    pub hashes: ErasedHashes,
    /// These routes have `erasures = "own"`.
    pub own_routes: HashSet<String>,
    hasher: IdHasher,
}

impl Suppressions {
    fn is_empty(&self) -> bool {
        self.marked.is_empty() && self.erased.is_empty()
    }

    fn hides_entry(&self, route: &str, entry: &Entry) -> bool {
        let is_reduced = entry.erased_subject.is_some() && self.own_routes.contains(route);
        !entry.is_tombstone()
            && (self.marked.covers_entry(entry) || !is_reduced && self.erased.has_entry(route, entry))
    }

    /// Takes out of an erased entry all that must go.
    pub fn erase(&self, route: &str, entry: &mut Entry) {
        if entry.is_deletion() && !entry.is_blank() && self.own_routes.contains(route) {
            entry.reduce(self.hasher.of_id(None, entry.names().owner()));
        } else {
            entry.blank();
        }
    }

    /// Gives the entry as it will be once the erasures so far are scrubbed, unless that is blank.
    pub fn after_erasures(&self, route: &str, mut entry: Entry) -> Option<Entry> {
        if self.erased.has_entry(route, &entry) {
            self.erase(route, &mut entry);
        }
        (!entry.is_blank()).then_some(entry)
    }

    /// `ids` are all that a published group names.
    pub fn hides_group(&self, source: Option<&str>, ids: &[String], event: Seq) -> bool {
        self.marked.covers_group(source, ids) || self.erased.has_any(ids.iter().map(String::as_str), event)
    }

    pub fn may_record(&self, group: &[Event]) -> bool {
        let mut events = group.iter().filter(|event| !event.is_tombstone());
        !events.any(|event| self.marked.stops_recording(event.names())) && !self.erased.has_events(group)
    }
}

impl Write<'_> {
    /// Has the other nodes load the suppressions again before they serve or write anything more.
    pub(in crate::journal) async fn announce_suppressions(&mut self) -> Result<()> {
        if self.journal.is_shared() { self.advance(SUPPRESSIONS_LOG, 1).await.map(drop) } else { Ok(()) }
    }
}

impl Journal {
    pub(in crate::journal) async fn load_suppressions(&self, db: &mut Connection) -> Result<()> {
        // The version is read first, so what is loaded is at least that new.
        let version = (self.term(), sql(SUPPRESSIONS_VERSION).fetch_one(&mut *db).await.reading()?);
        let erased = ErasedIds::load(&mut *db, "true").await?;
        // A failover may have put the journal's clock back.
        let since = Some(self.suppressions())
            .filter(|own| own.version.0 == version.0)
            .map(|own| own.hashes.read_until());
        let hashes = ErasedHashes::load_since(&mut *db, since.unwrap_or_default()).await?;
        let marked = MarkedIds::load(db, self.ids()).await?;
        let mut suppressions = self.shared.suppressions.write();
        suppressions.hasher = self.ids();
        suppressions.hashes.extend(hashes);
        suppressions.erased.extend(erased);
        if version >= suppressions.version {
            (suppressions.version, suppressions.marked) = (version, marked);
        }
        Ok(())
    }

    /// `version` is the count of changes that the journal has now.
    pub(in crate::journal) fn has_older_suppressions(&self, version: i64) -> bool {
        (self.term(), version) > self.suppressions().version
    }

    /// Takes in what other nodes have marked and erased. Call it after reading what is to go out.
    pub async fn refresh_suppressions(&self) -> Result<()> {
        if self.is_shared()
            && self
                .has_older_suppressions(sql(SUPPRESSIONS_VERSION).fetch_one(self.readers()).await.reading()?)
        {
            let mut borrowed = self.readers().borrow().await.reading()?;
            self.load_suppressions(borrowed.db()).await?;
            borrowed.is_clean = true;
        }
        Ok(())
    }

    /// Says which routes have `erasures = "own"`, from now on.
    pub fn set_own_routes(&self, routes: HashSet<String>) {
        self.shared.suppressions.write().own_routes = routes;
    }

    pub fn has_own_erasures(&self, route: &str) -> bool {
        self.suppressions().own_routes.contains(route)
    }

    /// Leaves of a new entry what an erasure of its subject would.
    pub fn reduce(&self, entry: &mut Entry) {
        entry.reduce(self.ids().of_id(None, entry.names().owner()));
    }

    pub fn is_erased(&self, group: &[Event]) -> bool {
        self.suppressions().erased.has_events(group)
    }

    pub fn is_marked(&self, group: &[Event]) -> bool {
        let suppressions = self.suppressions();
        !group[0].is_tombstone() && group.iter().any(|event| suppressions.marked.covers(event.names()))
    }

    pub fn has_mark(&self, names: Names<'_>) -> bool {
        self.suppressions().marked.covers(names)
    }

    /// Returns true if an erasure has ever reached this subject or resource.
    pub fn was_erased(&self, names: Names<'_>) -> bool {
        self.suppressions().erased.reaching(names, Seq(0), None).is_some()
    }

    /// Returns true if a mark forbids storing anything more of this subject or resource.
    pub fn stops_recording(&self, names: Names<'_>) -> bool {
        self.suppressions().marked.stops_recording(names)
    }

    pub fn marks_on(&self, id: &str) -> Vec<Marking> {
        self.suppressions().marked.on(id).to_vec()
    }

    /// Blanks the entries that are erased or withheld, and returns their numbers. An erased deletion may be
    /// reduced instead.
    pub(in crate::journal) async fn blank_hidden(
        &self,
        route: &str,
        entries: Vec<&mut Entry>,
    ) -> Result<Vec<Seq>> {
        let hidden = self.hidden(route, &entries.iter().map(|entry| &**entry).collect::<Vec<_>>()).await?;
        let suppressions = self.suppressions();
        let blank = |(entry, _): (&mut Entry, bool)| {
            match suppressions.erased.has_entry(route, entry) && !suppressions.marked.covers_entry(entry) {
                true => suppressions.erase(route, entry),
                false => entry.blank(),
            }
            entry.is_blank().then_some(entry.seq)
        };
        Ok(entries.into_iter().zip(hidden).filter(|(_, hidden)| *hidden).filter_map(blank).collect())
    }

    /// Says for each entry whether it is erased or withheld, alone or with its group.
    pub async fn hidden(&self, route: &str, entries: &[&Entry]) -> Result<Vec<bool>> {
        self.refresh_suppressions().await?;
        self.hidden_as_last_loaded(route, entries).await
    }

    pub(in crate::journal) async fn hidden_as_last_loaded(
        &self,
        route: &str,
        entries: &[&Entry],
    ) -> Result<Vec<bool>> {
        let mut all = vec![false; entries.len()];
        if self.suppressions().is_empty() {
            return Ok(all);
        }
        let mut groups = HashMap::new();
        for (entry, hidden) in entries.iter().zip(&mut all) {
            *hidden = self.suppressions().hides_entry(route, entry);
            if let Some(group) = entry.group.filter(|group| group.shared && !*hidden) {
                *hidden = match groups.get(&group.last.0) {
                    Some(hidden) => *hidden,
                    None => self.group_is_hidden(route, entry.source.as_deref(), group.last).await?,
                };
                groups.insert(group.last.0, *hidden);
            }
        }
        Ok(all)
    }
}
