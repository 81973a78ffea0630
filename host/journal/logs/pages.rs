//! Gives each entry its Atom page, and reads the entry log by category and page, as Atom clients do.

use anyhow::Result;
use jiff::Timestamp;

use super::encoding::decode;
use crate::journal::{Journal, JournalContext, sql};
use crate::model::Entry;
use crate::model::limits::BATCH_BYTES;

/// Categories that differ only in case are one Atom feed: Bahmni stores `Encounter`, and its
/// clients ask for `encounter`.
pub(crate) fn fold_category(category: &str) -> String {
    category.to_lowercase()
}

pub(crate) struct FeedPage {
    pub number: i64,
    pub has_previous: bool,
    pub has_next: bool,
    /// The oldest entry comes first, and each has the time at which it was journalled. Entries that are
    /// erased or withheld are blank.
    pub entries: Vec<(Entry, Timestamp)>,
}

/// A page's room is fixed when it is begun, so a new page size changes no page that exists.
#[derive(Clone, Copy, Default)]
pub(crate) struct LastPage {
    pub number: i64,
    pub entries_left: i64,
    pub bytes_left: i64,
    pub original_page: i64,
}

impl LastPage {
    /// Makes room for one more entry, and gives its page. A feed that is taken over keeps its breaks.
    pub fn add(&mut self, entry: &Entry, bytes: usize, page_size: i64) -> i64 {
        let original = entry.original.as_ref().map(|original| original.page);
        let is_past_break = original.map_or(self.entries_left <= 0, |page| page != self.original_page);
        if self.bytes_left <= 0 || is_past_break {
            self.number += 1;
            (self.entries_left, self.bytes_left) = (page_size, BATCH_BYTES as i64);
            self.original_page = original.unwrap_or(self.original_page);
        }
        self.entries_left -= 1;
        self.bytes_left -= bytes as i64;
        self.number
    }
}

impl Journal {
    /// Returns the page with this number, or else the last page. A feed with no entries has an empty page 1.
    pub async fn page(&self, route: &str, category: &str, number: Option<i64>) -> Result<Option<FeedPage>> {
        let category = fold_category(category);
        // The range is read before the entries. The other way round, a page could link to the next
        // one while it lacks its own last entries, and a client would never come back for them.
        let range = "select (select min(page) from entry_chunks where route = $1 and category = $2),
                    (select page from last_pages where route = $1 and category = $2)";
        let range = sql(range).bind(route).bind(&category);
        let (first, last): (Option<i64>, Option<i64>) = range.fetch_one(self.readers()).await.reading()?;
        let (first, last) = (first.unwrap_or(1), last.unwrap_or(1));
        let number = number.unwrap_or(last);
        if !(first..=last).contains(&number) {
            return Ok(None);
        }
        let query =
            "select published_at, entries from entry_chunks where route = $1 and category = $2 and page = $3
             order by first_seq";
        let query = sql(query).bind(route).bind(&category).bind(number);
        let chunks: Vec<(i64, Vec<u8>)> = query.fetch_all(self.readers()).await.reading()?;
        let mut entries = Vec::new();
        for (published_at, row) in chunks {
            let published = Timestamp::from_microsecond(published_at)?;
            entries.extend(decode(&row)?.into_iter().map(|entry| (entry, published)));
        }
        // A page is never empty, so this one was pruned between the two reads.
        if entries.is_empty() && last > 1 {
            return Ok(None);
        }
        self.blank_hidden(route, entries.iter_mut().map(|(entry, _)| entry).collect()).await?;
        Ok(Some(FeedPage { number, has_previous: number > first, has_next: number < last, entries }))
    }
}
