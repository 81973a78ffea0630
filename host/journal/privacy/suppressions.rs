//! The marks and the erasures say what may not be served. Everything that serves data asks here first.
//!
//! They are kept in memory, so asking costs next to nothing, and no index by subject slows the writes.

use std::collections::HashMap;

use anyhow::Result;

use super::erased::ErasedIds;
use super::marked::MarkedIds;
use crate::journal::{Connection, Journal, JournalContext, Write, sql};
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
}

impl Suppressions {
    fn is_empty(&self) -> bool {
        self.marked.is_empty() && self.erased.is_empty()
    }

    fn hides_entry(&self, route: &str, entry: &Entry) -> bool {
        !entry.is_tombstone() && (self.marked.covers(entry.names()) || self.erased.has_entry(route, entry))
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
        let marked = MarkedIds::load(db).await?;
        let mut suppressions = self.shared.suppressions.write();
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

    /// Blanks the entries that are erased or withheld, and returns their numbers.
    pub(in crate::journal) async fn blank_hidden(
        &self,
        route: &str,
        entries: Vec<&mut Entry>,
    ) -> Result<Vec<Seq>> {
        let hidden = self.hidden(route, &entries.iter().map(|entry| &**entry).collect::<Vec<_>>()).await?;
        let blank = |(entry, _): (&mut Entry, bool)| {
            entry.blank();
            entry.seq
        };
        Ok(entries.into_iter().zip(hidden).filter(|(_, hidden)| *hidden).map(blank).collect())
    }

    /// Says for each entry whether it is erased or withheld, alone or with its group.
    pub async fn hidden(&self, route: &str, entries: &[&Entry]) -> Result<Vec<bool>> {
        let mut all = vec![false; entries.len()];
        self.refresh_suppressions().await?;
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
