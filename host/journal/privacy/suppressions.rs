//! The marks and the erasures say what may not be served. Everything that serves data asks here first.
//!
//! They are kept in memory, so asking costs next to nothing, and no index by subject slows the writes.

use std::collections::HashMap;

use anyhow::Result;

use crate::journal::{Connection, Journal, JournalContext, Write, sql};
use crate::model::{Entry, Event, Mark, Seq};

/// On PostgreSQL, this log's head counts the changes to marks and erasures. No route can have its name.
const SUPPRESSIONS_LOG: &str = "#veil";
pub(crate) const SUPPRESSIONS_VERSION: &str =
    "select coalesce(max(last_seq), 0) from heads where log = '#veil'";

#[derive(Default)]
pub(crate) struct Suppressions {
    pub version: i64,
    pub marks: HashMap<String, Vec<Mark>>,
    /// Each id leads to the event before which it is erased. An id stays here after it is scrubbed, since
    /// a route may still hold events that it read before.
    pub erasures: HashMap<String, Seq>,
}

impl Suppressions {
    pub fn erase(&mut self, id: String, before: Seq) {
        let known = self.erasures.entry(id).or_default();
        *known = before.max(*known);
    }

    fn is_empty(&self) -> bool {
        self.marks.is_empty() && self.erasures.is_empty()
    }

    /// Returns true if one of the ids was erased after this place in the event log.
    pub fn is_erased<'a>(&self, mut ids: impl Iterator<Item = &'a str>, event: Seq) -> bool {
        ids.any(|id| self.erasures.get(id).is_some_and(|tombstone| event < *tombstone))
    }

    pub fn is_group_erased(&self, group: &[Event]) -> bool {
        group.iter().any(|event| !event.is_tombstone() && self.is_erased(event.ids(), event.place()))
    }

    pub fn is_entry_erased(&self, entry: &Entry) -> bool {
        !entry.is_tombstone() && self.is_erased(entry.ids(), entry.event)
    }

    pub fn hides<'a>(&self, ids: impl Iterator<Item = &'a str>, event: Seq) -> bool {
        ids.into_iter().any(|id| self.marks.contains_key(id) || self.is_erased(std::iter::once(id), event))
    }

    pub fn may_record(&self, group: &[Event]) -> bool {
        let ids = group.iter().filter(|event| !event.is_tombstone()).flat_map(Event::ids);
        let mut marks = ids.filter_map(|id| self.marks.get(id));
        !marks.any(|marks| marks.iter().any(|mark| mark.stops_recording())) && !self.is_group_erased(group)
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
        let version: i64 = sql(SUPPRESSIONS_VERSION).fetch_one(&mut *db).await.reading()?;
        let erasures: Vec<(String, i64)> =
            sql("select id, event from erasures").fetch_all(&mut *db).await.reading()?;
        let mut marks: HashMap<String, Vec<Mark>> = HashMap::new();
        let rows: Vec<(String, String)> = sql("select id, mark from marks").fetch_all(db).await.reading()?;
        for (id, word) in rows {
            marks.entry(id).or_default().extend(Mark::ALL.into_iter().filter(|mark| mark.as_str() == word));
        }
        let mut suppressions = self.shared.suppressions.write();
        erasures.into_iter().for_each(|(id, event)| suppressions.erase(id, Seq(event)));
        if version >= suppressions.version {
            (suppressions.version, suppressions.marks) = (version, marks);
        }
        Ok(())
    }

    /// Takes in what other nodes have marked and erased. Call it after reading what is to go out.
    pub async fn refresh_suppressions(&self) -> Result<()> {
        if self.is_shared()
            && sql(SUPPRESSIONS_VERSION).fetch_one::<i64>(self.readers()).await.reading()?
                > self.suppressions().version
        {
            let mut borrowed = self.readers().borrow().await.reading()?;
            self.load_suppressions(borrowed.db()).await?;
            borrowed.is_clean = true;
        }
        Ok(())
    }

    pub fn is_erased(&self, group: &[Event]) -> bool {
        self.suppressions().is_group_erased(group)
    }

    pub fn is_marked(&self, group: &[Event]) -> bool {
        let suppressions = self.suppressions();
        !group[0].is_tombstone()
            && group.iter().flat_map(Event::ids).any(|id| suppressions.marks.contains_key(id))
    }

    pub fn marks_on(&self, id: &str) -> Vec<Mark> {
        self.suppressions().marks.get(id).cloned().unwrap_or_default()
    }

    /// Blanks the entries that are erased or withheld.
    pub(in crate::journal) async fn blank_hidden(&self, route: &str, entries: Vec<&mut Entry>) -> Result<()> {
        let hidden = self.hidden(route, &entries.iter().map(|entry| &**entry).collect::<Vec<_>>()).await?;
        entries.into_iter().zip(hidden).filter(|(_, hidden)| *hidden).for_each(|(entry, _)| entry.blank());
        Ok(())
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
            *hidden = !entry.is_tombstone() && self.suppressions().hides(entry.ids(), entry.event);
            if let Some(group) = entry.group.filter(|group| group.shared && !*hidden) {
                *hidden = match groups.get(&group.last.0) {
                    Some(hidden) => *hidden,
                    None => self.group_is_hidden(route, group.last).await?,
                };
                groups.insert(group.last.0, *hidden);
            }
        }
        Ok(all)
    }
}
