//! Numbers a route's new entries, puts them on their pages, and encodes the rows. It does no I/O, so it
//! can run before the journal is locked, on the guess that the route's log still ends where it did.

use anyhow::Result;
use indexmap::IndexMap;

use super::encoding::Packed;
use super::entries::CHUNK_SPAN;
use super::groups::{NewGroup, group_rows};
use super::pages::{LastPage, fold_category};
use crate::journal::Journal;
use crate::journal::db::row::{Value, values};
use crate::model::{Entry, Seq};

/// A chunk is read whole, so it closes at this size.
const CHUNK_BYTES: usize = 256 * 1024;

/// A route is about to publish these entries.
pub(crate) struct NewEntries {
    pub(super) route: String,
    page_size: i64,
    pub(super) entries: Vec<Entry>,
    groups: Vec<NewGroup>,
    /// Each folded category leads to the indexes of its entries.
    pub(super) by_category: IndexMap<String, Vec<usize>>,
    pub(super) layout: Option<Layout>,
}

/// A layout holds for as long as nothing is added to the route's log, and nothing is erased.
pub(super) struct Layout {
    pub after: Seq,
    pub erasures: usize,
    /// Each row lacks its last column, which is the time.
    pub chunks: Vec<Vec<Value<'static>>>,
    pub groups: Vec<Vec<Value<'static>>>,
    /// Each category in turn has this last page afterwards.
    pub pages: Vec<LastPage>,
    pub bytes: usize,
}

struct Chunk<'a> {
    page: i64,
    bytes: usize,
    entries: Vec<&'a Entry>,
}

impl Chunk<'_> {
    fn takes(&self, entry: &Entry, page: i64) -> bool {
        page == self.page && self.bytes < CHUNK_BYTES && entry.seq.0 - self.entries[0].seq.0 < CHUNK_SPAN
    }

    fn row(&self, route: &str, category: &str, count: i64) -> Result<Vec<Value<'static>>> {
        let Self { page, entries, .. } = self;
        let (first, last) = (entries[0].seq.0, entries[entries.len() - 1].seq.0);
        let events = || entries.iter().map(|entry| entry.event.0);
        let (oldest, newest) = (events().min(), events().max());
        let encoded = Packed::of(entries.iter().copied())?.seal(0)?;
        Ok(values![route.to_owned(), first, last, category.to_owned(), *page, oldest, newest, count, encoded])
    }
}

impl NewEntries {
    pub fn new(route: &str, page_size: i64, entries: Vec<Entry>, groups: Vec<NewGroup>) -> Self {
        let (mut by_category, mut start) = (IndexMap::<String, Vec<usize>>::new(), 0);
        for run in entries.chunk_by(|entry, next| entry.body.category == next.body.category) {
            by_category
                .entry(fold_category(&run[0].body.category))
                .or_default()
                .extend(start..start + run.len());
            start += run.len();
        }
        Self { route: route.to_owned(), page_size, entries, groups, by_category, layout: None }
    }

    /// Does the encoding now, if this process knows where the route's log ends, so that no writer waits for it.
    pub fn encode_ahead(mut self, journal: &Journal) -> Result<Self> {
        let known = journal.shared.head_cache.lock().end_of(&self.route, self.by_category.keys());
        if let Some((after, pages)) = known {
            self.layout = Some(self.lay_out(journal, after, pages)?);
        }
        Ok(self)
    }

    /// `pages` has the last page of each category in turn.
    pub(super) fn lay_out(
        &mut self,
        journal: &Journal,
        after: Seq,
        mut pages: Vec<LastPage>,
    ) -> Result<Layout> {
        let Self { route, page_size, entries, by_category, .. } = self;
        entries.iter_mut().zip(after.0 + 1..).for_each(|(entry, seq)| entry.seq = Seq(seq));
        // An erasure may have been recorded since their events were read.
        let (erasures, groups) = {
            let erased = &journal.suppressions().erased;
            let groups = group_rows(route, entries, &self.groups, erased)?;
            entries.iter_mut().filter(|entry| erased.has_entry(route, entry)).for_each(Entry::blank);
            (erased.count(), groups)
        };
        let (mut rows, mut all_bytes) = (Vec::new(), 0);
        for ((category, indexes), last_page) in by_category.iter().zip(&mut pages) {
            let (mut chunks, mut count) = (Vec::<Chunk<'_>>::new(), last_page.count);
            for entry in indexes.iter().map(|index| &entries[*index]) {
                let bytes = entry.size();
                let page = last_page.add(entry, bytes, *page_size);
                all_bytes += bytes;
                match chunks.last_mut().filter(|chunk| chunk.takes(entry, page)) {
                    Some(chunk) => {
                        chunk.bytes += bytes;
                        chunk.entries.push(entry);
                    }
                    None => chunks.push(Chunk { page, bytes, entries: vec![entry] }),
                }
            }
            for chunk in chunks {
                count += i64::try_from(chunk.entries.len())?;
                rows.push(chunk.row(route, category, count)?);
            }
        }
        Ok(Layout { after, erasures, chunks: rows, groups, pages, bytes: all_bytes })
    }
}
