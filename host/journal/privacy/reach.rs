//! Counts the kept entries that a mark or an erasure touches, so that a mistyped or a shared id is noticed.

use std::collections::HashSet;
use std::ops::ControlFlow;

use anyhow::Result;
use serde::{Deserialize, Serialize};

use crate::journal::{FoundEntry, Journal};
use crate::model::ids::{fold, is_uuid};
use crate::model::text::count;
use crate::model::{Marking, Names};

#[derive(Serialize, Deserialize, utoipa::ToSchema)]
pub(crate) struct Reach {
    /// This many kept entries are touched, over all routes.
    pub entries: u64,
    /// The entries belong to this many subjects.
    pub subjects: u64,
    /// If false, time ran out before the end of the journal, and there may be more.
    pub complete: bool,
}

#[derive(Default)]
pub(crate) struct ReachCount {
    entries: u64,
    /// Each subject comes with its source, unless it is a UUID.
    subjects: HashSet<(Option<String>, String)>,
}

impl ReachCount {
    pub fn add(&mut self, names: Names<'_>) {
        self.entries += 1;
        self.add_subject(names);
    }

    /// Counts the subject of an event, which may have no entry yet.
    pub fn add_subject(&mut self, names: Names<'_>) {
        let source = names.source.filter(|_| !is_uuid(names.owner()));
        self.subjects.insert((source.map(String::from), fold(names.owner()).into_owned()));
    }

    pub fn finish(self, complete: bool) -> Reach {
        // An entry that does not know its source is no sign of a further subject.
        let has_source =
            |id: &String| self.subjects.iter().any(|(source, own)| source.is_some() && own == id);
        let subjects =
            self.subjects.iter().filter(|(source, id)| source.is_some() || is_uuid(id) || !has_source(id));
        Reach { entries: self.entries, subjects: subjects.count() as u64, complete }
    }
}

impl Reach {
    /// Returns words such as "3 kept entries of 1 subject".
    pub fn describe(&self) -> String {
        let (entries, subjects) =
            (count(self.entries, "kept entry", "kept entries"), count(self.subjects, "subject", "subjects"));
        format!("{}{entries} of {subjects}", if self.complete { "" } else { "at least " })
    }

    /// Returns a warning if the id is probably not the one that was meant.
    pub fn warning(&self) -> Option<&'static str> {
        match self.subjects {
            0 if self.complete => Some("no kept entry has that id: check its spelling"),
            2.. => Some("that id belongs to more than one subject"),
            _ => None,
        }
    }
}

impl Journal {
    pub async fn reach(&self, marking: &Marking) -> Result<Reach> {
        let mut reach = ReachCount::default();
        let count = |_: &str, FoundEntry { entry, .. }| {
            if !entry.is_tombstone() && marking.covers(entry.names()) {
                reach.add(entry.names());
            }
            ControlFlow::Continue(())
        };
        let is_complete = self.visit_entries_about(&[&marking.id], count).await?;
        Ok(reach.finish(is_complete))
    }
}
