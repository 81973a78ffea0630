//! Gives each entry its Atom page, and reads the entry log by category and page, as Atom clients do.

use anyhow::Result;
use jiff::Timestamp;

use super::encoding::decode;
use crate::journal::restoring::epochs;
use crate::journal::{Journal, JournalContext, sql};
use crate::model::limits::BATCH_BYTES;
use crate::model::{Entry, FeedEpoch, FeedPosition};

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
    /// The feed had this count of entries at the page's end.
    pub count: i64,
    /// The feed's oldest page that is kept has this number.
    pub oldest: i64,
    /// The oldest comes first.
    pub epochs: Vec<FeedEpoch>,
}

/// The feed's first and last page, its pages of format 1, all epochs and those that the feed has noted. Then one chunk's time,
/// count and entries.
type PageRow = (Number, Number, Number, Option<String>, Option<String>, Number, Number, Option<Vec<u8>>);
type Number = Option<i64>;

/// A page's room is fixed when it is begun, so a new page size changes no page that exists.
#[derive(Clone, Copy, Default)]
pub(crate) struct LastPage {
    pub number: i64,
    pub entries_left: i64,
    pub bytes_left: i64,
    pub original_page: i64,
    /// The feed has had this many entries, not counting those of journal format 1.
    pub count: i64,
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
        self.count += 1;
        self.entries_left -= 1;
        self.bytes_left -= bytes as i64;
        self.number
    }
}

impl Journal {
    /// Returns the page with this number, or else the last page. A feed with no entries has an empty page 1.
    pub async fn page(&self, route: &str, category: &str, number: Option<i64>) -> Result<Option<FeedPage>> {
        let category = fold_category(category);
        // One statement sees one state of the journal. Otherwise a page could link to the next one while it lacks its
        // own last entries, and a client would never come back for them. A feed with no such page gives one row too.
        let query = "select (select min(page) from entry_chunks where route = $1 and category = $2), feed.page, feed.old_pages,
                (select string_agg(cast(number as text), ' ') from epochs), feed.epochs,
                chunk.published_at, chunk.feed_count, chunk.entries
            from (select 1) one
            left join last_pages feed on feed.route = $1 and feed.category = $2
            left join entry_chunks chunk on chunk.route = $1 and chunk.category = $2 and chunk.page = coalesce($3, feed.page, 1)
            order by chunk.first_seq";
        let query = sql(query).bind(route).bind(&category).bind(number);
        let rows: Vec<PageRow> = query.fetch_all(self.readers()).await.reading()?;
        let Some((first, last, old_pages, epochs, noted, ..)) = rows.first() else { return Ok(None) };
        let (first, last) = (first.unwrap_or(1), last.unwrap_or(1));
        let number = number.unwrap_or(last);
        if !(first..=last).contains(&number) {
            return Ok(None);
        }
        let (mut entries, mut count) = (Vec::new(), None);
        for (.., published_at, count_after, chunk) in &rows {
            let Some((published_at, chunk)) = published_at.zip(chunk.as_ref()) else { continue };
            count = *count_after;
            let published = Timestamp::from_microsecond(published_at)?;
            let chunk = decode::<Entry>(chunk).inspect_err(|_| self.note_damage())?;
            entries.extend(chunk.into_iter().map(|entry| (entry, published)));
        }
        let mut epochs =
            epochs::of_feed(epochs.as_deref().unwrap_or_default(), noted.as_deref().unwrap_or_default());
        for epoch in epochs.iter_mut().filter(|epoch| epoch.page == u64::try_from(number).ok()) {
            epoch.entries = Some(entries.iter().filter(|(entry, _)| entry.seq.0 <= epoch.number).count());
        }
        self.blank_hidden(route, entries.iter_mut().map(|(entry, _)| entry).collect()).await?;
        // The later pages of format 1 are taken to be as long as this one.
        let count =
            count.unwrap_or((number - old_pages.unwrap_or(number)).min(0) * i64::try_from(entries.len())?);
        let (has_previous, has_next) = (number > first, number < last);
        Ok(Some(FeedPage { number, has_previous, has_next, entries, count, oldest: first, epochs }))
    }

    /// Lists the route and the category of every feed.
    pub async fn feeds(&self) -> Result<Vec<(String, String)>> {
        sql("select route, category from last_pages order by route, category")
            .fetch_all(self.readers())
            .await
            .reading()
    }

    /// Gives the route, the category and the count of entries of each feed of these routes.
    pub async fn feed_counts(&self, routes: &[&String]) -> Result<Vec<(String, String, i64)>> {
        let mut counts = Vec::new();
        for some in routes.chunks(1000) {
            let query = sql("select route, category, entries from last_pages where route in ");
            counts.extend(query.list(some.iter().copied()).fetch_all(self.readers()).await.reading()?);
        }
        Ok(counts)
    }

    /// Says when the first kept entry after a client's position was published.
    pub async fn first_unserved(
        &self,
        route: &str,
        category: &str,
        at: &FeedPosition,
    ) -> Result<Option<Timestamp>> {
        let query = "select published_at from entry_chunks where route = $1 and category = $2 and page >= $3 \
            and coalesce(feed_count > $4, page > $3) order by page, first_seq limit 1";
        let query = sql(query).bind(route).bind(category).bind(at.page).bind(at.through);
        Ok(query
            .fetch_optional(self.readers())
            .await
            .reading()?
            .map(Timestamp::from_microsecond)
            .transpose()?)
    }
}
