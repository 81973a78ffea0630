//! Decides what the marks cover.

use std::collections::HashMap;

use anyhow::Result;

use crate::journal::{Connection, IdHasher, JournalContext, sql};
use crate::model::ids::{fold, is_same};
use crate::model::{Entry, IdHash, Mark, Marking, Names};

#[derive(Default)]
pub(crate) struct MarkedIds {
    /// The keys are folded ids. Each marking keeps the spelling that it was set with.
    by_id: HashMap<String, Vec<Marking>>,
    /// Each of those keys is found here by its hash.
    by_hash: HashMap<IdHash, String>,
    hasher: IdHasher,
}

impl MarkedIds {
    pub async fn load(db: &mut Connection, hasher: IdHasher) -> Result<Self> {
        let query = sql("select id, mark, nullif(source, ''), nullif(subject, '') from marks");
        let mut marked = Self { hasher, ..Self::default() };
        for (id, word, source, subject) in query.fetch_all::<(String, String, _, _)>(db).await.reading()? {
            if let Some(mark) = Mark::ALL.into_iter().find(|mark| mark.as_str() == word) {
                marked.add(Marking { id, mark, source, subject });
            }
        }
        Ok(marked)
    }

    pub fn add(&mut self, marking: Marking) {
        self.by_hash.insert(self.hasher.of_id(None, &marking.id), fold(&marking.id).into_owned());
        self.by_id.entry(fold(&marking.id).into_owned()).or_default().push(marking);
    }

    pub fn remove(&mut self, gone: &Marking) {
        let id = fold(&gone.id).into_owned();
        let mut others = self.by_id.remove(&id).unwrap_or_default();
        others.retain(|other| other.mark != gone.mark || !other.is_narrowed_like(gone));
        if others.is_empty() {
            self.by_hash.remove(&self.hasher.of_id(None, &id));
        }
        self.by_id.extend((!others.is_empty()).then_some((id, others)));
    }

    pub fn is_empty(&self) -> bool {
        self.by_id.is_empty()
    }

    pub fn on(&self, id: &str) -> &[Marking] {
        if self.is_empty() { &[] } else { self.by_id.get(&*fold(id)).map_or(&[], Vec::as_slice) }
    }

    fn covering<'a>(&'a self, names: Names<'a>) -> impl Iterator<Item = &'a Marking> {
        names.ids().flat_map(|id| self.on(id)).filter(move |marking| marking.covers(names))
    }

    pub fn covers(&self, names: Names<'_>) -> bool {
        self.covering(names).next().is_some()
    }

    /// What an erasure has left of an entry knows its subject by a hash alone.
    pub fn covers_entry(&self, entry: &Entry) -> bool {
        let Some(subject) = entry.erased_subject else { return self.covers(entry.names()) };
        let on_subject = self.by_hash.get(&subject).into_iter().flat_map(|id| self.on(id));
        on_subject.chain(self.on(&entry.body.uuid)).any(|marking| {
            marking.covers_source(entry.source.as_deref())
                && marking.subject.as_ref().is_none_or(|own| self.hasher.of_id(None, own) == subject)
        })
    }

    pub fn stops_recording(&self, names: Names<'_>) -> bool {
        self.covering(names).any(|marking| marking.mark.stops_recording())
    }

    /// A group's ids do not say which of them are subjects, so any may be the one that a mark is narrowed to.
    pub fn covers_group(&self, source: Option<&str>, ids: &[impl AsRef<str>]) -> bool {
        let is_among = |subject: &String| ids.iter().any(|id| is_same(id.as_ref(), subject));
        let mut markings = ids.iter().flat_map(|id| self.on(id.as_ref()));
        markings.any(|marking| marking.covers_source(source) && marking.subject.as_ref().is_none_or(is_among))
    }
}
